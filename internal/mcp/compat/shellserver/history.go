package shellserver

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
)

// records returns the newest jobs that keep accepts, newest first.
func (t *Set) records(most int, keep func(store.Record) bool) ([]store.Record, error) {
	records, _, err := t.history.Jobs(store.Filter{Limit: mostRetained})
	records = slices.DeleteFunc(records, func(r store.Record) bool { return !keep(r) })
	return records[:min(most, len(records))], err
}

// entry is a command in history.
type entry struct {
	ID            string `json:"execution_id"`
	Command       string `json:"command"`
	Timestamp     string `json:"timestamp"`
	Dir           string `json:"working_directory"`
	Class         string `json:"safety_classification"`
	Executed      bool   `json:"was_executed"`
	Resubmissions int    `json:"resubmission_count"` // how often it had been refused just before
	Summary       string `json:"output_summary"`
	Verdict       string `json:"llm_evaluation_result,omitempty"`
	Note          string `json:"reference_note,omitempty"`
	Status        string `json:"execution_status,omitempty"`

	stored  store.Record
	receipt backends.Receipt
}

// entries returns this workspace's entries, newest first, without the parts that detail adds.
func (t *Set) entries() ([]entry, error) {
	records, err := t.records(mostEntries, func(r store.Record) bool { return r.Labels[labelServer] != "" })
	entries, refused := make([]entry, len(records)), map[string]int{}
	for i, r := range slices.Backward(records) {
		e := entry{ID: r.ID, Command: cmp.Or(r.Labels[labelTyped], r.Command), Timestamp: compat.Time(r.Started), Dir: r.Labels[labelDir],
			Class: r.Labels[labelClass], Executed: r.Status != jobs.Refused, stored: r}
		if json.Unmarshal(r.Receipt, &e.receipt) == nil && e.receipt.Evaluation != nil {
			e.Verdict = e.receipt.Evaluation.Verdict
		}
		if e.Resubmissions = refused[e.Command]; e.Executed {
			delete(refused, e.Command)
		} else {
			refused[e.Command]++
		}
		entries[i] = e
	}
	return entries, err
}

func storedStatus(r store.Record) string {
	return statusOf(backends.Outcome{Status: r.Status, Reason: r.Reason})
}

func (t *Set) detail(e entry, full bool) entry {
	r := e.stored
	status := storedStatus(r)
	switch joined, _ := t.join(r); { // an output that is gone has no size
	case !e.Executed:
		e.Summary = "Not run: " + r.Note
	case r.Labels[labelMode] == remoteMode:
		e.Summary, status = "Sent to the remote executor", "running"
	case r.Terminal:
		e.Summary, status = "Typed into terminal "+r.ID, "completed"
	case r.ExitCode == nil:
		e.Summary = fmt.Sprintf("Exit code: N/A, Output size: %d bytes", joined.Stdout+joined.Stderr)
	default:
		e.Summary = fmt.Sprintf("Exit code: %d, Duration: %dms, Output size: %d bytes", *r.ExitCode, r.Ended.Sub(r.Started).Milliseconds(), joined.Stdout+joined.Stderr)
	}
	if full {
		e.Status = status
	} else if e.Executed {
		e.Note = "process_get_execution and read_execution_output take this execution_id"
	}
	return e
}

type historyArguments struct {
	Page      int    `json:"page" default:"1" min:"1" max:"1000000"`
	PageSize  int    `json:"page_size" default:"20" min:"1" max:"100"`
	Query     string `json:"query" doc:"A substring of the command, in any case."`
	Pattern   string `json:"command_pattern" doc:"The same as query, which it overrides."`
	Dir       string `json:"working_directory"`
	Class     string `json:"safety_classification" enum:"basic_safe,llm_required"`
	Executed  *bool  `json:"was_executed"`
	From      string `json:"date_from" doc:"An ISO 8601 date or time."`
	To        string `json:"date_to" doc:"An ISO 8601 date or time."`
	ID        string `json:"entry_id" doc:"Return the one entry with this execution_id."`
	Analytics string `json:"analytics_type" enum:"stats,patterns,top_commands"`
	Full      bool   `json:"include_full_details" default:"false"`
}

