package executor

import (
	"context"
	"syscall"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
)

// These interfaces are all that the executor calls of the engine and its parts.

// runner is part of engine.Engine.
type runner interface {
	Start(context.Context, engine.Request) (*jobs.Job, error)
	Signal(*jobs.Job, syscall.Signal) error
	Job(id string) *jobs.Job
	Workspace() string
}

// history is part of record.History.
type history interface {
	Receipt(id string) (backends.Receipt, error)
	Record(id string) (store.Record, error)
	Output(id, stream string, offset int64, limit int) (store.Chunk, error)
}
