//go:build unix

package direct

import (
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

// shell is there on every Mac.
const shell = "/bin/bash"

func command(start wire.Start) (*exec.Cmd, error) {
	cmd := &exec.Cmd{Path: shell, Args: slices.Clone(start.Argv), SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if fd := start.Controlling(); fd != 0 {
		cmd.SysProcAttr.Setctty, cmd.SysProcAttr.Ctty = true, fd
	}
	var err error
	if cmd.Args[0] == "" {
		cmd.Args[0] = "bash"
	} else {
		cmd.Path, err = lookPath(start)
	}
	return cmd, err
}

// tree is a session, which unlike a process group holds the jobs of an interactive shell too. A process that starts a
// session of its own has left it.
type tree struct{ leader int }

func startTree(cmd *exec.Cmd) (*tree, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &tree{cmd.Process.Pid}, nil
}

func (t *tree) members() []int {
	return slices.DeleteFunc(living(), func(pid int) bool {
		session, err := unix.Getsid(pid)
		return err != nil || session != t.leader
	})
}

func (t *tree) send(sig syscall.Signal) {
	for _, pid := range t.members() {
		_ = unix.Kill(pid, sig) // it may have ended just now
	}
}

func (t *tree) empty() bool { return len(t.members()) == 0 }

// terminate allows for an interactive shell, which ignores SIGTERM, and for a stopped process, which acts on nothing.
func (t *tree) terminate(hangUp bool) {
	if t.send(unix.SIGTERM); hangUp {
		t.send(unix.SIGHUP)
	}
	t.send(unix.SIGCONT)
}

func (t *tree) kill() { t.send(unix.SIGKILL) }

func (t *tree) close() {}

// signal goes where a key on a terminal would send it.
func (t *tree) signal(sig syscall.Signal, terminal *os.File) {
	group := foregroundGroup(terminal)
	if group <= 0 {
		group = t.leader
	}
	_ = unix.Kill(-group, sig)
}

func (t *tree) exit(state *os.ProcessState) wire.Exit {
	exit := wire.Exit{Code: state.ExitCode(), CPU: state.UserTime() + state.SystemTime(), MaxRSS: state.SysUsage().(*syscall.Rusage).Maxrss * rssUnit}
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		exit.Signal = int(status.Signal())
		exit.Code = 128 + exit.Signal
	}
	return exit
}
