package inside

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"bulkhead/internal/sandboxinit/wire"
)

// direction is the way in which data flows through a pipe.
type direction int

const (
	toProcess direction = iota
	fromProcess
)

// terminal is a pseudo-terminal. Its zero value stands for none.
type terminal struct{ master, slave *os.File }

// launch starts a process and enters it in the table.
func (s *server) launch(id uint32, request wire.Start) (*process, error) {
	p := &process{id: id, exited: make(chan wire.Exit, 1)}
	// The lock is held across the start, so that neither a shutdown nor the reaper can miss the process.
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing {
		return nil, errors.New("the sandbox is closing")
	}
	files, err := s.connect(p, request)
	if err == nil {
		err = s.system.start(p, request, files)
	}
	for _, file := range files {
		// These two stay open until the process ends, to see whether it has input pending.
		if file != p.terminal.slave && file != p.stdinEnd {
			_ = file.Close()
		}
	}
	if err != nil {
		p.closeInputs()
		p.closeOutputs()
		p.removeState()
		return nil, err
	}
	s.processes[id] = p
	if p.detached {
		s.detached.Add(1)
	}
	return p, nil
}

// connect makes the process's descriptors, and returns its ends of them in order. The caller closes those, even after an
// error.
func (s *server) connect(p *process, request wire.Start) (files []*os.File, err error) {
	if slices.Contains([]wire.Endpoint{request.Stdin, request.Stdout, request.Stderr}, wire.Terminal) {
		if err := s.connectTerminal(p, request); err != nil {
			return nil, err
		}
	}
	stdin, stdinErr := s.connectStdin(p, request.Stdin)
	stdout, stdoutErr := s.connectOutput(p, request.Stdout, wire.Stdout)
	stderr := stdout
	var stderrErr, gateErr error
	if request.Stderr != wire.Merged {
		stderr, stderrErr = s.connectOutput(p, request.Stderr, wire.Stderr)
	}
	files = []*os.File{stdin, stdout, stderr}
	if request.Gated {
		var gate *os.File
		gate, p.gate, gateErr = s.system.pipe(toProcess)
		files = append(files, gate)
	}
	if request.State {
		p.state, _ = os.CreateTemp(s.stateDir, ".bulkhead-") // with no room for it, the command still runs
	}
	return files, errors.Join(stdinErr, stdoutErr, stderrErr, gateErr)
}

func (s *server) connectTerminal(p *process, request wire.Start) (err error) {
	p.terminal, err = s.system.openTerminal()
	if _, explained := errors.AsType[*wire.Failure](err); explained {
		return err
	}
	if err != nil {
		return fmt.Errorf("open a terminal: %w", err)
	}
	p.terminal.prepare(request)
	kind := wire.Stdout
	if request.Stdout != wire.Terminal {
		kind = wire.Stderr
	}
	p.addOutput(p.terminal.master, kind)
	if request.Controlling() != 0 {
		p.keyboard = &input{stream: s.conn.Open(p.id + 1), file: p.terminal.master}
	}
	return nil
}

func (s *server) connectStdin(p *process, endpoint wire.Endpoint) (*os.File, error) {
	switch endpoint {
	case wire.Terminal:
		return p.terminal.slave, nil
	case wire.Pipe:
		theirs, ours, err := s.system.pipe(toProcess)
		p.stdin = &input{stream: s.conn.Open(p.id), file: ours}
		p.stdinEnd = theirs
		return theirs, err
	case wire.Inherited:
		return s.system.inheritedStdin()
	default:
		return os.Open(os.DevNull)
	}
}

func (s *server) connectOutput(p *process, endpoint wire.Endpoint, kind wire.Kind) (*os.File, error) {
	if endpoint == wire.Terminal {
		return p.terminal.slave, nil
	}
	theirs, ours, err := s.system.pipe(fromProcess)
	p.addOutput(ours, kind)
	return theirs, err
}
