// Package undo keeps checkpoints of a workspace, so that what a command destroyed can be brought back.
//
// A [Store] holds a picture of the workspace (index_linux.go) and the content of its files (content_linux.go). A checkpoint
// brings the picture up to date and adds the difference to history as one step (checkpoint_linux.go). One is taken before
// and after each job, and the steps between those two are the job's (history_linux.go). An undo works out how to reverse
// some steps (plan_linux.go) and does so (restore_linux.go). It is a job itself, and so can be undone.
//
// Start with Store.Begin in jobs_linux.go.
package undo

import (
	"errors"
	"io/fs"
	"time"

	"bulkhead/internal/changes"
	"bulkhead/internal/watch"
)

// Limits bound a workspace's store. A zero field takes its default.
type Limits struct {
	// MaxBytes is the disk that the store may take. MaxFileBytes is the largest file that it keeps, git's own excepted.
	MaxBytes, MaxFileBytes int64
	// MaxAge is how long a job can be undone.
	MaxAge time.Duration
}

// The default limits, and the size of the largest ignored file that is kept.
const (
	DefaultMaxBytes     = 4 << 30
	DefaultMaxFileBytes = 100 << 20
	DefaultMaxAge       = 14 * 24 * time.Hour
	maxIgnoredFileBytes = 8 << 20
)

// Options say which workspace a Store serves.
type Options struct {
	// Dir holds the stores of all workspaces. No sandbox may reach it.
	Dir string
	// Workspace is a path without links.
	Workspace string
	// Repository is set if commands can write a git directory outside the workspace. It is then kept too, from now on.
	Repository Repository
	Limits     Limits
	// Exclude lists absolute paths that are never kept, such as Bulkhead's own directories.
	Exclude []string
	// Watcher, if set, spares each checkpoint after the first a walk of the workspace.
	Watcher *watch.Tree
	// Progress, if set, is told how far the copying of files has come.
	Progress func(doneBytes, totalBytes int64)
}

// Repository names the git directory that all work trees share, and the workspace's own, which is that or lies in it. Neither
// path has links.
type Repository struct{ Common, GitDir string }

// Origin says where a job came from.
type Origin string

// The origins. A model's undo comes from its Server.
const (
	Server Origin = "server"
	Run    Origin = "run"
	Person Origin = "person"
	// Between stands for changes that were made while no job ran: by a person, or by a process that a job left behind.
	Between Origin = "between"
)

// Job is a command, or a part of one, or an undo.
type Job struct {
	ID      string    `json:"id"`
	Command string    `json:"command"`
	Origin  Origin    `json:"origin"`
	Started time.Time `json:"started"`
	// Parent is the job of which this is a part.
	Parent string `json:"parent,omitempty"`
	// Undoes is set if the job is an undo.
	Undoes *Selection `json:"undoes,omitempty"`
	// Running says that the job has not ended.
	Running bool `json:"running,omitempty"`
	// Interrupted says that its end was not seen, so its changes may include later ones.
	Interrupted bool `json:"interrupted,omitempty"`
}

// Selection says what to take back or show. The zero value means the last job that changed anything.
type Selection struct {
	// Job is an id, or enough of its start to be unique.
	Job string `json:"job,omitempty"`
	// Since adds all later jobs.
	Since bool `json:"since,omitempty"`
	// After, in place of Job, selects every job that changed something after this time.
	After time.Time `json:"after,omitzero"`
	// Paths, relative to the workspace and clean, narrow it to what lies at or below them.
	Paths []string `json:"paths,omitempty"`
	// Only, if set, leaves out the jobs of every other origin.
	Only Origin `json:"only,omitempty"`
	// Force overwrites what has changed again since. The overwritten version is kept, as the undo's own change.
	Force bool `json:"force,omitempty"`
}

// Request asks for an undo.
type Request struct {
	Selection
	// ID and Origin are those of the undo itself.
	ID     string
	Origin Origin
	// Hold, if set, is asked just before each path is changed. It returns why the path must stay as it is, or "".
	Hold func(Restoration) (reason string)
}

// Restoration is one change that an undo is about to make.
type Restoration struct {
	// Path is relative to the workspace.
	Path string
	// Removes says that the path is to be deleted. The other fields are then zero.
	Removes bool
	Mode    fs.FileMode
	// Doubtful says that a sandbox may have written this version.
	Doubtful bool
	// Undoubted says whether what is at another path now is a version that no sandbox can have written.
	Undoubted func(path string) bool
	// Read returns the content or the link's target, unless that is longer than limit or was not kept.
	Read func(limit int64) (content []byte, ok bool)
}

// Left is a path that an undo did not bring back or remove.
type Left struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Result says what an undo did.
type Result struct {
	// ID is the undo's own. It is empty if there was nothing to change.
	ID string `json:"id,omitempty"`
	// Jobs were taken back, oldest first.
	Jobs []Job `json:"jobs"`
	// Changes are what the undo did to the workspace, sorted by path.
	Changes []changes.Change `json:"changes"`
	Left    []Left           `json:"left"`
	// Notes are what else a person should know.
	Notes []string `json:"notes"`
	// Ended holds the time at which each of Jobs ended.
	Ended []time.Time `json:"-"`
}

// Listed is a job with its net changes, sorted by path.
type Listed struct {
	Job
	Changes []changes.Change `json:"changes"`
}

// Losses is what a job removed.
type Losses struct {
	// Deleted counts the files that can be brought back.
	Deleted int
	// Unkept are the paths that cannot, such as ignored directories.
	Unkept []string
}

// Errors in selecting jobs.
var (
	ErrNothing    = errors.New("no command has changed this workspace, as far as the checkpoints go")
	ErrUntouched  = errors.New("no command has changed anything at those paths, as far as the checkpoints go")
	ErrUnknownJob = errors.New("the checkpoints hold no change by that job")
	ErrRunning    = errors.New("is still running")
)

// ConflictError names the paths that changed again after the job.
type ConflictError struct {
	Paths []string
	// Midway says that one changed while the undo was at work, so that some others have been restored.
	Midway bool
}

func (e *ConflictError) Error() string {
	const mostNamed = 50
	names := changes.ListedUpTo(mostNamed, e.Paths)
	if e.Midway {
		return "conflict: changed while the undo was at work, which stopped there: " + names
	}
	return "conflict: changed again after the job, so nothing was undone: " + names
}

// Kept describes one workspace's store.
type Kept struct {
	Dir, Workspace string
	LastUsed       time.Time
	// InUse says that a server or a command has it open.
	InUse bool
}
