package changes

import (
	"encoding/binary"
	"errors"
	"os"
	"path"
	"strings"

	"bulkhead/internal/atomicfile"
)

// facts is what the host had at a path when the sandbox took its copy.
type facts struct {
	Host stamp
	// Sum tells a file that was only touched from one that was edited. It is zero if it was not taken.
	Sum digest
	// Seen is the upper directory's ctime when its entries were last recorded.
	Seen int64
	// Late says that the host changed the path before it could be recorded, so Host is not what the sandbox saw.
	Late bool
	// Sealed says that the record below is complete: whatever has no node did not exist.
	Sealed bool
}

type node struct {
	facts
	kids map[string]*node
}

// kid returns a child's record, which for an unrecorded name says that the host had nothing there.
func (n *node) kid(name string) *node {
	if k := n.kids[name]; k != nil {
		return k
	}
	return &node{}
}

// merged says whether the sandbox can still take more copies from the host's directory here.
func (n *node) merged() bool { return n.Host.isDir() && !n.Sealed }

// baseline is a tree of nodes, stored as a log so that a command pays only for the paths that it touched.
type baseline struct {
	path string
	file *os.File
	size int64
	root *node
	// since is when the current or latest mount began, in nanoseconds. The overlay caches names, so the sandbox may
	// have copied what the host had at any time from then on.
	since        int64
	live, logged int
	pending      []byte
}

// A log entry is a frame of fixed size and then a path. opSince keeps its time in Seen.
const (
	opSet = iota + 1
	opDrop
	opSince

	frameWords = 13
	frameSize  = frameWords*8 + len(digest{})
)

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// log and decodeFrame spell the fields out because reflection made loading a large log several times slower.
func (b *baseline) log(op uint64, p string, f facts) {
	h := f.Host
	for _, word := range [frameWords]uint64{
		op, uint64(len(p)), h.Ino, h.Rdev, uint64(h.Size), uint64(h.Mtime), uint64(h.Ctime), uint64(h.Mode),
		uint64(h.Links), uint64(h.UID), uint64(h.GID), uint64(f.Seen), bit(f.Late) | bit(f.Sealed)<<1,
	} {
		b.pending = binary.LittleEndian.AppendUint64(b.pending, word)
	}
	b.pending = append(append(b.pending, f.Sum[:]...), p...)
	b.logged++
}

func decodeFrame(data []byte) (op, pathLength uint64, f facts) {
	var w [frameWords]uint64
	for i := range w {
		w[i] = binary.LittleEndian.Uint64(data[i*8:])
	}
	return w[0], w[1], facts{
		Host: stamp{
			Ino: w[2], Rdev: w[3], Size: int64(w[4]), Mtime: int64(w[5]), Ctime: int64(w[6]), Mode: uint32(w[7]),
			Links: uint32(w[8]), UID: uint32(w[9]), GID: uint32(w[10]),
		},
		Seen: int64(w[11]), Late: w[12]&1 != 0, Sealed: w[12]&2 != 0, Sum: digest(data[frameWords*8:]),
	}
}

// set records f for the child of parent at p, or for the root if parent is nil.
func (b *baseline) set(parent *node, p string, f facts) *node {
	n := b.place(parent, p)
	n.facts = f
	b.log(opSet, p, f)
	return n
}

func (b *baseline) place(parent *node, p string) *node {
	if p == "." {
		return b.root
	}
	name := path.Base(p)
	if parent.kids == nil {
		parent.kids = map[string]*node{}
	}
	if parent.kids[name] == nil {
		parent.kids[name] = &node{}
	}
	return parent.kids[name]
}

func (b *baseline) drop(parent *node, p string) {
	delete(parent.kids, path.Base(p))
	b.log(opDrop, p, facts{})
}

func (b *baseline) setSince(t int64) {
	b.since = t
	b.log(opSince, "", facts{Seen: t})
}

// load reads the log unless memory already matches it.
func (b *baseline) load() error {
	if b.file != nil {
		held, err1 := b.file.Stat()
		named, err2 := os.Stat(b.path)
		if errors.Join(err1, err2) == nil && os.SameFile(held, named) && named.Size() == b.size {
			return nil
		}
		b.close()
	}
	f, err := os.OpenFile(b.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(b.path)
	if err != nil {
		return errors.Join(err, f.Close())
	}
	*b = baseline{path: b.path, file: f, root: &node{}}
	b.size = int64(b.replay(data))
	b.live = count(b.root)
	if b.size < int64(len(data)) {
		return f.Truncate(b.size)
	}
	return nil
}

// replay returns the length of the whole entries in data. What a torn tail held is recorded again.
func (b *baseline) replay(data []byte) (whole int) {
	for len(data)-whole >= frameSize {
		op, length, f := decodeFrame(data[whole:])
		rest := data[whole+frameSize:]
		if op < opSet || op > opSince || length > uint64(len(rest)) {
			break
		}
		p, parent := string(rest[:length]), b.root
		for name, below, found := strings.Cut(p, "/"); found; name, below, found = strings.Cut(below, "/") {
			parent = parent.kid(name)
		}
		switch op {
		case opSet:
			b.place(parent, p).facts = f
		case opDrop:
			delete(parent.kids, path.Base(p))
		case opSince:
			b.since = f.Seen
		}
		whole += frameSize + len(p)
		b.logged++
	}
	return whole
}

func count(n *node) int {
	total := 1
	for _, k := range n.kids {
		total += count(k)
	}
	return total
}

// save appends what is new, and rewrites the log once most of it is out of date. If it fails, memory is ahead of the log,
// and the next save tries again.
func (b *baseline) save() error {
	if len(b.pending) == 0 {
		return nil
	}
	if b.logged > 2*b.live+256 {
		b.live = count(b.root)
	}
	if b.logged > 2*b.live+256 && b.compact() == nil {
		return b.load()
	}
	n, err := b.file.Write(b.pending)
	if err != nil {
		return errors.Join(err, b.file.Truncate(b.size))
	}
	b.size += int64(n)
	b.pending = nil
	return nil
}

func (b *baseline) compact() error {
	var fresh baseline
	fresh.setSince(b.since)
	var dump func(p string, n *node)
	dump = func(p string, n *node) {
		fresh.log(opSet, p, n.facts)
		for name, k := range n.kids {
			dump(path.Join(p, name), k)
		}
	}
	dump(".", b.root)
	return atomicfile.Write(b.path, fresh.pending, 0o600)
}

// close forgets what is in memory, so that the next load reads the log.
func (b *baseline) close() {
	if b.file != nil {
		b.file.Close()
		b.file = nil
	}
}
