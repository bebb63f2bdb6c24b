package text

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"

	"bulkhead/internal/headtail"
)

const (
	windowHead = 128 << 10
	windowRing = 256 << 10
	tailBytes  = 64 << 10

	// lineSlack is how much room is given up to cut at the end of a line rather than inside one.
	lineSlack = 256
)

// A Window holds the start and the end of the output since the last Take, in at most 384 KiB. A drained Window
// holds nothing. It is not safe for concurrent use.
type Window struct {
	held headtail.Buffer
	// firstBreak is the position of the first newline past the head, or 0.
	firstBreak int64
}

// NewWindow returns an empty Window.
func NewWindow() *Window {
	return &Window{held: headtail.Buffer{HeadLimit: windowHead, TailLimit: windowRing}}
}

// Len returns the number of raw bytes written and not yet taken, including those no longer held.
func (w *Window) Len() int64 { return w.held.Total() }

// Write adds output. It never fails.
func (w *Window) Write(p []byte) (int, error) {
	if w.firstBreak == 0 {
		before := w.Len()
		inHead := min(int64(len(p)), max(0, windowHead-before))
		if i := bytes.IndexByte(p[inHead:], '\n'); i >= 0 {
			w.firstBreak = before + inHead + int64(i)
		}
	}
	return w.held.Write(p)
}

// Tail returns about the last 64 KiB of pending output, cleaned, and drains nothing.
func (w *Window) Tail() string {
	b := w.held.Last(tailBytes + maxHoldBack)
	if int64(len(b)) < w.Len() {
		b = resync(b)
	}
	return Clean(b[:Complete(b)])
}

// resync drops the start of b, which was cut from a stream at an arbitrary byte, up to a safe boundary.
func resync(b []byte) []byte { return b[Complete(b[:maxHoldBack]):] }

// Take drains the window and returns its cleaned text in at most maxBytes and, if it is positive, maxLines.
// Text that does not fit is returned as head + "\n[… N bytes omitted …]\n" + tail, where N is omitted, the count
// of raw bytes between the two. Limits too small for the marker get the tail alone.
// Unless final, an unfinished character or escape sequence at the end stays for the next Take.
func (w *Window) Take(maxBytes, maxLines int, final bool) (text string, omitted int64) {
	head, tail, total := w.spans()
	w.held.Reset()
	w.firstBreak = 0
	whole := int64(len(tail)) == total
	if !final {
		n := Complete(tail)
		_, _ = w.Write(tail[n:])
		tail, total = tail[:n], total-w.Len()
	}
	room := budget{max(maxBytes, 0), maxLines}
	if maxLines <= 0 {
		room.lines = math.MaxInt
	}
	if whole {
		if text = Clean(tail); room.holds(text) {
			return text, 0
		}
		head = tail
	}

	inner := budget{room.bytes - len(marker(total)), room.lines - 1}
	if inner.bytes < 0 || inner.lines < 2 {
		tail = room.suffix(tail)
		return Clean(tail), total - int64(len(tail))
	}
	head = budget{inner.bytes / 4, max(1, inner.lines/4)}.prefix(head)
	if whole {
		tail = tail[len(head):]
	}
	text = Clean(head)
	tail = budget{inner.bytes - len(text), inner.lines - 1 - strings.Count(text, "\n")}.suffix(tail)
	omitted = total - int64(len(head)+len(tail))
	return text + marker(omitted) + Clean(tail), omitted
}

// spans returns the two ends of the pending output and its length. When nothing that matters is missing, tail is
// all of it.
func (w *Window) spans() (head, tail []byte, total int64) {
	total = w.Len()
	if total <= windowHead+windowRing {
		return nil, w.held.Last(int(total)), total
	}
	head, tail, _ = w.held.Ends()
	head, tail = head[:Complete(head)], resync(tail)
	// If the missing middle lies within one line that is redrawn afterwards, it would not have shown anyway.
	if w.firstBreak == 0 || w.firstBreak >= total-int64(len(tail)) {
		line, _, _ := bytes.Cut(tail, []byte("\n"))
		for _, home := range []string{"\r", "\x1b[G", "\x1b[1G", "\x1b[0G"} {
			if i := bytes.Index(line, []byte(home)); i >= 0 && Clean(line[i:]) != "" {
				tail = slices.Concat(head[:bytes.LastIndexByte(head, '\n')+1], tail[i:])
				return nil, tail, int64(len(tail))
			}
		}
	}
	return head, tail, total
}

func marker(omitted int64) string { return fmt.Sprintf("\n[… %d bytes omitted …]\n", omitted) }

// A budget is room for cleaned text. It cuts raw bytes, so that what it leaves out can be counted exactly.
type budget struct{ bytes, lines int }

func (b budget) holds(text string) bool {
	return len(text) <= b.bytes && strings.Count(strings.TrimSuffix(text, "\n"), "\n") < b.lines
}

// prefix returns a start of raw that fits even with a newline added.
func (b budget) prefix(raw []byte) []byte {
	fits := func(part []byte) bool { return budget{b.bytes + 1, b.lines}.holds(Clean(part) + "\n") }
	cut := func(n int) []byte { return raw[:Complete(raw[:n])] }
	part := cut(longest(len(raw), func(n int) bool { return fits(cut(n)) }))
	if len(part) < len(raw) && raw[len(part)] == '\n' {
		return part
	}
	if i := bytes.LastIndexByte(part, '\n'); i >= 0 && len(part)-i <= lineSlack && fits(part[:i]) {
		return part[:i]
	}
	return part
}

// suffix returns an end of raw that fits.
func (b budget) suffix(raw []byte) []byte {
	cut := func(n int) []byte {
		if n == 0 {
			return nil
		}
		return raw[Complete(raw[:len(raw)-n]):]
	}
	part := cut(longest(len(raw), func(n int) bool { return b.holds(Clean(cut(n))) }))
	if len(part) == len(raw) || raw[len(raw)-len(part)-1] == '\n' {
		return part
	}
	if i := bytes.IndexByte(part, '\n') + 1; i > 0 && i <= min(lineSlack, len(part)/2) && b.holds(Clean(part[i:])) {
		return part[i:]
	}
	return part
}

// longest returns a large n up to limit that fits, or 0. Redraws can make more input yield less text, so it
// returns only what it has tried. It grows from small sizes because the answer is usually far below limit.
func longest(limit int, fits func(int) bool) int {
	good, bad := 0, limit+1
	for good+1 < bad {
		n := min(2*good+1024, (good+bad)/2)
		if fits(n) {
			good = n
		} else {
			bad = n
		}
	}
	return good
}
