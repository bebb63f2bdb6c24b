package changes

import (
	"encoding/gob"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// undoLog notes each temporary state before it is entered, so that whoever comes next can end it after a crash.
type undoLog struct {
	dir  string
	file *os.File
	enc  *gob.Encoder
	torn bool
	// Temporary files that may be in the workspace, and whether the upper layer needs tidying.
	temps map[string]bool
	tidy  bool
}

// undoEntry is one of: a mode to restore at Path in Tree, a temporary file, or the need to tidy.
type undoEntry struct {
	Tree, Path string
	Was        stamp
	Temp       string
	Tidy       bool
}

// add notes an entry. One that a full disk refuses is still acted on when this operation ends.
func (u *undoLog) add(e undoEntry) error {
	u.remember(e)
	if u.file == nil {
		f, err := os.CreateTemp(u.dir, "undo-")
		if err != nil {
			return unlessFull(err)
		}
		u.file, u.enc = f, gob.NewEncoder(f)
	}
	if u.torn {
		return nil // nothing after a torn entry could be read
	}
	err := u.enc.Encode(e)
	u.torn = err != nil
	return unlessFull(err)
}

func (u *undoLog) remember(e undoEntry) {
	u.tidy = u.tidy || e.Tidy
	if e.Temp != "" {
		u.temps[e.Temp] = true
	}
}

// replay reads what interrupted operations left. Each wrote a file of its own, so that a torn entry is always a last
// one, and stands for a step that was never taken.
func (u *undoLog) replay(trees ...*tree) (files []string, err error) {
	entries, err := os.ReadDir(u.dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		f, err := os.Open(path.Join(u.dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		for dec := gob.NewDecoder(f); ; {
			var e undoEntry
			if dec.Decode(&e) != nil {
				break
			}
			u.remember(e)
			for _, t := range trees {
				if t.root.Name() == e.Tree {
					t.lent[e.Path] = e.Was
				}
			}
		}
		files = append(files, f.Name())
		f.Close()
	}
	return files, nil
}

// clear ends the log once nothing in it is left to undo.
func (u *undoLog) clear(files []string) error {
	if u.file != nil {
		files = append(files, u.file.Name())
	}
	var err error
	for _, name := range files {
		if e := os.Remove(name); !errors.Is(e, fs.ErrNotExist) {
			err = errors.Join(err, e)
		}
	}
	u.reset()
	return err
}

func (u *undoLog) reset() {
	if u.file != nil {
		u.file.Close()
	}
	*u = undoLog{dir: u.dir, temps: map[string]bool{}}
}

// onLoan says whether now is the entry that was given the owner's permissions, and has not had its mode set since.
// A directory that was about to be made has no inode number, and gets its mode whatever mkdir gave it.
func onLoan(was, now stamp) bool {
	if was.Ino == 0 {
		return now.isDir()
	}
	return was.Ino == now.Ino && now.Mode&^unix.S_ISGID == (was.Mode|0o700)&^unix.S_ISGID
}

// allow lends the owner's permissions to a path of ours that lacks some of bits: a sandbox can leave mode 000 anywhere.
func (t *tree) allow(p string, bits uint32) error {
	if t.undo == nil {
		return nil
	}
	s, err := t.stat(p)
	if err != nil || s.Mode&bits == bits || !s.isDir() && !s.isFile() || int(s.UID) != os.Geteuid() {
		return err
	}
	if was, ok := t.lent[p]; !ok || was.Mode != s.Mode || was.Ino != s.Ino {
		if err := t.promise(p, s); err != nil {
			return err
		}
	}
	return t.chmod(p, s.Mode|0o700)
}

// promise notes the mode that p must have once the operation is over.
func (t *tree) promise(p string, s stamp) error {
	t.lent[p] = s
	return t.undo.add(undoEntry{Tree: t.root.Name(), Path: p, Was: s})
}

// restore takes back what was lent, deepest first so that the way stays open.
func (t *tree) restore() error {
	paths := slices.SortedFunc(maps.Keys(t.lent), func(a, b string) int { return depth(b) - depth(a) })
	var failed error
	for _, p := range paths {
		err := t.with("restore the mode of", p, func(fd int) error {
			now, err := stampOf(fd)
			if err != nil || !onLoan(t.lent[p], now) {
				return err
			}
			return unix.Chmod(procPath(fd), t.lent[p].Mode&permBits)
		})
		// A closed way means that an interrupted restore got past this path.
		if !gone(err) && !errors.Is(err, unix.EACCES) {
			failed = errors.Join(failed, err)
		}
	}
	clear(t.lent)
	return failed
}

// depth orders a path after the directories that lead to it.
func depth(p string) int {
	if p == "." {
		return 0
	}
	return len(p)
}
