package inside

import (
	"encoding/json"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"bulkhead/internal/sandboxinit/wire"
)

const (
	maxState = 2 << 20
	// pipeCapacity is the most that a pipe can be made to hold.
	pipeCapacity = 1 << 20
	escapeKey    = 0x1b
)

// process is a command that the server started. A file that it does not have is nil, on which every method only returns
// an error.
type process struct {
	id       uint32
	pid      int
	tree     tree // read under the server's lock, since the reaper replaces it
	detached bool // it outlives the server
	terminal terminal
	gate     *os.File // carries the script for which a gated shell waits
	state    *os.File // where a shell leaves its directory and variables
	stdin    *input
	stdinEnd *os.File // the process's end of its piped stdin
	keyboard *input
	outputs  []*output
	exited   chan wire.Exit
	stopping sync.RWMutex // read-locked by each stop, so that the exit is told only once the whole tree is gone

	// A gated shell is released when it gets a command, and dismissed when it is told to end without one.
	released, dismissed atomic.Bool

	usedAtStop atomic.Pointer[usage]
}

// input copies a stream to the process.
type input struct {
	stream  *wire.Stream
	file    *os.File
	writing sync.Mutex // held until written is up to date
	written atomic.Int64
	escaped atomic.Bool // the last byte was the Escape key
}

func (in *input) Write(p []byte) (int, error) {
	in.writing.Lock()
	defer in.writing.Unlock()
	n, err := in.file.Write(p)
	in.escaped.Store(n > 0 && p[n-1] == escapeKey)
	in.written.Add(int64(n))
	return n, err
}

// output copies from the process to the server.
type output struct {
	file  *os.File
	kind  wire.Kind
	sent  atomic.Int64
	ended chan struct{} // closed once nothing holds the other end
	valve valve

	// A flush must know when all that was written has been sent.
	sending sync.Mutex  // the standalone init holds this from a read to its frame
	reading atomic.Bool // the embedded init sets this while it waits for data
}

func (p *process) addOutput(file *os.File, kind wire.Kind) {
	p.outputs = append(p.outputs, &output{file: file, kind: kind, ended: make(chan struct{})})
}

// supervise owns a process from its start until nothing holds its output.
func (s *server) supervise(p *process) {
	if p.detached {
		defer s.detached.Done()
	}
	p.feedInputs()
	for _, out := range p.outputs {
		go func() {
			defer close(out.ended)
			s.system.pump(p, out)
			if p.detached { // with the server gone, it must still be able to write
				_, _ = io.Copy(io.Discard, out.file)
			}
		}()
	}

	exit := <-p.exited
	for _, out := range p.outputs {
		out.valve.remove() // the exit is told only after all that the process wrote
	}
	p.stopping.Lock()
	if used := p.usedAtStop.Load(); used != nil {
		exit.CPU = max(exit.CPU, used.cpu)
		exit.MaxRSS = max(exit.MaxRSS, used.maxRSS)
	}
	exit.InputRead = s.endStdin(p)
	exit.State = p.readState()
	p.stopping.Unlock()
	p.closeInputs()
	p.removeState()
	s.system.flush(p)
	_ = s.conn.SendJSON(wire.Exited, p.id, exit)

	s.system.release(p)
	// Children that were left behind would die of SIGPIPE if nobody read their output.
	for _, out := range p.outputs {
		<-out.ended
	}
	p.closeOutputs()
	s.forget(p)
	_ = s.conn.Send(wire.Drained, p.id, nil)
}

// feedInputs starts the copies to the process. Each ends when either side closes.
func (p *process) feedInputs() {
	if p.stdin != nil {
		go func() {
			_, _ = io.Copy(p.stdin, p.stdin.stream)
			_ = p.stdin.file.Close()
			_ = p.stdin.stream.Close()
		}()
	}
	if p.keyboard != nil {
		go func() {
			_, _ = io.Copy(p.keyboard, p.keyboard.stream)
			_ = p.keyboard.stream.Close() // its file is the terminal, which carries output too
		}()
	}
}

// notice acts on a frame that gets no answer. It never blocks.
func (p *process) notice(frame wire.Frame) {
	switch frame.Kind {
	case wire.Script:
		if string(frame.Body) == wire.Dismissal {
			p.dismissed.Store(true)
		} else {
			p.released.Store(true)
		}
		go func() {
			_, _ = p.gate.Write(frame.Body) // fails only if the shell is gone, which its exit tells
			_ = p.gate.Close()
		}()
	case wire.Signal:
		p.signal(syscall.Signal(frame.Body[0]))
	case wire.Mute:
		for _, out := range p.outputs {
			if out.kind == wire.Kind(frame.Body[0]) {
				out.valve.remove()
				go out.file.Close() // so that the process gets its SIGPIPE, as from any reader that left
			}
		}
	case wire.Hold, wire.Flow:
		for _, out := range p.outputs {
			if out.kind == wire.Kind(frame.Body[0]) {
				out.valve.set(frame.Kind)
			}
		}
	case wire.Resize:
		var size wire.Size
		if json.Unmarshal(frame.Body, &size) == nil {
			p.terminal.resize(size)
		}
	}
}

// endStdin stops feeding the process, and returns how much of its piped stdin it consumed.
func (s *server) endStdin(p *process) int64 {
	if p.stdin == nil {
		return 0
	}
	_ = p.stdin.file.Close()
	p.stdin.writing.Lock()
	defer p.stdin.writing.Unlock()
	return p.stdin.written.Load() - s.system.unread(p)
}

func (p *process) closeInputs() {
	for _, file := range []*os.File{p.gate, p.terminal.slave, p.stdinEnd} {
		_ = file.Close()
	}
	if p.stdin != nil {
		_ = p.stdin.file.Close()
		p.stdin.stream.Abandon()
	}
	if p.keyboard != nil {
		p.keyboard.stream.Abandon()
	}
}

func (p *process) closeOutputs() {
	for _, out := range p.outputs {
		_ = out.file.Close()
	}
}

func (p *process) statePath() string {
	if p.state == nil {
		return os.DevNull
	}
	return p.state.Name()
}

// readState reads through our own descriptor, so it makes no difference what a command has put at that name.
func (p *process) readState() []byte {
	if p.state == nil {
		return nil
	}
	state, _ := io.ReadAll(io.LimitReader(p.state, maxState))
	return state
}

// removeState may be called more than once. Only the first call can close the file, so only that one removes it.
func (p *process) removeState() {
	if p.state.Close() == nil {
		_ = os.Remove(p.state.Name())
	}
}
