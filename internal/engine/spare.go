package engine

import (
	"slices"
	"time"

	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/wire"
)

// spareShell is a shell that was started ahead of its command, which takes its start-up off the caller's wait.
// A box's spares are a queue, and all have the same start.
type spareShell struct {
	start   wire.Start
	born    time.Time
	ready   chan struct{}
	process *process // nil if it did not start
	next    *spareShell
}

// A shell that is wanted within hurried of its start may not be ready, so callers that quick get a second spare.
const hurried = 10 * time.Millisecond

// prepareShell starts the shell that the next plain command is likely to need.
func (e *Engine) prepareShell(b *box) { e.prepareShells(b, 1) }

func (e *Engine) prepareShells(b *box, count int) {
	if b.single || platform.Windows {
		return
	}
	start := e.describe(b, Request{Command: ":", Session: true}).start
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.spare != nil && !sameStart(b.spare.start, start) {
		b.dropSpare()
	}
	for place := &b.spare; count > 0 && !b.ended; place, count = &(*place).next, count-1 {
		if *place == nil {
			spare := &spareShell{start: start, born: time.Now(), ready: make(chan struct{})}
			*place = spare
			go func() {
				defer close(spare.ready)
				spare.process, _ = b.startProcess(start, nil) // the command will meet the same failure, and report it
			}()
		}
	}
}

// takeShell returns a spare shell, if one is just what start asks for and still alive, and how many to keep from now on.
func (b *box) takeShell(start wire.Start) (shell *process, keep int) {
	b.mu.Lock()
	spare := b.spare
	if spare == nil || !sameStart(spare.start, start) {
		b.mu.Unlock()
		return nil, 1
	}
	b.spare = spare.next
	b.mu.Unlock()
	if keep = 1; time.Since(spare.born) < hurried {
		keep = 2
	}
	if <-spare.ready; spare.process == nil {
		return nil, keep
	}
	select {
	case <-spare.process.Done():
		spare.process.releaseGroup()
		return nil, keep
	default:
		return spare.process, keep
	}
}

// dropSpare ends every spare shell. It is called with b.mu held.
func (b *box) dropSpare() {
	for ; b.spare != nil; b.spare = b.spare.next {
		go func(spare *spareShell) {
			if <-spare.ready; spare.process != nil {
				spare.process.Release("exit")
				spare.process.releaseGroup()
			}
		}(b.spare)
	}
}

func sameStart(a, b wire.Start) bool {
	return slices.Equal(a.Argv, b.Argv) && slices.Equal(a.Env, b.Env) && string(a.Dir) == string(b.Dir) &&
		a.Stdin == b.Stdin && a.Stdout == b.Stdout && a.Stderr == b.Stderr
}
