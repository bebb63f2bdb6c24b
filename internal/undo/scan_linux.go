package undo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/policy"
)

const (
	maxEntries = 2_000_000
	// smallFile is the most that is read into memory in one piece.
	smallFile = 1 << 20
)

var errTooMany = fmt.Errorf("the workspace has over %d files outside ignored directories", maxEntries)

// edit is a path whose node a scan has changed.
type edit struct {
	path string
	old  entry
	node *node // nil if the path is gone
	// quiet says that the path did not change: it has only now come into view.
	quiet bool
}

// scan brings the index's names and stamps up to date with the disk. It reads no content: that is left in wanted.
type scan struct {
	ctx       context.Context
	options   *Options
	index     *index
	workspace *workspace
	ignorer   ignorer
	// leftovers are the names of the temporary files that an interrupted undo may have left.
	leftovers []string
	// watched says that paths were reported by the watcher, so that a file may have changed without a new stamp.
	watched bool

	seen   map[string]bool
	edits  []edit
	wanted []int // of edits
	err    error
}

// visit says how a path and what lies below it are looked at.
type visit struct {
	// quiet makes quiet edits. forced keeps what would be skipped for its size, or as ignored.
	quiet, forced bool
	// deep looks at known entries too, where neither the watcher nor a survey can.
	deep bool
	// reconsider asks afresh whether to skip what was skipped. It is never set at the end of a job, or deleting an ignore
	// file would have a whole build directory copied.
	reconsider bool
}

// update looks at paths, in any order.
func (s *scan) update(paths []string, how visit) {
	slices.SortFunc(paths, comparePaths)
	for _, p := range paths {
		n, at := s.index.nearest(p)
		switch {
		case at == p:
		case n.isKeptDir(): // the first name that is unknown brings all below it
			name, _, _ := strings.Cut(strings.TrimPrefix(p, at+"/"), "/")
			p = join(at, name)
		default:
			p = at
		}
		s.look(s.index.find(path.Dir(p)), p, how)
	}
}

func (s *scan) look(parent *node, p string, how visit) {
	if s.seen[p] || s.err != nil {
		return
	}
	s.seen[p] = true
	if s.index.nodes > maxEntries {
		s.err = errTooMany
		return
	}
	if s.err = context.Cause(s.ctx); s.err != nil {
		return
	}
	n := &s.index.root
	if p != "." {
		n = parent.kid(path.Base(p))
	}
	if slices.Contains(s.leftovers, path.Base(p)) {
		_ = s.workspace.remove(p, 0) // if it stays, it is a file like any other
	}
	now, err := s.workspace.stat(p)
	if gone(err) && n != nil && p != "." {
		s.drop(parent, p, n)
	}
	if err != nil {
		return // what is behind a closed directory stays as it was last seen
	}
	if n == nil {
		n = s.index.insert(parent, path.Base(p))
	}
	if now.isDir() {
		s.directory(p, n, now, how)
		return
	}
	s.dropKids(p, n)
	s.other(p, n, now, how)
}

func (s *scan) set(p string, n *node, now entry, how visit) {
	s.edits = append(s.edits, edit{path: p, old: n.entry, node: n, quiet: how.quiet})
	n.entry = now
}

func (s *scan) drop(parent *node, p string, n *node) {
	s.dropKids(p, n)
	s.edits = append(s.edits, edit{path: p, old: n.entry})
	s.index.remove(parent, n.name)
}

func (s *scan) dropKids(dir string, n *node) {
	for len(n.kids) > 0 {
		s.drop(n, join(dir, n.kids[0].name), n.kids[0])
	}
}

// other takes an entry that is no directory.
func (s *scan) other(p string, n *node, now entry, how visit) {
	if n.sameStamp(&now) && !n.racy {
		// A write through a memory mapping may leave the times as they are.
		mapped := s.watched && n.stored() && n.size <= smallFile && !s.workspace.closedTo(&now, 0o400)
		retry := n.skipped == noRoom && how.reconsider || n.skipped != kept && how.forced
		if !mapped && !retry {
			return
		}
	}
	if !now.hasContent() {
		if now.format() != unix.S_IFIFO {
			now.skipped = special
		}
		s.set(p, n, now, how)
		return
	}
	if now.skipped = s.whySkipFile(p, now.size, how); now.skipped == kept {
		now.skipped = noRoom // until its content has been stored
		s.wanted = append(s.wanted, len(s.edits))
	}
	s.set(p, n, now, how)
}

func (s *scan) whySkipFile(p string, size int64, how visit) skip {
	switch {
	case s.excluded(p):
		return outOfScope
	case how.forced || gitDirOf(p) != "": // without its packs a repository is lost
		return kept
	case size > s.options.Limits.MaxFileBytes:
		return largeFile
	case size > maxIgnoredFileBytes && s.ignorer.ignores(p, false):
		return ignoredLargeFile
	}
	return kept
}

func (s *scan) directory(p string, n *node, now entry, how visit) {
	known := n.isKeptDir()
	unchanged := n.sameStamp(&now) && !n.racy
	if known && unchanged && !how.deep {
		return
	}
	// A directory that is kept stays so. Otherwise a command could put it out of reach by ignoring it.
	sameDir := n.isDir() && n.ino == now.ino
	if !known && sameDir && !how.reconsider && !how.forced {
		now.skipped = n.skipped
	} else if !known {
		now.skipped = s.whySkipDirectory(p, how)
	}
	var names []string
	if now.skipped == kept {
		if s.workspace.closedTo(&now, 0o500) {
			s.workspace.lend(p, 0o500)
			how.deep = true
		}
		var err error
		if names, err = s.workspace.list(p); errors.Is(err, fs.ErrPermission) && !known {
			now.skipped = unreadable
		} else if err != nil {
			now.racy = gone(err)
			s.set(p, n, now, how)
			return
		}
	}
	if now.skipped == ignoredDirectory {
		now.offset = s.countEntries(p, n, &now)
	} else if now.skipped != kept {
		now.racy = false // nothing hangs on its times
	}
	if now != n.entry {
		s.set(p, n, now, how)
	}
	how.quiet = how.quiet || sameDir && !known
	for _, kid := range slices.Clone(n.kids) {
		if _, present := slices.BinarySearch(names, kid.name); !present {
			s.drop(n, join(p, kid.name), kid)
		}
	}
	for _, name := range names {
		if how.deep || n.kid(name) == nil {
			s.look(n, join(p, name), how)
		}
	}
}

// countEntries is all that is known of an ignored directory, and enough to tell that a command has emptied it.
func (s *scan) countEntries(p string, n *node, now *entry) int64 {
	if n.skipped == ignoredDirectory && n.sameStamp(now) && !n.racy {
		return n.offset
	}
	names, _ := s.workspace.list(p) // one that is closed counts as empty
	return int64(len(names))
}

func (s *scan) whySkipDirectory(p string, how visit) skip {
	switch {
	case len(p) > maxPath || p != "." && s.excluded(p):
		return outOfScope
	case p != "." && !how.forced && s.ignorer.ignores(p, true):
		return ignoredDirectory
	}
	return kept
}

func (s *scan) excluded(p string) bool {
	return policy.BeneathAny(filepath.Join(s.options.Workspace, p), s.options.Exclude)
}

// changedLinkedFile says whether a file with several names has been written or removed.
func (s *scan) changedLinkedFile() bool {
	return slices.ContainsFunc(s.edits, func(e edit) bool {
		if e.node == nil {
			return e.old.linked
		}
		return (e.old.linked || e.node.linked) && !e.old.sameStamp(&e.node.entry)
	})
}
