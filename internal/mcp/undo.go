package mcp

import (
	"context"
	"fmt"
	"strings"

	"bulkhead/backends"
	"bulkhead/internal/changes"
	"bulkhead/internal/tracking"
	"bulkhead/internal/undo"
)

type undoArguments struct {
	JobID string   `json:"job_id" doc:"Default: the last command that changed anything, which may be an undo."`
	Since bool     `json:"since" doc:"Also every later job."`
	Paths []string `json:"paths" doc:"Only these, from the workspace root."`
}

func (t *tools) undo(ctx context.Context, _ *Call, a undoArguments) (*Result, error) {
	if a.Since && a.JobID == "" {
		return nil, backends.Refuse("bad_argument", "give the job_id of the first command to take back", "since needs a job")
	}
	result, err := t.changes.UndoForModel(ctx, tracking.Selection{Job: a.JobID, Since: a.Since, Paths: a.Paths})
	if err != nil {
		return nil, err
	}
	const share = replyBytes / 8
	var ids []string
	for _, job := range result.Jobs {
		ids = append(ids, job.ID)
	}
	ids = leading(ids, share)
	head := fmt.Sprintf("nothing was changed in undoing job %s\n", strings.Join(ids, ", "))
	if result.ID != "" {
		head = fmt.Sprintf("undid job %s with %s; undo with job_id %s reverses that\n", strings.Join(ids, ", "), changes.Count(len(result.Changes)), result.ID)
	}
	notes, left := leading(result.Notes, share), leading(result.Left, 2*share)
	for _, note := range notes {
		head += "[" + note + "]\n"
	}
	head += describeLeft(left, len(result.Left))
	list := changes.GitLast(result.Changes)
	var lines []string
	for _, c := range list {
		lines = append(lines, c.String())
	}
	return Text(fit(head, lines, "the rest were made too"), map[string]any{
		"undo_id": result.ID, "job_ids": ids, "changes": leading(list[:min(len(list), outputLines)], 3*share), "total": len(list),
		"left": left, "left_total": len(result.Left), "notes": notes,
	}), nil
}

func describeLeft(shown []undo.Left, total int) (text string) {
	for _, left := range shown {
		text += fmt.Sprintf("[not undone: %s: %s]\n", changes.Quote(left.Path), left.Reason)
	}
	if more := total - len(shown); more > 0 {
		text += fmt.Sprintf("[%d more paths were not undone]\n", more)
	}
	return text
}
