//go:build unix

package cli

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"bulkhead/internal/jobs"
)

func openConsole() *console {
	c := &console{rewind: -1}
	for fd := range c.isTerminal {
		c.isTerminal[fd] = term.IsTerminal(fd)
		if group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); c.tty == nil && err == nil && group == unix.Getpgrp() {
			c.tty, _ = os.OpenFile("/dev/tty", os.O_RDWR, 0)
		}
	}
	// Under `make -j` several of us share the foreground, and only one may change the terminal's modes. The lock is on the
	// terminal's own device, since /dev/tty is one file for every terminal.
	if c.display = c.findDisplay(); c.tty != nil && c.display != 0 {
		c.keyboard = !errors.Is(unix.FcntlFlock(uintptr(c.display), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}), unix.EAGAIN)
	}
	return c
}

// findDisplay returns the descriptor through which the command may have the terminal to itself, or 0. With stdout going to
// another program, such as a pager, the keys may be that program's.
func (c *console) findDisplay() int {
	stdout, _ := os.Stdout.Stat()
	switch {
	case c.isTerminal[1]:
		return 1
	case c.isTerminal[0] && c.isTerminal[2] && stdout.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0:
		return 2
	}
	return 0
}

// passInterrupt ends Bulkhead as Ctrl-C ended its command, since a shell leaves its loop or script only for that.
// A raw terminal has told no other process of the key.
func passInterrupt(raw bool) {
	if session, _ := unix.Getsid(0); session == os.Getpid() || signal.Ignored(syscall.SIGINT) {
		return // no shell on this terminal is waiting for us
	}
	signal.Reset(syscall.SIGINT)
	whom := os.Getpid()
	if raw {
		whom = 0
	}
	_ = syscall.Kill(whom, syscall.SIGINT)
	time.Sleep(time.Second) // the signal may go to another thread
}

// suspend gives the terminal back to the user's shell, as Ctrl-Z would without a sandbox, and returns after `fg`.
func (c *console) suspend(job *jobs.Job) {
	if session, _ := unix.Getsid(0); session == unix.Getpgrp() {
		return // no shell on this terminal could continue us
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.setRawLocked(c.setRawLocked(false))
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	_ = syscall.Kill(0, syscall.SIGSTOP)
	<-continued
	_ = job.Resize(c.size()) // a stopped process hears of no change
}

// relayed are the signals that go on to the command.
func relayed() []os.Signal {
	return []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT}
}

// ends reports whether a signal would end a process that did not catch it.
func ends(sig os.Signal) bool {
	return sig != syscall.SIGWINCH && sig != syscall.SIGCONT && sig != syscall.SIGTSTP
}

func pass(sig os.Signal, job *jobs.Job, size func() jobs.Size) {
	switch sig {
	case syscall.SIGWINCH:
		_ = job.Resize(size()) // there may be no terminal
	case syscall.SIGTSTP: // the kernel ignores this one in a session that no shell controls
		job.Signal(syscall.SIGSTOP)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	default:
		job.Signal(sig.(syscall.Signal))
	}
}
