package mcp

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"bulkhead/internal/changes"
	"bulkhead/internal/jobs/text"
	"bulkhead/internal/tracking"
	"bulkhead/policy"
)

type changesArguments struct {
	JobID  string   `json:"job_id" doc:"Only what changed while this job ran."`
	Format string   `json:"format" enum:"list,diff" default:"list"`
	Paths  []string `json:"paths" doc:"Only these, from the workspace root."`
}

func (t *tools) listChanges(ctx context.Context, _ *Call, a changesArguments) (*Result, error) {
	pending := t.engine.Reviewing()
	if a.JobID != "" {
		receipt, err := t.history.Receipt(a.JobID)
		if err != nil {
			return nil, err
		}
		pending = t.engine.Holds(receipt.Profile)
	}
	switch {
	case a.Format == "diff" && pending:
		area, err := t.changes.Area()
		if err != nil {
			return nil, err
		}
		return diff(true, func(w io.Writer) error {
			_, err := t.changes.Masked(w, func(w io.Writer) error { return area.Diff(w, a.Paths...) })
			return err
		})
	case a.Format == "diff":
		return diff(false, func(w io.Writer) error {
			return t.changes.JobDiff(ctx, w, tracking.Selection{Job: a.JobID, Paths: a.Paths})
		})
	case pending:
		list, err := t.changes.Pending(a.Paths...)
		return changeList("held for a person to apply, from all jobs", changes.Observed{Changes: list}, true), err
	}
	observed, err := t.changes.Observed(a.JobID)
	observed.Changes = slices.DeleteFunc(observed.Changes, func(c changes.Change) bool {
		return len(a.Paths) > 0 && !slices.ContainsFunc(a.Paths, func(path string) bool {
			return policy.Beneath(filepath.Join(t.engine.Workspace(), c.Path), t.engine.Config().Dirs.Path(path, t.engine.Workspace()))
		})
	})
	return changeList("seen in the workspace", observed, false), err
}

func changeList(what string, observed changes.Observed, pending bool) *Result {
	list := changes.GitLast(observed.Changes)
	head := fmt.Sprintf("%s %s\n", changes.Count(len(list)), what)
	incomplete := leading(observed.Incomplete, replyBytes/4)
	for _, reason := range incomplete {
		head += "[the list may be incomplete: " + reason + "]\n"
	}
	var lines []string
	for _, c := range list {
		lines = append(lines, c.String())
	}
	shown := leading(list[:min(len(list), outputLines)], replyBytes-replyOverhead-encodedSize(incomplete))
	return Text(fit(head, lines, "narrow it with paths"), map[string]any{"changes": shown, "total": len(list), "omitted": len(list) - len(shown), "pending": pending,
		"complete": len(observed.Incomplete) == 0, "incomplete": incomplete})
}

// diff replies with the patch that write gives.
func diff(pending bool, write func(io.Writer) error) (*Result, error) {
	window := text.NewWindow()
	if err := write(window); err != nil {
		return nil, err
	}
	patch, omitted := window.Take(outputBytes, outputLines, true)
	words := patch
	if omitted > 0 {
		words += "\n[narrow it with paths to see the rest]"
	} else if patch == "" && pending {
		words = "no changes are pending"
	} else if patch == "" {
		words = "nothing changed"
	}
	return Text(words, map[string]any{"diff": patch, "omitted_bytes": omitted, "pending": pending}), nil
}
