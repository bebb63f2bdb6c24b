package inside

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"bulkhead/internal/broker"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/seccomp"
)

// spawner is the confined thread. Capabilities, Landlock and seccomp all belong to a thread, and pass to what it forks.
type spawner struct {
	work    chan func()
	mountNS *os.File // its mount namespace, if the init may change mounts there
}

// newSpawner must be called from the main thread while that is locked, so that the spawner is another one. Landlock
// judges a signal to the init by the main thread, which then lies outside the commands' domain.
func newSpawner() *spawner {
	s := &spawner{work: make(chan func())}
	go func() {
		runtime.LockOSThread() // for good: Go starts no thread from a locked one, and runs nothing else on it
		for f := range s.work {
			f()
		}
	}()
	return s
}

// do runs f on the spawner.
func (s *spawner) do(f func()) {
	done := make(chan struct{})
	s.work <- func() {
		defer close(done)
		f()
	}
	<-done
}

// confine runs on the spawner. Each step takes away what the one before it needed.
func (s *spawner) confine(c wire.Config, link *broker.Link) (wire.Evidence, error) {
	var e wire.Evidence
	if c.Confine {
		if c.Mounted {
			s.claimMounts(c)
		}
		if err := dropCapabilities(); err != nil {
			return e, fmt.Errorf("drop capabilities: %w", err)
		}
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return e, fmt.Errorf("set no_new_privs: %w", err)
		}
		if c.Mounted {
			var err error
			if e.MountFault, e.OwnedFiles, err = inspectMounts(c); err != nil {
				return e, err
			}
		}
		abi, gap := LandlockABI()
		if c.Landlock > 0 {
			abi = min(abi, c.Landlock)
		}
		// The first ABI forbids every rename between directories, which is worth suffering only with no mounts to rely on.
		if e.LandlockGap = gap; abi > 1 || (abi == 1 && !c.Mounted) {
			if err := restrict(c, abi); err != nil {
				return e, fmt.Errorf("apply Landlock: %w", err)
			}
			e.Landlock = abi
		}
		for _, filter := range filtersFor(c, e.Landlock) {
			if filter.Load() == nil { // Judge finds one that is absent
				e.Filters = append(e.Filters, filter)
			}
		}
	}
	if err := readState(&e); err != nil || link == nil {
		return e, err
	}
	if err := link.Attach(*c.Broker, c.Plan, e.Landlock, c.OpenNet); err != nil {
		return e, failure(wire.Unsupported, "%v", err)
	}
	e.Brokered = true
	return e, nil
}

// filtersFor picks the filters that make up for what namespaces and Landlock do not cover.
func filtersFor(c wire.Config, landlockABI int) []seccomp.Filter {
	filters := []seccomp.Filter{seccomp.Allow, seccomp.Arguments}
	if c.Broker != nil {
		return filters // its own filter does what the others would
	}
	if !c.OwnNet && !c.OpenNet {
		filters = append(filters, seccomp.Offline)
	}
	abstractOpen := !c.OwnNet && landlockABI < ABIScopes
	pathsOpen := (!c.Mounted || c.Anonymous) && landlockABI < ABIUnixPaths
	if abstractOpen || pathsOpen {
		filters = append(filters, seccomp.NoUnix)
	}
	if !c.Mounted || c.HostProc {
		filters = append(filters, seccomp.Shared)
	}
	if !c.Mounted && landlockABI < ABITruncate {
		filters = append(filters, seccomp.NoTruncate)
	}
	return filters
}

// claimMounts keeps a way to change the sandbox's mounts later. Where the host gives none, the server replaces the
// sandbox when a protection lapses.
func (s *spawner) claimMounts(c wire.Config) {
	// bwrap may leave us in a user namespace below the one that owns the mounts. A copy of them is ours.
	if !c.Render && unix.Mount("", "/", "", unix.MS_SLAVE, "") != nil && unix.Unshare(unix.CLONE_NEWNS) != nil {
		return
	}
	s.mountNS, _ = os.Open("/proc/thread-self/ns/mnt")
	if c.Root && !c.Render {
		var devices mounts.Plan
		for _, path := range mounts.Devices() {
			devices = append(devices, mounts.Mount{Kind: mounts.Protect, Target: path})
		}
		_ = cover(devices) // inspectMounts reports what this left open
	}
}

// administer applies covers from a thread that still has its capabilities, and is thrown away afterwards.
func (s *spawner) administer(covers mounts.Plan) error {
	if s.mountNS == nil {
		return errors.New("this sandbox cannot change its mounts")
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil {
			err = unix.Setns(int(s.mountNS.Fd()), unix.CLONE_NEWNS)
		}
		if err == nil {
			err = cover(covers)
		}
		result <- err
	}()
	return <-result
}

func dropCapabilities() error {
	// Shrinking the bounding set takes a capability. Without one it does not matter, given no_new_privs.
	for capability := uintptr(0); unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0) == nil; {
		capability++
	}
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}
