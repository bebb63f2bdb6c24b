package engine

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/authorize"
	"bulkhead/internal/denials"
	"bulkhead/internal/jobs"
	"bulkhead/internal/notice"
	"bulkhead/internal/rules"
)

// This file takes the tool calls of an agent that runs as one job through the steps that need no process of ours. The agent
// reports them from inside the sandbox, so they are untrusted. A call that it keeps quiet about is confined all the same.

// Call is an agent's use of one of its own tools.
type Call struct {
	// Label is what records and `undo --list` show.
	Label string
	// Command is shell text, if the tool runs that, and Dir is where.
	Command, Dir string
}

var errJobEnded = errors.New("the agent's job has ended")

// BeginCall judges a call, records it and takes a checkpoint. After an error it must not go ahead.
func (e *Engine) BeginCall(ctx context.Context, job *jobs.Job, call Call) error {
	c := e.table.find(job.ID)
	if c == nil {
		return errJobEnded
	}
	record := audit.Record{Kind: audit.KindCall, JobID: job.ID, Command: e.label(c, call.Label), Profile: c.receipt.Profile}
	if err := e.authorizeCall(ctx, c, call); err != nil {
		record.Reason = err.Error()
		record.Details = map[string]any{"refused": true}
		return errors.Join(err, e.Log.Append(record))
	}
	if err := e.Log.Append(record); err != nil {
		return err
	}
	e.split(ctx, c, record.Command)
	return nil
}

func (e *Engine) authorizeCall(ctx context.Context, c *command, call Call) error {
	if call.Command == "" || c.profile.judge.AllowsAll() {
		return nil
	}
	judged := authorize.Command{JobID: c.job.ID, Text: call.Command, Dir: c.dirOf(call), Secrets: c.entry.Secrets(), Caller: c.Caller}
	judged.Risk = string(rules.Assess(rules.Command{Text: call.Command, Dir: e.Workspace(), Home: e.config.Dirs.Home}).Risk)
	_, err := e.authorizer.Authorize(ctx, c.profile.judge, c.sandbox.Terms().Policy, judged)
	return err
}

func (c *command) dirOf(call Call) string {
	if filepath.IsAbs(call.Dir) {
		return filepath.Clean(call.Dir)
	}
	return filepath.Join(cmp.Or(c.receipt.Cwd, c.receipt.Workspace), call.Dir)
}

// EndCall repairs what a call has written for the host to obey, and finds the denials that its errors point to.
func (e *Engine) EndCall(job *jobs.Job, call Call, errorText string) {
	c := e.table.find(job.ID)
	if c == nil {
		return
	}
	c.sandbox.Settle()
	ran := denials.Command{Text: call.Command, Dir: c.dirOf(call), Home: e.config.Dirs.Home, Reached: job.Receipt().HostsReached}
	e.Deny(job, c.sandbox.Terms().Explainer.Infer(ran, errorText)...)
}

// Rest takes a checkpoint, and says that what changes from now until the next call is not the agent's.
func (e *Engine) Rest(ctx context.Context, job *jobs.Job) {
	if c := e.table.find(job.ID); c != nil {
		e.split(ctx, c, "")
	}
}

func (e *Engine) split(ctx context.Context, c *command, label string) {
	if !e.takesCheckpoints(c.profile) {
		return
	}
	if err := e.Changes.SplitJob(ctx, c.job.ID, label); err != nil && !c.job.Ended() {
		notice.Tell(c.job, "no checkpoint could be taken for a tool call, so it cannot be undone alone: "+err.Error())
	}
}

// Deny adds denials to a running job's receipt.
func (e *Engine) Deny(job *jobs.Job, found ...backends.Denial) {
	if c := e.table.find(job.ID); c != nil && len(found) > 0 {
		job.Amend(func(receipt *backends.Receipt) { c.sandbox.AddDenials(receipt, found...) })
		e.table.announce()
	}
}

// ExplainerOf returns what answers for a job's sandbox as it is now, or nil for a job that ended long ago.
func (e *Engine) ExplainerOf(job *jobs.Job) *denials.Explainer {
	if c := e.table.find(job.ID); c != nil {
		return c.sandbox.Terms().Explainer
	}
	return nil
}
