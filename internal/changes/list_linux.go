package changes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
)

const maxChanges = 1_000_000

// List returns the pending changes at or below paths, or all of them, each directory before its contents. Paths are
// relative to the workspace or absolute. A new directory that leads to a chosen path is listed too.
func (a *Area) List(paths ...string) (list []Change, err error) {
	chosen, err := choose(a.workspace, paths)
	if err != nil {
		return nil, err
	}
	err = a.withBooks(context.Background(), a.patience, func() error {
		list, err = a.list(chosen)
		return err
	})
	return list, err
}

func (a *Area) list(chosen selection) ([]Change, error) {
	l := lister{Area: a, chosen: chosen}
	if err := l.dir(".", a.base.root, true, false); err != nil {
		return nil, err
	}
	g := a.newGuard(chosen)
	for i := range l.found {
		l.found[i].Protected = g.reason(&l.found[i])
	}
	Protect(l.found, nil)
	return l.found, nil
}

// Protect marks the changes at or below a path that protected names, and those that cannot land without them.
func Protect(list []Change, protected func(rel string) bool) {
	index := make(map[string]*Change, len(list))
	// Each directory is asked about once, however much lies below it.
	answers := map[string]bool{".": false}
	var covered func(p string) bool
	covered = func(p string) bool {
		answer, known := answers[p]
		if !known {
			answer = covered(path.Dir(p)) || protected(p)
			answers[p] = answer
		}
		return answer
	}
	for i := range list {
		c := &list[i]
		index[c.Path] = c
		if protected != nil && c.Protected == "" && covered(c.Path) {
			c.Protected = "a protected path"
		}
	}
	// Parents come before their contents, so one pass each way reaches every depth.
	for i := len(list) - 1; i >= 0; i-- {
		parent := index[path.Dir(list[i].Path)]
		if list[i].Protected != "" && parent != nil && parent.Protected == "" && !parent.upper.isDir() {
			parent.Protected = "holds a protected path"
		}
	}
	for i := range list {
		parent := index[path.Dir(list[i].Path)]
		if list[i].Protected == "" && parent != nil && parent.Protected != "" && !parent.host.isDir() {
			list[i].Protected = "inside a protected directory"
		}
	}
}

// lister walks the upper layer, and of the workspace only the directories that the sandbox removed or replaced.
type lister struct {
	*Area
	chosen selection
	found  []Change
}

func (l *lister) dir(dir string, n *node, inUpper, hidden bool) (err error) {
	if err := l.enterHost(dir); err != nil {
		return err
	}
	var names, hostNames []string
	if inUpper {
		if names, err = l.upper.names(dir); err != nil {
			return err
		}
	}
	if hidden {
		if hostNames, err = l.host.names(dir); err != nil {
			return err
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(names, hostNames...)))) {
		if err := l.entry(path.Join(dir, name), n.kid(name), hidden); err != nil {
			return err
		}
	}
	return nil
}

func (l *lister) entry(p string, n *node, hidden bool) error {
	chosen, onTheWay := l.chosen.relate(p)
	if !chosen && !onTheWay {
		return nil
	}
	if len(l.found) >= maxChanges {
		return fmt.Errorf("more than %d changes are pending; name some paths, or discard", maxChanges)
	}
	upper, host, err := l.both(p)
	if err != nil || !upper.exists() && !hidden {
		return err // a running job has just removed it
	}
	if !hidden {
		if hidden, err = l.upper.hides(p, upper); err != nil {
			return err
		}
	}
	if upper.isWhiteout() {
		upper = stamp{}
	}
	differs, err := l.differs(p, n, upper, host)
	if err != nil {
		return err
	}
	start := len(l.found)
	if differs && (chosen || upper.isDir() && !host.isDir()) {
		c := describe(p, upper, host)
		c.Conflict = l.conflicts(p, n, upper, host)
		l.found = append(l.found, c)
	}
	own := len(l.found)
	if upper.isDir() || host.isDir() {
		if err := l.dir(p, n, upper.isDir(), hidden && host.isDir()); err != nil {
			return err
		}
	}
	// A directory that is there only for the sake of its contents is no change without them.
	if carried := !hidden && !host.isDir() && upper.sameMode(n.Host); len(l.found) == own && (carried || !chosen) {
		l.found = l.found[:start]
	}
	return nil
}

