package egress

import (
	"io"
	"net"
	"sync"
	"time"
)

// serverConn is a client's connection as net/http's server needs it. That server interrupts its own reads with deadlines,
// which a Conn lacks, so input comes through a pipe that has them.
type serverConn struct {
	net.Conn // the pipe
	out      *batchWriter
}

// newServerConn takes over a client, whose input is read from in.
func newServerConn(client *peer, in io.Reader) *serverConn {
	ours, theirs := net.Pipe()
	go func() {
		_ = copyAll(theirs, in) // the server sees any failure as the end of the input
		theirs.Close()
	}()
	return &serverConn{Conn: ours, out: newBatchWriter(client)}
}

func (c *serverConn) Write(p []byte) (int, error) { return c.out.Write(p) }

// Close returns at once. c.out.done is closed when all that was written has gone out.
func (c *serverConn) Close() error {
	c.out.close()
	return c.Conn.Close()
}

// batchWriter sends what has gathered while its last write was under way. TLS writes each record of 16 KiB by itself, and
// each write to a sandbox wakes its init.
type batchWriter struct {
	done chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	waiting []byte
	closed  bool
}

const mostBatched = 256 << 10

func newBatchWriter(to io.Writer) *batchWriter {
	w := &batchWriter{done: make(chan struct{})}
	w.changed.L = &w.mu
	go w.send(to)
	return w
}

func (w *batchWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.waiting) >= mostBatched && !w.closed {
		w.changed.Wait()
	}
	if w.closed {
		return 0, net.ErrClosed
	}
	w.waiting = append(w.waiting, p...)
	w.changed.Broadcast()
	return len(p), nil
}

func (w *batchWriter) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.changed.Broadcast()
}

func (w *batchWriter) send(to io.Writer) {
	defer close(w.done)
	defer w.close()
	var batch []byte
	for {
		w.mu.Lock()
		for len(w.waiting) == 0 && !w.closed {
			w.changed.Wait()
		}
		batch, w.waiting = w.waiting, batch[:0]
		w.changed.Broadcast()
		w.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		if _, err := to.Write(batch); err != nil {
			return
		}
	}
}

// clientConn is a connection to a server as net/http's transport needs it. The transport ends a wait by closing the
// connection, so it does without deadlines.
type clientConn struct {
	*peer
	io.Reader
}

func (clientConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (clientConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (clientConn) SetDeadline(time.Time) error      { return nil }
func (clientConn) SetReadDeadline(time.Time) error  { return nil }
func (clientConn) SetWriteDeadline(time.Time) error { return nil }

// oneConnection is a listener that accepts one connection, and then none.
type oneConnection struct{ conn net.Conn }

func (l *oneConnection) Accept() (net.Conn, error) {
	conn := l.conn
	if l.conn = nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (*oneConnection) Close() error   { return nil }
func (*oneConnection) Addr() net.Addr { return &net.TCPAddr{} }
