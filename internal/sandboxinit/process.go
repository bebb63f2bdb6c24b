package sandboxinit

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/wire"
)

// Sink takes a process's output, on the goroutine that reads the sandbox. While it blocks, so does the sandbox's output.
type Sink interface {
	// Output must not keep data.
	Output(stderr bool, data []byte)
	// Drained follows the last output, which may come long after the exit.
	Drained()
}

// Process is a command in a sandbox.
type Process struct {
	wire.Started
	Stdin    *wire.Stream // nil unless piped
	Keyboard *wire.Stream // nil without a terminal

	client *Client
	id     uint32
	sink   atomic.Pointer[Sink]
	done   chan struct{}
	ending sync.Once
	exit   wire.Exit
	err    error

	draining sync.Mutex
	drained  bool
}

// Start starts a process. sink may be nil for one that waits for its Script; output before Attach is dropped.
func (c *Client) Start(start wire.Start, sink Sink) (*Process, error) {
	p := &Process{client: c, id: c.newID(), done: make(chan struct{})}
	if sink != nil {
		p.sink.Store(&sink)
	}
	c.mu.Lock()
	if c.processes == nil {
		c.mu.Unlock()
		return nil, ErrLost
	}
	if start.Stdin == wire.Pipe {
		p.Stdin = c.conn.Open(p.id)
	}
	if start.Controlling() != 0 {
		p.Keyboard = c.conn.Open(p.id + 1)
	}
	c.processes[p.id] = p
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), answerWithin)
	defer cancel()
	err := c.callAs(ctx, p.id, wire.Launch, start, &p.Started)
	if errors.Is(err, context.DeadlineExceeded) {
		_ = c.sandbox.Close() // the process might yet start, with nobody to own it
	}
	if err != nil {
		c.mu.Lock()
		delete(c.processes, p.id)
		c.mu.Unlock()
		p.end(wire.Exit{}, err)
		return nil, err
	}
	return p, nil
}

// Attach directs the output of a process that was started with no sink.
func (p *Process) Attach(sink Sink) {
	p.draining.Lock()
	defer p.draining.Unlock()
	if p.sink.Store(&sink); p.drained {
		sink.Drained()
	}
}

func (p *Process) handle(f wire.Frame) error {
	switch f.Kind {
	case wire.Exited:
		var exit wire.Exit
		if err := json.Unmarshal(f.Body, &exit); err != nil {
			return err
		}
		if exit.Code < 0 || (exit.Code > 255 && !platform.Windows) || (exit.Signal != 0 && exit.Code != 128+exit.Signal) {
			return errors.New("impossible exit status")
		}
		p.end(exit, nil)
	case wire.Drained:
		p.end(wire.Exit{}, ErrLost) // has effect only if the exit never came
		p.drain()
	default:
		if sink := p.sink.Load(); sink != nil {
			p.client.inSinkSince.Store(new(time.Now()))
			(*sink).Output(f.Kind == wire.Stderr, f.Body)
			p.client.inSinkSince.Store(nil)
		}
	}
	return nil
}

func (p *Process) end(exit wire.Exit, err error) {
	p.ending.Do(func() {
		p.exit, p.err = exit, err
		for _, stream := range []*wire.Stream{p.Stdin, p.Keyboard} {
			if stream != nil {
				stream.Abandon()
			}
		}
		close(p.done)
	})
}

func (p *Process) drain() {
	p.draining.Lock()
	defer p.draining.Unlock()
	if sink := p.sink.Load(); sink != nil && !p.drained {
		(*sink).Drained()
	}
	p.drained = true
}

// Done is closed when the process has ended, after all that it wrote itself has reached the sink.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns how the process ended, or ErrLost if its sandbox ended first.
func (p *Process) Wait() (wire.Exit, error) {
	<-p.done
	return p.exit, p.err
}

// The notices below drop a failure to send, because Wait reports a lost sandbox.

// Release hands a gated process its script.
func (p *Process) Release(script string) { _ = p.client.conn.Send(wire.Script, p.id, []byte(script)) }

// Signal signals the foreground process group.
func (p *Process) Signal(sig syscall.Signal) {
	_ = p.client.conn.Send(wire.Signal, p.id, []byte{byte(sig)})
}

// Mute closes the reading end of the process's stdout or stderr.
func (p *Process) Mute(stderr bool) {
	kind := wire.Stdout
	if stderr {
		kind = wire.Stderr
	}
	_ = p.client.conn.Send(wire.Mute, p.id, []byte{byte(kind)})
}

// Resize changes the terminal's size.
func (p *Process) Resize(size wire.Size) { _ = p.client.conn.SendJSON(wire.Resize, p.id, size) }

// Stop ends the process and all that it started, even after it has exited itself. With no grace there is no SIGTERM first.
// If the init does not manage it, the whole sandbox is closed.
func (p *Process) Stop(grace time.Duration) {
	if err := p.client.ask(wire.Stop, wire.StopTree{Process: p.id, Grace: grace}, nil); err != nil {
		_ = p.client.sandbox.Close()
	}
}

// Foreground says which program would get input now.
func (p *Process) Foreground() (program wire.Program, err error) {
	err = p.client.ask(wire.Foreground, wire.Target{Process: p.id}, &program)
	return program, err
}

// AwaitInput returns nil once the process has read the sent bytes of input and is blocked for more, and with alone, for
// nothing else.
func (p *Process) AwaitInput(ctx context.Context, sent int64, alone bool) error {
	return p.client.call(ctx, wire.AwaitInput, wire.Target{Process: p.id, Sent: sent, Alone: alone}, nil)
}
