package mcpexec

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"bulkhead/internal/audit"
	"bulkhead/internal/changes"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/jobs/text"
	"bulkhead/internal/logging"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/record"
	"bulkhead/internal/shell"
)

func (s *server) addContextTools() {
	add(s, "get_context", looks, "Show the directory, the exported variables, and how much has happened.", s.getContext)
	add(s, "get_history", looks, "List past commands, oldest first.", s.getHistory)
	add(s, "set_working_directory", adjusts, "Move to a directory for the commands that follow.", s.setDirectory)
	add(s, "clear_history", destroys, "Start history afresh. The audit log keeps everything.", s.clearHistory)
	add(s, "get_filesystem_changes", looks, "List what changed in the workspace while this server's commands ran.", s.getChanges)
	add(s, "get_intent_summary", looks, "Count the commands in history by what they were for.", s.intentSummary)
	add(s, "suggest_next_commands", looks, "Suggest what often follows a command.", func(_ context.Context, _ *mcp.Call, a struct {
		Command string `json:"command" required:"true"`
	}) (any, error) {
		suggestions := kindOf(engine.Request{Command: a.Command}).after(a.Command)
		return object{"currentCommand": a.Command, "suggestions": suggestions, "count": len(suggestions)}, nil
	})
}

// pastCommands is this set's part of the workspace's history, oldest first.
func (s *server) pastCommands() ([]store.Record, error) {
	s.mu.Lock()
	from, size := s.historyFrom, s.settings().Context.MaxHistory
	s.mu.Unlock()
	const others = 1000 // room for what other tools have run in between
	records, _, err := s.history.Jobs(store.Filter{Limit: size + others})
	slices.Reverse(records)
	return latest(slices.DeleteFunc(records, func(r store.Record) bool { return r.Labels["intent"] == "" || r.Started.Before(from) }), size), err
}

func (s *server) getContext(_ context.Context, _ *mcp.Call, a struct {
	ID string `json:"sessionId" doc:"A session, in place of the context of execute_command."`
}) (any, error) {
	id := s.audit.ServerID()
	cwd := s.currentDir()
	exported := mapped(shell.Flatten(s.engine.Shell().Over(nil).Env), s.audit.Redact)
	if one, err := s.interactiveJob(a.ID); err == nil {
		id, cwd, exported = a.ID, one.job.Receipt().Cwd, mapped(one.request.Env, audit.Redact)
	}
	history, err := s.pastCommands()
	d := s.document()
	d.heading(2, "Current Context")
	d.field("Session ID", d.code(id))
	d.field("Working Directory", d.code(cwd))
	d.field("Commands Executed", fmt.Sprint(len(history)))
	d.field("File Changes", fmt.Sprint(len(s.fileChanges(history, time.Time{}))))
	d.heading(3, "Environment Variables")
	d.items(exported, "None has been set.")
	return d.String(), err
}

func (s *server) getHistory(_ context.Context, _ *mcp.Call, a struct {
	Limit  int    `json:"limit" min:"0" doc:"Only the last so many."`
	Filter string `json:"filter" max:"1000" doc:"An RE2 regex, tried in any case on the command and its aiContext."`
}) (any, error) {
	pattern, err := regexp.Compile("(?i)" + a.Filter)
	if err != nil {
		return nil, &mcp.BadArgument{Path: "filter", Problem: "is not an RE2 regex: " + err.Error()}
	}
	history, err := s.pastCommands()
	history = slices.DeleteFunc(history, func(r store.Record) bool { return !pattern.MatchString(r.Command) && !pattern.MatchString(r.Purpose) })
	if a.Limit > 0 {
		history = latest(history, a.Limit)
	}
	d := s.document()
	if d.heading(2, "Command History"); len(history) == 0 {
		d.line("No commands.")
	}
	for i, r := range history {
		mark, summary := s.recall(r)
		d.heading(3, fmt.Sprintf("%d. %s %s", i+1, mark, d.code(r.Command)))
		d.field("Time", compat.Time(r.Started))
		d.field("Directory", d.code(r.Cwd))
		d.field("Summary", summary)
		d.field("Context", r.Purpose)
	}
	return d.String(), err
}

