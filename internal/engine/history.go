package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/jobs/text"
)

// The names of a job's streams. A terminal has only Stdout.
const (
	Stdout = "stdout"
	Stderr = "stderr"
)

// keptCommand is how much of a command's text history holds.
const keptCommand = 16 << 10

// remember saves a command's state to history.
func (e *Engine) remember(r *run, receipt backends.Receipt) {
	if e.store == nil {
		return
	}
	if len(receipt.Command) > keptCommand {
		receipt.Command = fmt.Sprintf("%.*s… (%d bytes in all)", keptCommand, receipt.Command, len(receipt.Command))
	}
	o := receipt.Outcome
	record := store.Record{ID: receipt.ID, Command: receipt.Command, Purpose: fmt.Sprintf("%.1000s", r.Purpose), Cwd: receipt.Cwd, Workspace: receipt.Workspace,
		Status: o.Status, Reason: o.Reason, Signal: o.Signal, ExitCode: o.ExitCode, Started: receipt.Started, Ended: receipt.Ended, Labels: r.Labels}
	if o.Refusal != nil {
		record.Note = o.Refusal.Message
	} else if r.job != nil {
		state := r.job.State()
		record.PID, record.Terminal, record.Cols, record.Rows = state.PID, r.Terminal != nil, state.Size.Cols, state.Size.Rows
	}
	record.Receipt, _ = json.Marshal(receipt) // plain data
	if err := e.store.Save(record); err != nil {
		slog.Warn("a job could not be saved to history", "job", receipt.ID, "error", err)
	}
}

// Job returns a job of this server's that is running or has ended lately, or nil.
func (e *Engine) Job(id string) *jobs.Job {
	if r := e.run(id); r != nil {
		return r.job
	}
	return nil
}

func (e *Engine) run(id string) *run {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.runs[id]
}

// Jobs lists this workspace's jobs, newest first, with the number that match. Other servers' are among them.
func (e *Engine) Jobs(filter store.Filter) ([]store.Record, int, error) {
	if e.unusable != nil {
		return nil, 0, e.unusable
	}
	filter.Workspace = e.Workspace()
	return e.store.List(filter)
}

// Record returns a job from history. Other workspaces' jobs are not ours to show.
func (e *Engine) Record(id string) (store.Record, error) {
	record, err := e.store.Get(id)
	if err == nil && record.Workspace != e.Workspace() {
		err = store.ErrNotFound
	}
	return record, storeError(id, err)
}

// Receipt returns a job's receipt as it stands.
func (e *Engine) Receipt(id string) (receipt backends.Receipt, err error) {
	if job := e.Job(id); job != nil {
		return job.Receipt(), nil
	}
	record, err := e.Record(id)
	if err != nil {
		return receipt, err
	}
	err = json.Unmarshal(record.Receipt, &receipt)
	if receipt.Outcome.Status != record.Status { // its server died
		receipt.Outcome = backends.Outcome{Status: record.Status, Reason: record.Reason}
		receipt.Notices = append(receipt.Notices, record.Note)
	}
	return receipt, err
}

// Output reads a job's retained raw output.
func (e *Engine) Output(id, stream string, offset int64, limit int) (store.Chunk, error) {
	if err := e.readable(id); err != nil {
		return store.Chunk{}, err
	}
	chunk, err := e.store.Read(id, stream, offset, limit)
	return chunk, storeError(id, err)
}

// Grep finds lines in a job's retained output, and returns the offset to go on from.
func (e *Engine) Grep(ctx context.Context, id, stream string, pattern *text.Pattern, offset int64, maxBytes int) ([]store.Match, int64, error) {
	if err := e.readable(id); err != nil {
		return nil, 0, err
	}
	matches, next, err := e.store.Grep(ctx, id, stream, pattern, offset, maxBytes)
	return matches, next, storeError(id, err)
}

// OutputReader returns all of a stream as it stands now, to feed to another job.
func (e *Engine) OutputReader(id, stream string) (io.ReadCloser, error) {
	if err := e.readable(id); err != nil {
		return nil, err
	}
	r, err := e.store.Reader(id, stream)
	return r, storeError(id, err)
}

// OutputSize returns how many bytes of a job's output are retained.
func (e *Engine) OutputSize(id string) (int64, error) {
	if err := e.readable(id); err != nil {
		return 0, err
	}
	size, err := e.store.OutputSize(id)
	return size, storeError(id, err)
}

// DeleteOutput removes a finished job's retained output, and keeps its record.
func (e *Engine) DeleteOutput(id string) error {
	if err := e.readable(id); err != nil {
		return err
	}
	return storeError(id, e.store.DeleteOutput(id))
}

func (e *Engine) readable(id string) error {
	if job := e.Job(id); job != nil {
		job.Touch()
		return nil
	}
	_, err := e.Record(id)
	return err
}

func storeError(id string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrNotFound):
		return refuse("unknown_job", "use an id from an earlier result or from the list of jobs", "there is no job %.64q", id)
	case errors.Is(err, store.ErrExpired):
		return refuse("output_expired", "run the command again", "the output of job %s is no longer retained", id)
	}
	return refuse("output_unavailable", "run the command again with its output sent to a file", "job %s: %v", id, err)
}
