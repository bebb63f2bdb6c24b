package inside

import (
	"sync"

	"bulkhead/internal/sandboxinit/wire"
)

// valve stops the reading of one output while its reader is behind, so that the process waits as it would on a full pipe.
// All processes share one stream to the server, which must therefore never be what makes them wait. The zero value is open.
type valve struct {
	mu      sync.Mutex
	opened  chan struct{} // nil while the valve is open
	removed bool
}

// set acts on a wire.Hold or a wire.Flow.
func (v *valve) set(notice wire.Kind) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case notice == wire.Hold && v.opened == nil && !v.removed:
		v.opened = make(chan struct{})
	case notice == wire.Flow && v.opened != nil:
		close(v.opened)
		v.opened = nil
	}
}

// remove opens the valve for good.
func (v *valve) remove() {
	v.mu.Lock()
	v.removed = true
	v.mu.Unlock()
	v.set(wire.Flow)
}

// wait returns once the valve is open.
func (v *valve) wait() {
	v.mu.Lock()
	opened := v.opened
	v.mu.Unlock()
	if opened != nil {
		<-opened
	}
}
