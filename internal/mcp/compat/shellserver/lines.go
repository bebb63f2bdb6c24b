package shellserver

import (
	"bytes"
	"strings"
	"sync"
	"unicode/utf8"

	"bulkhead/internal/jobs/store"
	"bulkhead/internal/jobs/text"
)

const (
	// longestLine is where a line is split.
	longestLine = 16 << 10
	// reachableBytes bounds the lines that can be read, as mostRetained bounds their number.
	reachableBytes = 8 << 20
	indexedAtOnce  = 256 << 10
)

// lines shows a terminal's retained output as numbered lines, with a cursor for one reader. It holds no output, only
// where the newest lines start. A number stays good as old lines go. It is safe for concurrent use.
type lines struct {
	output func(offset int64, limit int) (store.Chunk, error)

	mu sync.Mutex
	// starts has the offset of each finished line, and then that of the unfinished one, such as a prompt.
	starts  []int64
	first   int   // the number of the line at starts[0]
	indexed int64 // how much of the output has been looked at
	cursor  int
	seen    int // how much of the line at the cursor was read while it was unfinished
}

func newLines(output func(offset int64, limit int) (store.Chunk, error)) *lines {
	return &lines{output: output, starts: []int64{0}}
}

// page is a run of lines.
type page struct {
	lines []string // raw, without their line ends
	start int      // past the line asked for, if that is gone
	next  int      // where to read on; an unfinished line is returned again once it has grown
	total int
	more  bool
}

// text joins the lines. Unless raw is set, it applies and removes their escape sequences.
func (p page) text(raw bool) string {
	joined := strings.Join(p.lines, "\n")
	if raw {
		return joined
	}
	return text.Clean([]byte(joined))
}

// catchUp indexes the output that has come since the last call. Output that can no longer be read has no new lines.
func (l *lines) catchUp() {
	// The end is fixed first, or a program that never stops printing would keep this going.
	end := int64(-1)
	for end < 0 || l.indexed < end {
		chunk, err := l.output(l.indexed, indexedAtOnce)
		if err != nil || len(chunk.Data) == 0 {
			return
		}
		if end < 0 {
			end = chunk.Total
		}
		if chunk.Offset != l.indexed { // the middle was not retained
			l.first += len(l.starts)
			l.starts = []int64{chunk.Offset}
		}
		l.index(chunk)
	}
}

func (l *lines) index(chunk store.Chunk) {
	for i, b := range chunk.Data {
		offset := chunk.Offset + int64(i)
		length := offset - l.starts[len(l.starts)-1]
		if b == '\n' {
			l.starts = append(l.starts, offset+1)
		} else if length >= longestLine && (utf8.RuneStart(b) || length >= longestLine+utf8.UTFMax) {
			l.starts = append(l.starts, offset)
		}
	}
	l.indexed = chunk.Offset + int64(len(chunk.Data))
	for len(l.starts)-1 > mostRetained || l.indexed-l.starts[0] > reachableBytes {
		l.starts = l.starts[1:]
		l.first++
	}
}

// between returns the lines that bounds mark off, with their line ends. What is no longer retained is left out of them.
func (l *lines) between(bounds []int64) [][]byte {
	found := make([][]byte, len(bounds)-1)
	size := bounds[len(bounds)-1] - bounds[0]
	if size == 0 {
		return found
	}
	chunk, _ := l.output(bounds[0], int(size)) // on an error it is empty
	position := func(offset int64) int64 { return min(max(offset-chunk.Offset, 0), int64(len(chunk.Data))) }
	for i := range found {
		found[i] = chunk.Data[position(bounds[i]):position(bounds[i+1])]
	}
	return found
}

// unfinished returns the last line, up to where it ends inside a character or an escape sequence.
func (l *lines) unfinished() []byte {
	line := l.between([]int64{l.starts[len(l.starts)-1], l.indexed})[0]
	return line[:text.Complete(line)]
}

// from returns up to count lines. The unfinished line is left out if it would come first and has not grown past seen.
func (l *lines) from(start, count, seen int) page {
	end := l.first + len(l.starts) - 1
	p := page{start: min(max(start, l.first), end), total: end, lines: []string{}}
	p.next = p.start + min(count, end-p.start)
	p.more = p.next < end
	for _, line := range l.between(l.starts[p.start-l.first : p.next-l.first+1]) {
		if body, ended := bytes.CutSuffix(line, []byte("\n")); ended {
			line = bytes.TrimRight(body, "\r")
		}
		p.lines = append(p.lines, string(line))
	}
	unfinished := l.unfinished()
	if len(unfinished) == 0 {
		return p
	}
	p.total++
	if len(unfinished) > seen || start != end {
		p.more = len(p.lines) == count
		if !p.more {
			p.lines = append(p.lines, string(unfinished))
		}
	}
	return p
}

// peek returns up to count lines from start on, and leaves the cursor alone.
func (l *lines) peek(start, count int) page {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.catchUp()
	return l.from(start, count, 0)
}

// read returns up to count lines from the cursor on, and moves the cursor past them.
func (l *lines) read(count int) page {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.catchUp()
	p := l.from(l.cursor, count, l.seen)
	l.cursor = p.next
	l.seen = 0
	if !p.more {
		l.seen = len(l.unfinished())
	}
	return p
}

// unreadFrom reports whether anything but blanks has been written since the last read, from the line with this number on.
func (l *lines) unreadFrom(line int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.catchUp()
	start, seen := l.cursor, l.seen
	if line > start {
		start, seen = line, 0
	}
	p := l.from(start, mostRetained+1, seen)
	if p.start < start { // that line has not begun
		return false
	}
	if len(p.lines) > 0 && p.start == start {
		p.lines[0] = p.lines[0][min(seen, len(p.lines[0])):]
	}
	return strings.TrimSpace(p.text(false)) != ""
}
