package mcp

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/jobs/text"
)

type readArguments struct {
	JobID  string `json:"job_id" required:"true"`
	Stream string `json:"stream" enum:"stdout,stderr" default:"stdout"`
	Offset int64  `json:"offset" doc:"Byte offset, such as the last next_offset. Negative counts from the end."`
	Limit  int    `json:"limit" min:"1" max:"262144" doc:"Most bytes to read; by default about 8000."`
	Grep   string `json:"grep" doc:"Return only the lines that match this RE2 regex."`
}

type page struct {
	JobID   string  `json:"job_id"`
	Status  string  `json:"status"`
	Stream  string  `json:"stream"`
	Output  string  `json:"output"`
	Matches []int64 `json:"match_offsets,omitempty"`
	Offset  int64   `json:"offset"`
	Next    int64   `json:"next_offset"`
	Total   int64   `json:"total_bytes"`
	Dropped int64   `json:"dropped_bytes"`
	More    bool    `json:"more"`
}

func (t *tools) readOutput(ctx context.Context, _ *Call, a readArguments) (*Result, error) {
	grep, err := compilePattern("grep", a.Grep)
	if err != nil {
		return nil, err
	}
	receipt, err := t.history.Receipt(a.JobID) // first, so that "exited" never comes with only part of the output
	if err != nil {
		return nil, err
	}
	limit, lines := cmp.Or(a.Limit, outputBytes), outputLines
	if a.Limit != 0 {
		lines = a.Limit
	}
	chunk, err := t.history.Output(a.JobID, a.Stream, max(a.Offset, 0), limit)
	if err == nil && a.Offset < 0 {
		chunk, err = t.history.Output(a.JobID, a.Stream, max(chunk.Total+a.Offset, 0), limit)
	}
	if err != nil {
		return nil, err
	}
	p := page{JobID: a.JobID, Status: receipt.Outcome.Status, Stream: a.Stream, Offset: chunk.Offset, Total: chunk.Total, Dropped: chunk.Dropped}
	if grep == nil {
		data := pageOf(chunk, p.Status == jobs.Running, lines, a.Limit == 0)
		p.Output, p.Next = text.Clean(data), chunk.Offset+int64(len(data))
	} else if err := t.search(ctx, &p, grep, limit, lines); err != nil {
		return nil, err
	}
	p.Total = max(p.Total, p.Next)
	p.More = p.Next < p.Total
	body := p.Output
	if body != "" && !strings.HasSuffix(body, "\n") {
		body += "\n"
	}
	body += fmt.Sprintf("[job_id %s: %s; %s from offset %d of %d bytes; next_offset %d; more: %t", p.JobID, p.Status, p.Stream, p.Offset, p.Total, p.Next, p.More)
	if p.Dropped > 0 {
		body += fmt.Sprintf("; %d bytes in the middle were not retained", p.Dropped)
	}
	if len(p.Matches) > 0 {
		body += fmt.Sprintf("; the first match is at offset %d", p.Matches[0])
	}
	return Text(body+"]", p), nil
}

// searchWithin is how long one call searches. Clients give up at 60 s.
const searchWithin = 20 * time.Second

// search fills a page with the lines that match. One that runs out of time ends where the search has got to.
func (t *tools) search(ctx context.Context, p *page, pattern *text.Pattern, maxBytes, maxLines int) error {
	searching, cancel := context.WithTimeout(ctx, searchWithin)
	defer cancel()
	matches, next, err := t.history.Grep(searching, p.JobID, p.Stream, pattern, p.Offset, maxBytes)
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	if searching.Err() != nil && next == p.Offset {
		return &backends.Refusal{Code: "too_costly", Message: fmt.Sprintf("grep could not finish one line in %s", searchWithin),
			Fix: "use a simpler regex, with * or + in place of {N}"}
	}
	if len(matches) > maxLines {
		next = matches[maxLines].Offset
		matches = matches[:maxLines]
	}
	var found strings.Builder
	for _, match := range matches {
		found.WriteString(match.Line + "\n")
		p.Matches = append(p.Matches, match.Offset)
	}
	p.Output = found.String()
	p.Next = next
	return nil
}

// pageOf ends a page where the next can begin: at a line if it can, and never inside a character or an escape.
func pageOf(chunk store.Chunk, running bool, lines int, bounded bool) []byte {
	data := chunk.Data
	for end, n := 0, 0; end < len(data); {
		i := bytes.IndexByte(data[end:], '\n')
		if i < 0 {
			break
		}
		if end, n = end+i+1, n+1; n == lines {
			data = data[:end]
		}
	}
	for bounded && len(text.Clean(data)) > outputBytes { // a byte that is not text becomes three
		data = data[:len(data)*3/4]
	}
	last := chunk.Offset+int64(len(data)) == chunk.Total
	if i := bytes.LastIndexByte(data, '\n'); i >= 0 && !last && bounded {
		return data[:i+1]
	}
	if whole := text.Complete(data); (whole > 0 && !last) || (last && running) {
		return data[:whole]
	}
	return data
}

type listArguments struct {
	Status string `json:"status" enum:"running,exited,refused"`
	Query  string `json:"query" doc:"Text to find in the command or purpose."`
	Limit  int    `json:"limit" default:"20" min:"1" max:"1000"`
}

// bytesForEachJob makes the default list of 20 fit an ordinary reply.
const bytesForEachJob = 450

type listedJob struct {
	JobID    string    `json:"job_id"`
	Command  string    `json:"command"`
	Purpose  string    `json:"purpose,omitempty"`
	Status   string    `json:"status"`
	ExitCode *int      `json:"exit_code,omitempty"`
	Signal   string    `json:"signal,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Note     string    `json:"note,omitempty"`
	Terminal bool      `json:"pty,omitempty"`
	Started  time.Time `json:"started_at"`
	Ended    time.Time `json:"ended_at,omitzero"`
}

func (t *tools) listJobs(_ context.Context, _ *Call, a listArguments) (*Result, error) {
	records, total, err := t.history.Jobs(store.Filter{Status: a.Status, Query: a.Query, Limit: a.Limit})
	if err != nil {
		return nil, err
	}
	listed, lines := []listedJob{}, []string{}
	for _, r := range records {
		j := listedJob{JobID: r.ID, Command: brief(r.Command, 200), Purpose: brief(r.Purpose, 80), Status: r.Status, ExitCode: r.ExitCode, Signal: r.Signal,
			Reason: r.Reason, Note: brief(r.Note, 120), Terminal: r.Terminal, Started: r.Started, Ended: r.Ended}
		state := j.Status
		if j.ExitCode != nil {
			state += fmt.Sprint(" ", *j.ExitCode)
		}
		if j.Reason != "" && j.Reason != jobs.Exit {
			state += " (" + j.Reason + ")"
		}
		line := fmt.Sprintf("%s  %s  %s  %q", j.JobID, j.Started.Format(time.DateTime), state, j.Command)
		if remark := cmp.Or(j.Note, j.Purpose); remark != "" {
			line += fmt.Sprintf("  # %q", remark)
		}
		listed, lines = append(listed, j), append(lines, line)
	}
	words := fit(fmt.Sprintf("%d of %d jobs\n", len(listed), total), lines, "narrow the query")
	// A caller who asks for a longer list than the default gets room for it.
	room := max(replyBytes-replyOverhead, a.Limit*bytesForEachJob)
	return Text(words, map[string]any{"jobs": leading(listed, room), "total": total}), nil
}

func brief(s string, most int) string {
	if cut := fmt.Sprintf("%.*s", most, s); cut != s {
		return cut + "…"
	}
	return s
}
