package engine

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"syscall"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
	"bulkhead/internal/notice"
)

// This file holds what a front end can do with jobs between their start and their end.

// Job returns a job of this server's that is running or has ended lately, or nil.
func (e *Engine) Job(id string) *jobs.Job {
	if c := e.table.find(id); c != nil {
		return c.job
	}
	return nil
}

// Running returns the receipts of the jobs that are running, oldest first.
func (e *Engine) Running() (receipts []backends.Receipt) {
	for _, c := range e.table.all() {
		if !c.job.Ended() {
			receipts = append(receipts, c.job.Receipt())
		}
	}
	slices.SortFunc(receipts, func(a, b backends.Receipt) int { return a.Started.Compare(b.Started) })
	return receipts
}

// Changed returns a channel that is closed when a job next starts, ends or is refused.
func (e *Engine) Changed() <-chan struct{} { return e.table.nextChange() }

// Settle repairs what a running job has written for the host to obey. It comes before any reply about the job.
func (e *Engine) Settle(job *jobs.Job) {
	if c := e.table.find(job.ID); c != nil && !job.Ended() {
		c.sandbox.Settle()
	}
}

// Take is job.Take, with the denials that a running job's new output points to.
func (e *Engine) Take(job *jobs.Job, maxBytes, maxLines int) jobs.Reply {
	e.Settle(job)
	reply := job.Take(maxBytes, maxLines)
	if c := e.table.find(job.ID); c != nil && reply.Receipt.Outcome.Status == jobs.Running {
		if c.turn != nil {
			c.turn.Background()
		}
		found := e.inferDenials(c, reply.Stdout, reply.Stderr, nil)
		job.Amend(func(receipt *backends.Receipt) { c.sandbox.AddDenials(receipt, found...) })
	}
	reply.Denials = job.TakeDenials()
	return reply
}

// Send records input, and then sends it to a job.
func (e *Engine) Send(ctx context.Context, job *jobs.Job, in jobs.Input) error {
	c := e.table.find(job.ID)
	if c == nil { // it ended long ago, and takes nothing
		return job.Send(ctx, in)
	}
	in.Record = func(data []byte, secret bool) error { return c.entry.Input(in, data, secret) }
	if in.Close && len(in.Data)+len(in.Keys) == 0 { // the job tells only of data
		if err := in.Record(nil, false); err != nil {
			return err
		}
	}
	return job.Send(ctx, in)
}

// Signal interrupts a job's foreground process group, or with SIGTERM or SIGKILL ends its whole tree. It fails only
// while a person has the terminal, and never for SIGKILL.
func (e *Engine) Signal(job *jobs.Job, signal syscall.Signal) error {
	if err := job.CheckNotTakenOver(); err != nil && signal != syscall.SIGKILL {
		return err
	}
	e.Log.Signal(job.ID, signalName(signal))
	switch signal {
	case syscall.SIGTERM:
		job.Stop(jobs.Killed, jobs.Grace)
	case syscall.SIGKILL:
		job.Stop(jobs.Killed, 0)
	default:
		job.Signal(signal)
	}
	return nil
}

// Load counts the engine's work.
type Load struct {
	Running, Sandboxes int
	Ended, Refused     int64 // since the engine started
}

// Load returns the counts as they stand.
func (e *Engine) Load() Load {
	load := e.table.load()
	load.Sandboxes = len(e.sandboxes.Open())
	return load
}

// Drain refuses new commands from now on, and returns once the running ones have ended. Those left when ctx ends are
// stopped. Unlike Close it leaves the records open, so that callers can still be told how their jobs ended.
func (e *Engine) Drain(ctx context.Context) {
	e.table.admitNoMore()
	for changed := e.Changed(); e.Load().Running > 0; changed = e.Changed() {
		select {
		case <-changed:
		case <-ctx.Done():
			e.stopAll()
			return
		}
	}
}

func (e *Engine) stopAll() {
	var stopping sync.WaitGroup
	for _, c := range e.table.all() {
		if c.sandbox.Detached() {
			continue
		}
		stopping.Go(func() {
			if !c.job.Ended() {
				notice.Tell(c.job, "Bulkhead shut down while the job was running")
			}
			c.job.Stop(jobs.Cancelled, jobs.Grace)
			<-c.job.Done()
		})
	}
	stopping.Wait()
}

// watchedInput puts a failure to read a job's input in its receipt, since the job itself sees only an ordinary end.
type watchedInput struct {
	io.Reader
	job *jobs.Job
}

func (w watchedInput) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		notice.Tell(w.job, "stdin was cut short: "+err.Error())
	}
	return n, err
}

func (w watchedInput) Close() error {
	if closer, ok := w.Reader.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
