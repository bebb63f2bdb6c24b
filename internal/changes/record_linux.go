package changes

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"sync"
	"time"
)

const (
	// One recording hashes at most this many files, of at most this size. The rest are known by their stamps alone.
	maxSums    = 256
	maxSumSize = 1 << 20
	// clockTick is the longest that two changes can be apart and still get the same ctime.
	clockTick = 20 * time.Millisecond
)

// recorder gives every new entry of the upper layer its baseline. It reads only the upper directories that changed
// and that the host has too. Running it late loses precision, never safety: whatever the host changed since the mount
// began counts as a conflict.
type recorder struct {
	*Area
	sums   int
	hidden func() func(rel string) bool // Area.secret, read once
	moved  map[string]bool
	// orphans are copies of host files that the host lacks. If nothing was renamed, the host has deleted them.
	orphans []func()
	visited []string
}

func (a *Area) record() error {
	r := recorder{Area: a, hidden: sync.OnceValue(a.secret), moved: map[string]bool{".": false}}
	if err := r.scan(nil, ".", a.base.root); err != nil {
		return err
	}
	if len(r.orphans) > 0 && !slices.ContainsFunc(r.visited, r.holdsWhiteout) {
		for _, markLate := range r.orphans {
			markLate()
		}
	}
	return nil
}

// holdsWhiteout says whether dir shows the trace that renaming a host file leaves.
func (r *recorder) holdsWhiteout(dir string) bool {
	names, _ := r.upper.names(dir)
	return slices.ContainsFunc(names, func(name string) bool {
		s, _ := r.upper.stat(path.Join(dir, name))
		return s.isWhiteout()
	})
}

func (r *recorder) scan(parent *node, dir string, n *node) error {
	now := time.Now()
	upper, err := r.upper.stat(dir)
	if err != nil || !upper.isDir() {
		return err
	}
	if upper.Mode&0o500 != 0o500 {
		if err := r.upper.allow(dir, 0o500); err != nil {
			return err
		}
	}
	if upper.Ctime != n.Seen {
		if err := r.reread(dir, n); err != nil {
			return err
		}
		if upper.Ctime < now.Add(-clockTick).UnixNano() {
			n.Seen = upper.Ctime
			r.base.set(parent, dir, n.facts)
		}
	}
	for name, k := range n.kids {
		if k.merged() {
			if err := r.scan(n, path.Join(dir, name), k); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *recorder) reread(dir string, n *node) error {
	names, err := r.upper.names(dir)
	if err != nil {
		return err
	}
	r.visited = append(r.visited, dir)
	r.base.keepOnly(dir, n, names)
	for _, name := range names {
		if k := n.kids[name]; k == nil || k.merged() {
			if err := r.entry(n, path.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// keepOnly drops the records of the entries of dir that are not among names.
func (b *baseline) keepOnly(dir string, n *node, names []string) {
	keep := make(map[string]bool, len(names))
	for _, name := range names {
		keep[name] = true
	}
	for name := range n.kids {
		if !keep[name] {
			b.drop(n, path.Join(dir, name))
		}
	}
}

func (r *recorder) entry(parent *node, p string) error {
	upper, err := r.upper.stat(p)
	if err != nil || !upper.exists() {
		return err
	}
	n := parent.kids[path.Base(p)]
	if n == nil {
		if n, err = r.note(parent, p); err != nil {
			return err
		}
	}
	if !n.Host.exists() && upper.isFile() {
		return r.suspect(parent, p)
	}
	if hides, err := r.upper.hides(p, upper); err != nil || !hides || !n.merged() {
		return err
	}
	return r.seal(parent, p, n)
}

// note records what the host has at p now.
func (r *recorder) note(parent *node, p string) (*node, error) {
	host, err := r.host.stat(p)
	denied := errors.Is(err, fs.ErrPermission)
	if err != nil && !denied {
		return nil, err
	}
	f := facts{Host: host, Late: denied || host.exists() && (host.Ctime >= r.base.since || r.movedIn(path.Dir(p)))}
	if !f.Late && host.hasContent() && host.Size <= maxSumSize && r.sums < maxSums {
		r.sums++
		if data, err := r.host.read(p, host); err == nil {
			f.Sum = r.keepOriginal(p, data, r.hidden())
		}
		if after, err := r.host.stat(p); err != nil || after != host {
			f.Late = true
		}
	}
	return r.base.set(parent, p, f), nil
}

// movedIn says whether the host may have renamed dir or an ancestor since the mount began, which brings in other files
// without dating them. A rename moves a directory's ctime alone; a change to its entries moves its mtime too.
func (r *recorder) movedIn(dir string) bool {
	moved, known := r.moved[dir]
	if !known {
		s, _ := r.host.stat(dir)
		moved = s.Ctime >= r.base.since && s.Ctime != s.Mtime || r.movedIn(path.Dir(dir))
		r.moved[dir] = moved
	}
	return moved
}

// suspect looks into a file that the host lacks: it is new, or was renamed, or the host deleted the original.
func (r *recorder) suspect(parent *node, p string) error {
	if dir, _ := r.host.stat(path.Dir(p)); dir.exists() && dir.Ctime < r.base.since {
		return nil
	}
	_, copied, err := r.upper.attr(p, originAttr)
	if copied {
		r.orphans = append(r.orphans, func() { r.base.set(parent, p, facts{Late: true}) })
	}
	return err
}

// seal records all that the host has below a directory which the sandbox removed, having walked it to do so.
func (r *recorder) seal(parent *node, dir string, n *node) error {
	names, err := r.host.names(dir)
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	for _, name := range names {
		p, k := path.Join(dir, name), n.kids[name]
		if k == nil {
			if k, err = r.note(n, p); err != nil {
				return err
			}
		}
		if k.merged() {
			if err := r.seal(n, p, k); err != nil {
				return err
			}
		}
	}
	n.Sealed = true
	r.base.set(parent, dir, n.facts)
	return nil
}
