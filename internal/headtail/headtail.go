// Package headtail is the one buffer for output of any length. It keeps the start and the end, and counts what lay between.
package headtail

import (
	"slices"
	"sync"
)

// Buffer keeps the first HeadLimit bytes written to it, and the last TailLimit of those that follow. Either limit may be
// zero, and neither may change after the first Write. Memory is taken only as output arrives.
//
// It cuts between bytes, and knows nothing of characters or lines. It is safe for concurrent use.
type Buffer struct {
	HeadLimit int
	TailLimit int

	mu     sync.Mutex
	head   []byte
	ring   []byte // the tail
	oldest int    // where the tail begins in ring, once that is full
	total  int64
}

// Write adds output. It never fails.
func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total += int64(len(p))

	rest := p
	b.head, rest = fill(b.head, rest, b.HeadLimit)
	b.ring, rest = fill(b.ring, rest, b.TailLimit)
	for rest = lastBytes(rest, b.TailLimit); len(rest) > 0; {
		n := copy(b.ring[b.oldest:], rest)
		b.oldest = (b.oldest + n) % b.TailLimit
		rest = rest[n:]
	}
	return len(p), nil
}

// fill appends as much of p as keeps dst within limit, and returns the rest of p too.
func fill(dst, p []byte, limit int) (filled, rest []byte) {
	n := min(len(p), limit-len(dst))
	return append(dst, p[:n]...), p[n:]
}

func lastBytes(p []byte, n int) []byte { return p[max(0, len(p)-n):] }

// Total returns how many bytes were written, including those that are no longer held.
func (b *Buffer) Total() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.total
}

// Ends returns copies of the head and the tail, and how many bytes were dropped between them. With none dropped, the two
// together are all that was written.
func (b *Buffer) Ends() (head, tail []byte, omitted int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	head = slices.Clone(b.head)
	tail = slices.Concat(b.ring[b.oldest:], b.ring[:b.oldest])
	return head, tail, b.total - int64(len(head)+len(tail))
}

// Last returns a copy of the newest n bytes, or of as many as are held with no gap in them.
func (b *Buffer) Last(n int) []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	newer := lastBytes(b.ring[:b.oldest], n)
	older := lastBytes(b.ring[b.oldest:], n-len(newer))
	var head []byte
	if b.total == int64(len(b.head)+len(b.ring)) {
		head = lastBytes(b.head, n-len(newer)-len(older))
	}
	return slices.Concat(head, older, newer)
}

// Reset empties the buffer and frees its memory. The limits stay.
func (b *Buffer) Reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.head = nil
	b.ring = nil
	b.oldest = 0
	b.total = 0
}
