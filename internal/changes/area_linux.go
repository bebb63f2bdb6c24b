package changes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/platform"
)

const (
	formatVersion = 1
	longestPause  = 10 * time.Millisecond
)

// Area holds the pending changes of one workspace. It is safe for use by many goroutines and processes.
//
// It has two locks. The use lock is held while an overlay is mounted and during Apply and Discard, so those never
// overlap. The books lock guards the baseline and the undo log; List and Diff need only that, and so work while
// commands run. The use lock is taken first.
type Area struct {
	dir, workspace string
	patience       time.Duration
	use            use
	receiving      sync.Mutex // guards the incoming directory

	books       sync.Mutex
	booksFile   *os.File
	upper, host *tree
	base        baseline
	undo        undoLog
}

// Open opens the workspace's area below stateDir, making it on first use. The filesystem there must support user
// extended attributes.
func Open(stateDir, workspace string) (*Area, error) {
	a := &Area{patience: 10 * time.Second}
	if err := a.open(stateDir, workspace); err != nil {
		a.closeFiles()
		return nil, fmt.Errorf("open the pending changes of %s: %w", workspace, err)
	}
	return a, nil
}

func areaDir(stateDir, workspace string) string {
	key := sha256.Sum256([]byte(workspace))
	return filepath.Join(stateDir, "review", fmt.Sprintf("%x", key[:12]))
}

// Nearest returns the closest workspace at or above dir for which anything is held, or "" if there is none.
func Nearest(stateDir, dir string) string {
	dir, err := realPath(dir)
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if held, err := os.ReadDir(filepath.Join(areaDir(stateDir, dir), "upper")); len(held) > 0 || errors.Is(err, fs.ErrPermission) {
			return dir
		}
	}
	return ""
}

// Areas describes the areas below stateDir.
func Areas(stateDir string) (areas []Held) {
	entries, _ := os.ReadDir(filepath.Join(stateDir, "review")) // there is none before the first review
	for _, entry := range entries {
		area := Held{Dir: filepath.Join(stateDir, "review", entry.Name())}
		format, _ := os.ReadFile(filepath.Join(area.Dir, "format")) // one that is half made has none
		_, workspace, _ := strings.Cut(string(format), "\n")
		area.Workspace = strings.TrimSuffix(workspace, "\n")
		held, err := os.ReadDir(filepath.Join(area.Dir, "upper"))
		area.Pending = len(held) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist)
		areas = append(areas, area)
	}
	return areas
}

// Remove deletes an area with all that is pending in it, unless a sandbox has it mounted.
func Remove(dir string) error {
	use, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer use.Close()
	if locked, err := flock(use, unix.LOCK_EX); !locked {
		return cmp.Or(err, ErrBusy)
	}
	return platform.RemoveTree(dir)
}

func realPath(p string) (string, error) {
	p, err := filepath.Abs(p)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(p)
}

func (a *Area) open(stateDir, workspace string) (err error) {
	if a.workspace, err = realPath(workspace); err != nil {
		return err
	}
	if a.host, err = openTree(a.workspace); err != nil {
		return err
	}
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return err
	}
	if stateDir, err = realPath(stateDir); err != nil {
		return err
	}
	if a.workspace == "/" || within(stateDir, a.workspace) {
		return fmt.Errorf("the state directory %s is inside it; set XDG_STATE_HOME to a place outside", stateDir)
	}
	a.dir = areaDir(stateDir, a.workspace)
	if err := a.checkFormat(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !a.whole() {
		if err := a.create(); err != nil {
			return err
		}
	}
	a.base.path, a.undo.dir = a.path("baseline"), a.path("undo")
	if a.upper, err = openTree(a.Upper()); err != nil {
		return err
	}
	if a.booksFile, err = os.Open(a.path("format")); err != nil {
		return err
	}
	a.use.lock, err = os.Open(a.dir)
	return err
}

func (a *Area) path(name string) string { return filepath.Join(a.dir, name) }

func (a *Area) checkFormat() error {
	data, err := os.ReadFile(a.path("format"))
	if err != nil {
		return err
	}
	if line, _, _ := strings.Cut(string(data), "\n"); line != strconv.Itoa(formatVersion) {
		return fmt.Errorf("%s has format %.20q and this Bulkhead reads format %d; upgrade Bulkhead", a.dir, line, formatVersion)
	}
	return nil
}

// areaParts are what every area holds from the start.
var areaParts = []string{"upper", "work", "undo", "knock", "format"}

func (a *Area) whole() bool {
	return !slices.ContainsFunc(areaParts, func(part string) bool {
		_, err := os.Lstat(a.path(part))
		return errors.Is(err, fs.ErrNotExist)
	})
}

