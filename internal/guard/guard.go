// Package guard keeps the host from obeying what a sandbox wrote. Start at [Guard], and at vet in vet_linux.go.
//
// Mounts are the first defence (covers_linux.go). But a mount lapses when the host replaces its file by rename, as
// `git config` and most editors do, and none can be placed on a name that does not exist yet. So the guard also keeps a
// ledger of every file that the judge cares about (survey_linux.go), and repairs a change that the judge holds back
// (repair_linux.go): it pauses the sandbox, moves the change to the held store, puts the host's version back as a new
// inode, mounts again, and lets the sandbox go on.
//
// The kernel does not say who changed a file. A change counts as the host's if a mount stood in the sandbox's way, if no
// command has run since the last look, or if the host's rename was seen undisturbed (witness_linux.go). Any other may be
// the sandbox's, and is judged.
//
// Git's config and tracked settings get private copies that commands can write (privateconfig_linux.go,
// reconcile_linux.go and privatedir_linux.go). After a crash, the next start repairs from a journal (journal_linux.go).
package guard

import (
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/watch"
)

// Event is something that the guard saw or did.
type Event struct {
	Text string
	// Repaired are the paths that were put back as the host had them.
	Repaired []string
	// Lapse means that a protection failed, and that no repair could make up for it.
	Lapse bool
	// Covered means that a directory in the sandbox got a new mount.
	Covered bool
	// Fatal means that a protection could not be restored, so the sandbox must end.
	Fatal bool
}

// Init is what the guard asks of a sandbox's init. sandboxinit.Client explains each call.
type Init interface {
	Cover(mounts.Plan) error
	Activity() (wire.Activity, error)
	Pause() error
	Resume() (undisturbed bool, err error)
	Bequeath(wire.Will) error
}

// Sandbox is what the guard needs of the sandbox that it watches.
type Sandbox struct {
	Init Init
	// Mounts says whether the sandbox prevents writes to protected paths. Without that, repair is the only defence.
	Mounts bool
	// ByName says that it does so by name and not by inode, so that nothing lapses when the host replaces a file.
	ByName bool
	// Tree, if set, follows the workspace. Otherwise the guard starts a watcher of its own once that is worth it.
	Tree *watch.Tree
	// HasJobs reports whether any job is running, or about to.
	HasJobs func() bool
	// Tell gets each event, in order, with the guard locked.
	Tell func(Event)
}
