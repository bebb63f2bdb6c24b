// Package screen renders a terminal's output as the text that a person would see.
//
// It emulates the part of an xterm that decides where characters land. Colours and scrollback are not kept, which
// is why a screen takes tens of KiB, and no sequence costs more than one pass over the screen.
package screen

import "sync"

const (
	maxCols = 1000
	maxRows = 500
	// maxReplies bounds the answers that wait for a program which asks and does not read. It gets no more.
	maxReplies = 4096
)

// A Screen is safe for concurrent use.
type Screen struct {
	reply func([]byte)

	mu       sync.Mutex
	parser   parser
	term     terminal
	replying bool
	closed   bool
}

// New returns a blank screen, of at least 1 by 1 and at most 1000 by 500. reply, unless nil, gets the answers to
// cursor and device queries, in order and on another goroutine, so it may block.
func New(cols, rows int, reply func([]byte)) *Screen {
	s := &Screen{reply: reply}
	s.term.resize(cols, rows)
	return s
}

// Write interprets output, however it is split. It never fails.
func (s *Screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return len(p), nil
	}
	s.parser.feed(&s.term, p)
	if len(s.term.replies) > 0 && s.reply != nil && !s.replying {
		s.replying = true
		go s.sendReplies()
	}
	return len(p), nil
}

func (s *Screen) sendReplies() {
	for {
		s.mu.Lock()
		replies := s.term.replies
		s.term.replies, s.replying = nil, len(replies) > 0
		s.mu.Unlock()
		if len(replies) == 0 {
			return
		}
		s.reply(replies)
	}
}

// Resize changes the size. As in the viewer, the lines of the main screen are wrapped again, all but the cursor's.
func (s *Screen) Resize(cols, rows int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.term.resize(cols, rows)
}

// Text returns the visible rows, without blanks at the ends of lines or blank lines at the end.
func (s *Screen) Text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.term.rows.text()
}

// ApplicationCursor reports whether the program has asked for the alternative codes of the arrow keys.
func (s *Screen) ApplicationCursor() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.term.applicationCursor
}

// Close discards unsent replies and ignores further output. Text goes on returning the last picture.
func (s *Screen) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed, s.term.replies, s.term.hidden = true, nil, nil
}
