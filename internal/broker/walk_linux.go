package broker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// target is how a call names a file.
type target struct {
	dir int // one of the caller's descriptors, or AT_FDCWD
	arg int // which argument points to the path, or noPath
	// flags may hold AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH.
	flags int
}

// noPath marks a target that is the descriptor itself.
const noPath = -1

func inCwd(arg int) target                   { return target{dir: unix.AT_FDCWD, arg: arg} }
func (c *call) inDir(dirArg, arg int) target { return target{dir: c.int(dirArg), arg: arg} }
func (c *call) descriptor(arg int) target    { return target{dir: c.int(arg), arg: noPath} }
func (t target) noFollow() target            { return t.with(unix.AT_SYMLINK_NOFOLLOW) }
func (t target) follows() bool               { return t.flags&unix.AT_SYMLINK_NOFOLLOW == 0 }
func (t target) with(flags int) target {
	t.flags |= flags & (unix.AT_SYMLINK_NOFOLLOW | unix.AT_EMPTY_PATH)
	return t
}

// text reads the target's path from the caller.
func (c *call) text(t target) (string, error) {
	if t.arg == noPath || (c.args[t.arg] == 0 && t.flags&unix.AT_EMPTY_PATH != 0) {
		return "", nil
	}
	return c.readString(c.args[t.arg])
}

// place is a resolved path: an entry of a directory that the broker holds open. Whatever the caller does afterwards,
// an operation on dir and name reaches the path that was judged.
type place struct {
	dir  int
	name string // one component, or "" if dir is the file itself
	path string
	// slash means that the path ended with one, so that it must name a directory.
	slash bool
	// diverted means that the kernel would have found another file for the caller.
	diverted bool
}

func (p place) close() { _ = unix.Close(p.dir) }

// entry is the name to hand to a system call that does not follow a last link.
func (p place) entry() string {
	if p.slash {
		return p.name + "/"
	}
	return p.name
}

// open returns an O_PATH descriptor of the file itself, which may be a link.
func (p place) open() (int, error) {
	if p.name == "" {
		return unix.FcntlInt(uintptr(p.dir), unix.F_DUPFD_CLOEXEC, 0)
	}
	flags := unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	if p.slash {
		flags |= unix.O_DIRECTORY
	}
	return unix.Openat(p.dir, p.name, flags, 0)
}

