package changes

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Merge resolves the conflicts at or below opts.Paths so that nothing of either side is lost. It changes only what is
// pending: the result can be read as a diff, and Apply lands it.
func (a *Area) Merge(opts Options) (results []Merged, err error) {
	chosen, err := choose(a.workspace, opts.Paths)
	if err != nil {
		return nil, err
	}
	err = a.alone(func() error {
		list, err := a.listProtected(chosen, opts)
		if err != nil {
			return err
		}
		if err := errors.Join(a.beginChange(), a.emptyTrash()); err != nil {
			return err
		}
		for _, c := range list {
			if !c.Conflict {
				continue
			}
			result, err := a.merge(c)
			if err := errors.Join(err, a.emptyTrash()); err != nil {
				return err
			}
			result.Path = c.Path
			results = append(results, result)
		}
		return nil
	})
	return results, err
}

// merge changes the upper layer before the baseline. After a crash between the two the path still conflicts.
func (a *Area) merge(c Change) (Merged, error) {
	switch {
	case c.Protected != "":
		return Merged{Unresolved: true, Note: "not merged, since apply holds it back (" + c.Protected + ")"}, nil
	case a.secret()(c.Path):
		return Merged{Unresolved: true, Note: "not merged, since the host's version is hidden from commands"}, nil
	case gitOwned(c) != "":
		return Merged{Unresolved: true, Note: "not merged, since it is one of git's own files; discard it to keep the host's"}, nil
	case c.Kind == Deleted && !c.Dir:
		return Merged{Note: "the sandbox deleted it, and the host's version stays"}, a.discard(c.Path)
	case c.upper.isFile() && !c.host.exists():
		if err := a.copyInUpper(c, c.Path); err != nil {
			return Merged{}, err
		}
		a.rebase(c.Path, facts{})
		return Merged{Note: "the host deleted it, and the sandbox's version is pending as a new file"}, nil
	case !c.upper.isFile():
		return Merged{Unresolved: true, Note: "not merged, since the sandbox has no regular file there; discard it to keep the host's"}, nil
	}
	if mayBeText(c) {
		host, sandbox, err := a.readBoth(c)
		if err != nil {
			return Merged{}, err
		}
		if (blob{data: host}).isText() && (blob{data: sandbox}).isText() {
			return a.mergeFile(c, host, sandbox)
		}
	}
	return a.keepBeside(c)
}

func mayBeText(c Change) bool {
	return c.host.isFile() && c.upper.isFile() && max(c.host.Size, c.upper.Size) <= maxTextFile
}

func (a *Area) readBoth(c Change) (host, sandbox []byte, err error) {
	host, err1 := a.host.read(c.Path, c.host)
	sandbox, err2 := a.upper.read(c.Path, c.upper)
	return host, sandbox, errors.Join(err1, err2)
}

// mergedText merges three ways if the original is known, and two ways if not.
func (a *Area) mergedText(p string, host, sandbox []byte) (merged string, overlaps int) {
	if original, known := a.original(a.base.find(p)); known {
		return mergeText(string(original), string(host), string(sandbox))
	}
	return mergeUnrelated(string(host), string(sandbox))
}

func (a *Area) mergeFile(c Change, host, sandbox []byte) (Merged, error) {
	merged, overlaps := a.mergedText(c.Path, host, sandbox)
	mode := c.upper.Mode
	if n := a.base.find(c.Path); n.Late || mode == n.Host.Mode {
		mode = c.host.Mode
	}
	err := a.replaceInUpper(c.Path, mode, func(f *os.File) error {
		_, err := f.WriteString(merged)
		return err
	})
	if err != nil {
		return Merged{}, err
	}
	a.rebase(c.Path, facts{Host: c.host, Sum: a.keepOriginal(c.Path, host, a.secret())})
	if overlaps == 0 {
		return Merged{Note: "has the edits of both sides"}, nil
	}
	places := "1 place"
	if overlaps > 1 {
		places = fmt.Sprint(overlaps, " places")
	}
	return Merged{Unresolved: true, Note: "has both versions between <<<<<<< and >>>>>>> in " + places + "; apply it, then edit it"}, nil
}

// keepBeside leaves the host's version at the path, and makes the sandbox's a new file next to it.
func (a *Area) keepBeside(c Change) (Merged, error) {
	beside := c.Path + ".sandbox"
	for n := 2; ; n++ {
		upper, host, err := a.both(beside)
		if err != nil {
			return Merged{}, err
		}
		if !upper.exists() && !host.exists() {
			break
		}
		beside = fmt.Sprint(c.Path, ".sandbox", n)
	}
	if err := a.copyInUpper(c, beside); err != nil {
		return Merged{}, err
	}
	a.rebase(beside, facts{})
	return Merged{Note: "cannot be merged as text, so the host's version stays, and the sandbox's is pending as " + Quote(beside)}, a.discard(c.Path)
}

// copyInUpper makes a copy that lacks the overlay's mark of origin, and so counts as a file that the sandbox created.
func (a *Area) copyInUpper(c Change, to string) error {
	src, err := a.upper.open(c.Path)
	if err != nil {
		return err
	}
	defer src.Close()
	return a.replaceInUpper(to, c.upper.Mode, func(f *os.File) error { return copySparse(f, src, c.upper.Size) })
}

func (a *Area) replaceInUpper(p string, mode uint32, write func(*os.File) error) error {
	staged, err := os.OpenFile(a.trashPath(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(write(staged), unix.Fchmod(int(staged.Fd()), mode&permBits), staged.Sync(), staged.Close()); err != nil {
		return err
	}
	return a.upper.edit("merge", p, func(dir int, name string) error {
		err := unix.Renameat(unix.AT_FDCWD, a.trashPath(), dir, name)
		if err == nil {
			delete(a.upper.lent, p) // the permissions were lent to the file that has gone
		}
		return err
	})
}

// rebase records that the sandbox's version of p now starts from what f describes.
func (a *Area) rebase(p string, f facts) {
	parent, dir := a.base.root, "."
	for name := range strings.SplitSeq(path.Dir(p), "/") {
		if name == "." {
			break
		}
		dir = path.Join(dir, name)
		if parent.kids[name] == nil {
			a.base.set(parent, dir, facts{})
		}
		parent = parent.kids[name]
	}
	a.base.set(parent, p, f)
}

// find returns the record of p, which for an unrecorded path says that the host had nothing there.
func (b *baseline) find(p string) *node {
	n := b.root
	for name := range strings.SplitSeq(p, "/") {
		n = n.kid(name)
	}
	return n
}

// sidesOfConflict returns what a patch shows of a file that the host has changed too. From the host's version to the
// sandbox's, it would undo the host's edit. So it goes from the original, or else from the host's version to a merge. ok is
// false if there is no such patch.
func (a *Area) sidesOfConflict(c Change) (before, after []byte, ok bool) {
	if c.upper.Size > maxTextFile || c.host.Size > maxTextFile || !c.host.isFile() {
		return nil, nil, false
	}
	host, sandbox, err := a.readBoth(c)
	if err != nil || !(blob{data: sandbox}).isText() {
		return nil, nil, false
	}
	if original, known := a.original(a.base.find(c.Path)); known {
		return original, sandbox, true
	}
	if !c.upper.isFile() || !(blob{data: host}).isText() {
		return nil, nil, false
	}
	merged, _ := mergeUnrelated(string(host), string(sandbox))
	return host, []byte(merged), true
}
