// Package bubblewrap is the backend that has the system's bwrap make the namespaces and mounts. The init adds Landlock and
// seccomp inside.
package bubblewrap

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
)

// Backend runs the init under bwrap.
type Backend struct {
	// Program is bwrap's name or path. Empty means bwrap on PATH.
	Program string
}

// Name implements backends.Backend.
func (Backend) Name() string { return "bubblewrap" }

// Isolates implements backends.Backend.
func (Backend) Isolates() bool { return true }

// Open implements backends.Backend.
func (b Backend) Open(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	if err := launch.NoImage(spec.Policy); err != nil {
		return nil, err
	}
	config, err := launch.ConfigFor(spec)
	if err != nil {
		return nil, err
	}
	config.Mounted, config.OwnNet = true, !config.OpenNet
	program, err := launch.FindProgram(cmp.Or(b.Program, "bwrap"), spec.Policy)
	if err != nil {
		return nil, &backends.Unavailable{Gap: backends.Gap{Reason: err.Error(), Fix: "install the bubblewrap package"}}
	}
	// The init is run from a descriptor, so it is this very binary and needs no place in the sandbox.
	self, err := os.Open(launch.Self)
	if err != nil {
		return nil, err
	}
	defer self.Close()
	info, err := os.Stat(program)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, append(arguments(config, info.Mode()&os.ModeSetuid != 0), "--", "/proc/self/fd/4", wire.InitArg)...)
	cmd.Dir, cmd.ExtraFiles = "/", []*os.File{spec.Stdin, self}
	sandbox, err := launch.Start(cmd)
	if err != nil {
		return nil, &backends.Unavailable{Gap: backends.Gap{Reason: err.Error(), Fix: "reinstall the bubblewrap package"}}
	}
	evidence, err := sandbox.Configure(ctx, config)
	if unavailable, ok := errors.AsType[*backends.Unavailable](err); ok {
		unavailable.Gap = launch.NamespaceGap(unavailable.Reason)
		if strings.Contains(unavailable.Reason, "--overlay") {
			unavailable.Fix = "install bubblewrap 0.11 or later, which can mount overlays"
		}
	}
	if err != nil {
		return nil, err
	}
	sandbox.Verdict = launch.Judge(spec.Policy, config, evidence, backends.Gap{})
	return sandbox, nil
}

// arguments renders the plan. There is no --die-with-parent, which would fire when the Go thread that forked bwrap retires.
func arguments(c wire.Config, setuid bool) []string {
	args := []string{"--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--as-pid-1", "--chdir", "/"}
	if c.OwnNet {
		args = append(args, "--unshare-net")
	}
	if !setuid { // the init keeps these to restore protections, and drops them for commands
		args = append(args, "--cap-drop", "ALL", "--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SYS_CHROOT", "--cap-add", "CAP_SETPCAP")
	}
	if c.Anonymous {
		args = append(args, "--uid", strconv.Itoa(launch.Nobody), "--gid", strconv.Itoa(launch.Nobody))
	}
	sealed := []string{"/", "/dev"}
	if c.Root { // root needs no capability to write /proc/sys
		sealed = append(sealed, "/proc")
	}
	for _, m := range c.Plan {
		switch {
		case m.Kind == mounts.Link:
			args = append(args, "--symlink", m.Source, m.Target)
		case m.Kind == mounts.Proc:
			args = append(args, "--proc", m.Target)
		case m.Kind == mounts.Dev:
			args = append(args, "--dev", m.Target)
		case m.Kind == mounts.Tmpfs:
			if m.Size > 0 {
				args = append(args, "--size", strconv.FormatInt(int64(m.Size), 10))
			}
			args = append(args, "--perms", "1777", "--tmpfs", m.Target)
		case m.Kind == mounts.Overlay:
			args = append(args, "--overlay-src", m.Source, "--overlay", m.Upper, m.Work, m.Target)
		case m.Kind == mounts.Hide && m.Dir:
			args = append(args, "--tmpfs", m.Target, "--remount-ro", m.Target)
		case m.Kind == mounts.Hide:
			args = append(args, "--ro-bind", os.DevNull, m.Target)
		case !m.Writable:
			args = append(args, "--ro-bind", m.Source, m.Target)
		case strings.HasPrefix(m.Source, "/dev/"):
			args = append(args, "--dev-bind", m.Source, m.Target)
		default:
			args = append(args, "--bind", m.Source, m.Target)
		}
		if m.Target == "/" && m.Writable {
			sealed = slices.DeleteFunc(sealed, func(path string) bool { return path == "/" })
		}
	}
	for _, path := range sealed {
		args = append(args, "--remount-ro", path)
	}
	return args
}
