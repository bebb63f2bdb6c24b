package engine

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/denials"
	"bulkhead/internal/jobs"
	"bulkhead/internal/logging"
	"bulkhead/internal/notice"
	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/shell"
)

// supervise owns a job from its start until its end is recorded.
func (e *Engine) supervise(c *command) {
	defer e.table.done()
	platform.GrowStack()
	e.enforceDeadlines(c)
	if c.sandbox.Detached() && e.outlivesEngine(c) {
		return
	}
	exit, lost := c.process.Wait()
	ended := time.Now()
	c.job.FlushOutput()
	ending := c.sandbox.Leave(c.job)
	notice.Tell(c.job, e.Changes.JobEnded(c.job.ID))

	usage, limitsMet := c.process.Usage(exit, c.sandbox.Limits)
	stopReason := c.job.State().StopReason
	outcome := outcomeOf(exit, stopReason)
	if slices.ContainsFunc(limitsMet, func(d backends.Denial) bool { return d.Kind == "memory" }) {
		outcome.Reason = jobs.OOM
	}
	// Closing a sandbox kills its processes, and their exits may or may not get out before it goes.
	killedWithSandbox := exit.Signal == killed.Signal && !c.sandbox.SingleUse() && !c.sandbox.Alive()
	if lost != nil || killedWithSandbox {
		outcome = outcomeOf(killed, cmp.Or(stopReason, ending.Reason))
		notice.Tell(c.job, ending.Notice)
	}
	cwd := c.launch.Before.Dir
	if c.turn != nil && outcome.Reason == jobs.Exit && len(exit.State) > 0 {
		cwd = c.keepShellState(exit.State)
		defer e.prestartShells(c.sandbox, 1) // the one that is waiting may now be the wrong one
	}

	receipt := c.job.Receipt()
	receipt.Ended = ended
	receipt.Outcome = outcome
	receipt.Usage = usage
	stdout, stderr := c.entry.Captured()
	if e.config.Resident != nil { // its output is a conversation, which quotes errors
		stdout = ""
	}
	c.sandbox.AddDenials(&receipt, append(limitsMet, e.inferDenials(c, stdout, stderr, outcome.ExitCode)...)...)
	c.entry.End(receipt, c.job)
	e.logger().Info("a command ended", logging.LoggerKey, "engine", "job", receipt.ID, "exit_code", *outcome.ExitCode, "reason", outcome.Reason)

	c.releaseSandbox()
	e.table.finish(c.job)
	c.job.Finish(receipt, cwd)
}

var killed = wire.Exit{Code: 128 + int(syscall.SIGKILL), Signal: int(syscall.SIGKILL)}

// keepShellState keeps what the command changed in its shell, and returns the directory in which it ended.
func (c *command) keepShellState(written []byte) (cwd string) {
	after, notices := c.turn.End(written)
	notice.Tell(c.job, notices...)
	c.entry.AddSecretsOf(shell.Flatten(after.Env)) // the command may have printed what it exported
	return cmp.Or(after.Dir, c.sandbox.Policy.Dir())
}

// enforceDeadlines returns when the process has ended or been stopped, or the engine closes.
func (e *Engine) enforceDeadlines(c *command) {
	var timeout, idle <-chan time.Time
	limit := c.sandbox.Policy.Timeout
	if c.Timeout > 0 && (limit == 0 || c.Timeout < limit) {
		limit = c.Timeout
	}
	if limit > 0 {
		timeout = time.After(limit)
	}
	idleAfter := e.config.Settings.Jobs.IdleTimeout.Duration
	for {
		if idleAfter > 0 && !e.config.OneShot && !c.Detach && e.config.Resident == nil {
			idle = time.After(time.Until(c.job.State().Active.Add(idleAfter)))
		}
		select {
		case <-c.process.Done():
			return
		case <-e.table.closing: // closing the sandbox ends the job
			return
		case <-timeout:
			c.job.Stop(jobs.Timeout, jobs.Grace)
			notice.Tell(c.job, fmt.Sprintf("the command was stopped at its timeout of %s", limit))
			return
		case <-idle:
			if time.Since(c.job.State().Active) >= idleAfter {
				const text = "the job was stopped after %s with no output and no call; idle_timeout under [jobs] in config.toml sets that"
				c.job.Stop(jobs.Idle, jobs.Grace)
				notice.Tell(c.job, fmt.Sprintf(text, idleAfter))
				return
			}
		}
	}
}

// outlivesEngine waits for a detached job, and reports whether the engine closed first.
func (e *Engine) outlivesEngine(c *command) bool {
	select {
	case <-c.process.Done():
		return false
	case <-e.table.closing:
	}
	receipt := c.job.Receipt()
	receipt.Ended = time.Now()
	receipt.Outcome = backends.Outcome{Status: jobs.Exited, Reason: jobs.Detached}
	receipt.Notices = notice.Add(receipt.Notices, "Bulkhead shut down and left the job running, so its end is not recorded")
	c.entry.End(receipt, c.job)
	return true
}

func outcomeOf(exit wire.Exit, stopReason string) backends.Outcome {
	outcome := backends.Outcome{Status: jobs.Exited, ExitCode: &exit.Code, Reason: cmp.Or(stopReason, jobs.Exit)}
	if exit.Signal != 0 {
		outcome.Signal = signalName(syscall.Signal(exit.Signal))
		outcome.Reason = cmp.Or(stopReason, jobs.Signalled)
	}
	return outcome
}

func signalName(signal syscall.Signal) string {
	return cmp.Or(platform.SignalName(signal), fmt.Sprintf("SIG%d", int(signal)))
}

// inferDenials finds likely denials in a job's output. exitCode is nil while it runs.
func (e *Engine) inferDenials(c *command, stdout, stderr string, exitCode *int) []backends.Denial {
	ran := denials.Command{Text: c.receipt.Command, Dir: c.receipt.Cwd, Home: e.config.Dirs.Home}
	if e.config.Tenant {
		ran.Home = ""
		ran.Blind = true
	}
	if c.entry.HadInput() { // a cd may have been among it
		ran.Dir = ""
	}
	ran.ExitCode = exitCode
	ran.Merged = c.Terminal != nil || (c.Attach != nil && c.Attach.Merged)
	ran.Reached = c.job.Receipt().HostsReached
	return c.sandbox.Terms().Explainer.InOutput(ran, stdout, stderr)
}
