// Package tracking knows what commands do to one workspace. It owns the workspace's one watcher, which says what changed
// while each job ran (tracking.go), and the changes that are held for review (pending.go).
package tracking

import (
	"errors"
	"sync"

	"bulkhead/internal/audit"
	"bulkhead/internal/changes"
	"bulkhead/internal/config"
	"bulkhead/internal/watch"
	"bulkhead/policy"
)

// Config says which workspace to track.
type Config struct {
	// Starting is the policy that the server began with, and Current returns the one that the next command gets.
	Starting policy.Policy
	Current  func() policy.Policy
	Dirs     config.Dirs
	// Unusable, if set, is why there is no workspace.
	Unusable error
	// OneShot means that there will be one command, for which the workspace is not worth watching.
	OneShot bool
	// Audit records what a person does with pending changes.
	Audit func(audit.Record) error
	// FindJob fails for a job that is not in this workspace's history.
	FindJob func(id string) error
}

// Tracker is safe for concurrent use. It opens nothing until that is needed.
type Tracker struct {
	config Config

	// These are set once, by watching.
	watching sync.Once
	watcher  *watch.Tree
	blind    error // why there is no watcher
	first    watch.Mark

	mu    sync.Mutex
	area  *changes.Area
	spans map[string]*span
	order []string // of spans, oldest first
}

// span is when a job ran, by the watcher's record.
type span struct {
	from, to watch.Mark
	ended    bool
}

const keptSpans = 1024

// New returns a tracker, which the caller closes.
func New(c Config) *Tracker {
	return &Tracker{config: c, spans: map[string]*span{}}
}

// Close stops watching. What is pending stays.
func (t *Tracker) Close() {
	t.watching.Do(func() { t.blind = errors.New("the server has shut down") })
	if t.watcher != nil {
		_ = t.watcher.Close()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.area != nil {
		_ = t.area.Close()
	}
}

// Watcher returns the workspace's watcher, which it starts on first use, or nil.
func (t *Tracker) Watcher() *watch.Tree {
	t.watching.Do(func() {
		p := t.config.Starting
		switch {
		case t.config.OneShot || p.Access == policy.ReadOnly:
			t.blind = errors.New("commands cannot change this workspace")
		case p.Unconfined && policy.Beneath(t.config.Dirs.Home, p.Workspace):
			t.blind = errors.New("the workspace holds the whole home directory, which is too much to watch")
		default:
			t.watcher, t.blind = watch.Open(p.Workspace)
		}
		if t.blind == nil {
			t.first = t.watcher.Mark()
		}
	})
	return t.watcher
}

// JobStarts notes that a job is about to run.
func (t *Tracker) JobStarts(id string) {
	watcher := t.Watcher()
	if watcher == nil {
		return
	}
	from := watcher.Mark()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.spans[id] = &span{from: from}
	t.order = append(t.order, id)
	if len(t.order) > keptSpans {
		delete(t.spans, t.order[0])
		t.order = t.order[1:]
	}
}

// JobEnded notes that a job's process has ended.
func (t *Tracker) JobEnded(id string) {
	watcher := t.Watcher()
	if watcher == nil {
		return
	}
	to := watcher.Mark()
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.spans[id]; s != nil {
		s.to, s.ended = to, true
	}
}

// Observed returns what changed in the real workspace while a job ran or, with no job, since the server started.
func (t *Tracker) Observed(jobID string) (changes.Observed, error) {
	if t.config.Unusable != nil {
		return changes.Observed{}, t.config.Unusable
	}
	watcher := t.Watcher()
	during, known := t.spanOf(jobID)
	if !known {
		if err := t.config.FindJob(jobID); err != nil {
			return changes.Observed{}, err
		}
	}
	switch {
	case t.config.Starting.Access == policy.ReadOnly:
		return changes.Observed{}, nil
	case watcher == nil:
		return changes.Observed{Incomplete: []string{t.blind.Error()}}, nil
	case !known:
		return changes.Observed{Incomplete: []string{"this server has no record of the files that changed during that job"}}, nil
	case !during.ended:
		during.to = watcher.Mark()
	}
	return changes.Observe(watcher, during.from, during.to), nil
}

func (t *Tracker) spanOf(jobID string) (during span, known bool) {
	if jobID == "" {
		return span{from: t.first}, true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.spans[jobID]; s != nil {
		return *s, true
	}
	return span{}, false
}
