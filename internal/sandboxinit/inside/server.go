// Package inside is the init: it starts, feeds and ends commands at the server's request. Start with server.go, which has
// the loop and the process table. launch.go and process.go follow a command from its start to its end.
//
// The init runs in one of two ways, and system.go lists what differs between them:
//
//   - Standalone, on Linux: a process of its own, in the sandbox. Importing this package makes a binary able to be one.
//     See standalone_linux.go, and setup_linux.go for how the sandbox is closed off.
//   - Embedded, on macOS and Windows: goroutines of the server, which confine nothing. See embedded.go.
package inside

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"bulkhead/internal/sandboxinit/wire"
)

var errEnded = errors.New("the process has ended")

// server is the state of the init.
type server struct {
	conn     *wire.Conn
	system   system
	stateDir string         // where state files go; empty for the system's temporary directory
	detached sync.WaitGroup // counts the processes that may outlive the stream

	mu        sync.Mutex
	processes map[uint32]*process
	calls     map[uint32]context.CancelFunc
	closing   bool
}

func newServer(conn *wire.Conn, system system) *server {
	return &server{conn: conn, system: system, processes: map[uint32]*process{}, calls: map[uint32]context.CancelFunc{}}
}

// serve handles frames until a Shutdown or the end of the stream, and then ends every command.
func (s *server) serve() {
	for {
		frame, err := s.conn.Receive()
		switch {
		case err != nil:
			// The end of the stream is how the init learns of the server's death, SIGKILL included. A parent-death signal
			// would also fire when the Go thread that forked us retires.
			s.detached.Wait()
			s.shutDown()
			return
		case frame.Kind == wire.Shutdown:
			s.shutDown()
			s.answer(frame.ID, nil, nil)
			return
		}
		s.dispatch(frame)
	}
}

func (s *server) shutDown() {
	s.mu.Lock()
	s.closing = true
	left := slices.Collect(maps.Values(s.processes))
	s.mu.Unlock()
	s.system.shutDown(left)
}

// dispatch never blocks, so that a signal gets through however full the output pipe is.
func (s *server) dispatch(frame wire.Frame) {
	frame.Body = bytes.Clone(frame.Body)
	switch {
	case frame.Kind < wire.Reply:
		ctx, cancel := context.WithCancel(context.Background())
		s.mu.Lock()
		s.calls[frame.ID] = cancel
		s.mu.Unlock()
		go func() {
			defer s.cancel(frame.ID)
			s.call(ctx, frame)
		}()
	case frame.Kind == wire.Cancel:
		s.cancel(frame.ID)
	default:
		// The process may have ended while the frame was on its way.
		if p := s.process(frame.ID); p != nil {
			p.notice(frame)
		}
	}
}

func (s *server) call(ctx context.Context, frame wire.Frame) {
	switch frame.Kind {
	case wire.Launch:
		var p *process
		handle(s, frame, func(start wire.Start) (started any, err error) {
			p, err = s.launch(frame.ID, start)
			if err != nil {
				return nil, err
			}
			return wire.Started{PID: p.pid, StatePath: p.statePath()}, nil
		})
		if p != nil {
			go s.supervise(p) // after the reply, so that the server hears of a process before its output
		}
	case wire.Stop:
		handle(s, frame, func(request wire.StopTree) (any, error) { return nil, s.stop(request) })
	case wire.Survivors:
		s.answer(frame.ID, s.system.survivors(), nil)
	case wire.Foreground:
		handle(s, frame, func(target wire.Target) (any, error) {
			p := s.process(target.Process)
			if p == nil {
				return nil, errEnded
			}
			return s.system.foreground(p)
		})
	default:
		s.system.call(ctx, frame)
	}
}

// handle decodes a call's request, passes it to do, and answers with the result.
func handle[Request any](s *server, frame wire.Frame, do func(Request) (any, error)) {
	var request Request
	var result any
	err := json.Unmarshal(frame.Body, &request)
	if err == nil {
		result, err = do(request)
	}
	s.answer(frame.ID, result, err)
}

// answer drops a failure to send: the receiving loop sees the same broken stream, and ends the sandbox.
func (s *server) answer(id uint32, result any, err error) {
	if err == nil {
		_ = s.conn.SendJSON(wire.Reply, id, result)
		return
	}
	failure := wire.Failure{Message: err.Error()}
	if coded, ok := errors.AsType[*wire.Failure](err); ok {
		failure.Code = coded.Code
		failure.Fix = coded.Fix
	}
	_ = s.conn.SendJSON(wire.Failed, id, failure)
}

func failure(code, format string, args ...any) error {
	return &wire.Failure{Code: code, Message: fmt.Sprintf(format, args...)}
}

// unsupported is the failure for a command that cannot be started in the way that was asked.
func unsupported(fix, format string, args ...any) error {
	return &wire.Failure{Code: wire.Unsupported, Message: fmt.Sprintf(format, args...), Fix: fix}
}

func (s *server) cancel(id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.calls[id]; cancel != nil {
		cancel()
		delete(s.calls, id)
	}
}

// process returns nil for a process that has been forgotten.
func (s *server) process(id uint32) *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.processes[id]
}

func (s *server) forget(p *process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.processes, p.id)
}
