//go:build unix

package inside

import (
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

// This file is the embedded init's part for macOS.

// defaultShell is there on every Mac.
const defaultShell = "/bin/bash"

func command(request wire.Start) (*exec.Cmd, error) {
	cmd := &exec.Cmd{Path: defaultShell, Args: slices.Clone(request.Argv), SysProcAttr: newSession(request)}
	var err error
	if cmd.Args[0] == "" {
		cmd.Args[0] = "bash"
	} else {
		cmd.Path, err = findProgram(request)
	}
	return cmd, err
}

// embeddedTree is a session, which unlike a process group holds the jobs of an interactive shell too. A process that starts
// a session of its own has left it.
type embeddedTree struct {
	leader     int
	onTerminal bool
}

func startTree(cmd *exec.Cmd, t terminal) (*embeddedTree, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &embeddedTree{leader: cmd.Process.Pid, onTerminal: t.master != nil}, nil
}

func (t *embeddedTree) members() []int {
	return slices.DeleteFunc(living(), func(pid int) bool {
		session, err := unix.Getsid(pid)
		return err != nil || session != t.leader
	})
}

func (t *embeddedTree) empty() bool { return len(t.members()) == 0 }

func (t *embeddedTree) terminate() {
	for _, pid := range t.members() {
		askToEnd(pid, t.onTerminal)
	}
}

func (t *embeddedTree) killOnce() {
	for _, pid := range t.members() {
		_ = unix.Kill(pid, unix.SIGKILL) // it may have ended just now
	}
}

func (t *embeddedTree) close() {}

func (t *embeddedTree) exit(state *os.ProcessState) wire.Exit {
	return exitOf(state.Sys().(syscall.WaitStatus), state.SysUsage().(*syscall.Rusage))
}
