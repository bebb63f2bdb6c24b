package image

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"bulkhead/internal/remedy"
)

// workDir is the scratch folder of one pull. The kernel drops its lock when the process dies, however it dies, and
// that is how a sweep tells leftovers from work in progress.
type workDir struct{ lock *os.File }

func (w *workDir) path(elem ...string) string {
	return filepath.Join(w.lock.Name(), filepath.Join(elem...))
}

// discard removes the folder. Whatever it fails to remove, a later sweep tries again.
func (w *workDir) discard() {
	_ = removeTree(w.lock.Name())
	w.lock.Close()
}

func (c cache) begin() (*workDir, error) {
	// The parent's lock keeps a sweep from seeing the new folder before it is locked.
	parent, err := lockDir(filepath.Join(c.dir, "work"), unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	dir, err := os.MkdirTemp(parent.Name(), "pull-")
	if err != nil {
		return nil, remedy.Errorf("point XDG_CACHE_HOME at a writable directory", "write to the cache: %w", err)
	}
	lock, err := lockDir(dir, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	return &workDir{lock}, nil
}

// sweep removes what dead processes left. It never waits and never fails a fetch: the next one sweeps again.
func (c cache) sweep() {
	parent, err := lockDir(filepath.Join(c.dir, "work"), unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return
	}
	names, _ := parent.Readdirnames(-1)
	var dead []workDir
	for _, name := range names {
		if lock, err := lockDir(filepath.Join(parent.Name(), name), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			dead = append(dead, workDir{lock})
		}
	}
	parent.Close()
	for _, w := range dead {
		w.discard()
	}
}

func lockDir(dir string, how int) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how); err != nil {
		f.Close()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return f, nil
}

// removeTree is os.RemoveAll for a tree that may hold read-only directories.
func removeTree(dir string) error {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // A failure shows in RemoveAll.
		}
		return nil
	})
	return os.RemoveAll(dir)
}
