package inside

import (
	"errors"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

// terminal is a pseudo-terminal. The init holds the slave until the process ends, to see whether input is pending.
type terminal struct{ master, slave *os.File }

func openTerminal() (terminal, error) {
	blocking, slave, err := pty.Open()
	if err != nil {
		return terminal{}, err
	}
	// The library's master is blocking, so that closing it would not wake a reader. A duplicate joins Go's poller.
	defer blocking.Close()
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		return terminal{}, errors.Join(err, slave.Close())
	}
	return terminal{master: os.NewFile(uintptr(fd), "terminal"), slave: slave}, nil
}

// takeTerminal is called with s.mu held.
func (s *server) takeTerminal(start wire.Start) (t terminal, err error) {
	if len(s.terminals) > 0 {
		t, s.terminals = s.terminals[0], s.terminals[1:]
	} else if t, err = openTerminal(); err != nil {
		return terminal{}, err
	}
	t.resize(start.Size)
	withFD(t.master, func(fd int) {
		if modes, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
			if modes.Iflag |= unix.IUTF8; start.Plain {
				modes.Oflag &^= unix.OPOST
			}
			_ = unix.IoctlSetTermios(fd, unix.TCSETS, modes) // the defaults work too
		}
	})
	return t, nil
}

func (t terminal) resize(size wire.Size) {
	withFD(t.master, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(size.Cols), Row: uint16(size.Rows)})
	})
}

// foregroundGroup is 0 where there is none.
func (t terminal) foregroundGroup() (group int) {
	withFD(t.master, func(fd int) { group, _ = unix.IoctlGetInt(fd, unix.TIOCGPGRP) })
	return group
}

func (t terminal) modes() (echo, lines bool) {
	withFD(t.master, func(fd int) {
		if modes, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
			echo, lines = modes.Lflag&unix.ECHO != 0, modes.Lflag&unix.ICANON != 0
		}
	})
	return echo, lines
}

// withFD calls f with the file's descriptor, unless the file is nil or closed. Unlike Fd, it leaves the file non-blocking.
func withFD(file *os.File, f func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
