package inside

import (
	"time"

	"bulkhead/internal/sandboxinit/wire"
)

// usage is the processor time of a tree, and the peak memory of its largest process.
type usage struct {
	cpu    time.Duration
	maxRSS int64
}

// measurable is a tree that can say what it has used so far. An exit counts only the children that the process waited
// for, and one that is stopped waits for none.
type measurable interface{ used() usage }

// stop ends a process and all that it started, even after it has exited itself.
func (s *server) stop(request wire.StopTree) error {
	target := s.system.leftBehind(request.Process)
	if p := s.process(request.Process); p != nil {
		p.stopping.RLock()
		defer p.stopping.RUnlock()
		s.mu.Lock()
		target = p.tree
		s.mu.Unlock()
		if measured, ok := target.(measurable); ok {
			p.usedAtStop.CompareAndSwap(nil, new(measured.used()))
		}
	}
	if target == nil {
		return nil
	}
	if request.Grace > 0 {
		target.terminate()
		poll(request.Grace, target.empty)
	}
	return target.kill()
}

// poll reports whether done became true in time.
func poll(limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := 200 * time.Microsecond; !done(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