func parseTime(name, text string, otherwise time.Time) (time.Time, error) {
	if text == "" {
		return otherwise, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	return otherwise, &mcp.BadArgument{Path: name, Problem: "must be a date or time such as 2026-01-31 or 2026-01-31T12:00:00Z"}
}

func (t *Set) queryHistory(_ context.Context, _ *mcp.Call, a historyArguments) (any, error) {
	entries, err := t.entries()
	from, badFrom := parseTime("date_from", a.From, time.Time{})
	to, badTo := parseTime("date_to", a.To, time.Now())
	switch i := slices.IndexFunc(entries, func(e entry) bool { return e.ID == a.ID }); {
	case cmp.Or(badFrom, badTo, err) != nil:
		return nil, cmp.Or(badFrom, badTo, err)
	case i >= 0:
		return object{"success": true, "entry": t.detail(entries[i], a.Full)}, nil
	case a.ID != "":
		return object{"success": false, "error": fmt.Sprintf("Entry with ID %.64s not found", a.ID)}, nil
	case a.Analytics != "":
		return object{"success": true, "analytics": analyse(entries, a.Analytics)}, nil
	}
	query := strings.ToLower(cmp.Or(a.Pattern, a.Query))
	entries = slices.DeleteFunc(entries, func(e entry) bool {
		at := e.stored.Started.Truncate(time.Millisecond) // as its timestamp has it
		return !strings.Contains(strings.ToLower(e.Command), query) || cmp.Or(a.Dir, e.Dir) != e.Dir || cmp.Or(a.Class, e.Class) != e.Class ||
			(a.Executed != nil && *a.Executed != e.Executed) || at.Before(from) || at.After(to)
	})
	total := len(entries)
	page := entries[min((a.Page-1)*a.PageSize, total):min(a.Page*a.PageSize, total)]
	for i := range page {
		page[i] = t.detail(page[i], a.Full)
	}
	return object{"success": true, "entries": page, "pagination": object{"page": a.Page, "page_size": a.PageSize, "total_entries": total,
		"total_pages": (total + a.PageSize - 1) / a.PageSize, "has_next": a.Page*a.PageSize < total, "has_previous": a.Page > 1}}, nil
}

// tally is what history holds of one program.
type tally struct {
	runs, asked, confirmed int
	reasons                []string
}

// analyse summarises history by each command's first word. Every entry has a classification, which counts as an evaluation.
func analyse(entries []entry, kind string) object {
	tallies, asked := map[string]*tally{}, 0
	for _, e := range entries {
		word := append(strings.Fields(e.Command), "")[0]
		n := cmp.Or(tallies[word], &tally{reasons: []string{}})
		tallies[word] = n
		n.runs++
		if answer := confirmation(e.receipt); answer != "" {
			if asked, n.asked = asked+1, n.asked+1; answer == "confirmed" {
				n.confirmed++
			}
			if ev := e.receipt.Evaluation; ev != nil && len(n.reasons) < 5 && !slices.Contains(n.reasons, ev.Reasoning) {
				n.reasons = append(n.reasons, ev.Reasoning)
			}
		}
	}
	if kind == "stats" {
		return object{"type": kind, "total_entries": len(entries), "entries_with_evaluation": len(entries), "entries_with_confirmation": asked}
	}
	top, patterns := []object{}, []object{}
	for _, word := range slices.SortedFunc(maps.Keys(tallies), func(a, b string) int { return cmp.Or(tallies[b].runs-tallies[a].runs, cmp.Compare(a, b)) }) {
		n := tallies[word]
		if top = append(top, object{"command": word, "count": n.runs}); n.asked > 0 {
			// Confidence grows with the number of answers, and is whole at ten.
			patterns = append(patterns, object{"command_pattern": word, "confirmation_rate": float64(n.confirmed) / float64(n.asked),
				"typical_reasoning": n.reasons, "confidence": min(1, float64(n.asked)/10)})
		}
	}
	if kind == "patterns" {
		return object{"type": kind, "confirmation_patterns": patterns}
	}
	return object{"type": kind, "top_commands": top[:min(10, len(top))]}
}
