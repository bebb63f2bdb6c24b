package undo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"bulkhead/internal/changes"
	"bulkhead/internal/platform"
)

// restorer makes the system calls of an undo.
type restorer struct {
	*plan
	workspace *workspace
	content   *content
	hold      func(Restoration) string
	shown     func(path string) string
	undoubted func(path string) bool
	temporary string

	opened   map[string]bool // directories that have been made writable
	restored map[string]entry
	done     []changes.Change
}

func (r *restorer) run(ctx context.Context) error {
	actions := r.sorted()
	// Removing comes first, which makes room. A directory may still hold something that is to be renamed back, and so gets
	// a second try. Modes come last and deepest first, since they may close a directory.
	phases := []struct {
		order iter.Seq2[int, *action]
		do    func(*action) error
	}{
		{slices.Backward(actions), r.clear},
		{slices.All(actions), r.create},
		{slices.Backward(actions), r.removeDirectory},
		{slices.Backward(actions), r.setMode},
	}
	for _, phase := range phases {
		for _, a := range phase.order {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			if r.actions[a.path] == nil {
				continue
			}
			if err := r.explain(a, phase.do(a)); err != nil {
				return err
			}
		}
	}
	return nil
}

// explain returns the errors that must stop the undo. The rest only cost it one path.
func (r *restorer) explain(a *action, err error) error {
	_, conflict := errors.AsType[*ConflictError](err)
	switch {
	case err == nil || conflict:
		return err
	case platform.DiskFull(err):
		return fmt.Errorf("restore %s: %w; free some space and run the same undo again", changes.Quote(r.shown(a.path)), err)
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EROFS), errors.Is(err, fs.ErrPermission), errors.Is(err, errDamaged), gone(err):
		r.leave(a.path, err.Error())
		return nil
	}
	return fmt.Errorf("restore %s: %w", changes.Quote(r.shown(a.path)), err)
}

func (r *restorer) finish(a *action) {
	delete(r.actions, a.path)
	r.restored[a.path] = a.want
	r.done = append(r.done, (&change{path: a.path, old: a.now, new: a.want}).public())
}

// held asks the caller about one change, and drops the action if the answer is no.
func (r *restorer) held(a *action, restoration Restoration) bool {
	if r.hold == nil {
		return false
	}
	restoration.Path = r.shown(restoration.Path)
	reason := r.hold(restoration)
	if reason != "" {
		r.leave(a.path, reason)
	}
	return reason != ""
}

func (r *restorer) restoration(a *action) Restoration {
	if !a.want.exists() {
		return Restoration{Path: a.path, Removes: true}
	}
	return Restoration{
		Path: a.path, Mode: changes.FileMode(a.want.mode), Doubtful: a.want.doubtful || a.movedTo != "", Undoubted: r.undoubted,
		Read: func(limit int64) ([]byte, bool) {
			if !a.want.stored() || a.want.size > limit {
				return nil, false
			}
			data, err := r.content.read(&a.want)
			return data, err == nil
		},
	}
}

// openWay lends permissions to the directories that lead to p, so that p can be changed.
func (r *restorer) openWay(p string) {
	if dir := path.Dir(p); p != "." && !r.opened[dir] && r.workspace.uid != 0 {
		r.openWay(dir)
		r.workspace.lend(dir, 0o700)
		r.opened[dir] = true
	}
}

// unchanged catches a write that was made after the checkpoint, and so is not in the store.
func (r *restorer) unchanged(p string, want *entry) error {
	now, err := r.workspace.stat(p)
	if err != nil && !gone(err) {
		return err
	}
	// The change time is left out, since removing another name of the same file moves it.
	if now.exists() && !now.sameInode(want) && (!now.isDir() || !want.isDir()) {
		return &ConflictError{Paths: []string{p}, Midway: true}
	}
	return nil
}

// clear removes what is not wanted, and what a rename cannot replace.
func (r *restorer) clear(a *action) error {
	if !a.now.exists() || a.want.exists() && a.now.isDir() == a.want.isDir() {
		return nil
	}
	r.openWay(a.path)
	if r.held(a, Restoration{Path: a.path, Removes: true}) || a.want.exists() && r.held(a, r.restoration(a)) {
		return nil
	}
	if err := r.unchanged(a.path, &a.now); err != nil {
		return err
	}
	flags := 0
	if a.now.isDir() {
		flags = unix.AT_REMOVEDIR
	}
	err := r.workspace.remove(a.path, flags)
	switch {
	case errors.Is(err, unix.ENOTEMPTY) && a.want.exists():
		r.leave(a.path, "a directory that could not be emptied is in its place")
	case errors.Is(err, unix.ENOTEMPTY):
	case err != nil && !gone(err):
		return err
	case !a.want.exists():
		r.finish(a)
	}
	return nil
}

