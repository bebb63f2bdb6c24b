package engine

import (
	"context"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/authorize"
	"bulkhead/internal/jobs"
	"bulkhead/policy"
)

// This file is for commands that the engine authorizes and does not start itself.

// Authorize does all that Start does before it opens a sandbox, for a command that is to be typed into a running shell.
func (e *Engine) Authorize(ctx context.Context, request Request) (backends.Receipt, error) {
	c := e.newCommand(request)
	if err := e.authorize(ctx, c); err != nil {
		return c.receipt, e.refuse(c, err)
	}
	return c.receipt, nil
}

// Delegate authorizes a command, and then has send hand it to the executor at where. The audit log and history show
// that it left; how it ends is the executor's to tell.
func (e *Engine) Delegate(ctx context.Context, request Request, where string, send func(permitted backends.Receipt) error) (backends.Receipt, error) {
	c := e.newCommand(request)
	c.receipt.Notices = []string{"the command was handed to the executor at " + where}
	err := e.authorize(ctx, c)
	if err == nil {
		err = c.entry.Start(c.receipt)
	}
	if err == nil {
		err = send(c.receipt)
	}
	if err != nil {
		return c.receipt, e.refuse(c, err)
	}
	c.receipt.Ended = time.Now()
	c.receipt.Outcome = backends.Outcome{Status: jobs.Exited, Reason: jobs.Detached}
	c.entry.End(c.receipt, nil)
	return c.receipt, nil
}

// Demands reports whether these rules, or the evaluator, call for the question that a request has led to.
func (e *Engine) Demands(stated policy.Rules, request Request, question authorize.Request) bool {
	return e.authorizer.Demands(stated, e.Policy(), request.toJudge(), question)
}
