package channel

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

const errNobodyListens = unix.ECONNREFUSED

// shortName returns a name for a socket that is good until release. A socket's address has room for only 107 bytes, and a
// home directory can be longer than that.
func shortName(path string) (name string, release func(), err error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)), func() { _ = dir.Close() }, nil
}

// checkPeer turns away other users, and the commands that Bulkhead runs. The boundary is that a sandbox cannot see the
// socket. This is a second line, for a sandbox that was granted it by another server, and for a profile with no sandbox.
func checkPeer(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	if failed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); failed != nil {
		return failed
	}
	switch {
	case err != nil:
		return err
	case int(peer.Uid) != os.Geteuid():
		return errors.New("the server is another user's; run this as that user")
	case peer.Pid == 0:
		return errors.New("the server cannot see who is asking; run this in the container that the server is in")
	case runByBulkhead(int(peer.Pid)):
		return ErrInSandbox
	}
	return nil
}

// InSandbox reports whether this process is part of a command that Bulkhead runs.
func InSandbox() bool {
	// /proc may be that of another process namespace than ours, where we have another number.
	self, _ := os.Readlink("/proc/self")
	pid, err := strconv.Atoi(self)
	return err == nil && runByBulkhead(pid)
}

// runByBulkhead reports whether a process descends from a sandbox's init, which adopts every orphan of its commands, or
// from this very process. If the line of descent breaks while it is read, the answer is yes.
func runByBulkhead(pid int) bool {
	for {
		parent, ok := parentOf(pid)
		if !ok || isInit(pid) || parent == os.Getpid() {
			return true
		}
		if _, visible := parentOf(parent); !visible { // the top, or a process of another user that /proc hides
			still, _ := parentOf(pid)
			return still != parent
		}
		pid = parent
	}
}

func parentOf(pid int) (parent int, ok bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The fields that follow the name, which may hold any character, are the state and the parent.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if err != nil || len(fields) < 2 {
		return 0, false
	}
	parent, err = strconv.Atoi(fields[1])
	return parent, err == nil
}

func isInit(pid int) bool {
	cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // one that has ended is no longer a parent
	_, arguments, _ := strings.Cut(string(cmdline), "\x00")
	return arguments == wire.InitArg+"\x00"
}
