package viewer

import (
	"context"
	"io"
	"syscall"

	"bulkhead/backends"
	"bulkhead/internal/alerts"
	"bulkhead/internal/authorize"
	"bulkhead/internal/changes"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/policy"
)

// These interfaces are all that the viewer calls of the engine and its parts.

// runner is part of engine.Engine.
type runner interface {
	Send(context.Context, *jobs.Job, jobs.Input) error
	Signal(*jobs.Job, syscall.Signal)
	Job(id string) *jobs.Job
	Workspace() string
	Config() engine.Config
	Policy() policy.Policy
	Changed() <-chan struct{}
}

// history is part of record.History.
type history interface {
	Receipt(id string) (backends.Receipt, error)
	Record(id string) (store.Record, error)
	Jobs(store.Filter) ([]store.Record, int, error)
	Output(id, stream string, offset int64, limit int) (store.Chunk, error)
}

// tracker is part of tracking.Tracker.
type tracker interface {
	Pending(paths ...string) ([]changes.Change, error)
	Diff(w io.Writer, paths ...string) error
	Apply(via string, paths ...string) (changes.Result, error)
	Discard(via string, paths ...string) error
}

// auditLog is part of record.Log.
type auditLog interface {
	Dir() string
	Alerts() *alerts.Monitor
}

// questions is part of authorize.Questions.
type questions interface {
	List() ([]authorize.Question, <-chan struct{})
	Decide(ref string, answer authorize.Answer) error
}
