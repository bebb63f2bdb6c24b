//go:build !linux

package channel

import (
	"net"
	"syscall"

	"bulkhead/internal/platform"
)

var errNobodyListens = func() syscall.Errno {
	if platform.Windows {
		return 10061 // WSAECONNREFUSED
	}
	return syscall.ECONNREFUSED
}()

func shortName(path string) (name string, release func(), err error) { return path, func() {}, nil }

// checkPeer leaves it to the directory's mode to keep other users out. There are no local sandboxes here.
func checkPeer(*net.UnixConn) error { return nil }

// InSandbox reports whether this process is part of a command that Bulkhead runs, which only Linux can tell.
func InSandbox() bool { return false }
