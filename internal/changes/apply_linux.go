package changes

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"bulkhead/internal/platform"
)

// Above this many changes, new files are flushed together instead of one by one.
const syncEach = 100

// Apply lands pending changes in the workspace. If any of them conflicts it lands none and returns a *ConflictError.
//
// Each file is replaced by a rename, and leaves the upper layer only once the host has the same. So after an
// interruption what has landed is no longer a change, and the rest still is.
func (a *Area) Apply(opts Options) (Result, error) {
	var res Result
	chosen, err := choose(a.workspace, opts.Paths)
	if err != nil {
		return res, err
	}
	err = a.alone(func() error {
		list, err := a.listProtected(chosen, opts)
		if err != nil {
			return err
		}
		var plan []Change
		var conflicts []string
		for _, c := range list {
			switch {
			case c.Protected != "":
				res.Held = append(res.Held, c)
			case c.Conflict:
				conflicts = append(conflicts, c.Path)
			default:
				plan = append(plan, c)
			}
		}
		if len(conflicts) > 0 {
			return &ConflictError{conflicts}
		}
		if err := a.beginChange(); err != nil {
			return err
		}
		a.host.undo = &a.undo
		l := lander{Area: a, res: &res, temp: ".bulkhead-" + rand.Text(), bulk: len(plan) > syncEach}
		return l.run(plan)
	})
	return res, err
}

type lander struct {
	*Area
	res  *Result
	temp string
	bulk bool
}

func (l lander) run(plan []Change) error {
	// What rename cannot replace goes first, contents before their directory.
	for i, c := range slices.Backward(plan) {
		if c.Kind == Created || c.Kind == Modified && c.host.isDir() == c.upper.isDir() {
			continue
		}
		if err := l.stillListed(c); err != nil {
			return err
		}
		if err := l.host.remove(c.Path, c.host); errors.Is(err, unix.ENOTEMPTY) {
			return &ConflictError{[]string{c.Path}}
		} else if err != nil {
			return err
		}
		plan[i].host = stamp{}
		if c.Kind == Deleted {
			l.res.Applied = append(l.res.Applied, c)
		}
	}
	for _, c := range plan {
		if c.Kind == Deleted {
			continue
		}
		land := l.file
		if c.upper.isDir() {
			land = l.dir
		}
		if err := land(c); errors.Is(err, unix.EEXIST) {
			return &ConflictError{[]string{c.Path}}
		} else if err != nil {
			return err
		}
		l.res.Applied = append(l.res.Applied, c)
	}
	if !l.bulk {
		return nil
	}
	root, err := os.Open(l.workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	return unix.Syncfs(int(root.Fd()))
}

// stillListed catches an edit on the host that was made while Apply was running.
func (l lander) stillListed(c Change) error {
	now, err := l.host.stat(c.Path)
	if err == nil && !c.host.untouched(now) && (!c.host.isDir() || !now.isDir()) {
		return &ConflictError{[]string{c.Path}}
	}
	return err
}

// dir makes a directory or sets its mode. It stays open to its owner until its contents have landed.
func (l lander) dir(c Change) error {
	want := c.host
	want.Mode = c.upper.Mode&^setID | c.host.Mode&setID
	if !c.host.exists() {
		if err := errors.Join(l.stillListed(c), l.host.promise(c.Path, want)); err != nil {
			delete(l.host.lent, c.Path)
			return err
		}
		err := l.host.edit("create", c.Path, func(dir int, name string) error {
			if err := unix.Mkdirat(dir, name, 0o700); err != nil {
				return err
			}
			return adopt(dir, name, c.host)
		})
		if err != nil {
			return err
		}
		made, err := l.host.stat(path.Dir(c.Path))
		if err != nil {
			return err
		}
		want.Mode |= made.Mode & unix.S_ISGID
	}
	if err := l.host.promise(c.Path, want); err != nil {
		return err
	}
	return l.host.chmod(c.Path, want.Mode|0o700)
}

// adopt gives a new entry the owner of the one that it replaces, or under root that of its directory.
func adopt(dir int, name string, old stamp) (err error) {
	if !old.exists() {
		if os.Geteuid() != 0 {
			return nil
		}
		if old, err = stampOf(dir); err != nil {
			return err
		}
	}
	err = unix.Fchownat(dir, name, int(old.UID), int(old.GID), unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL) {
		return nil // not ours to give away, as with any editor that saves by rename
	}
	return err
}

// file lands a regular file, a link or a pipe.
func (l lander) file(c Change) error {
	if c.upper.Mode&setID != 0 {
		// The upper copy loses the bits too, or it would stay pending for ever.
		c.upper.Mode &^= setID
		if err := l.upper.chmod(c.Path, c.upper.Mode); err != nil {
			return err
		}
		l.res.Stripped = append(l.res.Stripped, c.Path)
	}
	temp := path.Join(path.Dir(c.Path), l.temp)
	if !l.undo.temps[temp] {
		if err := l.undo.add(undoEntry{Temp: temp}); err != nil {
			return err
		}
	}
	return l.host.edit("write", c.Path, func(dir int, name string) error {
		err := l.stage(c, dir, temp)
		if platform.DiskFull(err) {
			_ = unix.Unlinkat(dir, l.temp, 0) // it may not have been made
			if l.move(c, dir, name) == nil {
				return nil
			}
		}
		if err != nil {
			return err
		}
		times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(c.upper.Mtime)}
		if err := errors.Join(unix.UtimesNanoAt(dir, l.temp, times, unix.AT_SYMLINK_NOFOLLOW), adopt(dir, l.temp, c.host)); err != nil {
			return err
		}
		if err := l.stillListed(c); err != nil {
			return err
		}
		return unix.Renameat(dir, l.temp, dir, name)
	})
}

