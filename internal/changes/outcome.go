package changes

import (
	"errors"
)

// ErrBusy is returned when the pending changes stayed in use for as long as a call waits.
var ErrBusy = errors.New("the workspace's pending changes are in use by a running command; wait for it or stop it, then try again")

// Options says what Apply lands.
type Options struct {
	// Paths are as for List. None means everything.
	Paths []string
	// Protected names paths, relative to the workspace, that must not change, nor anything below them. It may be nil.
	Protected func(rel string) bool
}

// Result says what Apply did.
type Result struct {
	Applied []Change
	// Held are still pending, each with its reason in Protected.
	Held []Change
	// Stripped are the files that landed without their setuid or setgid bit.
	Stripped []string
}

// Merged says what Merge did about one conflict.
type Merged struct {
	Path string
	Note string
	// Unresolved means that a person has yet to choose: the path still conflicts, or its text has both versions.
	Unresolved bool
}

func (m Merged) String() string { return Quote(m.Path) + ": " + m.Note }

// ConflictError names the paths that the host changed after the sandbox took its copy.
type ConflictError struct{ Paths []string }

func (e *ConflictError) Error() string {
	const mostNamed = 50
	return "changed on the host after the sandbox took its copy: " + ListedUpTo(mostNamed, e.Paths) +
		"; keep both sides with `bulkhead changes merge`, or the host's with `bulkhead changes discard PATH`"
}
