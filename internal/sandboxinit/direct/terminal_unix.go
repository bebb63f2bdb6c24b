//go:build unix

package direct

import (
	"fmt"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

func openTerminal(start wire.Start) (master, slave *os.File, err error) {
	if master, slave, err = pty.Open(); err != nil {
		return nil, nil, fmt.Errorf("open a terminal: %w", err)
	}
	resize(slave, start.Size)
	withFD(slave, func(fd int) {
		if modes, err := unix.IoctlGetTermios(fd, getModes); err == nil {
			if modes.Iflag |= unix.IUTF8; start.Plain {
				modes.Oflag &^= unix.OPOST
			}
			_ = unix.IoctlSetTermios(fd, setModes, modes) // the defaults work too
		}
	})
	return master, slave, nil
}

func resize(terminal *os.File, size wire.Size) {
	withFD(terminal, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(size.Cols), Row: uint16(size.Rows)})
	})
}

// foregroundGroup is 0 where there is none.
func foregroundGroup(terminal *os.File) (group int) {
	withFD(terminal, func(fd int) { group, _ = unix.IoctlGetInt(fd, unix.TIOCGPGRP) })
	return group
}

// modes that cannot be read are those of a password prompt, so that what is typed stays out of the log.
func modes(terminal *os.File) (echo, lines bool) {
	lines = true
	withFD(terminal, func(fd int) {
		if modes, err := unix.IoctlGetTermios(fd, getModes); err == nil {
			echo, lines = modes.Lflag&unix.ECHO != 0, modes.Lflag&unix.ICANON != 0
		}
	})
	return echo, lines
}

// withFD calls f with the file's descriptor, unless the file is nil or closed.
func withFD(file *os.File, f func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
