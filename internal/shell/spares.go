package shell

import (
	"slices"
	"sync"
	"time"

	"bulkhead/internal/sandboxinit/wire"
)

// Hurried is how soon after its start a spare may not be ready yet. A caller who comes that quickly gets a second one.
const Hurried = 10 * time.Millisecond

// Process is a shell that waits at its gate.
type Process interface {
	// Done is closed when the shell has ended.
	Done() <-chan struct{}
	// Discard ends the shell, and frees what it holds.
	Discard()
}

// Spares are the shells of one sandbox that were started before their commands were known, which takes a shell's
// start-up off the caller's wait. They form a queue, and all were started alike.
type Spares[P Process] struct {
	startProcess func(wire.Start) (P, error)

	mu     sync.Mutex
	start  wire.Start
	queue  []*spare[P]
	closed bool
}

type spare[P Process] struct {
	born    time.Time
	ready   chan struct{} // closed once process and err are set
	process P
	err     error
}

// NewSpares returns an empty queue, whose shells startProcess will start.
func NewSpares[P Process](startProcess func(wire.Start) (P, error)) *Spares[P] {
	return &Spares[P]{startProcess: startProcess}
}

// Fill starts shells in the background until count are waiting. Those that were started otherwise are discarded.
func (s *Spares[P]) Fill(start wire.Start, count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !sameStart(s.start, start) {
		s.discardAll()
		s.start = start
	}
	for len(s.queue) < count && !s.closed {
		next := &spare[P]{born: time.Now(), ready: make(chan struct{})}
		s.queue = append(s.queue, next)
		go func() {
			defer close(next.ready)
			next.process, next.err = s.startProcess(start) // the command will meet the same failure, and report it
		}()
	}
}

// Taken is what Take found.
type Taken[P Process] struct {
	Process P
	Found   bool
	// InHurry means that the spare was wanted within Hurried of its start.
	InHurry bool
}

// Take returns a spare, if one is just what start asks for and is still alive.
func (s *Spares[P]) Take(start wire.Start) (taken Taken[P]) {
	next := s.pop(start)
	if next == nil {
		return taken
	}
	taken.InHurry = time.Since(next.born) < Hurried
	<-next.ready
	if next.err != nil {
		return taken
	}
	select {
	case <-next.process.Done():
		next.process.Discard()
	default:
		taken.Process, taken.Found = next.process, true
	}
	return taken
}

func (s *Spares[P]) pop(start wire.Start) *spare[P] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 || !sameStart(s.start, start) {
		return nil
	}
	next := s.queue[0]
	s.queue = s.queue[1:]
	return next
}

// Discard ends every spare.
func (s *Spares[P]) Discard() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discardAll()
}

// Close ends every spare, and starts no more.
func (s *Spares[P]) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.discardAll()
}

func (s *Spares[P]) discardAll() {
	for _, next := range s.queue {
		go func() {
			<-next.ready
			if next.err == nil {
				next.process.Discard()
			}
		}()
	}
	s.queue = nil
}

func sameStart(a, b wire.Start) bool {
	sameProgram := slices.Equal(a.Argv, b.Argv) && slices.Equal(a.Env, b.Env) && string(a.Dir) == string(b.Dir)
	return sameProgram && a.Stdin == b.Stdin && a.Stdout == b.Stdout && a.Stderr == b.Stderr
}
