package engine

import (
	"maps"
	"slices"
	"sync"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
	"bulkhead/internal/sandbox"
)

// jobTable bounds the number of running jobs, and finds them by id. A command that is admitted either leaves unstarted,
// or is added, finishes and is done.
type jobTable struct {
	maxRunning int
	admitted   sync.WaitGroup
	closing    chan struct{} // closed by close

	mu       sync.Mutex
	byID     map[string]*command
	finished []*jobs.Job // oldest first
	counts   Load
	changed  chan struct{} // nil until someone waits for a change
	draining bool          // no more are admitted
	closed   bool
}

// Finished jobs stay in memory for a while, for their unread output. Those whose children live on stay longer, so that
// the children can still be stopped.
const (
	keepFinished  = 32
	keepUndrained = 256
)

func newJobTable(maxRunning int) *jobTable {
	return &jobTable{maxRunning: maxRunning, closing: make(chan struct{}), byID: map[string]*command{}}
}

// admit takes one of the places for running jobs.
func (t *jobTable) admit() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.draining {
		t.counts.Refused++
		return sandbox.ErrClosed
	}
	if t.counts.Running >= t.maxRunning {
		t.counts.Refused++
		const fix = "stop one that you no longer need, or raise max_running under [jobs] in config.toml"
		return backends.Refuse("too_many_jobs", fix, "the limit of %d running jobs is reached", t.maxRunning)
	}
	t.counts.Running++
	t.admitted.Add(1)
	return nil
}

// leaveUnstarted gives back the place of a command that did not start.
func (t *jobTable) leaveUnstarted() {
	defer t.done()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts.Running--
	t.counts.Refused++
	t.notify()
}

func (t *jobTable) add(c *command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[c.job.ID] = c
	t.notify()
}

// finish gives back the place of a job that has ended.
func (t *jobTable) finish(job *jobs.Job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts.Running--
	t.counts.Ended++
	t.finished = append(t.finished, job)
	t.forgetOne()
	t.notify()
}

func (t *jobTable) forgetOne() {
	extra := len(t.finished) - keepFinished
	if extra <= 0 {
		return
	}
	i := slices.IndexFunc(t.finished[:extra], func(job *jobs.Job) bool { return extra > keepUndrained || job.State().Drained })
	if i >= 0 {
		delete(t.byID, t.finished[i].ID)
		t.finished = slices.Delete(t.finished, i, i+1)
	}
}

// done says that nothing more will be recorded of an admitted command, and wait returns once that is so of all.
func (t *jobTable) done() { t.admitted.Done() }
func (t *jobTable) wait() { t.admitted.Wait() }

func (t *jobTable) find(id string) *command {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

func (t *jobTable) all() []*command {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.byID))
}

func (t *jobTable) load() Load {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts
}

func (t *jobTable) admitNoMore() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.draining = true
}

// close admits no more, and reports whether this is its first call.
func (t *jobTable) close() (first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return false
	}
	t.closed = true
	t.draining = true
	close(t.closing)
	return true
}

func (t *jobTable) nextChange() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	return t.changed
}

// announce wakes those who wait for a change.
func (t *jobTable) announce() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.notify()
}

// notify is announce with t.mu held.
func (t *jobTable) notify() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}
