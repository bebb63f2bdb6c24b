package direct

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"bulkhead/internal/sandboxinit/wire"
)

const (
	tick = 10 * time.Millisecond
	// An exit waits for the end of its output, unless children hold that open. Then it waits until the pipe has been found
	// empty lingerTicks times, or has yielded more than it could have held.
	lingerTicks, pipeCapacity = 20, 1 << 20
	maxState                  = 2 << 20
)

// process is a command that the server started.
type process struct {
	id        uint32
	cmd       *exec.Cmd
	tree      *tree
	terminal  *os.File // the master, if there is one
	gate      *os.File
	state     *os.File
	statePath string
	stdin     *wire.Stream
	stdinEnd  *os.File
	keyboard  *wire.Stream
	outputs   []*output
	stopping  sync.RWMutex // read-locked by each stop, so that the exit is told only once the whole tree is gone
}

// output copies from the process to the server.
type output struct {
	file    *os.File
	kind    wire.Kind
	reading atomic.Bool
	sent    atomic.Int64
	ended   chan struct{}
}

func (out *output) pump(conn *wire.Conn, id uint32) {
	defer close(out.ended)
	for buffer := make([]byte, wire.Chunk); ; {
		out.reading.Store(true)
		n, err := out.file.Read(buffer)
		out.reading.Store(false)
		if err != nil || conn.Send(out.kind, id, buffer[:n]) != nil {
			return
		}
		out.sent.Add(int64(n))
	}
}

// flush returns once all that was written so far has been sent. Time spent on a slow reader does not count.
func (out *output) flush() {
	for from, idle := out.sent.Load(), 0; idle < lingerTicks && out.sent.Load()-from <= pipeCapacity; {
		select {
		case <-out.ended:
			return
		case <-time.After(tick):
			if out.reading.Load() {
				idle++
			}
		}
	}
}

// supervise owns a process from its start until nothing is left of its tree.
func (s *server) supervise(p *process) {
	var fed int64
	var feeding, flushing sync.WaitGroup
	if p.stdin != nil {
		feeding.Go(func() {
			fed, _ = p.stdin.WriteTo(p.stdinEnd) // ends when either side closes
			_, _ = p.stdinEnd.Close(), p.stdin.Close()
		})
	}
	if p.keyboard != nil {
		go func() { _, _ = p.keyboard.WriteTo(p.terminal) }()
	}
	for _, out := range p.outputs {
		out.ended = make(chan struct{})
		go out.pump(s.conn, p.id)
	}

	_ = p.cmd.Wait() // the state tells how it ended
	p.stopping.Lock()
	exit := p.tree.exit(p.cmd.ProcessState)
	p.stopping.Unlock()
	exit.State, _ = io.ReadAll(io.LimitReader(p.state, maxState)) // a nil file only returns an error
	p.removeState()
	p.closeInputs()
	for _, out := range p.outputs {
		flushing.Go(out.flush)
	}
	flushing.Wait()
	feeding.Wait()
	exit.InputRead = fed // what still lay in the pipe cannot be told apart here
	_ = s.conn.SendJSON(wire.Exited, p.id, exit)

	// The tree is forgotten as soon as it is empty, because its number may then go to a stranger.
	for !p.tree.empty() {
		time.Sleep(time.Second)
	}
	s.mu.Lock()
	delete(s.processes, p.id)
	s.mu.Unlock()
	p.tree.close()
	for _, out := range p.outputs {
		<-out.ended
	}
	p.closeOutputs()
	_ = s.conn.Send(wire.Drained, p.id, nil)
}

// notice never blocks, so that a signal gets through however full the output is.
func (p *process) notice(f wire.Frame) {
	switch f.Kind {
	case wire.Script:
		go func() {
			_, _ = p.gate.Write(f.Body) // fails only if the shell is gone, which its exit tells
			_ = p.gate.Close()
		}()
	case wire.Signal:
		p.tree.signal(syscall.Signal(f.Body[0]), p.terminal)
	case wire.Mute:
		for _, out := range p.outputs {
			if out.kind == wire.Kind(f.Body[0]) {
				go out.file.Close()
			}
		}
	case wire.Resize:
		var size wire.Size
		if json.Unmarshal(f.Body, &size) == nil {
			resize(p.terminal, size)
		}
	}
}

func (p *process) stop(grace time.Duration) {
	p.stopping.RLock()
	defer p.stopping.RUnlock()
	if grace > 0 {
		p.tree.terminate(p.terminal != nil)
		for deadline := time.Now().Add(grace); !p.tree.empty() && time.Now().Before(deadline); {
			time.Sleep(tick)
		}
	}
	// Again and again, for what was being forked meanwhile. One that has become another user's cannot be killed.
	for tries := 0; tries < 200 && !p.tree.empty(); tries++ {
		p.tree.kill()
		time.Sleep(tick)
	}
}

func (p *process) closeInputs() {
	for _, stream := range []*wire.Stream{p.stdin, p.keyboard} {
		if stream != nil {
			stream.Abandon()
		}
	}
	_, _ = p.gate.Close(), p.stdinEnd.Close()
}

func (p *process) closeOutputs() {
	for _, out := range p.outputs {
		_ = out.file.Close()
	}
}

func (p *process) removeState() {
	if p.state.Close() == nil {
		_ = os.Remove(p.statePath)
	}
}
