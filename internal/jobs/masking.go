package jobs

import (
	"sync"
	"time"

	"bulkhead/internal/mask"
)

// Masking keeps secrets out of all that is read or kept of a job's output.
type Masking struct {
	// Secrets returns what to mask by now. It is asked again as output comes, since a command may write a secret and then show it.
	Secrets func() *mask.Set
	// Masked is called when the first secret is masked.
	Masked func(*Job)
}

// askAgainAfter spares a flood of output a look at the secrets for each of its pieces.
const askAgainAfter = time.Millisecond

// masker stands between a process and its job.
type masker struct {
	Masking
	mu      sync.Mutex // held while output is delivered, so that what was held back keeps its place
	streams [2]mask.Stream
	asked   time.Time
}

func newMasker(job *Job, masking Masking) *masker {
	m := &masker{Masking: masking}
	tell := sync.OnceFunc(func() { masking.Masked(job) })
	for i := range m.streams {
		m.streams[i] = mask.Stream{Colours: true, Found: func(string) { tell() }}
	}
	return m
}

// Output implements sandboxinit.Sink.
func (j *Job) Output(stderr bool, data []byte) {
	j.writeTo(&j.options.Unmasked, stderr, data)
	m := j.masker
	if m == nil {
		j.deliver(stderr, data)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.asked) > askAgainAfter {
		secrets := m.Secrets()
		m.streams[0].Set, m.streams[1].Set = secrets, secrets
		m.asked = time.Now()
	}
	if shown := m.streams[streamOf(stderr)].Next(data); len(shown) > 0 {
		j.deliver(stderr, shown)
	}
}

// FlushOutput delivers what was held back because it looked like the start of a secret. Call it when the process has ended.
func (j *Job) FlushOutput() {
	m := j.masker
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range m.streams {
		if shown := m.streams[i].Flush(); len(shown) > 0 {
			j.deliver(i == 1, shown)
		}
	}
}
