package watch

import (
	"errors"
	"io"
	"os"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// IN_CLOSE_WRITE is the only sign of a write through a memory mapping.
const treeMask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE |
	unix.IN_EXCL_UNLINK

// directory is a Tree's picture of one directory. The Tree's lock covers it.
type directory struct {
	parent *directory
	path   string
	watch  int
	cause  cause
	// entries holds nil for what is not a directory. Names are kept because inotify does not say whether a rename replaced
	// something, nor what was inside a directory that moved. A polled directory keeps only its subdirectories.
	entries map[string]*directory
	// partial says that entries lacks some files, for want of memory. Their events are still recorded.
	partial bool
	// ctime is a polled directory's change time when it was last listed, or zero if that cannot be relied on.
	ctime int64
	gone  bool
}

// discovery says how the entries of a directory came to be read.
type discovery int

const (
	// existing entries are met by the background walk, which also reads the directories among them.
	existing discovery = iota
	// created entries go into the journal, and the directories among them are read at once.
	created
	// repolled entries are in a polled directory that has changed. The directories among them are read at once.
	repolled
)

// restart forgets the tree and walks it again in the background.
func (t *Tree) restart() {
	if t.root != nil {
		t.forget(t.root, func(Change) {})
	}
	t.root = &directory{path: "."}
	t.queue = []*directory{t.root}
	if t.walk == nil {
		t.walk = make(chan struct{})
		t.done.Go(func() {
			for t.step() {
			}
		})
	}
}

// step reads one directory, so that a Mark never waits for more than that. It reports whether the walk goes on.
func (t *Tree) step() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.queue) == 0 || t.closed {
		close(t.walk)
		t.walk, t.queue = nil, nil
		return false
	}
	d := t.queue[0]
	t.queue = t.queue[1:]
	if !d.gone {
		t.read(d, existing)
	}
	return true
}

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (t *Tree) open(p string, flags int) (int, error) {
	return unix.Openat2(int(t.rootDir.Fd()), p, &unix.OpenHow{
		Flags:   uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
}

// stat may pass through a link that has just replaced a directory on the way. Only a type and a time are taken from it,
// and the replacement is itself a change that is seen.
func (t *Tree) stat(p string) (st unix.Stat_t, err error) {
	err = unix.Fstatat(int(t.rootDir.Fd()), p, &st, unix.AT_SYMLINK_NOFOLLOW)
	return st, err
}

// read watches a directory and then lists it, so that no entry falls between the two.
func (t *Tree) read(d *directory, how discovery) {
	fd, err := t.open(d.path, unix.O_RDONLY|unix.O_DIRECTORY)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return // an event on its way, or the next poll, tells where the directory went
	}
	if err != nil {
		t.setCause(d, unreadable)
		t.noteChangeTime(d)
		return
	}
	KeepAccessTime(fd)
	dir := os.NewFile(uintptr(fd), d.path)
	defer dir.Close()
	t.setCause(d, t.addWatch(d, fd))
	if how != created || d.cause != watched {
		t.noteChangeTime(d)
	}
	if err := t.list(d, dir, how); err != nil && !errors.Is(err, unix.ENOENT) {
		t.setCause(d, unreadable)
	}
}

// addWatch gives no watch below a directory that has none, since nothing would tell when it moved.
func (t *Tree) addWatch(d *directory, fd int) cause {
	if len(t.byWatch) >= t.limits.Watches || t.polled[d.parent] {
		return overLimit
	}
	watch, err := t.inotify.add(procPath(fd), treeMask)
	if errors.Is(err, unix.ENOSPC) {
		return overLimit
	} else if err != nil {
		return unreadable
	}
	if moved := t.byWatch[watch]; moved != nil {
		moved.watch = 0
	}
	d.watch = watch
	t.byWatch[watch] = d
	return watched
}

func (t *Tree) list(d *directory, dir *os.File, how discovery) error {
	for {
		entries, err := dir.ReadDir(1024)
		for _, entry := range entries {
			if _, known := d.entries[entry.Name()]; !known {
				t.add(d, entry.Name(), entry.IsDir(), how)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (t *Tree) setCause(d *directory, why cause) {
	if d.cause == why {
		return
	}
	if d.cause != watched {
		t.unwatched[d.cause]--
		delete(t.polled, d)
	}
	d.cause = why
	if why != watched {
		t.unwatched[why]++
		t.everUnwatched[why]++
		t.polled[d] = true
	}
}

// noteChangeTime accounts for what happened to a directory while it had no watch.
func (t *Tree) noteChangeTime(d *directory) {
	st, _ := t.stat(d.path) // what cannot be reached has no time, and its parent tells when that changes
	d.ctime = st.Ctim.Nano()
	t.unseenChange = max(t.unseenChange, min(d.ctime, time.Now().UnixNano()))
	if d.cause != watched && Recent(d.ctime, FileClock()) {
		d.ctime = 0 // another change within this tick would leave the time as it is
	}
}

// poll brings a directory without a watch up to date.
func (t *Tree) poll(d *directory) {
	if st, _ := t.stat(d.path); d.gone || st.Ctim.Nano() == d.ctime {
		return
	}
	for name, sub := range d.entries {
		if st, _ := t.stat(path.Join(d.path, name)); sub == nil || st.Mode&unix.S_IFMT != unix.S_IFDIR {
			t.remove(d, name, func(Change) {})
		}
	}
	fd, err := t.open(d.path, unix.O_RDONLY|unix.O_DIRECTORY)
	t.noteChangeTime(d)
	if err != nil {
		return
	}
	KeepAccessTime(fd)
	dir := os.NewFile(uintptr(fd), d.path)
	defer dir.Close()
	_ = t.list(d, dir, repolled) // it is polled either way
}

func (t *Tree) add(d *directory, name string, isDir bool, how discovery) {
	if how == created {
		t.journal.add(Change{Path: path.Join(d.path, name), Dir: isDir, After: true})
	}
	switch {
	case !isDir && (d.cause != watched || t.names >= t.limits.Names):
		d.partial = true
		return
	case t.names >= 2*t.limits.Names:
		t.setCause(d, untracked)
		return
	}
	if d.entries == nil {
		d.entries = map[string]*directory{}
	}
	t.names++
	if !isDir {
		d.entries[name] = nil
		return
	}
	sub := &directory{parent: d, path: path.Join(d.path, name)}
	d.entries[name] = sub
	if how == existing {
		t.queue = append(t.queue, sub)
	} else {
		t.read(sub, how)
	}
}

// remove forgets an entry, and reports it and all that was below it as gone.
func (t *Tree) remove(d *directory, name string, report func(Change)) {
	sub, known := d.entries[name]
	if !known {
		return
	}
	if sub != nil {
		t.forget(sub, report)
	}
	delete(d.entries, name)
	t.names--
	report(Change{Path: path.Join(d.path, name), Dir: sub != nil, Before: true})
}

func (t *Tree) forget(d *directory, report func(Change)) {
	for name := range d.entries {
		t.remove(d, name, report)
	}
	if d.watch != 0 {
		t.inotify.remove(d.watch)
		delete(t.byWatch, d.watch)
	}
	t.setCause(d, watched)
	d.gone = true
}

func (t *Tree) handle(e event) {
	if e.mask&unix.IN_Q_OVERFLOW != 0 {
		t.overflows++
		t.restart()
		return
	}
	d := t.byWatch[e.watch]
	if d == nil {
		return
	}
	if e.name == "" {
		t.handleOwn(d, e)
		return
	}
	isDir := e.mask&unix.IN_ISDIR != 0
	sub, known := d.entries[e.name]
	switch {
	case e.mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		t.remove(d, e.name, t.journal.add)
		t.add(d, e.name, isDir, created)
	case e.mask&(unix.IN_DELETE|unix.IN_MOVED_FROM) != 0:
		t.remove(d, e.name, t.journal.add)
		if !known && d.partial {
			t.journal.add(Change{Path: path.Join(d.path, e.name), Before: true})
		}
		if e.mask&unix.IN_MOVED_FROM == 0 {
			return
		}
		// An exchange of two names is reported as two moves, and leaves both in place.
		if st, err := t.stat(path.Join(d.path, e.name)); err == nil {
			t.add(d, e.name, st.Mode&unix.S_IFMT == unix.S_IFDIR, created)
		}
	case sub != nil && sub.cause == unreadable: // its mode may have changed
		t.remove(d, e.name, t.journal.add)
		t.add(d, e.name, isDir, created)
	case known || d.partial:
		t.journal.add(Change{Path: path.Join(d.path, e.name), Dir: isDir, Before: true, After: true})
	}
}

// handleOwn takes an event about a directory itself. Most of those also reach its parent, under its name.
func (t *Tree) handleOwn(d *directory, e event) {
	switch {
	case d == t.root && e.mask&(unix.IN_IGNORED|unix.IN_UNMOUNT) != 0:
		t.setCause(d, untracked)
	case d == t.root:
		t.journal.add(Change{Path: ".", Dir: true, Before: true, After: true})
	case e.mask&unix.IN_UNMOUNT != 0: // what lay under the mount shows again
		name := path.Base(d.path)
		t.remove(d.parent, name, t.journal.add)
		t.add(d.parent, name, true, created)
	}
}
