// Package landlock is the backend that needs no other program: Landlock and seccomp, inside namespaces of its own as far
// as the host allows them, and under a broker where it allows none.
package landlock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/sandboxinit/inside"
	"bulkhead/internal/sandboxinit/prestart"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// Backend starts the init itself.
type Backend struct{}

// Name implements backends.Backend.
func (Backend) Name() string { return "landlock" }

// Isolates implements backends.Backend.
func (Backend) Isolates() bool { return true }

// Open implements backends.Backend. It tries all namespaces, then all but the one that needs a fresh /proc, which
// containers often refuse, and then none.
func (Backend) Open(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	if err := launch.NoImage(spec.Policy); err != nil {
		return nil, err
	}
	abi, noLandlock := inside.LandlockABI()
	if abi == 0 {
		return nil, &backends.Unavailable{Gap: backends.Gap{Reason: noLandlock, Fix: "use Linux 5.13 or later with landlock in the kernel's lsm= list"}}
	}
	configFor := sync.OnceValues(func() (wire.Config, error) { return launch.ConfigFor(spec) })
	var gap backends.Gap
	for _, namespaces := range []uintptr{prestart.AllNamespaces, prestart.AllNamespaces &^ unix.CLONE_NEWPID} {
		if spec.Policy.Net.Open {
			namespaces &^= unix.CLONE_NEWNET
		}
		sandbox, err := openInNamespaces(ctx, spec, configFor, namespaces, gap)
		unavailable, ok := errors.AsType[*backends.Unavailable](err)
		if !ok || unavailable.Fix != "" {
			return sandbox, err
		}
		gap = launch.NamespaceGap(unavailable.Reason)
	}
	if spec.Policy.MountAt != "" || spec.Policy.Access == policy.Review {
		return nil, &backends.Unavailable{Gap: gap} // only a mount can move or overlay the workspace
	}
	config, err := configFor()
	if err != nil {
		return nil, err
	}
	return openWithoutNamespaces(ctx, spec, config, abi, gap)
}

func openInNamespaces(ctx context.Context, spec backends.Spec, configFor func() (wire.Config, error), namespaces uintptr, gap backends.Gap) (backends.Sandbox, error) {
	cmd := launch.Command()
	cmd.ExtraFiles = []*os.File{spec.Stdin}
	cmd.SysProcAttr = namespaced(namespaces, spec.Policy)
	sandbox, err := launch.Start(cmd)
	if err != nil {
		return nil, &backends.Unavailable{Gap: backends.Gap{Reason: fmt.Sprintf("user namespaces are not allowed: %v", errors.Unwrap(err))}}
	}
	config, err := configFor() // while the init starts up
	if err != nil {
		return nil, errors.Join(err, sandbox.Close())
	}
	config.Mounted, config.Render = true, true
	config.OwnNet, config.HostProc = namespaces&unix.CLONE_NEWNET != 0, namespaces&unix.CLONE_NEWPID == 0
	return configure(ctx, sandbox, spec, config, gap)
}

// configure has the init close the sandbox off, and judges what it reports. gap explains a guarantee that is missing.
func configure(ctx context.Context, sandbox *launch.Sandbox, spec backends.Spec, config wire.Config, gap backends.Gap) (backends.Sandbox, error) {
	evidence, err := sandbox.Configure(ctx, config)
	if err != nil {
		return nil, err
	}
	sandbox.Verdict = launch.Judge(spec.Policy, config, evidence, gap)
	return sandbox, nil
}

func namespaced(namespaces uintptr, p policy.Policy) *syscall.SysProcAttr {
	attributes := prestart.Namespaced(namespaces)
	if p.Access == policy.Review { // an overlay copies files up with the rights of whoever mounted it
		attributes.AmbientCaps = append(attributes.AmbientCaps, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_CHOWN)
	}
	if p.Anonymous {
		attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: launch.Nobody, HostID: os.Geteuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: launch.Nobody, HostID: os.Getegid(), Size: 1}}
	}
	return attributes
}
