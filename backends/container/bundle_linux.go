package container

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// Places in the keeper's mount namespace. Covering /run also keeps the runtime from the host's service managers.
const (
	keeperDir = "/run"
	bundleDir = keeperDir + "/bundle"
	rootDir   = bundleDir + "/rootfs"
	stateDir  = keeperDir + "/state"
)

// initPath is the copy of this binary in the container.
const initPath = "/.bulkhead-init"

// sourceOf is where the keeper puts what the plan's i-th mount shows.
func sourceOf(i int) string { return keeperDir + "/sources/" + strconv.Itoa(i) }

// hasSource reports whether the mount comes from the keeper, rather than being made by the runtime.
func hasSource(m mounts.Mount) bool {
	return m.Kind != mounts.Link && m.Kind != mounts.Proc && m.Kind != mounts.Dev && m.Kind != mounts.Tmpfs
}

// buried reports whether a later mount covers the plan's i-th. Such mounts stay out of the bundle, since runsc makes
// mounts in an order of its own. The keeper puts those that pin directories in the root instead.
func buried(plan mounts.Plan, i int) bool {
	return slices.ContainsFunc(plan[i+1:], func(later mounts.Mount) bool { return policy.Beneath(plan[i].Target, later.Target) })
}

// restated are a bind's options with the flags that the keeper has set on its source.
func restated(m mounts.Mount) []string {
	options := []string{"rbind", "nosuid"}
	if !strings.HasPrefix(m.Source, "/dev/") { // else a device that the operator granted
		options = append(options, "nodev")
	}
	if !m.Writable {
		options = append(options, "ro")
	}
	return options
}

// bundle renders the plan as a runtime's config. It has no seccomp section: a runtime passes over what it does not know,
// so the init loads the filters itself, and reports what is in force.
func bundle(rt ociRuntime, c wire.Config, hostname string) specs.Spec {
	// The init keeps these to restore protections, and drops them for commands.
	caps := []string{"CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_SETPCAP"}
	spec := specs.Spec{
		Version:  "1.0.0",
		Hostname: hostname,
		Root:     &specs.Root{Path: rootDir, Readonly: true},
		Process: &specs.Process{
			Args: []string{initPath, wire.InitArg}, Cwd: "/", NoNewPrivileges: true,
			Capabilities: &specs.LinuxCapabilities{Bounding: caps, Effective: caps, Permitted: caps},
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{
			{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
		}},
	}
	if c.OwnNet {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace})
	}
	// Commands are the namespace's root, who needs no capability to write these.
	if spec.Linux.ReadonlyPaths = []string{"/proc/sys"}; c.Root {
		spec.Linux.ReadonlyPaths = []string{"/proc"}
	}
	add := func(kind, source, target string, options ...string) {
		spec.Mounts = append(spec.Mounts, specs.Mount{Type: kind, Source: source, Destination: target, Options: options})
	}
	for i, m := range c.Plan {
		switch {
		case buried(c.Plan, i):
		case m.Kind == mounts.Proc:
			add("proc", "proc", m.Target, "nosuid", "nodev", "noexec")
		case m.Kind == mounts.Dev && rt.emulates(): // gVisor has its own, and on a read-only mount would not open /dev/null
		case m.Kind == mounts.Dev:
			add("tmpfs", "tmpfs", m.Target, "nosuid", "mode=755", "ro")
			add("devpts", "devpts", m.Target+"/pts", "nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=620")
		case m.Kind == mounts.Tmpfs && m.Size > 0:
			add("tmpfs", "tmpfs", m.Target, "nosuid", "nodev", "mode=1777", fmt.Sprintf("size=%d", int64(m.Size)))
		case m.Kind == mounts.Tmpfs:
			add("tmpfs", "tmpfs", m.Target, "nosuid", "nodev", "mode=1777")
		case !hasSource(m):
		case rt.remounts():
			add("bind", sourceOf(i), m.Target, restated(m)...)
		case !m.Writable && rt.emulates():
			add("bind", sourceOf(i), m.Target, "rbind", "ro")
		default:
			// A bind takes its flags from the source, where the keeper has set them at every depth. Naming one here would have
			// the runtime remount, which fails on flags that the host has locked.
			add("bind", sourceOf(i), m.Target, "rbind")
		}
	}
	return spec
}
