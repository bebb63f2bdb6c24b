package container

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/backends/launch"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// ociRuntime is an installed runtime.
type ociRuntime struct{ Name, Path string }

// runtimeNames is in order of preference.
func runtimeNames() []string { return []string{"runc", "crun", "runsc"} }

// emulates reports whether commands run on gVisor's kernel rather than the host's.
func (rt ociRuntime) emulates() bool { return rt.Name == "runsc" }

// remounts reports whether the runtime resets each bind to the flags that the bundle names, dropping the source's.
func (rt ociRuntime) remounts() bool { return rt.Name == "crun" }

func findRuntime(p policy.Policy) (ociRuntime, error) {
	names, all := runtimeNames(), strings.Join(runtimeNames(), ", ")
	if p.Runtime != "" {
		if !slices.Contains(names, filepath.Base(p.Runtime)) {
			return ociRuntime{}, unavailable(fmt.Sprintf("it cannot drive a runtime called %q", p.Runtime), "give --runtime the name or path of one of "+all)
		}
		names = []string{p.Runtime}
	}
	var first error
	for _, name := range names {
		path, err := launch.FindProgram(name, p)
		if first = cmp.Or(first, err); err != nil && name == "runc" { // Debian puts it where only root's PATH looks
			path, err = launch.FindProgram("/usr/sbin/runc", p)
		}
		if err == nil {
			return ociRuntime{Name: filepath.Base(name), Path: path}, nil
		}
	}
	return ociRuntime{}, unavailable(first.Error(), "install the "+filepath.Base(names[0])+" package")
}

// arguments has the runtime start the bundle and leave, so that no copying process stands between server and init. Each
// runtime is told to leave cgroups alone: limits are the engine's, and go around single jobs.
func (rt ociRuntime) arguments(c wire.Config) []string {
	args := []string{"--root", stateDir}
	switch rt.Name {
	case "runc":
		args = append(args, "--rootless=true")
	case "crun":
		args = append(args, "--cgroup-manager=disabled")
	case "runsc":
		network := "--network=none"
		if c.OpenNet {
			network = "--network=host"
		}
		args = append(args, "--rootless", "--ignore-cgroups", "--overlay2=none", network)
	}
	args = append(args, "run", "--detach", "--bundle", bundleDir)
	if c.Stdin {
		args = append(args, "--preserve-fds", "1")
	}
	return args
}
