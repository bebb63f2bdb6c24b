package sandboxinit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
)

// ErrLost is the error of a call on a sandbox that has ended.
var ErrLost = errors.New("the sandbox has ended")

// answerWithin bounds the wait for a call that the init answers without waiting on a command.
const answerWithin = 30 * time.Second

// Client drives the init of one open sandbox.
type Client struct {
	sandbox io.ReadWriteCloser
	conn    *wire.Conn
	lost    chan struct{}
	tunnels atomic.Int32
	// inSinkSince is when the sink that now has some output was given it, or nil. No answer can be read until it returns.
	inSinkSince atomic.Pointer[time.Time]

	mu        sync.Mutex
	lastID    uint32
	calls     map[uint32]chan wire.Frame
	processes map[uint32]*Process
	names     []namedProcess     // oldest first
	accept    map[int]func(Conn) // by port, or by the tag of a Unix socket
}

// NewClient takes over a sandbox's stream.
func NewClient(sandbox io.ReadWriteCloser) *Client {
	c := &Client{sandbox: sandbox, conn: wire.NewConn(sandbox, sandbox), lost: make(chan struct{}),
		calls: map[uint32]chan wire.Frame{}, processes: map[uint32]*Process{}, accept: map[int]func(Conn){}}
	go c.receive()
	return c
}

// Lost is closed once the sandbox has ended, for whatever reason.
func (c *Client) Lost() <-chan struct{} { return c.lost }

// Close ends every process in the sandbox, then the sandbox.
func (c *Client) Close() error {
	// The init does the same when the stream ends, but only an answer tells that nothing is left. Closing the stream on
	// time also frees a send that is stuck.
	overdue := time.AfterFunc(3*ExitWithin, func() { _ = c.sandbox.Close() })
	defer overdue.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), 3*ExitWithin)
	defer cancel()
	err := c.call(ctx, wire.Shutdown, nil, nil)
	if local, ok := c.sandbox.(interface{ Emptied() }); ok && err == nil {
		local.Emptied()
	}
	return c.sandbox.Close()
}

// Cover adds protections to the live sandbox.
func (c *Client) Cover(covers mounts.Plan) error { return c.ask(wire.Cover, covers, nil) }

// newID leaves room for a process's two streams.
func (c *Client) newID() uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID = (c.lastID + 2) % wire.InitIDs
	return c.lastID
}

func (c *Client) ask(kind wire.Kind, request, result any) error {
	ctx, cancel := context.WithTimeout(context.Background(), answerWithin)
	defer cancel()
	return c.call(ctx, kind, request, result)
}

func (c *Client) call(ctx context.Context, kind wire.Kind, request, result any) error {
	return c.callAs(ctx, c.newID(), kind, request, result)
}

func (c *Client) callAs(ctx context.Context, id uint32, kind wire.Kind, request, result any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	if len(body) > wire.MaxBody {
		return fmt.Errorf("the arguments and environment are over %d MiB", wire.MaxBody>>20*3/4)
	}
	answer := make(chan wire.Frame, 1)
	c.mu.Lock()
	c.calls[id] = answer
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		delete(c.calls, id)
		c.mu.Unlock()
	}()
	if c.conn.Send(kind, id, body) != nil {
		return ErrLost
	}
	if result == nil {
		result = new(struct{})
	}
	select {
	case f := <-answer:
		return DecodeAnswer(f, result)
	case <-c.lost:
		select {
		case f := <-answer:
			return DecodeAnswer(f, result)
		default:
			return ErrLost
		}
	case <-ctx.Done():
		_ = c.conn.Send(wire.Cancel, id, nil)
		return ctx.Err()
	}
}

// receive ends the sandbox at the first frame that an honest init would not send.
func (c *Client) receive() {
	for {
		f, err := c.conn.Receive()
		if err != nil || c.handle(f) != nil {
			break
		}
	}
	c.conn.CloseStreams()
	c.mu.Lock()
	processes := c.processes
	c.processes = nil
	c.mu.Unlock()
	close(c.lost)
	for _, p := range processes {
		p.end(wire.Exit{}, ErrLost)
		p.drain()
	}
	_ = c.sandbox.Close()
}

func (c *Client) handle(f wire.Frame) error {
	c.mu.Lock()
	answer, p := c.calls[f.ID], c.processes[f.ID]
	switch f.Kind {
	case wire.Reply, wire.Failed:
		delete(c.calls, f.ID)
	case wire.Drained:
		delete(c.processes, f.ID)
	}
	c.mu.Unlock()

	switch f.Kind {
	case wire.Reply, wire.Failed:
		if answer != nil { // or the caller has given up
			f.Body = bytes.Clone(f.Body)
			answer <- f
		}
		return nil
	case wire.Accepted:
		return c.accepted(f)
	case wire.HandedOver:
		return c.handedOver()
	case wire.Stdout, wire.Stderr, wire.Exited, wire.Drained:
		if p == nil {
			return nil
		}
		return p.handle(f)
	}
	return fmt.Errorf("unexpected frame %d", f.Kind)
}
