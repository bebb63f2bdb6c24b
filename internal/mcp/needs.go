package mcp

import (
	"context"
	"io"
	"syscall"

	"bulkhead/backends"
	"bulkhead/internal/changes"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/jobs/text"
	"bulkhead/internal/tracking"
	"bulkhead/internal/undo"
)

// These interfaces are all that the default tools call of the engine and its parts.

// runner is part of engine.Engine.
type runner interface {
	Start(context.Context, engine.Request) (*jobs.Job, error)
	Send(context.Context, *jobs.Job, jobs.Input) error
	Signal(*jobs.Job, syscall.Signal) error
	Job(id string) *jobs.Job
	Take(job *jobs.Job, maxBytes, maxLines int) jobs.Reply
	Info(context.Context) (engine.Info, error)
	Reviewing() bool
	Holds(profile string) bool
	Workspace() string
	Config() engine.Config
}

// history is part of record.History.
type history interface {
	Receipt(id string) (backends.Receipt, error)
	Jobs(store.Filter) ([]store.Record, int, error)
	Output(id, stream string, offset int64, limit int) (store.Chunk, error)
	FollowOutput(id, stream string) (io.ReadCloser, error)
	Grep(ctx context.Context, id, stream string, pattern *text.Pattern, offset int64, maxBytes int) ([]store.Match, int64, error)
}

// tracker is part of tracking.Tracker.
type tracker interface {
	Pending(paths ...string) ([]changes.Change, error)
	Observed(jobID string) (changes.Observed, error)
	Area() (*changes.Area, error)
	Masked(out io.Writer, write func(io.Writer) error) (names []string, err error)
	JobDiff(context.Context, io.Writer, tracking.Selection) error
	UndoForModel(context.Context, tracking.Selection) (undo.Result, error)
}
