package broker

import (
	"fmt"
	"os"
	"runtime"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// The Landlock ABI from which each thing can be restricted.
const (
	abiRefer     = 2
	abiTruncate  = 3
	abiSignals   = 6
	abiUnixPaths = 9
	abiUDP       = 10
)

// grant is a Landlock rule.
type grant struct {
	fd     int
	rights uint64
}

// onConfinedThread runs f on a thread that has no capabilities, and has the handled rights only where they are
// granted. The thread ends afterwards, and what it forks stays confined.
func onConfinedThread(handled uint64, grants []grant, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // the first thread never ends, so keep it busy while another is used
			defer runtime.UnlockOSThread()
			done <- onConfinedThread(handled, grants, f)
			return
		}
		err := confine(ll.RulesetAttr{HandledAccessFS: handled}, grants)
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

func confine(handled ll.RulesetAttr, grants []grant) error {
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("set no_new_privs: %w", err)
	}
	ruleset, err := ll.LandlockCreateRuleset(&handled, 0)
	if err != nil {
		return fmt.Errorf("make a Landlock ruleset: %w", err)
	}
	defer unix.Close(ruleset)
	for _, g := range grants {
		if err := ll.LandlockAddPathBeneathRule(ruleset, &ll.PathBeneathAttr{AllowedAccess: g.rights, ParentFd: g.fd}, 0); err != nil {
			return fmt.Errorf("add a Landlock rule: %w", err)
		}
	}
	return ll.LandlockRestrictSelf(ruleset, 0)
}
