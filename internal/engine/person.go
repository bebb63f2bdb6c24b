package engine

import (
	"context"
	"fmt"
	"syscall"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/jobs"
	"bulkhead/internal/notice"
)

// This file holds what only a person can do to a job. via says how they asked.

// TakeOver gives a person the job's terminal, until HandBack.
func (e *Engine) TakeOver(job *jobs.Job, via string) error {
	if err := job.TakeOver(); err != nil {
		return err
	}
	e.Log.Intervention(job.ID, audit.Record{Reason: "took over the terminal"}, via)
	return nil
}

// HandBack gives the terminal back to the agent, and tells it so.
func (e *Engine) HandBack(job *jobs.Job, via string) {
	if job.HandBack() {
		e.Log.Intervention(job.ID, audit.Record{Reason: "handed the terminal back"}, via)
	}
}

// Survivors returns the ids of this server's jobs that still have a process, whether or not they have ended.
func (e *Engine) Survivors(ctx context.Context) []string { return e.sandboxes.Survivors(ctx) }

// StopJob ends a job, or what it has left running, and tells the agent that a person did.
func (e *Engine) StopJob(id, via string) error {
	record := audit.Record{Signal: signalName(syscall.SIGTERM), Reason: "stopped the job"}
	if job := e.Job(id); job != nil && !job.Ended() {
		e.Log.Intervention(id, record, via)
		notice.Tell(job, "a person stopped this job; ask them before you run it again")
		if !job.Awaited() {
			e.tellNextJob(fmt.Sprintf("a person stopped job %s", id))
		}
		job.Stop(jobs.Killed, jobs.Grace)
		return nil
	}
	if !e.sandboxes.StopSurvivors(id, jobs.Grace) {
		return backends.Refuse("unknown_job", "", "this server is not running that job")
	}
	e.Log.Intervention(id, record, via)
	e.tellNextJob(fmt.Sprintf("a person stopped the processes that job %s left running", id))
	return nil
}

// tellNextJob reaches an agent that is not waiting on the job which the news is about.
func (e *Engine) tellNextJob(text string) {
	if operators, err := e.profile(operatorsProfile); err == nil {
		operators.pool.Notices.Add(text)
	}
}