// stage makes the new entry under the temporary name in dir.
func (l lander) stage(c Change, dir int, temp string) error {
	switch c.upper.format() {
	case unix.S_IFLNK:
		target, err := l.upper.readlink(c.Path)
		if err != nil {
			return err
		}
		return unix.Symlinkat(target, dir, l.temp)
	case unix.S_IFIFO:
		if err := unix.Mkfifoat(dir, l.temp, 0o600); err != nil {
			return err
		}
		return l.host.chmod(temp, c.upper.Mode)
	}
	src, err := l.upper.open(c.Path)
	if err != nil {
		return err
	}
	defer src.Close()
	fd, err := unix.Openat(dir, l.temp, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	dst := os.NewFile(uintptr(fd), l.temp)
	err = errors.Join(copySparse(dst, src, c.upper.Size), unix.Fchmod(fd, c.upper.Mode&permBits))
	if err == nil && (!l.bulk || c.host.exists()) {
		err = dst.Sync()
	}
	return errors.Join(err, dst.Close())
}

// copySparse keeps holes, so that a file which cost the sandbox nothing cannot fill the host's disk.
func copySparse(dst, src *os.File, size int64) error {
	for end := int64(0); end < size; {
		start, err := src.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return dst.Truncate(size)
		} else if err != nil {
			return err
		}
		if end, err = src.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		for _, f := range []*os.File{src, dst} {
			if _, err := f.Seek(start, io.SeekStart); err != nil {
				return err
			}
		}
		if _, err := io.CopyN(dst, src, end-start); err != nil {
			return err
		}
	}
	return nil
}

// listProtected returns the chosen changes, with those marked that must be held back. Each chosen path must exist.
func (a *Area) listProtected(chosen selection, opts Options) ([]Change, error) {
	if err := a.checkExist(chosen); err != nil {
		return nil, err
	}
	list, err := a.list(chosen)
	if err != nil {
		return nil, err
	}
	Protect(list, opts.Protected)
	return list, nil
}
