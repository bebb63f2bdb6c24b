package compat

import (
	"context"
	"math"
	"sync/atomic"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/record"
	"bulkhead/policy"
)

// Starter starts commands.
type Starter interface {
	Start(context.Context, engine.Request) (*jobs.Job, error)
}

// Outputs reads what is retained of jobs' output. The sets keep no copy of their own.
type Outputs interface {
	Output(id, stream string, offset int64, limit int) (store.Chunk, error)
}

// Retain sees to it that at least this many bytes are retained at each end of a stream, for a set that returns that many.
func Retain(c *engine.Config, bytes int) {
	quota := &c.Settings.Jobs.OutputPerJob.Bytes
	needed := policy.Size(2 * bytes)
	current := *quota
	if current == 0 {
		current = policy.Size(store.DefaultQuota().JobBytes)
	}
	if current < needed {
		*quota = needed
	}
}

// Counter counts the bytes that are written to it.
type Counter struct{ atomic.Int64 }

func (c *Counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

// Bound says how much output Run returns.
type Bound struct {
	Bytes int
	// Together applies Bytes to both streams at once, and stops a command that writes more. Otherwise each stream has that
	// much, and the command runs on.
	Together bool
}

// Collected is a command that has ended, with the start of its raw output.
type Collected struct {
	Receipt        backends.Receipt
	Stdout, Stderr string
	Omitted        [2]int64 // of stdout and of stderr
}

// Run starts a command, and waits for it to end. If ctx ends first, it stops the command.
func Run(ctx context.Context, starter Starter, outputs Outputs, request engine.Request, bound Bound) (Collected, error) {
	var written Counter
	request.Stdout = &written
	request.Stderr = &written
	job, err := starter.Start(ctx, request)
	if err != nil {
		return Collected{}, err
	}
	tooMuch := func() bool { return bound.Together && written.Load() > int64(bound.Bytes) }
	if job.Await(ctx, math.MaxInt64, tooMuch) {
		job.Stop(jobs.Killed, 0)
		<-job.Done()
	}
	if !job.Ended() {
		job.Abandon()
	}

	result := Collected{Receipt: job.Receipt()}
	result.Stdout, result.Omitted[0], err = Head(outputs, job.ID, record.Stdout, bound.Bytes)
	if err != nil {
		return result, err
	}
	room := bound.Bytes
	if bound.Together {
		room -= len(result.Stdout)
	}
	result.Stderr, result.Omitted[1], err = Head(outputs, job.ID, record.Stderr, room)
	return result, err
}
