package inside

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

const (
	// lingerFor is how long an exit waits for children that still hold its output, such as `> >(tee log)`.
	lingerFor = 30 * time.Millisecond
	maxState  = 2 << 20
)

// process is a command that the server started.
type process struct {
	id       uint32
	pid      int
	detached bool // it outlives the server
	terminal terminal
	gate     *os.File
	state    *os.File
	stdin    *input
	stdinEnd *os.File // the process's end of its piped stdin, held to see what it has left unread
	keyboard *input
	outputs  []*output
	exited   chan wire.Exit
	stopping sync.RWMutex // read-locked by each stop, so that the exit is told only once the whole tree is gone
}

// input copies a stream to the process.
type input struct {
	stream  *wire.Stream
	file    *os.File
	writing sync.Mutex // held until written is up to date
	written atomic.Int64
	escaped atomic.Bool // the last byte was ESC
}

func (in *input) Write(p []byte) (int, error) {
	in.writing.Lock()
	defer in.writing.Unlock()
	n, err := in.file.Write(p)
	in.escaped.Store(n > 0 && p[n-1] == 0x1b)
	in.written.Add(int64(n))
	return n, err
}

// output copies from the process to the server.
type output struct {
	file *os.File
	kind wire.Kind
	mu   sync.Mutex // held from a read to its frame, so that a flush can tell when all that was written is sent
	sent atomic.Int64
}

var chunks = sync.Pool{New: func() any { return new([wire.Chunk]byte) }}

// forward sends what is there to read, up to a pipe's largest capacity. It reports whether the other end has closed.
func (out *output) forward(conn *wire.Conn, id uint32, fd int) (ended, more bool) {
	out.mu.Lock()
	defer out.mu.Unlock()
	buffer := chunks.Get().(*[wire.Chunk]byte)
	defer chunks.Put(buffer)
	for sent := 0; sent <= 1<<20; {
		n, err := unix.Read(fd, buffer[:])
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.EAGAIN):
			return false, false
		case n <= 0 || conn.Send(out.kind, id, buffer[:n]) != nil: // a terminal gives EIO for its end
			return true, false
		}
		sent += n
		out.sent.Add(int64(n))
	}
	return false, true
}

func (out *output) pump(conn *wire.Conn, id uint32) {
	if raw, err := out.file.SyscallConn(); err == nil {
		for ended, more := false, false; !ended && err == nil; {
			err = raw.Read(func(fd uintptr) bool {
				ended, more = out.forward(conn, id, int(fd))
				return ended || more
			})
		}
	}
}

// flush returns once everything written so far has been sent, and reports whether more could follow.
func (p *process) flush(conn *wire.Conn) (open bool) {
	for _, out := range p.outputs {
		withFD(out.file, func(fd int) {
			ended, _ := out.forward(conn, p.id, fd)
			open = open || !ended
		})
	}
	return open
}

// supervise owns a process from its start until nothing holds its output.
func (s *server) supervise(p *process) {
	for _, in := range []*input{p.stdin, p.keyboard} {
		if in != nil {
			go func() {
				_, _ = io.Copy(in, in.stream) // ends when either side closes
				if in == p.stdin {
					_ = in.file.Close()
				}
				_ = in.stream.Close()
			}()
		}
	}
	var pumps sync.WaitGroup
	for _, out := range p.outputs {
		pumps.Go(func() {
			if out.pump(s.conn, p.id); p.detached { // with the server gone, it must still be able to write
				_, _ = io.Copy(io.Discard, out.file)
			}
		})
	}
	if p.detached {
		defer s.detached.Done()
	}

	exit := <-p.exited
	p.stopping.Lock()
	exit.InputRead, exit.State = p.inputRead(), p.readState()
	p.stopping.Unlock()
	p.closeInputs()
	if p.flush(s.conn) {
		drained := make(chan struct{})
		go func() { pumps.Wait(); close(drained) }()
		select {
		case <-drained:
		case <-time.After(lingerFor):
		}
	}
	_ = s.conn.SendJSON(wire.Exited, p.id, exit)

	// Children that were left behind would die of SIGPIPE if nobody read their output.
	pumps.Wait()
	for _, out := range p.outputs {
		_ = out.file.Close()
	}
	s.mu.Lock()
	delete(s.byID, p.id)
	s.mu.Unlock()
	_ = s.conn.Send(wire.Drained, p.id, nil)
}

func (p *process) closeInputs() {
	for _, f := range []*os.File{p.gate, p.terminal.slave, p.stdinEnd, p.state} {
		_ = f.Close() // a nil file only returns an error
	}
	if p.state != nil {
		_ = os.Remove(p.state.Name())
	}
	if p.stdin != nil {
		_ = p.stdin.file.Close()
		p.stdin.stream.Abandon()
	}
	if p.keyboard != nil {
		p.keyboard.stream.Abandon()
	}
}

// inputRead stops feeding the process, and returns how much of its stdin it consumed.
func (p *process) inputRead() (read int64) {
	if p.stdin == nil {
		return 0
	}
	_ = p.stdin.file.Close()
	p.stdin.writing.Lock()
	defer p.stdin.writing.Unlock()
	withFD(p.stdinEnd, func(fd int) {
		unread, _ := unix.IoctlGetInt(fd, unix.TIOCINQ)
		read = p.stdin.written.Load() - int64(unread)
	})
	return read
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

func (p *process) release(script []byte) {
	_, _ = p.gate.Write(script) // fails only if the shell is gone, which its exit tells
	_ = p.gate.Close()
}

// signal goes where a key on a terminal would send it.
func (p *process) signal(sig unix.Signal) {
	group := p.terminal.foregroundGroup()
	if group <= 0 {
		group = p.pid
	}
	_ = unix.Kill(-group, sig)
}

// reap collects every child, the orphans that come to us included.
func (s *server) reap() {
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, 0, &usage)
		if errors.Is(err, unix.ECHILD) {
			<-s.forked
		}
		s.mu.Lock()
		p := s.byPID[pid]
		delete(s.byPID, pid)
		s.mu.Unlock()
		if p == nil {
			continue
		}
		exit := wire.Exit{Code: status.ExitStatus(), CPU: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), MaxRSS: usage.Maxrss << 10}
		if status.Signaled() {
			exit.Signal = int(status.Signal())
			exit.Code = 128 + exit.Signal
		}
		p.exited <- exit
	}
}
