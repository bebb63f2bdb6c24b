package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"
)

// window is how many unread bytes one end of a Stream holds for the other.
const window = 256 << 10

// Stream is a flow-controlled byte stream inside a Conn, so that a slow reader holds up nobody else.
type Stream struct {
	conn *Conn
	id   uint32

	mu      sync.Mutex
	changed sync.Cond
	inbox   bytes.Buffer
	unacked int // read here, and not yet reported
	credit  int // what the other end has room for
	eof     bool
	reset   bool // either end has closed; what is in the inbox can still be read
}

// Open registers this end of stream id. Both ends must do so before either writes.
func (c *Conn) Open(id uint32) *Stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &Stream{conn: c, id: id, credit: window, reset: c.closed}
	s.changed.L = &s.mu
	c.streams[id] = s
	return s
}

// CloseStreams fails every stream, now and later, for a connection that is lost.
func (c *Conn) CloseStreams() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, s := range c.streams {
		_ = s.accept(Frame{Kind: Reset})
	}
}

func (c *Conn) deliver(f Frame) error {
	c.mu.Lock()
	s := c.streams[f.ID]
	c.mu.Unlock()
	if s == nil {
		return nil // closed here while the frame was on its way
	}
	return s.accept(f)
}

func (s *Stream) accept(f Frame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Broadcast()
	switch f.Kind {
	case Data:
		if s.inbox.Len()+len(f.Body) > window {
			return errors.New("stream data past the window")
		}
		s.inbox.Write(f.Body)
	case Ack:
		if len(f.Body) != 4 {
			return errors.New("malformed acknowledgement")
		}
		s.credit = min(window, s.credit+int(binary.BigEndian.Uint32(f.Body)))
	case EOF:
		s.eof = true
	default:
		s.reset = true
	}
	return nil
}

func (s *Stream) Read(p []byte) (int, error) {
	s.mu.Lock()
	for s.inbox.Len() == 0 && !s.eof && !s.reset {
		s.changed.Wait()
	}
	n, err := s.inbox.Read(p)
	if err != nil && !s.eof {
		err = io.ErrClosedPipe
	}
	s.mu.Unlock()
	s.acknowledge(n)
	return n, err
}

// WriteTo passes on all that has arrived in one write, and with no copy, by trading the inbox for an empty one.
func (s *Stream) WriteTo(w io.Writer) (written int64, err error) {
	for taken := new(bytes.Buffer); err == nil; {
		s.mu.Lock()
		for s.inbox.Len() == 0 && !s.eof && !s.reset {
			s.changed.Wait()
		}
		*taken, s.inbox = s.inbox, *taken
		eof := s.eof
		s.mu.Unlock()
		if taken.Len() == 0 && eof {
			break
		} else if taken.Len() == 0 {
			return written, io.ErrClosedPipe
		}
		var n int64
		n, err = taken.WriteTo(w)
		written += n
		s.acknowledge(int(n))
	}
	return written, err
}

func (s *Stream) acknowledge(n int) {
	s.mu.Lock()
	ack := 0
	if s.unacked += n; s.unacked >= window/4 {
		ack, s.unacked = s.unacked, 0
	}
	s.mu.Unlock()
	if ack > 0 {
		_ = s.conn.Send(Ack, s.id, binary.BigEndian.AppendUint32(nil, uint32(ack))) // a lost connection shows in the next read
	}
}

func (s *Stream) Write(p []byte) (written int, err error) {
	for written < len(p) {
		s.mu.Lock()
		for s.credit == 0 && !s.reset {
			s.changed.Wait()
		}
		n, reset := min(len(p)-written, s.credit, Chunk), s.reset
		s.credit -= n
		s.mu.Unlock()
		if reset {
			return written, io.ErrClosedPipe
		}
		if err := s.conn.Send(Data, s.id, p[written:written+n]); err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// CloseWrite tells the other end that no more is coming.
func (s *Stream) CloseWrite() error { return s.conn.Send(EOF, s.id, nil) }

// Close ends both directions, and unblocks Read and Write here.
func (s *Stream) Close() error {
	if s.Abandon() {
		return nil
	}
	return s.conn.Send(Reset, s.id, nil)
}

// Abandon is Close without a word to the other end, for one that already knows. It reports whether the stream was closed.
func (s *Stream) Abandon() (wasClosed bool) {
	s.conn.mu.Lock()
	delete(s.conn.streams, s.id)
	s.conn.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	wasClosed, s.reset = s.reset, true
	s.changed.Broadcast()
	return wasClosed
}
