package alerts

import (
	"context"
	"fmt"
	"os"
	"time"

	"bulkhead/internal/watch"
)

// missingRetry is how often Watch looks for a directory that has gone.
const missingRetry = 500 * time.Millisecond

// Watch returns a channel that gets a value after any process raises, acknowledges or expires an
// alert. Changes close together may share one value. The channel closes when ctx ends.
// Each call takes an inotify instance, of which a user has few, so share one.
func (m *Monitor) Watch(ctx context.Context) (<-chan struct{}, error) {
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return nil, fmt.Errorf("watch alerts: %w", err)
	}
	woken := make(chan struct{})
	names := watch.NewNames(watch.ArrivalsAndRemovals, func() {
		select {
		case woken <- struct{}{}:
		case <-ctx.Done():
		}
	})
	if !names.Add(m.dir, "*") {
		names.Close()
		return nil, fmt.Errorf("watch alerts in %s: no inotify watch is to be had; raise the limits under fs.inotify", m.dir)
	}
	changed := make(chan struct{}, 1)
	go func() {
		defer close(changed)
		defer names.Close()
		var retry <-chan time.Time // set while the directory is missing
		for {
			select {
			case <-ctx.Done():
				return
			case <-woken:
				if !names.Changed() {
					continue
				}
			case <-retry:
			}
			// The directory may have been deleted or moved. The next alert makes a new one, which needs its own watch.
			names.Reset()
			retry = nil
			if !names.Add(m.dir, "*") {
				retry = time.After(missingRetry)
			} else if len(changed) == 0 {
				changed <- struct{}{}
			}
		}
	}()
	return changed, nil
}
