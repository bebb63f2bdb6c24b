package inside

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

// The standalone init's ends of pipes and terminals never block. So closing one wakes its reader, and a flush can tell
// exactly when one is empty.

// lingerFor is how long an exit waits for children that still hold its output, such as `> >(tee log)`.
const lingerFor = 30 * time.Millisecond

var chunks = sync.Pool{New: func() any { return new([wire.Chunk]byte) }}

func (s *standalone) openTerminal() (terminal, error) {
	if s.broker != nil {
		return s.openSharedTerminal()
	}
	if len(s.terminals) == 0 {
		return newNonblockingTerminal()
	}
	t := s.terminals[0]
	s.terminals = s.terminals[1:]
	return t, nil
}

func newNonblockingTerminal() (terminal, error) {
	t, err := newTerminal()
	if err != nil {
		return terminal{}, err
	}
	// A file that was opened as blocking stays out of Go's poller. A duplicate joins it.
	defer t.master.Close()
	fd, err := unix.FcntlInt(t.master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		return terminal{}, errors.Join(err, t.slave.Close())
	}
	return terminal{master: os.NewFile(uintptr(fd), "terminal"), slave: t.slave}, nil
}

func (*standalone) pipe(flow direction) (theirs, ours *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, err
	}
	theirFD, ourFD := fds[0], fds[1]
	if flow == fromProcess {
		theirFD, ourFD = ourFD, theirFD
	}
	err = unix.SetNonblock(ourFD, true)
	return os.NewFile(uintptr(theirFD), "pipe"), os.NewFile(uintptr(ourFD), "pipe"), err
}

func (*standalone) inheritedStdin() (*os.File, error) { return os.NewFile(wire.StdinFD, "stdin"), nil }

func (*standalone) unread(p *process) int64 {
	var unread int
	withFD(p.stdinEnd, func(fd int) { unread, _ = unix.IoctlGetInt(fd, unix.TIOCINQ) })
	return int64(unread)
}

// outputState is why forward stopped.
type outputState int

const (
	outputEmpty  outputState = iota // there is nothing to read now
	outputBusy                      // there may be more, but others get a turn first
	outputClosed                    // the other end has closed, or the server has gone
)

// forward sends what there is to read, up to a pipe's largest capacity.
func (s *standalone) forward(p *process, out *output, fd int) outputState {
	out.sending.Lock()
	defer out.sending.Unlock()
	buffer := chunks.Get().(*[wire.Chunk]byte)
	defer chunks.Put(buffer)
	for sent := 0; sent <= pipeCapacity; {
		n, err := unix.Read(fd, buffer[:])
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.EAGAIN):
			return outputEmpty
		case n <= 0: // a terminal gives EIO for its end
			return outputClosed
		}
		if s.server.conn.Send(out.kind, p.id, buffer[:n]) != nil {
			return outputClosed
		}
		sent += n
		out.sent.Add(int64(n))
	}
	return outputBusy
}

func (s *standalone) pump(p *process, out *output) {
	raw, err := out.file.SyscallConn()
	state, floods := outputEmpty, false
	for err == nil && state != outputClosed {
		if state == outputBusy && !floods {
			floods = true
			s.countFloods(1)
			defer s.countFloods(-1)
		}
		out.valve.wait()
		// Read waits for the descriptor, and calls again, for as long as the function returns false.
		err = raw.Read(func(fd uintptr) bool {
			state = s.forward(p, out, int(fd))
			return state != outputEmpty
		})
	}
}

// countFloods gives the init a second processor while any output never pauses. With one, it would not look for the server's
// messages meanwhile, and those may be asking it to hold that output.
func (s *standalone) countFloods(change int) {
	s.floods.Lock()
	defer s.floods.Unlock()
	s.floods.count += change
	runtime.GOMAXPROCS(1 + min(s.floods.count, 1))
}

// sendPending returns once everything written so far has been sent, and reports whether more could follow.
func (s *standalone) sendPending(p *process) (open bool) {
	for _, out := range p.outputs {
		withFD(out.file, func(fd int) {
			if s.forward(p, out, fd) != outputClosed {
				open = true
			}
		})
	}
	return open
}

func (s *standalone) flush(p *process) {
	if open := s.sendPending(p); !open {
		return
	}
	timeout := time.After(lingerFor)
	for _, out := range p.outputs {
		select {
		case <-out.ended:
		case <-timeout:
			return
		}
	}
}
