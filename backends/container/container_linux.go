// Package container is the backend that has an OCI runtime (runc, crun or runsc) make the sandbox, from the host's system
// directories or from an image. It needs no daemon and no root.
//
//	server -> keeper (this binary, in namespaces of its own) -> runtime -> init
//
// The bundle and the runtime's state exist only in the keeper's memory-backed mounts, and every process is in the
// keeper's process namespace. So however the keeper ends, nothing is left to clear up.
package container

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/image"
	"bulkhead/internal/mounts"
	"bulkhead/internal/remedy"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// Backend runs the init under the runtime that the policy names, or else the first that is installed.
type Backend struct {
	// Images is the directory in which images are cached. No sandbox may be able to write to it.
	Images string
	// Pull asks the registry what a tag means now.
	Pull bool
	// Progress, if set, receives lines for a person while an image is fetched.
	Progress io.Writer
}

// Name implements backends.Backend.
func (Backend) Name() string { return "container" }

// Isolates implements backends.Backend.
func (Backend) Isolates() bool { return true }

// Open implements backends.Backend.
func (b Backend) Open(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	p := spec.Policy
	rt, err := findRuntime(p)
	if err != nil {
		return nil, err
	}
	if rt.emulates() {
		spec.Stdin = nil // runsc passes on the standard descriptors only
	}
	config, err := launch.ConfigFor(spec)
	if err != nil {
		return nil, err
	}
	config.Mounted, config.OwnNet = true, !config.OpenNet
	if err := supported(config); err != nil {
		return nil, err
	}
	img, err := b.fetch(ctx, p)
	if err != nil {
		return nil, err
	}
	env := imageEnv(img)
	config.Path = cmp.Or(env["PATH"], config.Path)

	sandbox, err := startRuntime(order{Runtime: rt, Config: config, Image: img.Root}, spec.Stdin)
	if err != nil {
		return nil, err
	}
	if sandbox.Foreign = rt.emulates(); sandbox.Foreign {
		config = emulated(config)
	}
	evidence, err := sandbox.Configure(ctx, config)
	if unavailable, ok := errors.AsType[*backends.Unavailable](err); ok && unavailable.Fix == "" {
		unavailable.Gap = explain(rt, unavailable.Reason, img.Root != "")
	}
	if err != nil {
		return nil, err
	}
	if rt.emulates() {
		evidence.Namespaces = emulatedNamespaces(evidence.Namespaces, config)
	}
	report := launch.Judge(p, config, evidence, backends.Gap{Reason: rt.Name + " did not set up what the bundle asks for", Fix: otherRuntime})
	for g, mechanism := range report.Enforced {
		report.Enforced[g] = rt.Name + ": " + mechanism
	}
	if img.Root != "" {
		report.Env, report.Image = env, img.Digest
	}
	sandbox.Verdict = report
	return sandbox, nil
}

const otherRuntime = "name another runtime with --runtime"

func unavailable(reason, fix string) error {
	return &backends.Unavailable{Gap: backends.Gap{Reason: reason, Fix: fix}}
}

// supported refuses what a bundle cannot say.
func supported(c wire.Config) error {
	const fix = "use the landlock or bubblewrap backend"
	switch {
	case c.Anonymous:
		return unavailable("a container with one user runs commands as root, and the profile asks for user 65534", fix)
	case slices.ContainsFunc(c.Plan, func(m mounts.Mount) bool { return m.Target == "/" }):
		return unavailable("a container has a root of its own, so the whole of / cannot be granted", "grant the directories beneath it, or "+fix)
	}
	return nil
}

// fetch returns the zero Image for no reference. A bad image ends the selection, since no other backend would mend it.
func (b Backend) fetch(ctx context.Context, p policy.Policy) (image.Image, error) {
	if p.Image == "" {
		return image.Image{}, nil
	}
	img, err := image.Fetch(ctx, p.Image, image.Options{CacheDir: b.Images, Progress: b.Progress, Refresh: b.Pull, Keychain: keychain{p}})
	if err == nil || ctx.Err() != nil {
		return img, err
	}
	cause, fix := remedy.Split(err)
	return img, &backends.Refusal{Code: "bad_image", Message: cause, Fix: cmp.Or(fix, "check --image")}
}

// imageEnv leaves out what no process could be given.
func imageEnv(img image.Image) map[string]string {
	env := map[string]string{}
	for _, entry := range img.Env {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" && !strings.ContainsRune(entry, 0) {
			env[name] = value
		}
	}
	return env
}

// emulated is the config for an init under gVisor, whose files have numbers of their own and whose /dev and /proc hold
// nothing of the host's. The keeper has checked that the sources are the planned ones.
func emulated(c wire.Config) wire.Config {
	c.Root = false
	c.Plan = slices.DeleteFunc(slices.Clone(c.Plan), func(m mounts.Mount) bool { return m.Kind == mounts.Dev })
	for i := range c.Plan {
		c.Plan[i].ID = mounts.FileID{}
	}
	return c
}

// emulatedNamespaces corrects what gVisor says. Older releases list no mount namespace, though their kernel has only its
// own mounts, and all make up a number for the network even when that is the host's.
func emulatedNamespaces(listed map[string]string, c wire.Config) map[string]string {
	namespaces := map[string]string{"pid": listed["pid"], "mnt": cmp.Or(listed["mnt"], "gVisor")}
	if c.OwnNet {
		namespaces["net"] = listed["net"]
	}
	return namespaces
}

// startRuntime starts the keeper as root of a user namespace in which that is the only user.
func startRuntime(o order, stdin *os.File) (*launch.Sandbox, error) {
	fd, err := unix.MemfdCreate("order", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "order")
	defer file.Close()
	if err := json.NewEncoder(file).Encode(o); err != nil {
		return nil, err
	}
	sandbox, err := launch.Start(&exec.Cmd{
		Path: launch.Self, Args: []string{"bulkhead", keeperArg}, Dir: "/", ExtraFiles: []*os.File{stdin, file},
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		},
	})
	if err != nil {
		return nil, &backends.Unavailable{Gap: launch.NamespaceGap(fmt.Sprintf("user namespaces are not allowed: %v", errors.Unwrap(err)))}
	}
	return sandbox, nil
}

// explain finds the fix for a container that did not start.
func explain(rt ociRuntime, reason string, inImage bool) backends.Gap {
	gap := backends.Gap{Reason: rt.Name + " failed: " + reason, Fix: otherRuntime}
	if build, ok := debug.ReadBuildInfo(); ok && inImage && slices.Contains(build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"}) {
		gap.Fix = "build Bulkhead with CGO_ENABLED=0, so that its init needs no library from the image"
	}
	return gap
}