// recall says how a command in history went.
func (s *server) recall(r store.Record) (mark, summary string) {
	switch {
	case r.Status == jobs.Running:
		return "⏳", "It is still running."
	case r.Reason == store.ReasonTyped:
		return "⌨️", "It was sent to a session."
	case r.ExitCode == nil:
		return "❌", r.Note
	}
	var starts [2]string
	for i, stream := range []string{record.Stdout, record.Stderr} {
		chunk, err := s.history.Output(r.ID, stream, 0, 1024)
		if starts[i] = text.Clean(chunk.Data); err != nil {
			starts[i] = "Its output is no longer retained."
		}
	}
	if summary = summarize(starts[0], starts[1], *r.ExitCode == 0, false); *r.ExitCode != 0 {
		return "❌", fmt.Sprintf("Exit code %d: %s", *r.ExitCode, summary)
	}
	return "✅", summary
}

// setDirectory enters the directory with a command, since only the sandbox and the rules can say whether it may.
func (s *server) setDirectory(ctx context.Context, call *mcp.Call, a struct {
	Directory string `json:"directory" required:"true" min:"1"`
}) (any, error) {
	request := engine.Request{Command: "pwd", Stateful: true, Cwd: a.Directory, Purpose: "set the working directory", Caller: call.Caller(ctx)}
	entered, err := compat.Run(ctx, s.engine, s.history, request, compat.Bound{Bytes: 1024})
	if code := entered.Receipt.Outcome.ExitCode; err == nil && (code == nil || *code != 0) {
		err = fmt.Errorf("it could not be entered: %s", entered.Stderr)
	}
	if err != nil {
		message, err := failure("The directory was not changed", "", err)
		return object{"success": false, "directory": a.Directory, "message": message}, err
	}
	s.engine.Shell().Chdir(entered.Receipt.Cwd)
	s.persist()
	log(logging.Info, "context-manager", "the working directory changed", "directory", entered.Receipt.Cwd)
	return object{"success": true, "directory": entered.Receipt.Cwd, "message": "Commands now start in " + entered.Receipt.Cwd + "."}, nil
}

func (s *server) clearHistory(_ context.Context, _ *mcp.Call, a struct {
	Confirm *bool `json:"confirm" doc:"false cancels."`
}) (any, error) {
	if a.Confirm != nil && !*a.Confirm {
		return object{"success": false, "message": "History was left as it is."}, nil
	}
	s.mu.Lock()
	s.historyFrom = time.Now()
	s.mu.Unlock()
	s.persist()
	return object{"success": true, "message": "History was cleared. The audit log keeps every command."}, nil
}

const keptFileChanges = 1000

// fileChanges returns the latest that were seen while the commands ran, oldest first. Those that are held for review
// belong to no one command.
func (s *server) fileChanges(history []store.Record, since time.Time) []object {
	entry := func(c changes.Change, at time.Time, id string) object {
		return object{"type": c.Kind, "path": filepath.Join(s.engine.Workspace(), c.Path), "timestamp": compat.Time(at), "commandId": id}
	}
	if s.engine.Reviewing() {
		if pending, err := s.changes.Pending(); err == nil {
			return mapped(latest(pending, keptFileChanges), func(c changes.Change) object { return entry(c, time.Now(), "") })
		}
	}
	list := []object{}
	for _, r := range history {
		at := r.Ended
		if r.Status == jobs.Running {
			at = time.Now()
		}
		if r.Started.Before(s.began) || at.Before(since) || r.Status == jobs.Refused || r.Reason == store.ReasonTyped {
			continue
		}
		observed, _ := s.changes.Observed(r.ID) // history has just listed it
		for _, c := range latest(observed.Changes, keptFileChanges) {
			list = append(list, entry(c, at, r.ID))
		}
		list = latest(list, keptFileChanges)
	}
	return list
}

func (s *server) getChanges(_ context.Context, _ *mcp.Call, a struct {
	Since string `json:"since" doc:"An ISO time."`
}) (any, error) {
	since, err := audit.ParseTime(a.Since, time.Now().UTC())
	if err != nil {
		return nil, fmt.Errorf("since: %w", err)
	}
	history, err := s.pastCommands()
	return s.fileChanges(history, since), err
}

func (s *server) intentSummary(context.Context, *mcp.Call, none) (any, error) {
	history, err := s.pastCommands()
	categories, o := map[string]int{}, s.settings().Output
	for _, r := range history {
		categories[r.Labels["intent"]]++
	}
	return object{"intentSummary": object{"categories": categories, "totalCommands": len(history)},
		"aiOptimizations": object{"outputProcessing": o.Optimize, "maxOutputLength": o.MaxLength, "structuredOutput": o.FormatStructured}}, err
}
