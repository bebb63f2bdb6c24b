// Package direct is the init of the host backend on macOS and Windows. It speaks the protocol of package wire from inside
// the server's own process, and confines nothing.
//
// It also builds on Linux, so that tests there can run the code that macOS gets.
package direct

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"

	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/wire"
)

// Init is the server's end of the stream. It takes no Configure.
type Init struct {
	*io.PipeReader
	*io.PipeWriter
	ended chan struct{}
}

// Start starts an init.
func Start() *Init {
	calls, ours := io.Pipe()
	answers, theirs := io.Pipe()
	i := &Init{answers, ours, make(chan struct{})}
	go func() {
		defer close(i.ended)
		defer theirs.Close()
		defer calls.Close()
		(&server{conn: wire.NewConn(calls, theirs), processes: map[uint32]*process{}}).serve()
	}()
	return i
}

// Close returns once every command has been killed.
func (i *Init) Close() error {
	err := errors.Join(i.PipeWriter.Close(), i.PipeReader.Close())
	<-i.ended
	return err
}

type server struct {
	conn *wire.Conn

	mu        sync.Mutex
	processes map[uint32]*process // nil once closing
}

func (s *server) serve() {
	f, err := s.conn.Receive()
	for ; err == nil && f.Kind != wire.Shutdown; f, err = s.conn.Receive() {
		if f.Body = bytes.Clone(f.Body); f.Kind < wire.Reply {
			go s.call(f)
		} else if p := s.process(f.ID); p != nil {
			p.notice(f)
		}
	}
	s.mu.Lock()
	left := maps.Values(s.processes)
	s.processes = nil
	s.mu.Unlock()
	var stopping sync.WaitGroup
	for p := range left {
		stopping.Go(func() { p.stop(0); p.removeState() })
	}
	if stopping.Wait(); err == nil {
		s.answer(f.ID, nil, nil)
	}
}

func (s *server) process(id uint32) *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.processes[id]
}

func (s *server) call(f wire.Frame) {
	var request struct {
		wire.Start
		wire.StopTree // whose Process is a Target's too
	}
	if f.Kind != wire.Launch && f.Kind != wire.Stop && f.Kind != wire.Foreground {
		s.answer(f.ID, nil, failure(wire.Unsupported, "this needs Linux, and the host is %s", platform.Name()))
		return
	} else if err := json.Unmarshal(f.Body, &request); err != nil {
		s.answer(f.ID, nil, err)
		return
	}
	switch p := s.process(request.Process); {
	case f.Kind == wire.Launch:
		p, err := s.launch(f.ID, request.Start)
		if err != nil {
			s.answer(f.ID, nil, err)
			return
		}
		s.answer(f.ID, wire.Started{PID: p.cmd.Process.Pid, StatePath: p.statePath}, nil)
		s.supervise(p) // after the reply, so that the server hears of a process before its output
	case f.Kind == wire.Stop:
		if p != nil {
			p.stop(request.Grace)
		}
		s.answer(f.ID, nil, nil)
	case p == nil:
		s.answer(f.ID, nil, errors.New("the process has ended"))
	default: // which program it is stays unknown, but the terminal's modes tell a password from a command
		echo, lines := modes(p.terminal)
		s.answer(f.ID, wire.Program{Echo: echo, Lines: lines}, nil)
	}
}

// answer drops a failure to send: the receiving loop sees the same broken stream.
func (s *server) answer(id uint32, result any, err error) {
	if err == nil {
		_ = s.conn.SendJSON(wire.Reply, id, result)
	} else if coded, ok := errors.AsType[*wire.Failure](err); ok {
		_ = s.conn.SendJSON(wire.Failed, id, coded)
	} else {
		_ = s.conn.SendJSON(wire.Failed, id, wire.Failure{Message: err.Error()})
	}
}

func failure(code, format string, args ...any) error {
	return &wire.Failure{Code: code, Message: fmt.Sprintf(format, args...)}
}
