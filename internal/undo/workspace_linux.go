package undo

import (
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/internal/watch"
)

// maxPath leaves room for one more name below the kernel's limit. What lies deeper is not kept.
const maxPath = unix.PathMax - unix.NAME_MAX - 2

// workspace reaches paths below a directory without following any link, since commands choose what is there.
type workspace struct {
	dir  string
	root int
	// repository is the directory for which the name outside stands, or "".
	repository string
	uid        uint32
	// loans are the entries that were given their owner's permissions for the while, in that order.
	loans []loan
}

type loan struct {
	path string
	ino  uint64
	// mode is the entry's own, and lent the one that it was given.
	mode, lent uint32
}

func openWorkspace(dir string) (*workspace, error) {
	root, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: dir, Err: err}
	}
	return &workspace{dir: dir, root: root, uid: uint32(os.Geteuid())}, nil
}

func (s *Store) openWorkspace() (*workspace, error) {
	w, err := openWorkspace(s.options.Workspace)
	if err == nil {
		w.repository = s.options.Repository.Common
	}
	return w, err
}

func (w *workspace) close() {
	w.returnLoans(func(string, entry) {})
	unix.Close(w.root)
}

// gone says whether an error means that nothing is at the path, links on the way not counting.
func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (w *workspace) open(p string, flags int) (int, error) {
	if p == "." { // reached without a lookup in it, which its mode may forbid
		return unix.Open(procPath(w.root), flags|unix.O_CLOEXEC, 0)
	}
	how := unix.OpenHow{Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS}
	if rest, found := strings.CutPrefix(p, outside); found {
		if w.repository == "" || !filepath.IsLocal("."+rest) {
			return -1, unix.ENOENT
		}
		return unix.Openat2(unix.AT_FDCWD, w.repository+rest, &how)
	}
	how.Resolve |= unix.RESOLVE_BENEATH
	return unix.Openat2(w.root, p, &how)
}

// with calls f with a descriptor that stands for the entry at p itself, and with what stat says of it.
func (w *workspace) with(p string, f func(fd int, st *unix.Stat_t) error) error {
	fd, err := w.open(p, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	return f(fd, &st)
}

func (w *workspace) stat(p string) (e entry, err error) {
	clock := watch.FileClock()
	err = w.with(p, func(_ int, st *unix.Stat_t) error {
		e = entryOf(st, clock)
		return nil
	})
	return e, err
}

// list returns the names in a directory, sorted.
func (w *workspace) list(p string) ([]string, error) {
	fd, err := w.open(p, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	watch.KeepAccessTime(fd)
	dir := os.NewFile(uintptr(fd), p)
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if p == "." && w.repository != "" {
		names = append(names, outside)
	}
	slices.Sort(names)
	return names, err
}

// openFile opens a regular file, and says how it was at that moment.
func (w *workspace) openFile(p string) (*os.File, entry, error) {
	clock := watch.FileClock()
	fd, err := w.open(p, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY) // a pipe may have taken its place
	if err != nil {
		return nil, entry{}, err
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		unix.Close(fd)
		return nil, entry{}, unix.ENOENT
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // or Go would try to poll it
	watch.KeepAccessTime(fd)
	return os.NewFile(uintptr(fd), p), entryOf(&st, clock), nil
}

// readSmall returns the start of a file, or nothing if that cannot be read.
func (w *workspace) readSmall(p string) string {
	const most = 256 << 10
	f, _, err := w.openFile(p)
	if err != nil {
		return ""
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, most))
	return string(data)
}

func (w *workspace) readLink(p string) (target []byte, e entry, err error) {
	clock := watch.FileClock()
	err = w.with(p, func(fd int, st *unix.Stat_t) error {
		var buffer [unix.PathMax]byte
		n, err := unix.Readlinkat(fd, "", buffer[:])
		target, e = buffer[:max(n, 0)], entryOf(st, clock)
		return err
	})
	return target, e, err
}

// inParent calls f with the directory of p and the name of p in it.
func (w *workspace) inParent(p string, f func(dir int, name string) error) error {
	if p == outside { // what holds the repository is not ours to change
		return unix.EROFS
	}
	dir, err := w.open(path.Dir(p), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return f(dir, path.Base(p))
}

func (w *workspace) remove(p string, flags int) error {
	return w.inParent(p, func(dir int, name string) error { return unix.Unlinkat(dir, name, flags) })
}

// setMode changes the mode of anything but a link, which has none.
func (w *workspace) setMode(p string, mode uint32) error {
	return w.with(p, func(fd int, st *unix.Stat_t) error {
		if st.Mode&unix.S_IFMT != mode&unix.S_IFMT {
			return unix.ENOENT
		}
		return unix.Chmod(procPath(fd), mode&permBits)
	})
}

// closedTo says whether an entry of ours lacks some of the owner's permission bits. Modes do not stop root.
func (w *workspace) closedTo(e *entry, bits uint32) bool {
	return w.uid != 0 && e.uid == w.uid && e.mode&bits != bits
}

// lend gives an entry of ours its owner's permissions until returnLoans, if it lacks some of bits. A command can leave
// mode 000 anywhere. If that fails, so will whatever needed it.
func (w *workspace) lend(p string, bits uint32) {
	_ = w.with(p, func(fd int, st *unix.Stat_t) error {
		e := entryOf(st, 0)
		if !w.closedTo(&e, bits) || !e.isDir() && !e.isFile() {
			return nil
		}
		w.loans = append(w.loans, loan{path: p, ino: e.ino, mode: e.mode, lent: e.mode | bits})
		return unix.Chmod(procPath(fd), e.mode&permBits|bits)
	})
}

// returnLoans puts the modes back, and tells how each entry then is.
func (w *workspace) returnLoans(returned func(p string, now entry)) {
	for _, loan := range slices.Backward(w.loans) {
		if now, ok := w.giveBack(loan); ok {
			returned(loan.path, now)
		}
	}
	w.loans = nil
}

// returnLoansBelow puts back the modes at and below dir.
func (w *workspace) returnLoansBelow(dir string) {
	for _, loan := range slices.Backward(w.loans) {
		if within(loan.path, dir) {
			w.giveBack(loan)
		}
	}
	w.loans = slices.DeleteFunc(w.loans, func(loan loan) bool { return within(loan.path, dir) })
}

// giveBack leaves alone an entry that is gone, or whose mode someone has changed meanwhile.
func (w *workspace) giveBack(loan loan) (now entry, ok bool) {
	_ = w.with(loan.path, func(fd int, st *unix.Stat_t) error {
		ok = st.Ino == loan.ino && st.Mode == loan.lent && unix.Chmod(procPath(fd), loan.mode&permBits) == nil && unix.Fstat(fd, st) == nil
		now = entryOf(st, 0)
		return nil
	})
	return now, ok
}
