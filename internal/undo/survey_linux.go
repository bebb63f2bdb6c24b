package undo

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// survey finds the paths at and below dirs that may differ from the index, where no watcher can tell. It costs one stat
// for each entry, and lists no directory: one that has gained or lost a name has a new change time itself.
func survey(w *workspace, x *index, dirs []string) (stale []string) {
	var parents []parent
	for _, dir := range dirs {
		n, at := x.nearest(dir)
		if at != dir {
			if n.isKeptDir() {
				stale = append(stale, dir)
			}
			continue
		}
		if now, err := w.stat(dir); err != nil || n.racy || !n.sameStamp(&now) {
			stale = append(stale, dir)
		}
		parents = appendParents(parents, dir, n)
	}

	const mostWorkers = 16
	found := make([][]string, len(parents))
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), mostWorkers, len(parents)) {
		workers.Go(func() {
			for i := int(taken.Add(1)) - 1; i < len(parents); i = int(taken.Add(1)) - 1 {
				found[i] = parents[i].staleKids(w)
			}
		})
	}
	workers.Wait()
	return append(stale, slices.Concat(found...)...)
}

// parent is a directory in the index that has entries.
type parent struct {
	path string
	*node
}

func appendParents(parents []parent, dir string, n *node) []parent {
	if len(n.kids) > 0 {
		parents = append(parents, parent{dir, n})
	}
	for _, kid := range n.kids {
		if len(kid.kids) > 0 && kid.name != outside { // the repository is surveyed when it is named
			parents = appendParents(parents, join(dir, kid.name), kid)
		}
	}
	return parents
}

func (p parent) staleKids(w *workspace) (stale []string) {
	fd, err := w.open(p.path, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil // it is gone or closed, which the look at the directory above has found
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	for _, kid := range p.kids {
		if kid.name == outside {
			continue
		}
		err := unix.Fstatat(fd, kid.name, &st, unix.AT_SYMLINK_NOFOLLOW)
		if err != nil && !gone(err) {
			break // the directory is closed, and a checkpoint opens it whenever it changes
		}
		if now := entryOf(&st, 0); err != nil || kid.racy || !kid.sameStamp(&now) {
			stale = append(stale, join(p.path, kid.name))
		}
	}
	return stale
}
