package engine

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/denials"
	"bulkhead/internal/jobs"
	"bulkhead/internal/logging"
	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/wire"
)

// supervise owns a job from its start until its end is recorded.
func (e *Engine) supervise(r *run) {
	defer e.work.Done()
	notices := e.enforceDeadlines(r)
	if r.box.detached && e.leftRunning(r) {
		return
	}
	exit, err := r.process.Wait()
	ended := time.Now()

	b := r.box
	b.guard.Settle()
	if b.single {
		b.close("", "") // before the receipt is final, since children could plant a file until then
	}
	reason, why := b.leave(r.job)
	e.markEnd(r)
	usage, denied := r.process.usage(exit, b.policy.Limits)
	outcome := outcomeOf(exit, r.job.State().StopReason)
	if slices.ContainsFunc(denied, func(d backends.Denial) bool { return d.Kind == "memory" }) {
		outcome.Reason = jobs.OOM
	}
	// Closing a sandbox kills its processes, and their exits may or may not get out before it goes.
	if err != nil || (exit.Signal == int(syscall.SIGKILL) && !b.single && !b.alive()) {
		outcome = outcomeOf(wire.Exit{Code: 128 + int(syscall.SIGKILL), Signal: int(syscall.SIGKILL)}, cmp.Or(r.job.State().StopReason, reason))
		notices = append(notices, why)
	}
	cwd := r.state.cwd
	if state, ok := readState(exit.State); ok && outcome.Reason == jobs.Exit && r.session != nil {
		notices = append(notices, r.session.update(&r.left, r.state, state)...)
		cwd, r.state.env = cmp.Or(state.cwd, b.policy.Dir()), layer(r.state.env, state.env) // the log must know new secrets too
		defer e.prepareShell(b)                                                             // the one that is waiting may now be the wrong one
	}

	receipt := r.job.Receipt()
	receipt.Ended, receipt.Outcome, receipt.Usage = ended, outcome, usage
	receipt.Denials = denials.Add(receipt.Denials, append(denied, e.infer(r, r.captured[1].text(), r.captured[0].text(), outcome.ExitCode)...)...)
	for _, notice := range notices {
		receipt.Notices = addNotice(receipt.Notices, notice)
	}
	e.recordEnd(r, receipt)
	e.remember(r, receipt)
	slog.Info("a command ended", logging.LoggerKey, "engine", "job", receipt.ID, "exit_code", *outcome.ExitCode, "reason", outcome.Reason)
	r.leave()
	e.release(r.job)
	r.job.Finish(receipt, cwd)
}

// leftRunning waits for a detached job, and reports whether the engine closed first.
func (e *Engine) leftRunning(r *run) bool {
	select {
	case <-r.process.Done():
		return false
	case <-e.closing:
	}
	receipt := r.job.Receipt()
	receipt.Ended, receipt.Outcome = time.Now(), backends.Outcome{Status: jobs.Exited, Reason: jobs.Detached}
	receipt.Notices = addNotice(receipt.Notices, "Bulkhead shut down and left the job running, so its end is not recorded")
	e.recordEnd(r, receipt)
	e.remember(r, receipt)
	return true
}

// Take is job.Take, with the denials that a running job's new output points to.
func (e *Engine) Take(job *jobs.Job, maxBytes, maxLines int) jobs.Reply {
	reply := job.Take(maxBytes, maxLines)
	if r := e.run(job.ID); r != nil && reply.Receipt.Outcome.Status == jobs.Running {
		if r.session != nil {
			r.session.leave(&r.left)
		}
		found := e.infer(r, reply.Stderr, reply.Stdout, nil)
		job.Amend(func(receipt *backends.Receipt) { receipt.Denials = denials.Add(receipt.Denials, found...) })
	}
	reply.Denials = job.TakeDenials()
	return reply
}

// enforceDeadlines returns when the process has ended, with a notice if it had to be stopped.
func (e *Engine) enforceDeadlines(r *run) []string {
	var timeout, idle <-chan time.Time
	limit := r.box.policy.Timeout
	if r.Timeout > 0 && (limit == 0 || r.Timeout < limit) {
		limit = r.Timeout
	}
	if limit > 0 {
		timeout = time.After(limit)
	}
	idleAfter := e.config.Settings.Jobs.IdleTimeout.Duration
	for {
		if idleAfter > 0 && !e.config.OneShot && !r.Detach {
			idle = time.After(time.Until(r.job.State().Active.Add(idleAfter)))
		}
		select {
		case <-r.process.Done():
			return nil
		case <-e.closing: // closing the sandbox ends the job
			return nil
		case <-timeout:
			r.job.Stop(jobs.Timeout, jobs.Grace)
			return []string{fmt.Sprintf("the command was stopped at its timeout of %s", limit)}
		case <-idle:
			if time.Since(r.job.State().Active) >= idleAfter {
				r.job.Stop(jobs.Idle, jobs.Grace)
				return []string{fmt.Sprintf("the job was stopped after %s with no output and no call; idle_timeout under [jobs] in config.toml sets that", idleAfter)}
			}
		}
	}
}

func outcomeOf(exit wire.Exit, stopReason string) backends.Outcome {
	outcome := backends.Outcome{Status: jobs.Exited, ExitCode: &exit.Code, Reason: cmp.Or(stopReason, jobs.Exit)}
	if exit.Signal != 0 {
		outcome.Signal = signalName(exit.Signal)
		outcome.Reason = cmp.Or(stopReason, jobs.Signalled)
	}
	return outcome
}

func signalName(number int) string {
	return cmp.Or(platform.SignalName(syscall.Signal(number)), fmt.Sprintf("SIG%d", number))
}
