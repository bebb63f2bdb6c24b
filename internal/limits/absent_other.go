//go:build !linux

package limits

import (
	"io"

	"bulkhead/backends/launch"
)

// Cgroups are Linux's. Elsewhere Open fails, so no value of these types is ever made, and they only declare what callers name.
type (
	Tree struct{ tree }
	tree interface {
		io.Closer
		Controllers() map[string]Controller
		Job(Limits) (*Group, error)
	}

	Group struct{ group }
	group interface {
		Adopt(launcherHostPID, nsPID int) error
		Usage() Usage
		Release()
	}
)

// Open fails with an *UnavailableError.
func Open(Options) (*Tree, error) { return nil, new(UnavailableError(launch.NeedsLinux())) }

// ShareOfMachine sets no limit here.
func ShareOfMachine() Limits { return Limits{} }
