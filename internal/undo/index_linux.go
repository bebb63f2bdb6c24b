package undo

import (
	"path"
	"slices"
	"strings"
)

// node is a path as the last checkpoint found it.
type node struct {
	entry
	name string
	kids []*node // sorted by name
}

func (n *node) search(name string) (at int, found bool) {
	return slices.BinarySearchFunc(n.kids, name, func(kid *node, name string) int { return strings.Compare(kid.name, name) })
}

func (n *node) kid(name string) *node {
	if at, found := n.search(name); found {
		return n.kids[at]
	}
	return nil
}

// each calls visit for the node, which is at p, and then for everything below it.
func (n *node) each(p string, visit func(p string, n *node)) {
	visit(p, n)
	for _, kid := range n.kids {
		kid.each(join(p, kid.name), visit)
	}
}

// ledger is the store's bookkeeping. Every frame of the index starts with it, so writing that frame commits whatever
// was added to the other files before.
type ledger struct {
	// step numbers the latest checkpoint. It is a time in microseconds, and never goes back.
	step int64
	// These bound the parts of the other files that count. What lies past an end was left by a crash.
	contentEnd, historyStart, historyEnd int64
	// oldest is the first step in history, or zero. forgotten is the last that has been dropped from it.
	oldest, forgotten int64
	// lacking counts the files that are not kept for want of room.
	lacking int64
	// rulesChanged is 1 if an ignore file has changed since the ignored directories were last looked at.
	rulesChanged int64
}

func (l *ledger) fields() [8]*int64 {
	return [...]*int64{&l.step, &l.contentEnd, &l.historyStart, &l.historyEnd, &l.oldest, &l.forgotten, &l.lacking, &l.rulesChanged}
}

// index is the picture of a workspace. Its root does not exist until the first checkpoint.
type index struct {
	ledger
	root  node
	nodes int
}

// nearest returns the node at p, or else that of the closest path above it which has one, and that path.
func (x *index) nearest(p string) (n *node, at string) {
	n, at = &x.root, "."
	for end := 0; p != "." && end < len(p); {
		name, _, _ := strings.Cut(p[end:], "/")
		kid := n.kid(name)
		if kid == nil {
			break
		}
		n, at = kid, p[:end+len(name)]
		end += len(name) + 1
	}
	return n, at
}

func (x *index) find(p string) *node {
	if n, at := x.nearest(p); at == p {
		return n
	}
	return nil
}

// at returns the entry at p, which is zero if there is none.
func (x *index) at(p string) entry {
	if n := x.find(p); n != nil {
		return n.entry
	}
	return entry{}
}

// insert returns the child of parent that has the name, which it adds if need be.
func (x *index) insert(parent *node, name string) *node {
	at, found := parent.search(name)
	if !found {
		parent.kids = slices.Insert(parent.kids, at, &node{name: name})
		x.nodes++
	}
	return parent.kids[at]
}

// remove drops a child that has no children left.
func (x *index) remove(parent *node, name string) {
	at, found := parent.search(name)
	switch {
	case !found:
		return
	case at == 0: // a directory is emptied from the front, which this keeps linear
		parent.kids[0] = nil
		parent.kids = parent.kids[1:]
	default:
		parent.kids = slices.Delete(parent.kids, at, at+1)
	}
	x.nodes--
}

func (x *index) startFrame(kind byte, capacity int) []byte {
	frame := startFrame(kind, capacity)
	for _, field := range x.fields() {
		frame = appendNumber(frame, *field)
	}
	return frame
}

// whole returns a frame that stands for all earlier ones. Nodes are in it parents first, each with its number of children.
func (x *index) whole() []byte {
	const typicalName = 32
	frame := x.startFrame(wholeIndex, (x.nodes+2)*(entrySize+typicalName))
	var add func(n *node)
	add = func(n *node) {
		frame = appendNumber(appendEntry(appendText(frame, n.name), &n.entry), int64(len(n.kids)))
		for _, kid := range n.kids {
			add(kid)
		}
	}
	add(&x.root)
	return finishFrame(frame)
}

// edits returns a frame with the new entries of some paths.
func (x *index) edits(list []change) []byte {
	frame := x.startFrame(indexEdits, 0)
	for i := range list {
		frame = appendEntry(appendText(frame, list[i].path), &list[i].new)
	}
	return finishFrame(frame)
}

// replay applies the whole frames at the start of data, and returns their length.
func (x *index) replay(data []byte) (used int, err error) {
	for {
		kind, payload, rest, ok := cutFrame(data[used:])
		if !ok {
			return used, nil
		}
		d := &decoder{data: payload}
		for _, field := range x.fields() {
			*field = d.number()
		}
		if kind == wholeIndex {
			x.nodes = 0
			x.decodeNode(d, &x.root, 0)
		}
		for kind == indexEdits && d.more() {
			var e entry
			p := d.text()
			d.entry(&e)
			x.set(p, e)
		}
		if d.err != nil {
			return used, d.err
		}
		used = len(data) - len(rest)
	}
}

func (x *index) decodeNode(d *decoder, n *node, depth int) {
	n.name, n.kids = d.text(), nil
	d.entry(&n.entry)
	count := d.number()
	if count < 0 || count > int64(len(d.data)/entrySize) || depth > maxPath {
		d.err = errDamaged
	}
	if count == 0 || d.err != nil {
		return
	}
	kids := make([]node, count) // one allocation for a directory, since a cold start reads them all
	n.kids = make([]*node, count)
	for i := range kids {
		n.kids[i] = &kids[i]
		x.decodeNode(d, &kids[i], depth+1)
	}
	x.nodes += len(kids)
}

func (x *index) set(p string, e entry) {
	parent := x.find(path.Dir(p))
	switch {
	case p == ".":
		x.root.entry = e
	case parent == nil:
	case e.exists():
		x.insert(parent, path.Base(p)).entry = e
	default:
		x.remove(parent, path.Base(p))
	}
}
