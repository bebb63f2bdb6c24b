package record

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"

	"bulkhead/backends"
	"bulkhead/internal/config"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/jobs/text"
)

// The names of a job's streams. A terminal has only Stdout.
const (
	Stdout = "stdout"
	Stderr = "stderr"
)

// HistoryOptions say where a History is kept, and whose jobs it shows.
type HistoryOptions struct {
	Dir       string
	Workspace string
	// Unusable, if set, is why there is no workspace, and so no job to list.
	Unusable error
	Limits   config.Jobs
	// Live returns a job of this server's that is running or has ended lately, or nil.
	Live func(id string) *jobs.Job
}

// History is the jobs of one workspace, with their output. Other servers' jobs are among them.
type History struct {
	options HistoryOptions
	store   *store.Store
	closed  chan struct{}
}

// OpenHistory opens the store of jobs. The caller closes the result.
func OpenHistory(options HistoryOptions) (*History, error) {
	limits := options.Limits
	opened, err := store.Open(filepath.Join(options.Dir, "jobs"), store.Quota{
		JobBytes: int64(limits.OutputPerJob.Bytes), TotalBytes: int64(limits.OutputTotal.Bytes),
		MaxAge: limits.KeepFor.Duration, MaxJobs: limits.KeepJobs,
	})
	if err != nil {
		return nil, fmt.Errorf("%w; set XDG_STATE_HOME to a place that you can write", err)
	}
	return &History{options: options, store: opened, closed: make(chan struct{})}, nil
}

// MakeRoom removes the oldest retained output, for a disk that is full, and reports whether there was any.
func (h *History) MakeRoom() bool { return h.store.MakeRoom() }

// Close saves what is not yet on disk.
func (h *History) Close() {
	close(h.closed)
	if err := h.store.Close(); err != nil {
		slog.Warn("history could not be saved", "error", err)
	}
}

// Jobs lists jobs, newest first, with the number that match.
func (h *History) Jobs(filter store.Filter) ([]store.Record, int, error) {
	if h.options.Unusable != nil {
		return nil, 0, h.options.Unusable
	}
	filter.Workspace = h.options.Workspace
	return h.store.List(filter)
}

// Record returns one job. Other workspaces' jobs are not ours to show.
func (h *History) Record(id string) (store.Record, error) {
	record, err := h.store.Get(id)
	if err == nil && record.Workspace != h.options.Workspace {
		err = store.ErrNotFound
	}
	return record, explain(id, err)
}

// Receipt returns a job's receipt as it stands.
func (h *History) Receipt(id string) (receipt backends.Receipt, err error) {
	if job := h.options.Live(id); job != nil {
		return job.Receipt(), nil
	}
	record, err := h.Record(id)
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
func (h *History) Output(id, stream string, offset int64, limit int) (store.Chunk, error) {
	if err := h.readable(id); err != nil {
		return store.Chunk{}, err
	}
	chunk, err := h.store.Read(id, stream, offset, limit)
	return chunk, explain(id, err)
}

// Replay is store.Store.Replay. It is for a person, so it does not keep the job from idling.
func (h *History) Replay(id string, cursor *store.Cursor, take func(store.Piece) error) error {
	if h.options.Live(id) == nil {
		if _, err := h.Record(id); err != nil {
			return err
		}
	}
	var taking error
	err := h.store.Replay(id, cursor, func(piece store.Piece) error {
		taking = take(piece)
		return taking
	})
	if taking != nil {
		return taking
	}
	return explain(id, err)
}

// Peek reads the start of the output of a job that Jobs has listed. Unlike Output, it does not keep the job from idling.
func (h *History) Peek(id, stream string, limit int) (store.Chunk, error) {
	return h.store.Read(id, stream, 0, limit)
}

// Grep finds lines in a job's retained output, and returns the offset to go on from.
func (h *History) Grep(ctx context.Context, id, stream string, pattern *text.Pattern, offset int64, maxBytes int) ([]store.Match, int64, error) {
	if err := h.readable(id); err != nil {
		return nil, 0, err
	}
	matches, next, err := h.store.Grep(ctx, id, stream, pattern, offset, maxBytes)
	return matches, next, explain(id, err)
}

// OutputReader returns all of a stream as it stands now. It fails if part of the stream was not retained.
func (h *History) OutputReader(id, stream string) (io.ReadCloser, error) {
	if err := h.readable(id); err != nil {
		return nil, err
	}
	reader, err := h.store.Reader(id, stream)
	return reader, explain(id, err)
}

// DeleteOutput removes a finished job's retained output, and keeps its record.
func (h *History) DeleteOutput(id string) error {
	if err := h.readable(id); err != nil {
		return err
	}
	return explain(id, h.store.DeleteOutput(id))
}

// readable refuses another workspace's job. A job whose output is being read is not idle.
func (h *History) readable(id string) error {
	if job := h.options.Live(id); job != nil {
		job.Touch()
		return nil
	}
	_, err := h.Record(id)
	return err
}

// explain turns an error of the store into a refusal.
func explain(id string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrNotFound):
		return backends.Refuse("unknown_job", "use an id from an earlier result or from the list of jobs", "there is no job %.64q", id)
	case errors.Is(err, store.ErrExpired):
		return backends.Refuse("output_expired", "run the command again", "the output of job %s is no longer retained", id)
	}
	return backends.Refuse("output_unavailable", "run the command again with its output sent to a file", "job %s: %v", id, err)
}
