package broker

import (
	"errors"
	"os"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// lifelines end the sandbox's processes when the broker ends, however that happens.
//
// Each process group has a pipe, both of whose ends the broker holds. The ends are set to signal the group when the
// pipe changes state, and the signal is SIGKILL. The kernel closes them one after the other when the broker dies, and
// the first close fires the other end. A process cannot leave its group without a call that is trapped.
type lifelines struct {
	mu        sync.Mutex
	pipes     map[int][2]int
	nextPrune int
}

// owner is struct f_owner_ex.
type owner struct{ kind, id int32 }

const ownerIsGroup = 2 // F_OWNER_PGRP

// attach covers the group that the process with this id leads, or is about to.
func (l *lifelines) attach(group int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pipes) >= l.nextPrune {
		l.prune()
	}
	ends, known := l.pipes[group]
	if !known {
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		l.pipes[group] = ends
	}
	// A known number may belong to a new process by now, so the owner is always set.
	for _, fd := range ends {
		if _, _, errno := unix.Syscall(unix.SYS_FCNTL, uintptr(fd), unix.F_SETOWN_EX, uintptr(unsafe.Pointer(&owner{ownerIsGroup, int32(group)}))); errno != 0 {
			return errno
		}
		_, signalErr := unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGKILL))
		_, armErr := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_ASYNC)
		if err := errors.Join(signalErr, armErr); err != nil {
			return err
		}
	}
	return nil
}

// prune drops the pipes of groups that are empty, and whose leader is gone, so that they cannot come back.
func (l *lifelines) prune() {
	for group, ends := range l.pipes {
		if errors.Is(unix.Kill(group, 0), unix.ESRCH) && errors.Is(unix.Kill(-group, 0), unix.ESRCH) {
			_, _ = unix.Close(ends[0]), unix.Close(ends[1])
			delete(l.pipes, group)
		}
	}
	l.nextPrune = 2*len(l.pipes) + 16
}

// covers reports whether a process group is the sandbox's, and has members.
func (l *lifelines) covers(group int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	ends, known := l.pipes[group]
	if !known {
		return false
	}
	// The kernel remembers the group itself and not its number, which the host may have been given since.
	var current owner
	_, _, errno := unix.Syscall(unix.SYS_FCNTL, uintptr(ends[0]), unix.F_GETOWN_EX, uintptr(unsafe.Pointer(&current)))
	return errno == 0 && int(current.id) == group
}

// cut kills every group now. It keeps the lock, so that none is added afterwards.
func (l *lifelines) cut() {
	l.mu.Lock()
	for _, ends := range l.pipes {
		_, _ = unix.Close(ends[0]), unix.Close(ends[1])
	}
}

func (b *broker) setsid(c *call) reply {
	if err := b.lifelines.attach(c.process()); err != nil {
		return outcome(err)
	}
	return proceed()
}

func (b *broker) setpgid(c *call) reply {
	process, group := c.int(0), c.int(1)
	if process == 0 {
		process = c.process()
	}
	if group < 0 || (group != 0 && group != process) {
		return proceed() // the kernel lets it join only a group of its session, and all of those are covered
	}
	// A lifeline on a process of the host's would kill that.
	if !b.isCommand(process) {
		return outcome(unix.ESRCH)
	}
	if err := b.lifelines.attach(process); err != nil {
		return outcome(err)
	}
	return proceed()
}

// isCommand reports whether a process or thread belongs to the sandbox, and is not its init.
func (b *broker) isCommand(id int) bool {
	group, err := unix.Getpgid(id)
	return id > 0 && err == nil && group != b.init && b.lifelines.covers(group)
}

// commands lists the sandbox's processes.
func (b *broker) commands() (processes []int) {
	for _, id := range numbered("/proc") {
		if b.isCommand(id) {
			processes = append(processes, id)
		}
	}
	return processes
}

// onProcess answers a call that acts on the process or thread with this id, where 0 means the caller.
func (b *broker) onProcess(id int) reply {
	switch {
	case id <= 0 || b.isCommand(id):
		return proceed()
	case errors.Is(unix.Kill(id, 0), unix.ESRCH):
		return outcome(unix.ESRCH)
	}
	return outcome(unix.EPERM)
}

// onProcessOrGroup is onProcess for a call that takes a negative id for a group.
func (b *broker) onProcessOrGroup(id int) reply {
	switch {
	case id >= 0:
		return b.onProcess(id)
	case -id != b.init && b.lifelines.covers(-id):
		return proceed()
	case errors.Is(unix.Kill(id, 0), unix.ESRCH):
		return outcome(unix.ESRCH)
	}
	return outcome(unix.EPERM)
}

func (b *broker) kill(c *call) reply {
	const everyone = -1
	if c.int(0) != everyone {
		return b.onProcessOrGroup(c.int(0))
	}
	err := error(unix.ESRCH)
	for _, process := range b.commands() {
		if process != c.process() {
			err = unix.Kill(process, unix.Signal(c.int(1)))
		}
	}
	return outcome(err)
}

// signalThrough answers pidfd_send_signal. The descriptor could be swapped, so the broker sends the signal itself.
func (b *broker) signalThrough(c *call) reply {
	process, isPidfd := field(readProc(c.procPath("fdinfo/"+strconv.Itoa(c.int(0)))), "Pid", 10)
	if !isPidfd {
		if _, err := os.Lstat(c.procPath("fd/" + strconv.Itoa(c.int(0)))); err != nil {
			return outcome(unix.EBADF)
		}
		return outcome(unix.ESRCH) // that of a process which has ended shows -1
	}
	if c.args[2] != 0 || c.args[3] != 0 {
		return outcome(unix.EINVAL)
	}
	if r := b.onProcess(int(process)); r != proceed() || process == 0 {
		return outcome(unix.Errno(max(-r.errno, int32(unix.EPERM))))
	}
	return outcome(unix.Kill(int(process), unix.Signal(c.int(1))))
}
