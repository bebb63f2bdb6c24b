//go:build !linux

package watch

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"bulkhead/internal/platform"
)

// Tree needs inotify, which is Linux's. Elsewhere Open fails, and this only declares what callers name.
type Tree struct{ tree }

type tree interface {
	io.Closer
	Mark() Mark
	Ready(context.Context) error
	Touched(since Mark) Touched
	Find(match func(name string, isDir bool) bool) ([]string, bool)
	Between(from, to Mark) ([]Change, []string)
	QuietSince(context.Context, Mark) bool
	Subscribe() (<-chan struct{}, func())
}

// Open fails.
func Open(string) (*Tree, error) {
	return nil, errors.New("Bulkhead follows changes to files only on Linux, and this is " + platform.Name())
}

// Names tells whether directories have gained or lost entries, by looking at their times once a second.
type Names struct {
	stop chan struct{}

	mu    sync.Mutex
	times map[string]time.Time
}

// NewNames returns an empty set. It calls wake, on a goroutine of its own, whenever Changed may be true.
func NewNames(_ Interest, wake func()) *Names {
	n := &Names{stop: make(chan struct{}), times: map[string]time.Time{}}
	go func() {
		for {
			select {
			case <-n.stop:
				return
			case <-time.After(time.Second):
				wake()
			}
		}
	}()
	return n
}

func modified(dir string) time.Time {
	info, err := os.Stat(dir)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// Add watches dir, for any name. It reports whether dir exists.
func (n *Names) Add(dir, _ string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.times[dir] = modified(dir)
	return !n.times[dir].IsZero()
}

// Reset forgets the directories.
func (n *Names) Reset() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.times)
}

// Changed reports whether a name may have changed since the last call.
func (n *Names) Changed() (changed bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for dir, before := range n.times {
		n.times[dir] = modified(dir)
		changed = changed || !n.times[dir].Equal(before)
	}
	return changed
}

// Close stops the watching. Call it once.
func (n *Names) Close() { close(n.stop) }
