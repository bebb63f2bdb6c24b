// Package judge says whether a file would make the host run something. Repair, review and undo all ask it, so they agree.
//
// It changes nothing, and sees files only through [Files]. Start at table.go for editors and agents, and at git.go for
// repositories.
package judge

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/git"
	"bulkhead/policy"
)

// Action is what becomes of a file that a sandbox wrote.
type Action int

// The actions.
const (
	Allow Action = iota
	Name         // the host runs it when a person asks, so it lands and the result names it
	Hold         // the host runs it unasked, so it does not land until a person has read it
)

// Verdict is the judgement of one file.
type Verdict struct {
	Action Action
	Reason string
	// Partial says that only some lines are held. Safe is then the text without them.
	Partial bool
	Safe    string
	// Settings are the held part of a git config.
	Settings []git.Change
}

// Scope is what the judge must know of one workspace. Its paths are absolute and free of links.
type Scope struct {
	Workspace string
	Home      string
	// Repository is the workspace's own, which may lie outside it.
	Repository git.Repository
	// Obeyed are the files and directories that git's settings take programs or further settings from.
	Obeyed []string
	// Lifted are the protected paths that the operator has made writable.
	Lifted []string
	// Cache is Bulkhead's cache. Commands write there unwatched, so nothing may send the host's git to it.
	Cache string
}

// Files is a view of the filesystem. Its paths are absolute.
type Files interface {
	// Mode does not follow a link at the end of the path.
	Mode(path string) (mode fs.FileMode, exists bool)
	// Read returns a regular file's content, unless it is unreadable or larger than git.MaxConfig.
	Read(path string) (text string, ok bool)
}

// Host is the filesystem as it is.
type Host struct{}

// Mode implements Files.
func (Host) Mode(path string) (fs.FileMode, bool) {
	info, err := os.Lstat(path)
	if err != nil {
		return 0, false
	}
	return info.Mode(), true
}

// Read implements Files.
func (Host) Read(path string) (string, bool) {
	text, err := git.ReadFile(path)
	return text, err == nil
}

// Judge judges files in one view of the filesystem. It remembers which directories are repositories, so make a new one
// when the files may have changed. It is not safe for use by several goroutines.
type Judge struct {
	Scope
	Files Files
	// Watched says that the caller judges what it has let through again whenever the workspace changes, and that a person
	// may have edited the same files. The judge then accepts some that are harmless only as things stand.
	Watched bool

	gitDirs map[string][]string
}

// New returns a judge of the files on the host.
func New(scope Scope) *Judge { return &Judge{Scope: scope, Files: Host{}} }

// Version is the content of a file. For a link, Text is its target.
type Version struct {
	Mode fs.FileMode
	Text string
	// Unread means that the content is not known, because the file is too large or could not be read.
	Unread bool
}

// Write judges putting a file in place of whatever Files has at path.
func (j *Judge) Write(path string, mode fs.FileMode, content []byte) Verdict {
	var before string
	if current, ok := j.Files.Mode(path); ok && current.IsRegular() && j.Concerns(path) {
		before, _ = j.Files.Read(path)
	}
	return j.Change(path, before, Version{Mode: mode, Text: string(content)})
}

// Change judges a file's new version. before is the text that the host had there, which is trusted.
func (j *Judge) Change(path, before string, now Version) Verdict {
	kind, reason := j.Kind(path, now.Mode)
	switch {
	case kind == Ordinary || now.Mode.IsDir():
		return Verdict{}
	case kind == Asked:
		return Verdict{Action: Name, Reason: reason}
	case kind == Unasked || !now.Mode.IsRegular() || now.Unread:
		return Verdict{Action: Hold, Reason: reason}
	}
	verdict := j.content(kind, path, before, now.Text)
	if verdict.Action == Hold {
		verdict.Reason = reason
	}
	return verdict
}

// Kind is what a path is to the host.
type Kind int

// The kinds. Those from Hook on are judged by their content.
const (
	Ordinary Kind = iota
	Asked
	Unasked
	Hook
	Config
	GitFile
	CommonDir
	Alternates
	RebasePlan
	Strategy
)

// Kind says what a file of this mode at path is, and why that matters.
func (j *Judge) Kind(path string, mode fs.FileMode) (kind Kind, reason string) {
	isLink := mode&fs.ModeSymlink != 0
	if !isLink && !j.Concerns(path) || policy.BeneathAny(path, j.Lifted) {
		return Ordinary, ""
	}
	if kind, reason := j.gitKind(path, isLink); kind != Ordinary {
		return kind, reason
	}
	for _, obeyed := range j.Obeyed {
		if policy.Beneath(path, obeyed) && !strings.HasSuffix(path, ".sample") || isLink && policy.Beneath(obeyed, path) {
			return Unasked, "the host takes a program or settings from it"
		}
	}
	if row, _, found := j.rowOf(path); found {
		return row.kind, row.reason
	}
	return Ordinary, ""
}

// Concerns is a quick test by name alone. A path that fails it is Ordinary, unless it is a link.
func (j *Judge) Concerns(path string) bool {
	if concernsGit(strings.ToLower(j.relative(path))) || policy.BeneathAny(path, j.Obeyed) {
		return true
	}
	_, _, found := j.rowOf(path)
	return found
}

// ConcernsName is quicker still, for a file in a directory where a file called "any" is of no concern.
func (j *Judge) ConcernsName(name string) bool {
	lower := strings.ToLower(name)
	return isGitName(lower) || rowsByName()[lower].kind != Ordinary ||
		slices.ContainsFunc(j.Obeyed, func(path string) bool { return strings.HasSuffix(path, name) })
}

// root returns the tree that holds path, above which the judge does not look.
func (j *Judge) root(path string) string {
	if !policy.Beneath(path, j.Workspace) && policy.Beneath(path, j.Repository.Common) {
		return j.Repository.Common
	}
	return j.Workspace
}

func (j *Judge) relative(path string) string {
	return strings.TrimPrefix(strings.TrimPrefix(path, j.root(path)), string(filepath.Separator))
}
