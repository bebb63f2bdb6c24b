//go:build unix

package inside

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

// newSession makes a process the leader of a session, and gives it its controlling terminal if it has one.
func newSession(request wire.Start) *syscall.SysProcAttr {
	fd := request.Controlling()
	return &syscall.SysProcAttr{Setsid: true, Setctty: fd != 0, Ctty: fd}
}

// signal goes where a key on a terminal would send it.
func (p *process) signal(sig syscall.Signal) {
	group := p.terminal.foregroundGroup()
	if group <= 0 {
		group = p.pid
	}
	_ = unix.Kill(-group, sig)
}

// askToEnd ignores errors, because the process may have ended just now.
func askToEnd(pid int, onTerminal bool) {
	_ = unix.Kill(pid, unix.SIGTERM)
	if onTerminal { // an interactive shell ignores SIGTERM
		_ = unix.Kill(pid, unix.SIGHUP)
	}
	_ = unix.Kill(pid, unix.SIGCONT) // a stopped process acts on nothing
}

// exitOf reports a death by signal as a shell does.
func exitOf(status syscall.WaitStatus, usage *syscall.Rusage) wire.Exit {
	exit := wire.Exit{
		Code:   status.ExitStatus(),
		CPU:    time.Duration(usage.Utime.Nano() + usage.Stime.Nano()),
		MaxRSS: usage.Maxrss * rssUnit,
	}
	if status.Signaled() {
		exit.Signal = int(status.Signal())
		exit.Code = 128 + exit.Signal
	}
	return exit
}
