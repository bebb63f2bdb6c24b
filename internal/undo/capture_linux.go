package undo

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"slices"
)

// capture copies the content that a scan wants into the store.
type capture struct {
	*scan
	content *content
	// room is how many more bytes the store may take.
	room int64
	// doubtful says that a sandbox may have written what is new.
	doubtful bool
	// restored holds the versions that an undo has just put in place.
	restored map[string]entry

	// known and knownSizes tell of the versions that this checkpoint has met, so that a rename or a copy costs no disk.
	known      map[digest]int64
	knownSizes map[int64]bool
	buffer     []byte
}

func (s *scan) wantedBytes() (total int64) {
	for _, i := range s.wanted {
		total += s.edits[i].node.size
	}
	return total
}

func (c *capture) run() error {
	c.known, c.knownSizes = map[digest]int64{}, map[int64]bool{}
	for i := range c.edits {
		c.learn(&c.edits[i].old)
	}
	for _, e := range c.restored {
		c.learn(&e)
	}
	total := c.wantedBytes()
	if total > c.room { // uncommitted work comes first, and then as many files as will fit
		slices.SortStableFunc(c.wanted, func(i, j int) int {
			a, b := &c.edits[i], &c.edits[j]
			return cmp.Or(cmp.Compare(bit(gitDirOf(a.path) != ""), bit(gitDirOf(b.path) != "")), cmp.Compare(a.node.size, b.node.size))
		})
	}
	var done int64
	for _, i := range c.wanted {
		if err := context.Cause(c.ctx); err != nil {
			return err
		}
		done += c.edits[i].node.size
		if err := c.file(&c.edits[i]); err != nil {
			return err
		}
		if c.options.Progress != nil {
			c.options.Progress(done, total)
		}
	}
	return c.content.flush()
}

func (c *capture) learn(e *entry) {
	if e.stored() {
		c.known[e.sum] = e.offset
		c.knownSizes[e.size] = true
	}
}

// file stores one file or link. It fails only if the store cannot be written.
func (c *capture) file(edit *edit) error {
	n := edit.node
	now, err := c.read(edit.path, &n.entry)
	if source, ok := errors.AsType[sourceError](err); ok {
		n.skipped = unreadable
		n.racy = n.racy || gone(source.error)
		return nil
	} else if err != nil {
		return err
	}
	now.mode = n.mode // it may have permissions on loan
	now.doubtful = c.doubtful
	for _, earlier := range []entry{edit.old, c.restored[edit.path]} {
		if earlier.stored() && sameVersion(&earlier, &now) {
			now.doubtful = earlier.doubtful
		}
	}
	n.entry = now
	c.learn(&now)
	return nil
}

// read returns the entry as it was when its content was read, with that content's place in the store.
func (c *capture) read(p string, listed *entry) (entry, error) {
	if listed.isLink() {
		target, now, err := c.workspace.readLink(p)
		if err != nil {
			return now, sourceError{err}
		}
		return now, c.keep(target, &now)
	}
	lent := c.workspace.closedTo(listed, 0o400)
	if lent {
		c.workspace.lend(p, 0o400)
	}
	f, now, err := c.workspace.openFile(p)
	if err != nil {
		return now, sourceError{err}
	}
	defer f.Close()
	// The limits were checked against what the scan saw. If the file has changed since, the next checkpoint reads it again.
	if now.size > listed.size || now.mode != listed.mode && !lent {
		now.size, now.racy = min(now.size, listed.size), true
	}
	if now.size <= smallFile {
		c.buffer = slices.Grow(c.buffer[:0], int(now.size))[:now.size]
		n, err := f.ReadAt(c.buffer, 0)
		if err != nil && !errors.Is(err, io.EOF) {
			return now, sourceError{err}
		}
		return now, c.keep(c.buffer[:n], &now)
	}
	if c.knownSizes[now.size] {
		if now.sum, err = sumOf(f, now.size); err != nil {
			return now, sourceError{err}
		}
		if offset, known := c.known[now.sum]; known {
			now.offset = offset
			return now, nil
		}
	}
	if !c.takeRoom(&now) {
		return now, nil
	}
	return now, c.content.addFile(f, &now)
}

func (c *capture) keep(data []byte, e *entry) (err error) {
	e.size, e.sum = int64(len(data)), sha256.Sum256(data)
	if offset, known := c.known[e.sum]; known {
		e.offset = offset
	} else if c.takeRoom(e) {
		e.offset, err = c.content.add(data)
	}
	return err
}

func (c *capture) takeRoom(e *entry) bool {
	if e.size > max(c.room, 0) {
		e.skipped = noRoom
		return false
	}
	c.room -= e.size
	return true
}
