package mask

import "bytes"

// mostUnheld is how much of what may be the start of a secret is passed on at once. Without it, a typed letter, a prompt or
// a message that ends in the first letter of a secret would wait for output that may never come.
const mostUnheld = 3

// mostHeld bounds what waits for the rest of a secret, which escape sequences could otherwise pad without end.
const mostHeld = 64 << 10

// Stream masks a text that arrives in pieces, wherever they are cut. It is not safe for concurrent use.
type Stream struct {
	// Set may be replaced between calls.
	Set *Set
	// Colours finds a secret even where escape sequences lie within it, as when grep highlights a part.
	Colours bool
	// SameLength overwrites secrets with asterisks in place of their masks, for a protocol that has stated its lengths.
	SameLength bool
	// Found, if set, hears the name of each secret that is masked.
	Found func(name string)

	pending []byte // the end of the text so far, which may be the start of a secret
	passed  int    // how much of pending has been dealt with already
}

// Next takes the next piece, and returns what can be shown by now. The result may be part of piece, which it leaves unchanged.
func (s *Stream) Next(piece []byte) []byte {
	if s.Set == nil {
		if s.passed == len(s.pending) {
			return piece
		}
		return append(s.Flush(), piece...)
	}
	text := piece
	if len(s.pending) > 0 {
		text = append(s.pending, piece...)
	}
	view := s.viewOf(text)
	unfinished := s.Set.unfinished(view.plain)
	keepFrom := view.start(len(view.plain) - unfinished)
	if len(text)-keepFrom > mostHeld {
		keepFrom = len(text)
	}
	showTo := keepFrom
	if unfinished <= mostUnheld {
		showTo = len(text)
	}
	shown, passed := s.replace(text, view, showTo)
	s.pending = bytes.Clone(text[keepFrom:])
	s.passed = passed - keepFrom
	return shown
}

// Flush returns what was held back, for when no more is coming. If more does come, the rest of a secret is still masked.
func (s *Stream) Flush() []byte {
	shown := s.pending[s.passed:]
	if s.Set != nil {
		shown, _ = s.replace(s.pending, s.viewOf(s.pending), len(s.pending))
	}
	s.passed = len(s.pending)
	return bytes.Clone(shown)
}

// replace returns the text from s.passed up to showTo with its secrets masked, and where it stopped. That is beyond showTo
// if a secret lies across it.
func (s *Stream) replace(text []byte, view view, showTo int) (shown []byte, stopped int) {
	at := s.passed
	for _, m := range s.Set.find(view.plain) {
		start, end := view.start(m.start), view.end(m.end)
		if end <= at || start >= showTo {
			continue
		}
		start = max(start, at)
		secret := s.Set.secrets[m.secret]
		shown = append(shown, text[at:start]...)
		if s.SameLength {
			shown = append(shown, bytes.Repeat([]byte("*"), end-start)...)
		} else {
			shown = append(shown, secret.Mask...)
		}
		if s.Found != nil {
			s.Found(secret.Name)
		}
		at = end
	}
	stopped = max(at, showTo)
	if shown == nil {
		return text[at:stopped], stopped
	}
	return append(shown, text[at:stopped]...), stopped
}

// view is a text without its escape sequences.
type view struct {
	plain []byte
	// offsets has the place in the text of each byte of plain, and then that of an unfinished sequence or of the end.
	// It is nil if the two are the same.
	offsets []int32
}

func (v view) start(at int) int {
	if v.offsets == nil {
		return at
	}
	return int(v.offsets[at])
}

func (v view) end(at int) int { return v.start(at-1) + 1 }

const escape = 0x1b

func (s *Stream) viewOf(text []byte) view {
	if !s.Colours || bytes.IndexByte(text, escape) < 0 {
		return view{plain: text}
	}
	v := view{plain: make([]byte, 0, len(text)), offsets: make([]int32, 0, len(text)+1)}
	at := 0
	for at < len(text) {
		length, complete := controlSequence(text[at:])
		if !complete {
			break
		}
		if length == 0 {
			v.plain = append(v.plain, text[at])
			v.offsets = append(v.offsets, int32(at))
		}
		at += max(length, 1)
	}
	v.offsets = append(v.offsets, int32(at))
	return v
}

// controlSequence measures the sequence of the form ESC [ PARAMETERS LETTER that text starts with, and gives 0 if there is
// none. complete is false if the text ends before that is settled.
func controlSequence(text []byte) (length int, complete bool) {
	if text[0] != escape || (len(text) > 1 && text[1] != '[') {
		return 0, true
	}
	for at := 2; at < len(text); at++ {
		switch c := text[at]; {
		case '@' <= c && c <= '~':
			return at + 1, true
		case c < '0' || c > '?':
			return 0, true
		}
	}
	return 0, false
}