func (p place) stat() (st unix.Stat_t, err error) {
	err = unix.Fstatat(p.dir, p.name, &st, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	return st, err
}

// ownPath names one of the broker's descriptors, for the calls that take no descriptor.
func ownPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// locateEntry resolves all but the last component, for a call that makes, removes or renames an entry.
func (b *broker) locateEntry(c *call, t target, text string) (place, error) {
	return b.walk(c, t, text, (*walk).toEntry)
}

// locate resolves a path as the kernel would for the caller, had the plan been mounted.
func (b *broker) locate(c *call, t target, text string) (place, error) {
	if t.follows() || strings.HasSuffix(text, "/") {
		return b.walk(c, t, text, (*walk).toFile)
	}
	return b.locateEntry(c, t, text)
}

func (b *broker) walk(c *call, t target, text string, to func(*walk, string) (string, error)) (place, error) {
	if text == "" && t.arg != noPath && t.flags&unix.AT_EMPTY_PATH == 0 {
		return place{}, unix.ENOENT
	}
	w := walk{view: b.view, caller: c, dir: unix.AT_FDCWD}
	var name string
	var err error
	if !strings.HasPrefix(text, "/") {
		err = w.startAt(t.dir)
	}
	if err == nil && text != "" {
		name, err = to(&w, text)
	}
	diverted := w.privateDepth != 0 || w.followedPlanned
	if w.privateDepth != 0 {
		b.view.privateUsed.Store(true)
	}
	if w.privateDepth != 0 && w.linkedIntoPrivate {
		b.view.privateLinked.Store(true)
	}
	if err != nil {
		w.leave()
		return place{}, err
	}
	path := w.path
	if name != "" {
		path = filepath.Join(path, name)
	}
	return place{dir: w.dir, name: name, path: path, slash: w.slash, diverted: diverted}, nil
}

// walk is a resolution under way. The broker cannot leave one to the kernel, which would follow links into the host's
// /tmp, and take /proc/self for the broker.
type walk struct {
	view   *view
	caller *call
	dir    int
	path   string // of dir, always from the kernel: a rename could falsify one that was kept up by hand
	slash  bool
	links  int
	// privateDepth counts entries into private directories, less exits. At zero the kernel's walk ends up where ours does.
	privateDepth      int
	followedPlanned   bool
	linkedIntoPrivate bool
}

const (
	mostLinks = 40 // as in the kernel
	directory = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
)

func (w *walk) leave() {
	if w.dir != unix.AT_FDCWD {
		_ = unix.Close(w.dir)
	}
}

// moveTo takes the result of an open.
func (w *walk) moveTo(fd int, err error) error {
	if err != nil {
		return err
	}
	w.leave()
	w.dir = fd
	if w.path, err = pathOf(fd); err == nil && isBrokers(w.path) {
		return unix.EACCES
	}
	return err
}

func (w *walk) jumpTo(path string) error { return w.moveTo(unix.Open(path, directory, 0)) }

// startPath names the directory from which the caller's relative path starts.
func (c *call) startPath(fd int) string {
	if fd == unix.AT_FDCWD {
		return c.procPath("cwd")
	}
	return c.procPath("fd/" + strconv.Itoa(fd))
}

func (w *walk) startAt(fd int) error {
	err := w.moveTo(unix.Open(w.caller.startPath(fd), unix.O_PATH|unix.O_CLOEXEC, 0))
	if errors.Is(err, unix.ENOENT) {
		return unix.EBADF
	}
	return err
}

// toEntry moves to the directory that holds the last component, and returns that.
func (w *walk) toEntry(text string) (name string, err error) {
	trimmed := strings.TrimRight(text, "/")
	if trimmed == "" {
		return ".", w.jumpTo("/")
	}
	parents, name := filepath.Split(trimmed)
	if err := w.descend(parents); err != nil {
		return "", err
	}
	w.slash = w.slash || trimmed != text
	return w.cross(name)
}

// toFile is toEntry, and then follows the entry for as long as it is a link.
func (w *walk) toFile(text string) (name string, err error) {
	if name, err = w.toEntry(text); err != nil || name == "." {
		return name, err
	}
	link, isLink := w.readLink(name)
	if !isLink {
		return name, nil
	}
	if w.links++; w.links > mostLinks {
		return "", unix.ELOOP
	}
	if _, inProcess := processOf(w.path); inProcess { // such a link leads to a file, whatever its text says
		return "", w.moveTo(unix.Openat(w.dir, name, unix.O_PATH|unix.O_CLOEXEC, 0))
	}
	w.linkedIntoPrivate = w.linkedIntoPrivate || (strings.HasPrefix(link, "/") && w.view.mayDivert(link))
	return w.toFile(link)
}

func (w *walk) readLink(name string) (text string, isLink bool) {
	switch path := filepath.Join(w.path, name); path {
	case "/proc/self":
		return strconv.Itoa(w.caller.process()), true
	case "/proc/thread-self":
		return fmt.Sprintf("%d/task/%d", w.caller.process(), w.caller.thread), true
	default:
		if text, planned := w.view.link(path); planned {
			w.followedPlanned = true
			return text, true
		}
	}
	text, err := readLinkAt(w.dir, name)
	return text, err == nil
}

// descend moves along a path of directories.
func (w *walk) descend(text string) error {
	if text == "" {
		return nil
	}
	if !w.view.mayDivert(text) {
		fd, err := unix.Openat2(w.dir, text, &unix.OpenHow{Flags: directory, Resolve: unix.RESOLVE_NO_SYMLINKS})
		if !errors.Is(err, unix.ELOOP) {
			return w.moveTo(fd, err)
		}
	}
	if strings.HasPrefix(text, "/") {
		if err := w.jumpTo("/"); err != nil {
			return err
		}
	}
	slash := w.slash
	defer func() { w.slash = slash }()
	for component := range strings.SplitSeq(text, "/") {
		if component == "" {
			continue
		}
		name, err := w.toFile(component)
		if err == nil && name != "" && name != "." {
			err = w.moveTo(unix.Openat(w.dir, name, directory|unix.O_NOFOLLOW, 0))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// cross deals with the names that lead into or out of a private directory. It returns the name that is left to look up.
func (w *walk) cross(name string) (string, error) {
	for _, private := range w.view.private {
		switch {
		case w.path == private.real && name == "..":
			w.privateDepth--
			return ".", w.jumpTo(filepath.Dir(private.name))
		case w.path == private.real && private.shows(name):
			w.privateDepth--
			return name, w.jumpTo(private.name)
		case w.path == private.name && name != ".." && !private.shows(name):
			w.privateDepth++
			return name, w.jumpTo(private.real)
		case w.path == filepath.Dir(private.name) && name == filepath.Base(private.name):
			w.privateDepth++
			return ".", w.jumpTo(private.real)
		}
	}
	switch link := w.view.aliases[w.path+"/"+name]; {
	case link != "":
		w.followedPlanned = true
		return filepath.Base(link), w.jumpTo(filepath.Dir(link))
	case name == "..":
		return ".", w.moveTo(unix.Openat(w.dir, name, directory, 0))
	case w.path == "/proc" && isBrokers("/proc/"+name):
		return "", unix.EACCES
	}
	return name, nil
}

// processOf returns the process or thread in whose directory under /proc a path lies.
func processOf(path string) (id int, ok bool) {
	rest, inProc := strings.CutPrefix(path, "/proc/")
	if !inProc {
		return 0, false
	}
	number, _, _ := strings.Cut(rest, "/")
	id, err := strconv.Atoi(number)
	return id, err == nil
}

// isBrokers reports whether a path leads into the broker's own part of /proc, which the kernel opens for nobody else.
func isBrokers(path string) bool {
	id, ok := processOf(path)
	return ok && unix.Tgkill(os.Getpid(), id, 0) == nil
}

func readLinkAt(dir int, name string) (string, error) {
	var buffer [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, buffer[:])
	if err != nil {
		return "", err
	}
	return string(buffer[:n]), nil
}

// pathOf asks the kernel for the path of one of the broker's descriptors. A directory that lies too deep for that is
// given as a descendant of the nearest one that does not, which is enough to judge it.
func pathOf(fd int) (string, error) {
	path, err := readLinkAt(unix.AT_FDCWD, ownPath(fd))
	if !errors.Is(err, unix.ENAMETOOLONG) {
		return path, err
	}
	parent, err := unix.Openat(fd, "..", directory, 0)
	if err != nil {
		return "", unix.ENAMETOOLONG
	}
	defer unix.Close(parent)
	path, err = pathOf(parent)
	return strings.TrimSuffix(path, tooDeep) + tooDeep, err
}

// tooDeep stands for the components that pathOf could not learn. No system call accepts it.
const tooDeep = "/\x00"
