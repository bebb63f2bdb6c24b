package broker

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// listener is the descriptor through which the kernel hands over trapped calls. See seccomp_unotify(2).
type listener int

// notification is struct seccomp_notif.
type notification struct {
	id     uint64
	thread uint32
	_      uint32
	number uint32
	arch   uint32
	_      uint64
	args   [6]uint64
}

// reply is the answer to a call: struct seccomp_notif_resp, less its id.
type reply struct {
	value int64
	errno int32 // negative
	flags uint32
}

// proceed lets the kernel make the call. Read the package's comment before using it.
func proceed() reply { return reply{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE} }

// answered is returned by a handler that has replied already.
func answered() reply { return reply{flags: ^uint32(0)} }

// result is the reply for a call that gave value, or failed with err.
func result(value int, err error) reply {
	if err == nil {
		return reply{value: int64(value)}
	}
	errno, isErrno := errors.AsType[unix.Errno](err)
	if !isErrno {
		errno = unix.EIO
	}
	return reply{errno: -int32(errno)}
}

// outcome is the reply for a call that returns nothing.
func outcome(err error) reply { return result(0, err) }

func ioctl(fd int, request uintptr, argument unsafe.Pointer) (int, error) {
	value, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument))
	return checked(value, errno)
}

func checked(value uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return -1, errno
	}
	return int(value), nil
}

// switchDirectly has the kernel run the broker on the caller's CPU and back again, which saves most of a call's cost.
func (l listener) switchDirectly() {
	// Linux has this since 6.6, and is only slower without.
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
}

// waiting reports whether a call's thread is still there.
func (l listener) waiting(id uint64) bool {
	_, err := ioctl(int(l), unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&id))
	return err == nil
}

func (c *call) answer(r reply) {
	if r == answered() {
		return
	}
	response := struct {
		id uint64
		reply
	}{c.id, r}
	_, _ = ioctl(int(c.listener), unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response)) // fails only if the caller was killed
}

// install gives the caller a duplicate of fd, and returns its number there. Of openFlags only O_CLOEXEC counts.
func (c *call) install(fd, openFlags int, flags uint32) (int, error) {
	request := struct {
		id                               uint64
		flags, source, number, openFlags uint32
	}{id: c.id, flags: flags, source: uint32(fd), openFlags: uint32(openFlags & unix.O_CLOEXEC)}
	return ioctl(int(c.listener), unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
}

// give answers the call with a duplicate of fd.
func (c *call) give(fd, openFlags int) reply {
	if _, err := c.install(fd, openFlags, unix.SECCOMP_ADDFD_FLAG_SEND); err != nil {
		return outcome(err)
	}
	return answered()
}

// orphaned reports whether no process has the filter any more.
func (l listener) orphaned() bool {
	events := []unix.PollFd{{Fd: int32(l)}}
	_, err := unix.Poll(events, 0)
	return err == nil && events[0].Revents&unix.POLLHUP != 0
}
