package changes

import (
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/internal/platform"
)

// Pending changes are the likeliest thing to have filled the state disk, and Apply and Discard are how a person frees it.
// So those two must work with no room at all. They first give up a reserve, which as a rule is enough for their logs. Past
// that they go on without logs, which costs only the clearing up after a crash.

const reserveBytes = 4 << 20

// keepReserve sets the reserve aside, before commands get the chance to fill the disk.
func (a *Area) keepReserve() {
	if f, err := os.OpenFile(a.path("reserve"), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		platform.Reserve(f, 0, reserveBytes)
		f.Close()
	}
}

func (a *Area) releaseReserve() {
	_ = os.Remove(a.path("reserve")) // there is none unless a command has run since the last time
}

func unlessFull(err error) error {
	if platform.DiskFull(err) {
		return nil
	}
	return err
}

// move lands a file by renaming it out of the upper layer. That needs no room, and works if the workspace is on the same
// filesystem, which is also when a full state disk leaves no room for a copy.
func (l lander) move(c Change, hostDir int, name string) error {
	if !c.upper.isFile() || c.upper.Links > 1 { // another name would let commands write to the host's file
		return unix.EXDEV
	}
	// Below an opaque directory the file would look deleted once it had left.
	dir := "."
	for part := range strings.SplitSeq(path.Dir(c.Path), "/") {
		dir = path.Join(dir, part)
		if err := l.unfold(dir); err != nil {
			return err
		}
	}
	return l.upper.edit("move", c.Path, func(upperDir int, _ string) error {
		if err := errors.Join(adopt(upperDir, name, l.ownerFor(c)), l.stillListed(c)); err != nil {
			return err
		}
		if err := unix.Renameat(upperDir, name, hostDir, name); err != nil {
			return err
		}
		// The overlay ignores its mark on a file of the host's, so failing to remove it does no harm.
		_ = l.host.with("unmark", c.Path, func(fd int) error { return unix.Removexattr(procPath(fd), originAttr) })
		return l.host.chmod(c.Path, c.upper.Mode)
	})
}

// ownerFor returns the entry whose owner a landed file takes: the one that it replaces, or under root its directory.
func (l lander) ownerFor(c Change) stamp {
	if c.host.exists() || os.Geteuid() != 0 {
		return c.host
	}
	dir, _ := l.host.stat(path.Dir(c.Path)) // the caller has it open
	return dir
}
