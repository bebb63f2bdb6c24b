package shellserver

import (
	"context"
	"io"
	"syscall"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/policy"
)

// These interfaces are all that this set calls of the engine and its parts.

// runner is part of engine.Engine.
type runner interface {
	Start(context.Context, engine.Request) (*jobs.Job, error)
	Send(context.Context, *jobs.Job, jobs.Input) error
	Signal(*jobs.Job, syscall.Signal) error
	Job(id string) *jobs.Job
	Workspace() string
	Config() engine.Config
	Policy() policy.Policy
	Err() error
	Authorize(context.Context, engine.Request) (backends.Receipt, error)
	Delegate(ctx context.Context, request engine.Request, where string, send func(backends.Receipt) error) (backends.Receipt, error)
	Rooted(root string) (profile string, err error)
}

// entries is part of record.History.
type history interface {
	Receipt(id string) (backends.Receipt, error)
	Record(id string) (store.Record, error)
	Jobs(store.Filter) ([]store.Record, int, error)
	Output(id, stream string, offset int64, limit int) (store.Chunk, error)
	OutputReader(id, stream string) (io.ReadCloser, error)
	DeleteOutput(id string) error
}
