package changes

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxPathBytes bounds the memory that the paths of one archive take.
const maxPathBytes = 64 << 20

// arrival is one entry of an archive. Anything but a directory or a removal waits in a file of its own.
type arrival struct {
	path   string
	kind   byte
	mode   uint32
	staged string
}

// Receive makes pending changes of an untrusted archive, in which each directory precedes its contents and a character
// device stands for a removal. The archive is read whole first, so one that is cut short or too large changes nothing.
func (c *Copy) Receive(archive io.Reader) error {
	a := c.area
	r := tar.NewReader(archive)
	first, err := r.Next()
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	a.receiving.Lock()
	defer a.receiving.Unlock()
	left := c.limits
	incoming := a.path("incoming")
	err = errors.Join(os.RemoveAll(incoming), os.Mkdir(incoming, 0o700), c.withView(func(v view) error { return left.deduct(v.upper, ".") }))
	if err != nil {
		return err
	}
	defer os.RemoveAll(incoming)

	var arrivals []arrival
	names := 0
	for h := first; !errors.Is(err, io.EOF); h, err = r.Next() {
		if err != nil {
			return err
		}
		entry, err := checkArrival(h)
		if err != nil {
			return err
		}
		if names += len(entry.path); names > maxPathBytes || !left.spend(h.Size) {
			return fmt.Errorf("over %s would be pending; remove what the commands built, or have them build in /tmp", c.limits)
		}
		if c.hidden(entry.path) {
			continue
		}
		if entry.kind != tar.TypeDir && entry.kind != tar.TypeChar {
			entry.staged = path.Join(incoming, strconv.Itoa(len(arrivals)))
			if err := stageArrival(entry, h, r); err != nil {
				return err
			}
		}
		arrivals = append(arrivals, entry)
	}
	return c.withView(func(view) error { return c.place(arrivals) })
}

// deduct spends what the tree holds below dir.
func (b *budget) deduct(t *tree, dir string) error {
	names, err := t.names(dir)
	for _, name := range names {
		p := path.Join(dir, name)
		s, err := t.stat(p)
		if b.bytes, b.entries = b.bytes-contentSize(s), b.entries-1; err == nil && s.isDir() {
			err = b.deduct(t, p)
		}
		if err != nil {
			return err
		}
	}
	b.bytes = max(b.bytes, 0) // a removal always has room
	return err
}

func checkArrival(h *tar.Header) (arrival, error) {
	p := strings.TrimSuffix(h.Name, "/")
	if p == "." || p != path.Clean(p) || !filepath.IsLocal(p) || len(p) >= unix.PathMax {
		return arrival{}, fmt.Errorf("%.200s is not a path that the workspace can hold", Quote(h.Name))
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeFifo, tar.TypeChar:
		if h.Size >= 0 {
			return arrival{path: strings.Clone(p), kind: h.Typeflag, mode: uint32(h.Mode & copiedBits)}, nil
		}
	}
	return arrival{}, fmt.Errorf("%.200s is of a kind that the workspace cannot hold", Quote(p))
}

func stageArrival(entry arrival, h *tar.Header, content io.Reader) (err error) {
	switch entry.kind {
	case tar.TypeSymlink:
		err = os.Symlink(h.Linkname, entry.staged)
	case tar.TypeFifo:
		err = unix.Mkfifo(entry.staged, 0o600)
	default:
		var f *os.File
		if f, err = os.OpenFile(entry.staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			_, err = io.Copy(f, content)
			err = errors.Join(err, f.Close())
		}
	}
	if err != nil {
		return err
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(h.ModTime.UnixNano())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, entry.staged, times, unix.AT_SYMLINK_NOFOLLOW)
}

// place does to the upper layer what the overlay would have done.
func (c *Copy) place(arrivals []arrival) (err error) {
	a := c.area
	if err := errors.Join(a.emptyTrash(), os.Mkdir(a.trashPath(), 0o700)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.emptyTrash(), a.record()) }()
	// The directories named so far, and whether the host's entries show through each.
	dirs := map[string]bool{".": true}
	for _, entry := range arrivals {
		p := entry.path
		hostShows, known := dirs[path.Dir(p)]
		if _, again := dirs[p]; !known || again {
			return fmt.Errorf("%.200s came out of order", Quote(p))
		}
		upper, err := a.upper.stat(p)
		if err != nil {
			return err
		}
		host, err := a.host.stat(p)
		if ignoreUnreadable(err) != nil {
			return err
		}
		covers := hostShows && host.exists()
		if entry.kind == tar.TypeDir {
			dirs[p], err = a.placeDir(entry, upper, covers && host.isDir())
		} else {
			err = c.placeOther(entry, upper, covers)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// inTrash returns an unused name in the trash, which place has made a directory.
func (a *Area) inTrash() string { return path.Join(a.trashPath(), rand.Text()) }

// placeDir leaves the directory open to its owner until the operation ends, and says whether the host's shows through it.
func (a *Area) placeDir(entry arrival, upper stamp, overHostDir bool) (hostShows bool, err error) {
	p := entry.path
	if !upper.isDir() {
		made := a.inTrash()
		if err := os.Mkdir(made, 0o700); err != nil {
			return false, err
		}
		var how uint
		if upper.exists() {
			if how = unix.RENAME_EXCHANGE; overHostDir {
				err = markOpaque(made)
			}
		}
		err = errors.Join(err, a.upper.edit("create", p, func(dir int, name string) error { return unix.Renameat2(unix.AT_FDCWD, made, dir, name, how) }))
		if err != nil {
			return false, err
		}
	}
	want := stamp{Mode: unix.S_IFDIR | entry.mode}
	if _, lent := a.upper.lent[p]; lent || entry.mode&0o700 != 0o700 {
		err = a.upper.promise(p, want)
	}
	if err := errors.Join(err, a.upper.chmod(p, entry.mode|0o700)); err != nil {
		return false, err
	}
	hides, err := a.upper.hides(p, want)
	return overHostDir && !hides, err
}

func (c *Copy) placeOther(entry arrival, upper stamp, covers bool) (err error) {
	a, p := c.area, entry.path
	switch {
	case entry.kind == tar.TypeChar:
		if entry.staged = a.inTrash(); covers {
			err = unix.Mknod(entry.staged, unix.S_IFCHR, 0)
		}
	case entry.kind == tar.TypeReg && c.fromHost[p] && !covers && !upper.exists():
		// The overlay's mark for a copy of a host file, by which the recorder learns that the host has deleted it.
		err = unix.Setxattr(entry.staged, originAttr, nil, 0)
	}
	if err == nil && (entry.kind == tar.TypeReg || entry.kind == tar.TypeFifo) {
		err = unix.Chmod(entry.staged, entry.mode)
	}
	if err == nil && upper.isDir() {
		err = a.upper.allow(p, 0o700) // moving a directory writes to it
	}
	if delete(c.fromHost, p); err != nil {
		return err
	}
	return a.upper.edit("receive", p, func(dir int, name string) error {
		switch {
		case entry.kind == tar.TypeChar && !covers:
			return ignoreGone(unix.Renameat(dir, name, unix.AT_FDCWD, entry.staged))
		case upper.isDir():
			old := a.inTrash()
			return errors.Join(unix.Rename(entry.staged, old), unix.Renameat2(unix.AT_FDCWD, old, dir, name, unix.RENAME_EXCHANGE))
		}
		return unix.Renameat(unix.AT_FDCWD, entry.staged, dir, name)
	})
}