func (r *restorer) removeDirectory(a *action) error {
	if a.want.exists() {
		return nil
	}
	err := r.workspace.remove(a.path, unix.AT_REMOVEDIR)
	if errors.Is(err, unix.ENOTEMPTY) {
		delete(r.actions, a.path) // what is in it has been named
		return nil
	}
	if err == nil {
		r.finish(a)
	}
	return err
}

func (r *restorer) create(a *action) error {
	if !a.want.exists() || a.onlyMode() {
		return nil
	}
	r.openWay(a.path)
	if r.held(a, r.restoration(a)) {
		return nil
	}
	if a.movedTo != "" {
		return r.moveBack(a)
	}
	return r.workspace.inParent(a.path, func(dir int, name string) error {
		if a.want.isDir() {
			if err := unix.Mkdirat(dir, name, 0o700); errors.Is(err, unix.EEXIST) {
				return &ConflictError{Paths: []string{a.path}, Midway: true}
			} else if err != nil {
				return err
			}
			r.opened[a.path] = true
			r.setOwner(dir, name, &a.want)
			return nil
		}
		err := r.stage(dir, a)
		if err == nil {
			err = r.unchanged(a.path, &a.now)
		}
		if err == nil {
			err = unix.Renameat(dir, r.temporary, dir, name)
		}
		if err != nil {
			_ = unix.Unlinkat(dir, r.temporary, 0) // it may not have been made
			return err
		}
		r.finish(a)
		return nil
	})
}

func (r *restorer) moveBack(a *action) error {
	if r.held(a, Restoration{Path: a.movedTo, Removes: true}) {
		return nil
	}
	r.openWay(a.movedTo)
	err := r.workspace.inParent(a.movedTo, func(fromDir int, from string) error {
		return r.workspace.inParent(a.path, func(toDir int, to string) error {
			return unix.Renameat2(fromDir, from, toDir, to, unix.RENAME_NOREPLACE)
		})
	})
	if err == nil {
		r.done = append(r.done, (&change{path: a.movedTo, old: a.want}).public())
	}
	return err
}

// stage makes a file, a link or a pipe under the temporary name in dir.
func (r *restorer) stage(dir int, a *action) (err error) {
	want := &a.want
	switch want.format() {
	case unix.S_IFLNK:
		var target []byte
		if target, err = r.content.read(want); err == nil {
			err = unix.Symlinkat(string(target), dir, r.temporary)
		}
	case unix.S_IFIFO:
		err = unix.Mkfifoat(dir, r.temporary, 0o600)
	default:
		err = r.writeFile(dir, want)
	}
	if err != nil {
		return err
	}
	mode := want.mode
	if !r.setOwner(dir, r.temporary, want) {
		mode &^= unix.S_ISUID | unix.S_ISGID
	}
	if !want.isLink() {
		if err := r.workspace.setMode(join(path.Dir(a.path), r.temporary), mode); err != nil {
			return err
		}
	}
	// A file that takes the place of another keeps the time of its writing, or make would not see that it changed.
	if a.now.exists() {
		return nil
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(want.mtime)}
	return unix.UtimesNanoAt(dir, r.temporary, times, unix.AT_SYMLINK_NOFOLLOW)
}

func (r *restorer) writeFile(dir int, want *entry) error {
	fd, err := unix.Openat(dir, r.temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), r.temporary)
	return errors.Join(r.content.copyTo(f, want), f.Close())
}

// setOwner reports whether it could. Only root can give a file away.
func (r *restorer) setOwner(dir int, name string, want *entry) bool {
	return unix.Fchownat(dir, name, int(want.uid), int(want.gid), unix.AT_SYMLINK_NOFOLLOW) == nil
}

// setMode ends the actions that are left: directories, and what stayed or was renamed back.
func (r *restorer) setMode(a *action) error {
	r.openWay(a.path)
	if a.onlyMode() && r.held(a, r.restoration(a)) {
		return nil
	}
	// The loans below it are returned now, while the way to them is still open.
	r.workspace.returnLoansBelow(a.path)
	if !a.want.isLink() {
		if err := r.workspace.setMode(a.path, a.want.mode); err != nil {
			return err
		}
	}
	r.finish(a)
	return nil
}
