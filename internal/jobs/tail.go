package jobs

import (
	"sync"
	"unicode/utf8"

	"bulkhead/internal/headtail"
)

// Tail holds the newest unread bytes of a stream, exactly as they were written. It is safe for concurrent use.
type Tail struct {
	Limit int

	mu   sync.Mutex
	held headtail.Buffer
}

// Write adds output, and drops the oldest that is over the limit. It never fails.
func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.held.TailLimit = t.Limit
	return t.held.Write(p)
}

// Unread reports whether Take has anything to return.
func (t *Tail) Unread() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Half a character is shorter than this, so the newest few bytes tell.
	return WholeRunes(t.held.Last(utf8.UTFMax)) > 0
}

// Take drains the buffer, and says how many bytes were dropped since the last Take. Unless the stream has ended, half a
// character stays for the next.
func (t *Tail) Take(ended bool) (text string, dropped int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, data, dropped := t.held.Ends()
	t.held.Reset()
	// What is left of a character whose start was dropped goes too.
	for i := 1; dropped > 0 && i < utf8.UTFMax && len(data) > 0 && !utf8.RuneStart(data[0]); i++ {
		data = data[1:]
		dropped++
	}
	n := len(data)
	if !ended {
		n = WholeRunes(data)
	}
	_, _ = t.held.Write(data[n:])
	return string(data[:n]), dropped
}

// WholeRunes returns the length of b without a UTF-8 character that its end cuts short.
func WholeRunes(b []byte) int {
	for i := len(b) - 1; i >= 0 && i > len(b)-utf8.UTFMax; i-- {
		if utf8.RuneStart(b[i]) && !utf8.FullRune(b[i:]) {
			return i
		}
	}
	return len(b)
}
