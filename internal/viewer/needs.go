package viewer

import (
	"context"
	"io"

	"bulkhead/backends"
	"bulkhead/internal/alerts"
	"bulkhead/internal/authorize"
	"bulkhead/internal/changes"
	"bulkhead/internal/config"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/tracking"
	"bulkhead/internal/undo"
	"bulkhead/policy"
)

// These interfaces are all that the viewer calls of the engine and its parts.

// runner is part of engine.Engine.
type runner interface {
	Send(context.Context, *jobs.Job, jobs.Input) error
	StopJob(id, via string) error
	TakeOver(job *jobs.Job, via string) error
	HandBack(job *jobs.Job, via string)
	Survivors(context.Context) []string
	Grants() []engine.Granted
	Allow(engine.Allowing) ([]string, error)
	Revoke(engine.Allowing) ([]string, error)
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
	Replay(id string, cursor *store.Cursor, take func(store.Piece) error) error
}

// tracker is part of tracking.Tracker.
type tracker interface {
	Pending(paths ...string) ([]changes.Change, error)
	Diff(w io.Writer, paths ...string) error
	Apply(via string, paths ...string) (changes.Result, error)
	Merge(via string, paths ...string) ([]changes.Merged, error)
	Discard(via string, paths ...string) error
	JobChanges(context.Context, tracking.Selection) ([]changes.Change, error)
	JobDiff(context.Context, io.Writer, tracking.Selection) error
	Undo(ctx context.Context, via string, selection tracking.Selection, force bool) (undo.Result, error)
}

// auditLog is part of record.Log.
type auditLog interface {
	Dir() string
	Settings() (config.Audit, config.Alerts)
	Alerts() *alerts.Monitor
}

// questions is part of authorize.Questions.
type questions interface {
	List() ([]authorize.Question, <-chan struct{})
	Decide(ref string, answer authorize.Answer) error
}
