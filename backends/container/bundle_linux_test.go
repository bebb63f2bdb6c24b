package container

import (
	"strings"
	"testing"

	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
)

// crun makes a bind writable unless the bundle says otherwise. The guests show that on a real crun.
func TestOnlyCrunIsToldTheFlagsOfABind(t *testing.T) {
	for want, m := range map[string]mounts.Mount{
		"rbind,nosuid,nodev":    {Kind: mounts.Bind, Source: "/project", Target: "/project", Writable: true},
		"rbind,nosuid,nodev,ro": {Kind: mounts.Protect, Source: "/project/.git/hooks", Target: "/project/.git/hooks"},
		"rbind,nosuid":          {Kind: mounts.Bind, Source: "/dev/fuse", Target: "/dev/fuse", Writable: true},
	} {
		for name, want := range map[string]string{"crun": want, "runc": "rbind"} {
			spec := bundle(ociRuntime{Name: name}, wire.Config{Plan: mounts.Plan{m}}, "")
			if got := strings.Join(spec.Mounts[0].Options, ","); got != want {
				t.Errorf("%s mounts %s with %s, not %s", name, m.Target, got, want)
			}
		}
	}
}
