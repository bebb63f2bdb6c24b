package watch

import (
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// pollEvery is the fallback for a user who has run out of inotify instances or watches.
const pollEvery = 50 * time.Millisecond

const arrivalsMask = unix.IN_CREATE | unix.IN_MOVED_TO | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF

// Names tells whether chosen names have changed. It is safe for use by many goroutines.
// It cannot fail: without inotify it wakes its owner at intervals, and always reports a change.
type Names struct {
	mask uint32
	wake func()
	stop chan struct{}

	mu       sync.Mutex
	inotify  *inotify         // nil if there is none to be had, or after Close
	patterns map[int][]string // for each watch, the names that matter
	polling  bool
}

// NewNames returns an empty set. It calls wake, on a goroutine of its own, whenever Changed may be true. Wake must call
// Changed, or it is called again at once.
func NewNames(interest Interest, wake func()) *Names {
	n := &Names{mask: arrivalsMask, wake: wake, stop: make(chan struct{}), patterns: map[int][]string{}}
	if interest == ArrivalsAndRemovals {
		n.mask |= unix.IN_DELETE
	}
	instance, err := openInotify(4096)
	if err != nil {
		n.startPolling()
		return n
	}
	n.inotify = instance
	go func() {
		for instance.await() {
			wake()
		}
	}()
	return n
}

func (n *Names) startPolling() {
	if n.polling {
		return
	}
	n.polling = true
	go func() {
		for {
			select {
			case <-n.stop:
				return
			case <-time.After(pollEvery):
				n.wake()
			}
		}
	}()
}

// Add watches dir for the names that match pattern, as [filepath.Match] reads it. It reports whether dir has a watch now.
func (n *Names) Add(dir, pattern string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.inotify == nil {
		return false
	}
	watch, err := n.inotify.add(dir, n.mask)
	if errors.Is(err, unix.ENOSPC) {
		n.startPolling()
	}
	if err == nil {
		n.patterns[watch] = append(n.patterns[watch], pattern)
	}
	return err == nil
}

// Reset forgets the patterns, so that they can be added anew. The directories keep their watches, and no event is lost.
func (n *Names) Reset() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.patterns)
}

// Changed reports whether a name may have changed since the last call.
func (n *Names) Changed() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.inotify == nil {
		return true
	}
	changed := n.polling
	n.inotify.drain(func(e event) {
		changed = changed || e.name == "" || slices.ContainsFunc(n.patterns[e.watch], func(pattern string) bool {
			matches, _ := filepath.Match(pattern, e.name) // a malformed pattern matches nothing
			return matches
		})
	})
	return changed
}

// Close stops the watching. Call it once. It does not wait for a call of wake that is under way.
func (n *Names) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	close(n.stop)
	if n.inotify != nil {
		_ = n.inotify.close() // nothing was written
		n.inotify = nil
	}
}
