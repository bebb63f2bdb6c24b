package undo

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/internal/changes"
	"bulkhead/internal/watch"
)

const permBits = 0o7777

// skip is why the content of an entry is not kept. The values are stored.
type skip uint8

const (
	kept skip = iota
	ignoredDirectory
	ignoredLargeFile
	largeFile
	noRoom
	unreadable
	special
	outOfScope
)

// entry is one version of one path. The zero value means that nothing is there.
type entry struct {
	mode, uid, gid uint32
	skipped        skip
	// racy says that the entry changed so shortly before it was read that a later change could have the same times.
	racy bool
	// linked says that a file has other names.
	linked bool
	// doubtful says that a sandbox may have written this version.
	doubtful           bool
	ino                uint64
	size, mtime, ctime int64
	// offset is where the content lies in the store, and sum its SHA-256. A link's content is its target. For an ignored
	// directory, offset is the number of its entries.
	offset int64
	sum    [sha256.Size]byte
}

// entryOf describes what stat found. clock is what watch.FileClock gave before the call.
func entryOf(st *unix.Stat_t, clock int64) entry {
	e := entry{mode: st.Mode, uid: st.Uid, gid: st.Gid, ino: st.Ino, size: st.Size, mtime: st.Mtim.Nano(), ctime: st.Ctim.Nano()}
	e.racy = watch.Recent(e.ctime, clock)
	e.linked = e.isFile() && st.Nlink > 1
	return e
}

func (e *entry) format() uint32   { return e.mode & unix.S_IFMT }
func (e *entry) exists() bool     { return e.mode != 0 }
func (e *entry) isDir() bool      { return e.format() == unix.S_IFDIR }
func (e *entry) isFile() bool     { return e.format() == unix.S_IFREG }
func (e *entry) isLink() bool     { return e.format() == unix.S_IFLNK }
func (e *entry) hasContent() bool { return e.isFile() || e.isLink() }

// isKeptDir says whether the entry is a directory whose entries are known.
func (e *entry) isKeptDir() bool { return e.isDir() && e.skipped == kept }

// stored says whether the store holds bytes for the entry.
func (e *entry) stored() bool { return e.hasContent() && e.skipped == kept }

// sameStamp says whether stat shows no change. No command can set a change time back.
func (e *entry) sameStamp(o *entry) bool {
	return e.ctime == o.ctime && e.mode == o.mode && e.sameInode(o)
}

// sameInode says whether both are one file with one content, whatever its name and mode.
func (e *entry) sameInode(o *entry) bool {
	return e.ino == o.ino && e.format() == o.format() && e.size == o.size && e.mtime == o.mtime
}

// sameVersion says whether a person would see no difference. A directory's entries have versions of their own.
func sameVersion(a, b *entry) bool {
	switch {
	case a.mode != b.mode:
		return false
	case !a.hasContent():
		return true
	case a.stored() && b.stored():
		return a.sum == b.sum
	}
	return a.sameInode(b)
}

// losesUnkept says whether something that the store lacks is gone from a path, as far as stat and a count of entries show.
func (c *change) losesUnkept() bool {
	switch c.old.skipped {
	case ignoredDirectory:
		return c.new.ino != c.old.ino || c.new.format() != c.old.format() || c.new.skipped == ignoredDirectory && c.new.offset < c.old.offset
	case ignoredLargeFile, largeFile, noRoom:
		return c.new.ino != c.old.ino || c.new.size < c.old.size
	}
	return false
}

// change is the difference at one path.
type change struct {
	path     string
	old, new entry
}

func (c *change) public() changes.Change {
	isDir := c.new.isDir() || !c.new.exists() && c.old.isDir()
	return changes.Change{
		Path: c.path, Kind: changes.KindOf(c.old.exists(), c.new.exists()), Dir: isDir,
		OldMode: changes.FileMode(c.old.mode), NewMode: changes.FileMode(c.new.mode),
	}
}

// within says whether a relative path is dir or lies below it.
func within(p, dir string) bool {
	return dir == "." || strings.HasPrefix(p, dir) && (len(p) == len(dir) || p[len(dir)] == '/')
}

// comparePaths orders a directory just before its contents.
func comparePaths(a, b string) int {
	switch {
	case a == b:
		return 0
	case a == ".":
		return -1
	case b == ".":
		return 1
	}
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return int(a[i]) - int(b[i])
		}
	}
	return len(a) - len(b)
}

// join is path.Join for a clean directory and one name.
func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

// gitDirOf returns the outermost .git at or above p, or the repository outside the workspace, or "".
func gitDirOf(p string) string {
	if within(p, outside) {
		return outside
	}
	at := strings.Index("/"+p+"/", "/.git/")
	if at < 0 {
		return ""
	}
	return p[:at+len(".git")]
}

func isGitIndex(p string) bool { return path.Base(p) == "index" && gitDirOf(p) != "" }

// Entries and paths are stored in little-endian order, each field spelt out because reflection is several times slower.
const entrySize = 3*4 + 4 + 5*8 + sha256.Size

func appendEntry(b []byte, e *entry) []byte {
	for _, word := range [...]uint32{e.mode, e.uid, e.gid} {
		b = binary.LittleEndian.AppendUint32(b, word)
	}
	b = append(b, byte(e.skipped), bit(e.racy), bit(e.doubtful), bit(e.linked))
	for _, word := range [...]int64{int64(e.ino), e.size, e.mtime, e.ctime, e.offset} {
		b = appendNumber(b, word)
	}
	return append(b, e.sum[:]...)
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}

func appendNumber(b []byte, n int64) []byte { return binary.LittleEndian.AppendUint64(b, uint64(n)) }

func appendText(b []byte, text string) []byte {
	return append(binary.LittleEndian.AppendUint16(b, uint16(len(text))), text...)
}

var errDamaged = errors.New("the store of checkpoints is damaged")

// decoder reads stored fields. Past the end of its data it gives zeros, and sets err.
type decoder struct {
	data []byte
	err  error
}

func (d *decoder) more() bool { return len(d.data) > 0 && d.err == nil }

func (d *decoder) take(n int) []byte {
	if n > len(d.data) {
		d.data, d.err = nil, errDamaged
		return make([]byte, n)
	}
	taken := d.data[:n]
	d.data = d.data[n:]
	return taken
}

func (d *decoder) number() int64 { return int64(binary.LittleEndian.Uint64(d.take(8))) }

func (d *decoder) text() string { return string(d.take(int(binary.LittleEndian.Uint16(d.take(2))))) }

func (d *decoder) entry(e *entry) {
	b := d.take(entrySize)
	word := func(at int) int64 { return int64(binary.LittleEndian.Uint64(b[at:])) }
	*e = entry{
		mode: binary.LittleEndian.Uint32(b), uid: binary.LittleEndian.Uint32(b[4:]), gid: binary.LittleEndian.Uint32(b[8:]),
		skipped: skip(b[12]), racy: b[13] != 0, doubtful: b[14] != 0, linked: b[15] != 0,
		ino: uint64(word(16)), size: word(24), mtime: word(32), ctime: word(40), offset: word(48), sum: [sha256.Size]byte(b[56:]),
	}
}
