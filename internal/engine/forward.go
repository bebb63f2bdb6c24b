package engine

import (
	"context"
	"io"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/alerts"
	"bulkhead/internal/audit"
	"bulkhead/internal/authorize"
	"bulkhead/internal/changes"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/jobs/text"
	"bulkhead/internal/record"
	"bulkhead/internal/sandbox"
)

//nolint:revive // these only forward to the engine's parts
type (
	Caller    = authorize.Caller
	Ask       = authorize.Ask
	Answer    = authorize.Answer
	Suspended = authorize.Suspended
	Finding   = sandbox.Finding
)

const (
	Stdout = record.Stdout
	Stderr = record.Stderr
)

var (
	AsRefusal     = backends.AsRefusal
	CheckPlatform = launch.CheckPlatform
)

func (e *Engine) Attend() func()                                   { return e.Questions.Attend() }
func (e *Engine) Pending() ([]authorize.Question, <-chan struct{}) { return e.Questions.List() }
func (e *Engine) Decide(ref string, a Answer) error                { return e.Questions.Decide(ref, a) }
func (e *Engine) Observed(id string) (changes.Observed, error)     { return e.Changes.Observed(id) }
func (e *Engine) Area() (*changes.Area, error)                     { return e.Changes.Area() }
func (e *Engine) PendingChanges(p ...string) ([]changes.Change, error) {
	return e.Changes.Pending(p...)
}
func (e *Engine) Apply(via string, p ...string) (changes.Result, error) {
	return e.Changes.Apply(via, p...)
}
func (e *Engine) Discard(via string, p ...string) error            { return e.Changes.Discard(via, p...) }
func (e *Engine) Jobs(f store.Filter) ([]store.Record, int, error) { return e.History.Jobs(f) }
func (e *Engine) Record(id string) (store.Record, error)           { return e.History.Record(id) }
func (e *Engine) Receipt(id string) (backends.Receipt, error)      { return e.History.Receipt(id) }
func (e *Engine) DeleteOutput(id string) error                     { return e.History.DeleteOutput(id) }
func (e *Engine) FollowOutput(id, stream string) (io.ReadCloser, error) {
	return e.History.FollowOutput(id, stream)
}
func (e *Engine) OutputReader(id, stream string) (io.ReadCloser, error) {
	return e.History.OutputReader(id, stream)
}
func (e *Engine) AuditDir() string           { return e.Log.Dir() }
func (e *Engine) Session() string            { return e.Log.ServerID() }
func (e *Engine) Alerts() *alerts.Monitor    { return e.Log.Alerts() }
func (e *Engine) Audit(r audit.Record) error { return e.Log.Append(r) }

func (e *Engine) Output(id, stream string, offset int64, limit int) (store.Chunk, error) {
	return e.History.Output(id, stream, offset, limit)
}

func (e *Engine) Grep(ctx context.Context, id, stream string, pattern *text.Pattern, offset int64, maxBytes int) ([]store.Match, int64, error) {
	return e.History.Grep(ctx, id, stream, pattern, offset, maxBytes)
}
