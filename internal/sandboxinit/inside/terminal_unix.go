//go:build unix

package inside

import (
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

// newTerminal returns a terminal whose master blocks.
func newTerminal() (terminal, error) {
	master, slave, err := pty.Open()
	return terminal{master: master, slave: slave}, err
}

// prepare sets the size and the modes that a process starts with.
func (t terminal) prepare(request wire.Start) {
	setSize(t.slave, request.Size)
	withFD(t.slave, func(fd int) {
		modes, err := unix.IoctlGetTermios(fd, getModes)
		if err != nil {
			return // the defaults work too
		}
		modes.Iflag |= unix.IUTF8
		if request.Plain {
			modes.Oflag &^= unix.OPOST
		}
		_ = unix.IoctlSetTermios(fd, setModes, modes)
	})
}

func (t terminal) resize(size wire.Size) { setSize(t.master, size) }

func setSize(end *os.File, size wire.Size) {
	withFD(end, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(size.Cols), Row: uint16(size.Rows)})
	})
}

// foregroundGroup is 0 where there is none.
func (t terminal) foregroundGroup() (group int) {
	withFD(t.master, func(fd int) { group, _ = unix.IoctlGetInt(fd, unix.TIOCGPGRP) })
	return group
}

// readModes fills in Echo and Lines. It leaves them as they are if there is no terminal to read.
func (t terminal) readModes(program *wire.Program) {
	withFD(t.master, func(fd int) {
		if modes, err := unix.IoctlGetTermios(fd, getModes); err == nil {
			program.Echo = modes.Lflag&unix.ECHO != 0
			program.Lines = modes.Lflag&unix.ICANON != 0
		}
	})
}

// withFD calls f with the file's descriptor, unless the file is nil or closed. Unlike Fd, it leaves the file non-blocking.
func withFD(file *os.File, f func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