// create builds the area aside and renames it into place, so that it is whole or absent. Of one that is there already,
// it supplies the parts that are missing: deleting the state directory stops short at a directory that a command has
// made unreadable, and what is still pending must stay.
func (a *Area) create() error {
	if err := os.MkdirAll(filepath.Dir(a.dir), 0o700); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(a.dir), "new-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := unix.Setxattr(dir, "user.bulkhead", nil, 0); err != nil {
		return fmt.Errorf("%s cannot hold an overlay's extended attributes (%w); set XDG_STATE_HOME to a local disk", filepath.Dir(dir), err)
	}
	err = errors.Join(
		os.Mkdir(filepath.Join(dir, "upper"), 0o700),
		os.Mkdir(filepath.Join(dir, "work"), 0o700),
		os.Mkdir(filepath.Join(dir, "undo"), 0o700),
		unix.Mkfifo(filepath.Join(dir, "knock"), 0o600),
		os.WriteFile(filepath.Join(dir, "format"), fmt.Appendf(nil, "%d\n%s\n", formatVersion, a.workspace), 0o600),
	)
	if err != nil {
		return err
	}
	if err := os.Rename(dir, a.dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	for _, part := range areaParts {
		err := unix.Renameat2(unix.AT_FDCWD, filepath.Join(dir, part), unix.AT_FDCWD, a.path(part), unix.RENAME_NOREPLACE)
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("restore %s: %w", a.path(part), err)
		}
	}
	return a.checkFormat()
}

// Upper is the overlay's upper directory. Mount it, with the userxattr option, only under a Lease.
func (a *Area) Upper() string { return a.path("upper") }

// Work is the overlay's work directory.
func (a *Area) Work() string { return a.path("work") }

// Gone reports whether the area's directory has been deleted or moved since Open. The Area is then of no more use.
func (a *Area) Gone() bool {
	held, err1 := a.booksFile.Stat()
	named, err2 := os.Stat(a.path("format"))
	return errors.Join(err1, err2) != nil || !os.SameFile(held, named)
}

// Close ends the mount, if there is one, and releases the area. The pending changes stay.
func (a *Area) Close() error {
	a.use.Lock()
	defer a.use.Unlock()
	err := a.release()
	a.books.Lock()
	defer a.books.Unlock()
	a.closeFiles()
	return err
}

func (a *Area) closeFiles() {
	for _, t := range []*tree{a.upper, a.host} {
		if t != nil {
			t.root.Close()
		}
	}
	a.booksFile.Close()
	a.use.lock.Close()
	a.base.close()
}

// retry calls try until it reports success, fails, or patience has run out.
func retry(ctx context.Context, patience time.Duration, try func() (bool, error)) error {
	deadline := time.Now().Add(patience)
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, longestPause) {
		if done, err := try(); done || err != nil {
			return err
		}
		if !time.Now().Before(deadline) {
			return ErrBusy
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

func flock(f *os.File, how int) (bool, error) {
	err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("lock the pending changes", err)
}

// withBooks calls f under the books lock, with any interrupted operation cleared up and the baseline up to date.
func (a *Area) withBooks(ctx context.Context, patience time.Duration, f func() error) error {
	err := retry(ctx, patience, func() (bool, error) {
		if !a.books.TryLock() {
			return false, nil
		}
		locked, err := flock(a.booksFile, unix.LOCK_EX)
		if !locked {
			a.books.Unlock()
		}
		return locked, err
	})
	if err != nil {
		return err
	}
	defer a.books.Unlock()
	defer flock(a.booksFile, unix.LOCK_UN) //nolint:errcheck // unlocking an open file cannot fail

	a.undo.reset()
	a.upper.undo = &a.undo
	if err := a.base.load(); err != nil {
		return err
	}
	left, err := a.undo.replay(a.upper, a.host)
	if err == nil && len(left) > 0 {
		err = a.settle(left)
	}
	if err != nil {
		return fmt.Errorf("clear up after an interrupted operation: %w", err)
	}
	if err = a.record(); err == nil {
		err = f()
	}
	return errors.Join(err, a.settle(nil))
}

// beginChange comes before the first step of Apply or Discard. From here on a crash is followed by tidying, which
// needs the whole baseline.
func (a *Area) beginChange() error {
	if err := unlessFull(a.base.save()); err != nil {
		return err
	}
	return a.undo.add(undoEntry{Tidy: true})
}

// settle ends an operation, whether this process's or an interrupted one's. Every step can be repeated.
func (a *Area) settle(logs []string) error {
	var failed, untidy error
	if a.undo.tidy {
		a.host.undo = &a.undo
		for p := range a.undo.temps {
			if s, _ := a.host.stat(p); s.exists() {
				failed = errors.Join(failed, a.host.remove(p, s))
			}
		}
		// An untidy layer is still a true one, so failing here must not stand in the way of the next operation.
		untidy = errors.Join(a.tidy(nil, ".", a.base.root), a.emptyTrash())
		a.pruneOriginals()
		a.host.undo = nil
	}
	if failed = errors.Join(failed, unlessFull(a.base.save()), a.host.restore(), a.upper.restore()); failed != nil {
		return failed
	}
	if len(logs) > 0 {
		untidy = nil
	}
	return errors.Join(untidy, a.undo.clear(logs))
}
