package jobs

import (
	"bytes"
	"io"
	"sync"

	"bulkhead/internal/sandboxinit/wire"
)

// A relay asks the sandbox to hold its stream from holdAt bytes of backlog. Past blockAt, which only an init that ignores
// the request can reach, it makes the whole sandbox wait.
const (
	holdAt  = 1 << 20
	blockAt = 256 << 20
)

// Relay passes one stream of a job's output to a writer that may be slow. A writer in Options.Writers that blocks stops
// the output of every job in the sandbox. Behind a Relay, it makes only its own job wait.
type Relay struct {
	writer io.Writer
	stream wire.Kind
	done   chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	backlog [][]byte
	size    int
	holding bool  // the sandbox has been asked to hold the stream
	ended   bool  // nothing more is taken
	err     error // of the writer
}

// NewRelay returns a relay for wire.Stdout or wire.Stderr. It passes nothing on until Run.
func NewRelay(stream wire.Kind, writer io.Writer) *Relay {
	r := &Relay{writer: writer, stream: stream, done: make(chan struct{})}
	r.changed.L = &r.mu
	return r
}

// Write queues output. Once the writer has failed it fails too, which closes the stream for the job.
func (r *Relay) Write(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// Waiting until the request to hold is on its way keeps a quick job from outrunning it.
	for !r.ended && (r.size >= blockAt || (r.size >= holdAt && !r.holding)) {
		r.changed.Wait()
	}
	if !r.ended && len(data) > 0 {
		r.backlog = append(r.backlog, bytes.Clone(data))
		r.size += len(data)
		r.changed.Broadcast()
	}
	return len(data), r.err
}

// Run passes the output on in the background, until End and the last of it.
func (r *Relay) Run(job *Job) {
	go r.regulate(job)
	go func() {
		defer close(r.done)
		for chunk := r.next(); chunk != nil; chunk = r.next() {
			_, err := r.writer.Write(chunk)
			r.wrote(len(chunk), err)
		}
	}()
}

// next waits for a chunk, and returns nil after the last.
func (r *Relay) next() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.backlog) == 0 && !r.ended {
		r.changed.Wait()
	}
	if len(r.backlog) == 0 {
		return nil
	}
	chunk := r.backlog[0]
	r.backlog[0] = nil
	r.backlog = r.backlog[1:]
	return chunk
}

func (r *Relay) wrote(size int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.size -= size
	if err != nil {
		r.err = err
		r.ended = true
		r.backlog = nil
	}
	r.changed.Broadcast()
}

// regulate holds the stream whenever the backlog is large, until it is small again.
func (r *Relay) regulate(job *Job) {
	for r.await(func() bool { return r.size >= holdAt }) {
		job.process.Hold(r.stream)
		r.setHolding(true)
		r.await(func() bool { return r.size <= holdAt/2 })
		r.setHolding(false)
		job.process.Flow(r.stream)
	}
}

func (r *Relay) setHolding(holding bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holding = holding
	r.changed.Broadcast()
}

// await reports true once holds does, or false once the relay has ended.
func (r *Relay) await(holds func() bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for !holds() && !r.ended {
		r.changed.Wait()
	}
	return !r.ended
}

// End drops all output that comes from now on, as from children that the job left behind. It returns a channel that is
// closed once the rest has been written.
func (r *Relay) End() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	r.changed.Broadcast()
	return r.done
}

// Err returns the writer's failure, if any.
func (r *Relay) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}
