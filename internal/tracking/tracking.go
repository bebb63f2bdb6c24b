// Package tracking knows what commands do to one workspace. It owns the workspace's one watcher, which says what changed
// while each job ran (tracking.go), the checkpoints (checkpoints.go and undo.go), and the pending changes (pending.go).
package tracking

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/audit"
	"bulkhead/internal/changes"
	"bulkhead/internal/config"
	"bulkhead/internal/undo"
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
	// FindJob returns when a job started, and fails for one that is not in this workspace's history.
	FindJob func(id string) (started time.Time, err error)

	// Records is the directory that holds the checkpoints, and Limits bound them.
	Records string
	Limits  undo.Limits
	// MakeRoom frees some of a full disk, and reports whether it could.
	MakeRoom func() bool
	// Writable reports whether the next command can change the workspace itself.
	Writable func() bool
}

// Tracker is safe for concurrent use. It opens nothing until that is needed.
type Tracker struct {
	config Config
	made   time.Time

	// These are set once, by watching.
	watching sync.Once
	watcher  *watch.Tree
	blind    error // why there is no watcher
	first    watch.Mark

	// These are set once, by opening.
	opening   sync.Once
	store     *undo.Store
	noStore   error
	preparing sync.WaitGroup
	progress  atomic.Pointer[func(doneBytes, totalBytes int64)]

	dotenv dotenv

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

var errShutDown = errors.New("the server has shut down")

// New returns a tracker, which the caller closes.
func New(c Config) *Tracker {
	return &Tracker{config: c, made: time.Now(), spans: map[string]*span{}}
}

// Close stops watching. What is pending stays.
func (t *Tracker) Close() {
	t.preparing.Wait()
	t.opening.Do(func() { t.noStore = errShutDown })
	if t.store != nil {
		t.store.Close()
	}
	t.watching.Do(func() { t.blind = errShutDown })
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

// JobEnded notes that a job's process has ended, and takes its closing checkpoint. It returns a notice for the job, or "".
func (t *Tracker) JobEnded(id string) (notice string) {
	t.endSpan(id)
	return t.endCheckpoint(id)
}

func (t *Tracker) endSpan(id string) {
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
		if _, err := t.config.FindJob(jobID); err != nil {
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
