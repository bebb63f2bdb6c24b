package platform

import (
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Polled returns a reader of an inherited file, such as stdin, that waits in Go's poller and not in a system call.
//
// A goroutine that waits in a system call keeps one of the runtime's processors for 10 ms, during which the runtime's
// monitor wakes every 20 µs. The usual cure is O_NONBLOCK, but that would change the file for all who share it.
func Polled(file *os.File) io.Reader {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return file
	}
	source := int(file.Fd())
	err = unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, source, &unix.EpollEvent{Events: unix.EPOLLIN})
	if errors.Join(err, unix.SetNonblock(fd, true)) != nil { // a regular file cannot be polled, and never waits
		_ = unix.Close(fd)
		return file
	}
	watch, _ := os.NewFile(uintptr(fd), "epoll").SyscallConn() // it fails only for a nil file
	return polled{file: file, watch: watch}
}

type polled struct {
	file  *os.File
	watch syscall.RawConn // an epoll instance that holds only the file
}

func (p polled) Read(buffer []byte) (int, error) {
	// If this wait fails, the read does its own.
	_ = p.watch.Read(func(fd uintptr) (ready bool) {
		var events [1]unix.EpollEvent
		n, err := unix.EpollWait(int(fd), events[:], 0)
		return n > 0 || err != nil
	})
	return p.file.Read(buffer)
}
