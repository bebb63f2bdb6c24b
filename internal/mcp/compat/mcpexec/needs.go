package mcpexec

import (
	"context"
	"syscall"

	"bulkhead/backends"
	"bulkhead/internal/alerts"
	"bulkhead/internal/audit"
	"bulkhead/internal/authorize"
	"bulkhead/internal/changes"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/sandbox"
	"bulkhead/internal/shell"
	"bulkhead/policy"
)

// These interfaces are all that this set calls of the engine and its parts.

// runner is part of engine.Engine.
type runner interface {
	Start(context.Context, engine.Request) (*jobs.Job, error)
	Send(context.Context, *jobs.Job, jobs.Input) error
	Signal(*jobs.Job, syscall.Signal) error
	Info(context.Context) (engine.Info, error)
	Survey(context.Context) ([]sandbox.Finding, error)
	Reviewing() bool
	Workspace() string
	Config() engine.Config
	Policy() policy.Policy
	Err() error
	Authorize(context.Context, engine.Request) (backends.Receipt, error)
	Demands(policy.Rules, engine.Request, authorize.Request) bool
	Reconfigure(context.Context, engine.Change) error
	Shell() *shell.State
}

// history is part of record.History.
type history interface {
	Jobs(store.Filter) ([]store.Record, int, error)
	Output(id, stream string, offset int64, limit int) (store.Chunk, error)
}

// tracker is part of tracking.Tracker.
type tracker interface {
	Pending(paths ...string) ([]changes.Change, error)
	Observed(jobID string) (changes.Observed, error)
}

// auditLog is part of record.Log.
type auditLog interface {
	Dir() string
	Alerts() *alerts.Monitor
	Append(audit.Record) error
	ServerID() string
	Redact(text string) string
}

// questions is part of authorize.Questions.
type questions interface {
	Attach(ref string, value any)
	Attachments() []authorize.Attached
	Detach(ref string) any
}
