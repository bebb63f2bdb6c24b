package engine

import (
	"context"
	"fmt"
	"time"

	"bulkhead/internal/audit"
	"bulkhead/internal/tracking"
	"bulkhead/internal/undo"
	"bulkhead/policy"
)

// This file decides which commands get a checkpoint. Package tracking takes them.

// takesCheckpoints reports whether a profile's commands can change the workspace in a way that undo is to cover.
func (e *Engine) takesCheckpoints(p *profile) bool {
	stated := p.pool.Policy()
	return stated.Undo && stated.Workspace == e.Workspace() && e.writesDirectly(p)
}

func (e *Engine) writesDirectly(p *profile) bool {
	stated := p.pool.Policy()
	if e.sandboxes.IsRemote(stated) {
		return false
	}
	return stated.Access == policy.ReadWrite || (len(stated.Write) > 0 && tracking.WritesDirectly(p.pool.Fitted()))
}

func (e *Engine) writable() bool {
	operators, err := e.profile(operatorsProfile)
	return err == nil && e.writesDirectly(operators)
}

// checkpoint keeps the workspace as it is before a command, and returns a notice if it could not.
func (e *Engine) checkpoint(ctx context.Context, c *command) (notice string) {
	if !e.takesCheckpoints(c.profile) {
		return ""
	}
	return e.Changes.Checkpoint(ctx, c.receipt.ID, e.label(c, c.receipt.Command))
}

// label is how `undo --list` shows a command.
func (e *Engine) label(c *command, text string) string {
	const longest = 2000
	return fmt.Sprintf("%.*s", longest, e.Log.Redact(audit.Redactor{}.With(c.entry.Secrets()).Text(text)))
}

func (e *Engine) jobStart(id string) (time.Time, error) {
	if e.History == nil {
		return time.Time{}, undo.ErrUnknownJob
	}
	saved, err := e.History.Record(id)
	return saved.Started, err
}
