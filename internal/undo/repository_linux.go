package undo

import (
	"cmp"
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/changes"
	"bulkhead/internal/watch"
)

// In a subdirectory of a repository, or in a linked worktree, commands can write a git directory that lies outside the
// workspace. The store treats it as one more entry at the workspace's top, so that one undo takes back a job's changes to both.

// outside is that entry's name. No file can have it.
const outside = "\x00"

// findRepository settles which repository is kept. The store remembers it, since nothing can find one that a command has destroyed.
func (s *Store) findRepository() {
	if s.options.Repository == (Repository{}) {
		text, _ := os.ReadFile(s.path("repository")) // most workspaces have none
		_ = json.Unmarshal(text, &s.options.Repository)
	}
	if s.keepsRepository() && s.options.Watcher != nil {
		s.repositoryWatcher, _ = watch.Open(s.options.Repository.Common) // without one, it is surveyed
	}
}

func (s *Store) keepsRepository() bool { return s.options.Repository.Common != "" }

// noteRepository writes what findRepository reads.
func (s *Store) noteRepository() error {
	text, _ := json.Marshal(s.options.Repository) // plain data
	if old, _ := os.ReadFile(s.path("repository")); !s.keepsRepository() || slices.Equal(old, text) {
		return nil
	}
	return atomicfile.Write(s.path("repository"), text, 0o600)
}

// marks is a moment in the journals of both watchers.
type marks struct{ workspace, repository watch.Mark }

// touched returns what may have changed since the last checkpoint, and the moment up to which that is so.
func (s *Store) touched() (watch.Touched, marks) {
	ask := func(watcher *watch.Tree, since watch.Mark) watch.Touched {
		if watcher == nil {
			return watch.Touched{Unwatched: []string{"."}}
		}
		return watcher.Touched(since)
	}
	touched := ask(s.options.Watcher, s.mark.workspace)
	if !s.keepsRepository() {
		return touched, marks{workspace: touched.Now}
	}
	more := ask(s.repositoryWatcher, s.mark.repository)
	for _, p := range more.Paths {
		touched.Paths = append(touched.Paths, path.Join(outside, p))
	}
	for _, dir := range more.Unwatched {
		touched.Unwatched = append(touched.Unwatched, path.Join(outside, dir))
	}
	return touched, marks{workspace: touched.Now, repository: more.Now}
}

// repositoryPath is the way from the workspace to the repository.
func (s *Store) repositoryPath() string {
	rel, _ := filepath.Rel(s.options.Workspace, s.options.Repository.Common)
	return cmp.Or(rel, ".git")
}

// shown turns one of the store's paths into one that is relative to the workspace.
func (s *Store) shown(p string) string {
	if rest, found := strings.CutPrefix(p, outside); found {
		return s.repositoryPath() + rest
	}
	return p
}

func (s *Store) shownChanges(list []changes.Change) []changes.Change {
	for i := range list {
		list[i].Path = s.shown(list[i].Path)
	}
	return list
}

// InRepository reports whether a clean path, relative to the workspace, lies in the repository that is kept outside it.
func (s *Store) InRepository(p string) bool {
	return s.keepsRepository() && within(p, s.repositoryPath())
}

// ownPaths is the reverse of shown.
func (s *Store) ownPaths(paths []string) (own []string) {
	for _, p := range paths {
		if s.InRepository(p) {
			p = outside + strings.TrimPrefix(p, s.repositoryPath())
		}
		own = append(own, p)
	}
	return own
}

// neighbours knows the other work trees of the repository. People and agents commit there while a job runs here, and an undo
// must not take that back.
type neighbours struct {
	// dirs are their git directories, and branches the refs that they have checked out. Both are relative to the repository.
	dirs, branches []string
}

func (s *Store) findNeighbours(w *workspace) *neighbours {
	own, _ := filepath.Rel(s.options.Repository.Common, s.options.Repository.GitDir)
	var dirs []string
	if _, err := w.stat(outside + "/index"); err == nil { // a bare repository has a HEAD, but no work tree
		dirs = append(dirs, ".")
	}
	names, _ := w.list(outside + "/worktrees") // there may be none
	for _, name := range names {
		dirs = append(dirs, "worktrees/"+name)
	}
	found := &neighbours{}
	for _, dir := range dirs {
		head := w.readSmall(path.Join(outside, dir, "HEAD"))
		if dir == own || head == "" { // one without a HEAD has been destroyed, which does count
			continue
		}
		found.dirs = append(found.dirs, dir)
		if branch, attached := strings.CutPrefix(strings.TrimSpace(head), "ref: "); attached {
			found.branches = append(found.branches, branch)
		}
	}
	return found
}

// mayHaveMade says whether a change in the repository is one that their everyday work makes.
func (n *neighbours) mayHaveMade(c *change) bool {
	p := strings.TrimPrefix(c.path, outside+"/")
	top, _, _ := strings.Cut(p, "/")
	switch {
	case top == "objects" || top == "lfs":
		return !c.old.exists()
	case top == "worktrees":
		return slices.ContainsFunc(n.dirs, func(dir string) bool { return dir != "." && within(p, dir) })
	case p == "logs/HEAD" || top == strings.ToUpper(top) || slices.Contains(mainTreesOwn, strings.TrimSuffix(top, ".lock")):
		return p != outside && slices.Contains(n.dirs, ".")
	}
	return c.new.exists() && slices.Contains(n.branches, strings.TrimPrefix(p, "logs/"))
}

// mainTreesOwn are the names at the top of a git directory that belong to its main work tree, besides those in capitals.
var mainTreesOwn = []string{"index", "rebase-merge", "rebase-apply", "sequencer"}

// withoutNeighbours drops from a step what the repository's other work trees may have done.
func (s *Store) withoutNeighbours(w *workspace, step []change) []change {
	var others *neighbours
	return slices.DeleteFunc(step, func(c change) bool {
		if !within(c.path, outside) {
			return false
		}
		if others == nil {
			others = s.findNeighbours(w)
		}
		return len(others.dirs) > 0 && others.mayHaveMade(&c)
	})
}
