package mcp

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/backends"
	"bulkhead/internal/changes"
	"bulkhead/internal/jobs/text"
	"bulkhead/policy"
)

type changesArguments struct {
	JobID  string   `json:"job_id" doc:"Only what changed while this job ran."`
	Format string   `json:"format" enum:"list,diff" default:"list" doc:"diff needs the review profile."`
	Paths  []string `json:"paths" doc:"Only these files or directories."`
}

func (t *tools) listChanges(_ context.Context, _ *Call, a changesArguments) (*Result, error) {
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
		return t.diff(a.Paths)
	case a.Format == "diff":
		return nil, &backends.Refusal{Code: "no_diff", Message: "the old contents are kept only under the review profile", Fix: "ask for the list, or run git diff"}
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
	// Git's own files come last, so that a commit does not crowd out what it committed.
	list := slices.Clone(observed.Changes)
	rank := func(c changes.Change) int { return strings.Count("/"+c.Path+"/", "/.git/") }
	slices.SortStableFunc(list, func(a, b changes.Change) int { return rank(a) - rank(b) })
	head := fmt.Sprintf("%d changes %s\n", len(list), what)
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

func (t *tools) diff(paths []string) (*Result, error) {
	area, err := t.changes.Area()
	if err != nil {
		return nil, err
	}
	window := text.NewWindow()
	if err := area.Diff(window, paths...); err != nil {
		return nil, err
	}
	patch, omitted := window.Take(outputBytes, outputLines, true)
	words := patch
	if omitted > 0 {
		words += "\n[narrow it with paths to see the rest]"
	} else if patch == "" {
		words = "no changes are pending"
	}
	return Text(words, map[string]any{"diff": patch, "omitted_bytes": omitted, "pending": true}), nil
}
