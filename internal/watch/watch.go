// Package watch tells when files change. It holds Bulkhead's only reader of inotify.
//
// A [Tree] follows a whole workspace and keeps a journal. A server has one, and each of its users reads the journal from
// a [Mark] of its own:
//
//   - [Tree.Touched] names the paths to look at again, for protection and undo;
//   - [Tree.Between] gives the net changes during a job, for the list of changes;
//   - [Tree.QuietSince] says whether review's overlay can stay mounted.
//
// [Names] is for a few known names anywhere on the host, and says only whether one of them may have changed.
package watch

// Change is the net effect on one path: whether it existed before and after. One of the two is always true.
type Change struct {
	// Path is relative to the workspace. A sandbox may have chosen its bytes.
	Path string
	// Dir says that the path is a directory, or was one if it is gone.
	Dir           bool
	Before, After bool
}

// Touched is what a reader must look at again to be up to date with a workspace.
type Touched struct {
	// Paths were created, written, renamed or removed, or had their mode changed. They are relative to the workspace, sorted
	// and distinct, and some no longer exist. A directory that was made or moved comes with everything in it.
	//
	// The kernel reports a write under the name that it was made through, so other hard links to the file are not listed.
	Paths []string
	// Unwatched are directories at or below which anything may have changed unseen, so the reader has to walk them. It is
	// empty as a rule, and holds just "." when events were lost or the first walk had not ended.
	Unwatched []string
	// Now is the mark to give to the next call.
	Now Mark
}

// Mark is a moment in a Tree's journal. The zero value lies before the Tree began to watch.
type Mark struct {
	seq uint64
	// clock is the time that a file changed at this moment would get, in nanoseconds.
	clock int64
	// walked says that the walk which adds the watches had ended.
	walked    bool
	overflows int
	// unwatched counts the directories that have no watch, and everUnwatched all that ever had none.
	unwatched, everUnwatched tally
}

// cause is why changes in a directory go unseen.
type cause int

const (
	watched cause = iota
	overLimit
	unreadable
	// untracked is for a directory that cannot even be polled: a deleted workspace, or one too large to hold in memory.
	untracked
	causes
)

// tally counts directories by cause.
type tally [causes]int

// Interest says what a [Names] reports.
type Interest int

const (
	// Arrivals are names that were created, or moved into place.
	Arrivals Interest = iota
	// ArrivalsAndRemovals adds those that were deleted.
	ArrivalsAndRemovals
)
