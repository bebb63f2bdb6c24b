package inside

import (
	"errors"
	"fmt"
	"os"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
)

// The Landlock ABI from which each thing can be restricted.
const (
	abiRefer     = 2
	ABITruncate  = 3
	abiTCP       = 4
	abiIoctl     = 5
	ABIScopes    = 6 // signals and abstract sockets
	ABIUnixPaths = 9
	abiUDP       = 10
)

// LandlockABI returns the ABI that this kernel supports, or 0 and the reason.
func LandlockABI() (abi int, gap string) {
	abi, err := ll.LandlockGetABIVersion()
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return 0, "Landlock is built in but switched off"
	case err != nil:
		return 0, "this kernel or container does not offer Landlock"
	}
	const signalScopeFixed = 0x2
	if errata, err := ll.LandlockGetErrata(); abi >= ABIScopes && (err != nil || errata&signalScopeFixed == 0) {
		return ABIScopes - 1, ""
	}
	return abi, ""
}

// handled returns the file rights that an ABI knows.
func handled(abi int) landlock.AccessFSSet {
	rights := landlock.AccessFSSet(ll.AccessFSRefer - 1)
	for since, right := range map[int]landlock.AccessFSSet{abiRefer: ll.AccessFSRefer, ABITruncate: ll.AccessFSTruncate, abiIoctl: ll.AccessFSIoctlDev, ABIUnixPaths: ll.AccessFSResolveUnix} {
		if abi >= since {
			rights |= right
		}
	}
	return rights
}

// grants lists what Landlock allows.
func grants(c wire.Config) mounts.Plan {
	if !c.Mounted {
		granted := append(c.Plan.Carved(), mounts.Mount{Target: "/proc", Dir: true})
		for _, path := range mounts.Devices() {
			granted = append(granted, mounts.Mount{Target: path, Writable: true})
		}
		return granted
	}
	// The mounts already decide what can be seen. Landlock adds what they cannot: a read-only mount does not stop a write
	// to a FIFO, or a connection to a socket.
	granted := mounts.Plan{{Target: "/", Dir: true}, {Target: "/dev", Dir: true, Writable: true}, {Target: "/proc", Dir: true, Writable: true}}
	for _, m := range c.Plan.Visible() {
		if m.Writable {
			m.Dir = m.Dir || m.Kind == mounts.Tmpfs
			granted = append(granted, m)
		}
	}
	return granted
}

// restrict applies one Landlock layer to the calling thread, strictly at the ABI given.
func restrict(c wire.Config, abi int) error {
	const (
		read     = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSReadDir
		fileOnly = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSIoctlDev
		// The right to connect is never granted: sockets made inside the sandbox do not need it.
		never = ll.AccessFSResolveUnix | ll.AccessFSMakeBlock
	)
	config := landlock.Config{HandledAccessFS: handled(abi)}
	if abi >= ABIScopes {
		config.Scoped = ll.ScopeSignal | ll.ScopeAbstractUnixSocket
	}
	if c.Broker != nil {
		c.Plan = c.Broker.Native(c.Plan)
	}
	// The broker binds and connects for commands, so they need no right to.
	if c.Broker != nil && !c.OpenNet && abi >= abiTCP {
		config.HandledAccessNet = ll.AccessNetBindTCP | ll.AccessNetConnectTCP
		if abi >= abiUDP {
			config.HandledAccessNet |= ll.AccessNetBindUDP | ll.AccessNetConnectSendUDP
		}
	}
	var rules []landlock.Rule
	for _, m := range grants(c) {
		rights := config.HandledAccessFS &^ never
		if !m.Writable {
			rights &= read
		}
		if !m.Dir {
			rights &= fileOnly
		}
		if c.Broker != nil && m.Target == "/proc" { // the broker opens its files, and keeps the host's arguments back
			rights &= ll.AccessFSReadDir
		}
		// Landlock follows links in a rule's path, so the rule is made from a descriptor of the very file that was planned.
		fd, err := openPlanned(m, !c.Mounted)
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission) {
			continue
		} else if err != nil {
			return err
		}
		defer unix.Close(fd)
		rules = append(rules, landlock.PathAccess(rights, fmt.Sprintf("/proc/thread-self/fd/%d", fd)))
	}
	for _, m := range c.Plan {
		if !c.Mounted && m.Kind == mounts.Bind && m.Dir && !m.Writable { // a carved tree can still be listed
			fd, err := openPlanned(m, true)
			if err != nil {
				return err
			}
			defer unix.Close(fd)
			rules = append(rules, landlock.PathAccess(ll.AccessFSReadDir, fmt.Sprintf("/proc/thread-self/fd/%d", fd)))
		}
	}
	ruleset, _, err := config.NewRulesetFD(rules...)
	if err != nil {
		return err
	}
	if ruleset < 0 {
		return errors.New("the ruleset would enforce nothing")
	}
	defer unix.Close(ruleset)
	return ll.LandlockRestrictSelf(ruleset, 0)
}

func openPlanned(m mounts.Mount, checkID bool) (int, error) {
	fd, err := mounts.OpenExact(m.Target)
	if err != nil {
		return -1, err
	}
	var st unix.Stat_t
	if checkID && m.ID != (mounts.FileID{}) && (unix.Fstat(fd, &st) != nil || mounts.IDOf(&st) != m.ID) {
		_ = unix.Close(fd)
		return -1, failure(wire.Changed, "%s changed while the sandbox was opening", m.Target)
	}
	return fd, nil
}