// enterHost opens a host directory that is closed even to its owner, as an interrupted Apply can leave one, until the
// operation ends. Outside Apply and tidying that is the only loan made in the workspace.
func (a *Area) enterHost(dir string) error {
	was := a.host.undo
	defer func() { a.host.undo = was }()
	a.host.undo = &a.undo
	if s, err := a.host.stat(dir); err != nil || !s.isDir() {
		return err
	}
	return a.host.allow(dir, 0o500)
}

func (a *Area) both(p string) (upper, host stamp, err error) {
	if upper, err = a.upper.stat(p); err == nil {
		host, err = a.host.stat(p)
	}
	return upper, host, err
}

func describe(p string, upper, host stamp) Change {
	c := Change{
		Path: p, Kind: Modified, Dir: upper.isDir(),
		OldMode: host.fileMode(), NewMode: upper.fileMode(), host: host, upper: upper,
	}
	if !host.exists() {
		c.Kind = Created
	} else if !upper.exists() {
		c.Kind, c.Dir = Deleted, host.isDir()
	}
	return c
}

// differs says whether the sandbox has something at p that is neither the host's nor an unchanged copy of an earlier
// state of the host's.
func (a *Area) differs(p string, n *node, upper, host stamp) (bool, error) {
	copied := !n.Late && upper.exists() && upper.sameMode(n.Host)
	switch {
	case !upper.exists():
		return host.exists(), nil
	case upper.isDir():
		return !host.isDir() || !upper.sameMode(host) && !copied, nil
	case copied && a.upper.matches(p, upper, n):
		return false, nil
	case upper.Mode != host.Mode:
		return true, nil
	case !upper.hasContent():
		return upper.Rdev != host.Rdev, nil
	case upper.Size != host.Size:
		return true, nil
	}
	same, err := a.sameContent(p, upper, host)
	if gone(err) || errors.Is(err, fs.ErrPermission) {
		return true, nil
	}
	return !same, err
}

// matches says whether the content at p is known to be what n recorded.
func (t *tree) matches(p string, s stamp, n *node) bool {
	return n.Sum != digest{} && s.Size == n.Host.Size && t.digest(p, s) == n.Sum
}

func (a *Area) sameContent(p string, upper, host stamp) (bool, error) {
	ours, err := a.upper.content(p, upper)
	if err != nil {
		return false, err
	}
	defer ours.Close()
	theirs, err := a.host.content(p, host)
	if err != nil {
		return false, err
	}
	defer theirs.Close()
	x, y := make([]byte, min(host.Size, 128<<10)), make([]byte, min(host.Size, 128<<10))
	for left := host.Size; left > 0; left -= int64(len(x)) {
		x, y = x[:min(left, int64(len(x)))], y[:min(left, int64(len(y)))]
		_, err1 := io.ReadFull(ours, x)
		_, err2 := io.ReadFull(theirs, y)
		if same := err1 == nil && err2 == nil && bytes.Equal(x, y); !same {
			return false, nil
		}
	}
	return true, nil
}

// conflicts says whether the host changed p after the sandbox took its copy.
func (a *Area) conflicts(p string, n *node, upper, host stamp) bool {
	switch {
	case !host.exists() && n.Host.exists() && n.Host.isDir() != upper.isDir():
		// Both sides removed the old entry, which is also how an interrupted Apply leaves a change of type.
		return false
	case host.isDir() && !upper.isDir():
		// What the host put into the directory conflicts under its own name.
		return !n.Host.isDir() || n.Late && n.Host.Ctime != n.Host.Mtime && n.Host.Ctime == host.Ctime
	case n.Late || !host.sameMode(n.Host):
		return true
	case host.isDir() || n.Host.untouched(host):
		return false
	}
	return !a.host.matches(p, host, n)
}
