// Package backends is the contract between Bulkhead and its ways of opening a sandbox, the selector that picks one,
// and the receipt of what it enforced.
//
// A backend opens a sandbox; it does not run commands. Bulkhead's init runs inside, and the server drives it over the
// Sandbox's byte stream.
package backends

import (
	"context"
	"io"
	"maps"
	"os"
	"strings"

	"bulkhead/policy"
)

// Backend is one way of opening a sandbox.
type Backend interface {
	Name() string
	// Isolates is false for a backend that runs commands on the host. Such a backend is used only when named.
	Isolates() bool
	// Open starts a sandbox and runs none of the user's code. It returns *Unavailable if this host cannot give one,
	// which tells the selector to try the next backend. Any other error ends the selection.
	Open(ctx context.Context, spec Spec) (Sandbox, error)
}

// Spec is what a backend needs to open a sandbox.
type Spec struct {
	Policy policy.Policy // with absolute paths
	// Stdin, if set, is a pipe that the sandbox's one command should read directly, so that what it leaves unread stays
	// in the pipe. The caller closes it. Report.Stdin says whether the backend passed it on.
	Stdin *os.File
	// Upper and Work are the directories of the workspace's overlay, for policy.Review.
	Upper, Work string
}

// Sandbox is an open sandbox. Reading and writing carry the init's protocol. Close ends everything inside.
type Sandbox interface {
	io.ReadWriteCloser
	Report() Report
}

// Report is what the init found to be in force, before any of the user's code ran. A backend may leave a map nil;
// [Open] and [Select] fill in Enforced and Missing.
type Report struct {
	Enforced map[policy.Guarantee]string // guarantee to mechanism
	Missing  map[policy.Guarantee]Gap
	Env      map[string]string // variables that commands need in this sandbox
	Stdin    bool              // the init holds Spec.Stdin
	// Launcher is the host's process that the init is, or descends from. It is 0 where commands are not the host's
	// processes, so that no cgroup can be put around them.
	Launcher int
	// Image is the digest of the root filesystem, if that came from Policy.Image.
	Image string
	// Loopback says that commands have a loopback of their own, through which hosts and ports can be granted.
	Loopback bool
	// ProtectsByName says that protected paths go by name and not by inode, so that none lapses when the host replaces it.
	ProtectsByName bool
}

const bridge = ", and the server's proxy for the hosts and ports listed"

// WithBridge returns the report of the same sandbox once hosts or ports are listed for it, or once none is.
func (r Report) WithBridge(bridged bool) Report {
	mechanism := strings.TrimSuffix(r.Enforced[policy.Network], bridge)
	if mechanism == "" || !r.Loopback {
		return r
	}
	if bridged {
		mechanism += bridge
	}
	r.Enforced = maps.Clone(r.Enforced)
	r.Enforced[policy.Network] = mechanism
	return r
}

// Gap says why something cannot be had, and what would mend it.
type Gap struct {
	Reason string `json:"reason"`
	Fix    string `json:"fix,omitempty"`
}

// Lacks returns those of the wanted guarantees that are not enforced.
func (r Report) Lacks(wanted []policy.Guarantee) (lacking []policy.Guarantee) {
	for _, g := range wanted {
		if r.Enforced[g] == "" {
			lacking = append(lacking, g)
		}
	}
	return lacking
}

// Unavailable is the error of a backend that cannot open this sandbox on this host.
type Unavailable struct{ Gap }

func (u *Unavailable) Error() string { return u.Reason }

// Refusal is the error for a command that was not run.
type Refusal struct {
	Code    string `json:"code"` // stable, for programs
	Message string `json:"message"`
	Fix     string `json:"fix"`
	// Missing gives the reason for each required guarantee that no backend had.
	Missing map[policy.Guarantee]string `json:"missing,omitempty"`
	// Cause, if set, tells errors.Is and errors.As more than Code does. It is not part of a stored receipt.
	Cause error `json:"-"`
}

func (r *Refusal) Unwrap() error { return r.Cause }

func (r *Refusal) Error() string {
	if r.Fix == "" {
		return r.Message
	}
	return r.Message + ". Fix: " + r.Fix
}
