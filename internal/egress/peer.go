package egress

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	unbounded = math.MaxInt64
	// lingerTimeout ends a half-closed connection that has gone quiet. A client that has died looks like one that has
	// only finished sending, so without it a silent server could hold the connection for ever.
	lingerTimeout = 5 * time.Minute
)

// peer is a connection that is read through a buffer and closed when its context ends.
type peer struct {
	conn   Conn
	in     *bufio.Reader
	budget io.LimitedReader
	heard  atomic.Bool
	unhook func() bool
	// whenClosed, if set before the peer is shared, is called by each Close.
	whenClosed func()

	mu     sync.Mutex
	linger *time.Timer
	closed bool
}

func newPeer(ctx context.Context, conn Conn) *peer {
	p := &peer{conn: conn, unhook: context.AfterFunc(ctx, func() { conn.Close() })}
	p.budget = io.LimitedReader{N: unbounded, R: readerFunc(func(b []byte) (int, error) {
		defer p.heard.Store(true)
		return conn.Read(b)
	})}
	p.in = bufio.NewReader(&p.budget)
	return p
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(b []byte) (int, error) { return f(b) }

func (p *peer) Write(b []byte) (int, error) { return p.conn.Write(b) }

func (p *peer) CloseWrite() error {
	p.watch()
	return p.conn.CloseWrite()
}

// watch closes the connection once a whole lingerTimeout passes with nothing read.
func (p *peer) watch() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	if p.linger != nil {
		p.linger.Stop()
	}
	p.heard.Store(false)
	p.linger = time.AfterFunc(lingerTimeout, func() {
		if p.heard.Load() {
			p.watch()
		} else {
			p.Close()
		}
	})
}

func (p *peer) Close() error {
	p.mu.Lock()
	p.closed = true
	if p.linger != nil {
		p.linger.Stop()
	}
	p.mu.Unlock()
	p.unhook()
	if p.whenClosed != nil {
		p.whenClosed()
	}
	return p.conn.Close()
}

// join copies both ways until both have ended.
func join(a, b *peer) {
	var other sync.WaitGroup
	other.Go(func() { pump(a, b) })
	pump(b, a)
	other.Wait()
}

// pump copies one way. The end of the input is passed on as a half-close; an error ends both directions.
func pump(to, from *peer) {
	if err := carry(to, from, unbounded); !errors.Is(err, io.EOF) || to.CloseWrite() != nil {
		to.Close()
		from.Close()
	}
}

// bulk is the size of a read which shows that much more is likely to follow.
const bulk = 32 << 10

// carry passes on so many bytes, and returns io.EOF if the input ends first.
func carry(to, from *peer, left int64) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for left > 0 {
		n, err := from.in.Read(buf[:min(left, int64(len(buf)))])
		if n > 0 {
			if _, err := to.Write(buf[:n]); err != nil {
				return err
			}
		}
		left -= int64(n)
		if err == nil && n >= bulk && from.in.Buffered() == 0 {
			var spliced int64
			spliced, err = spliceBurst(to, from, left)
			left -= spliced
		}
		if err != nil && left > 0 {
			return err
		}
	}
	return nil
}

type buffer [128 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func copyAll(to io.Writer, from io.Reader) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	// The wrappers hide WriteTo and ReadFrom, which would use smaller buffers of their own.
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buf[:])
	return err
}
