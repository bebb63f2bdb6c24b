//go:build !linux

package all

import (
	"context"

	"bulkhead/backends"
	"bulkhead/backends/host"
	"bulkhead/backends/launch"
)

// Backends lists Linux's backends too, so that naming one gets the reason why it is not here.
func Backends(Options) []backends.Backend {
	return []backends.Backend{absent("landlock"), absent("bubblewrap"), absent("container"), absent("kubernetes"), absent("cgroups"), host.Backend{}}
}

type absent string

func (a absent) Name() string   { return string(a) }
func (a absent) Isolates() bool { return a != "cgroups" }

func (absent) Open(context.Context, backends.Spec) (backends.Sandbox, error) {
	return nil, &backends.Unavailable{Gap: launch.NeedsLinux()}
}
