package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/authorize"
	"bulkhead/internal/jobs"
	"bulkhead/internal/logging"
	"bulkhead/internal/notice"
	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// Refused is the error of Start. Nothing ran, and the receipt says why.
type Refused struct {
	*backends.Refusal
	Receipt backends.Receipt
}

func (r *Refused) Unwrap() error { return r.Refusal }

// refuse records that a command did not start, and returns the error for its caller.
func (e *Engine) refuse(c *command, err error) error {
	c.closeStdin()
	if _, suspended := errors.AsType[*authorize.Suspended](err); suspended { // it will be sent again
		return err
	}
	refusal := backends.AsRefusal(err)
	receipt := c.receipt
	receipt.Ended = time.Now()
	receipt.Outcome = backends.Outcome{Status: jobs.Refused, Refusal: refusal}
	receipt.Enforced = map[policy.Guarantee]string{}
	receipt.Missing = map[policy.Guarantee]string{}
	for _, g := range policy.Guarantees() {
		receipt.Missing[g] = cmp.Or(refusal.Missing[g], "nothing ran")
	}
	if receipt.PolicyDigest == "" {
		receipt.PolicyDigest = e.config.Policy.Digest()
	}
	if e.config.OneShot && c.profile != nil { // no later job could be told
		receipt.Notices = notice.Add(receipt.Notices, c.profile.pool.Notices.Take()...)
	}
	e.logger().Log(context.Background(), logging.Notice, "a command was refused", logging.LoggerKey, "engine", "job", receipt.ID, "code", refusal.Code)
	c.entry.End(receipt, nil)
	e.table.announce()
	return &Refused{Refusal: refusal, Receipt: receipt}
}

// explainStartFailure turns the init's failure to start a process into a refusal. It returns any other err as it is.
func (e *Engine) explainStartFailure(c *command, err error) error {
	if errors.Is(err, sandboxinit.ErrLost) {
		return backends.Refuse("sandbox_lost", "check whether the command had any effect, then send it again",
			"the sandbox ended while the command was starting")
	}
	failure, ok := errors.AsType[*wire.Failure](err)
	if !ok || c.sandbox == nil {
		return err
	}
	refusal := &backends.Refusal{Code: failure.Code, Message: failure.Message}
	switch {
	case failure.Code == wire.BadDir && c.Stateful && !c.profile.narrowed && c.Cwd == "":
		e.stateFor(c.sandbox, c.Request).Chdir("")
		refusal.Fix = "send the command again; it will start in the workspace"
	case failure.Code == wire.BadDir:
		refusal.Fix = "give a directory that exists inside the sandbox, such as " + c.sandbox.Policy.Dir()
	case failure.Code == wire.NotFound && !platform.Linux:
		refusal.Fix = "check the name and PATH; for a command that is built into the shell, give shell text"
	case failure.Code == wire.NotFound:
		refusal.Fix = "check the name; a program outside the workspace and PATH needs --read"
	case failure.Code == wire.NotExecutable:
		refusal.Fix = "check that it is an executable file"
	case failure.Code == wire.Unsupported:
		refusal.Fix = failure.Fix
	default:
		return err
	}
	return refusal
}
