package guard

import (
	"path/filepath"

	"bulkhead/internal/mounts"
	"bulkhead/internal/watch"
)

// watcher tells whether a name on the way to a protected path has changed. A nil watcher always says yes.
type watcher struct{ names *watch.Names }

// newWatcher calls wake, on another goroutine, whenever changed may be true.
func newWatcher(wake func()) *watcher { return &watcher{watch.NewNames(watch.Arrivals, wake)} }

// watch covers each rule's directory, or the nearest above it that exists, and every directory that a wildcard ranges over.
func (w *watcher) watch(rules []mounts.Rule, finder *mounts.Finder) {
	if w == nil {
		return
	}
	w.names.Reset()
	for _, rule := range rules {
		for pattern, found := rule.Pattern, false; pattern != "/" && !found; pattern = filepath.Dir(pattern) {
			parent := mounts.Rule{Pattern: filepath.Dir(pattern)}
			for _, dir := range finder.Paths(parent) {
				if w.names.Add(dir, filepath.Base(pattern)) {
					_, found = parent.Literal()
				}
			}
		}
	}
}

// changed consumes the events so far.
func (w *watcher) changed() bool { return w == nil || w.names.Changed() }

func (w *watcher) close() {
	if w != nil {
		w.names.Close()
	}
}
