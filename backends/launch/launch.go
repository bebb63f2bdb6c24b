// Package launch is what the local backends share in starting an init: the child process, its configuration, and the
// judgement of its evidence.
//
// Start with start_linux.go. A backend calls ConfigFor, Start, Sandbox.Configure and Judge, in that order, and
// backends/landlock is the shortest example of one. judge_linux.go turns the init's evidence into guarantees.
// host_linux.go finds programs that no sandbox can have written, and says why a host has no namespaces.
package launch

import (
	"errors"

	"bulkhead/backends"
	"bulkhead/internal/platform"
	"bulkhead/policy"
)

// ErrChanged means that a path was replaced while the sandbox was opening. Another try may succeed.
var ErrChanged = errors.New("a granted path changed")

// NoImage is the check of a backend that can only show the host's own files, on the host's own kernel.
func NoImage(p policy.Policy) error {
	const fix = "use --backend container"
	switch {
	case p.Image != "":
		return &backends.Unavailable{Gap: backends.Gap{Reason: "it cannot run an image", Fix: fix}}
	case p.Runtime != "": // whoever names gVisor must not get the host's kernel
		return &backends.Unavailable{Gap: backends.Gap{Reason: "it cannot use a runtime", Fix: fix}}
	}
	return nil
}

// Unconfined is the report of a sandbox that isolates nothing.
func Unconfined(stdin bool) backends.Report {
	r := backends.Report{Enforced: map[policy.Guarantee]string{}, Missing: map[policy.Guarantee]backends.Gap{}, Stdin: stdin}
	for _, g := range policy.Guarantees() {
		if !g.IsLimit() {
			r.Missing[g] = backends.Gap{Reason: "commands run directly on the host", Fix: "leave out --backend to get a sandbox, or use --profile host to go without"}
		}
	}
	return r
}

// NeedsLinux is why there is no sandbox and no limit on macOS and Windows.
func NeedsLinux() backends.Gap {
	return backends.Gap{Reason: "sandboxes and limits are made by the Linux kernel, and this is " + platform.Name(),
		Fix: "run Bulkhead in Linux (a VM, a container or WSL 2), or use --profile host with no limits to go without"}
}
