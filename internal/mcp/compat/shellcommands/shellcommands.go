// Package shellcommands stands in for @cynosure-mcp/shell-commands.
package shellcommands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	protocol "github.com/mark3labs/mcp-go/mcp"
	"mvdan.cc/sh/v3/syntax"

	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/record"
	"bulkhead/internal/tomlfile"
)

// Set is the set of tools.
type Set struct {
	shell       string // empty for the sandbox's bash
	outputBytes int
	idle        time.Duration
	engine      runner
	history     compat.Outputs
	processes   jobs.Table[*process]
}

// runner is all that this set calls of engine.Engine.
type runner interface {
	Start(context.Context, engine.Request) (*jobs.Job, error)
	Send(context.Context, *jobs.Job, jobs.Input) error
	Signal(*jobs.Job, syscall.Signal) error
}

// process is a command that a later call may come back to, by what the tools call a session id.
type process struct {
	job *jobs.Job

	mu      sync.Mutex // held for the whole of a call
	offsets [2]int64   // how far stdout and stderr have been read
	expiry  *time.Timer
	asked   string // the signal that a call last sent
	told    int    // how many notices a result has carried
}

// Configure implements mcp.Set.
func (t *Set) Configure(c *engine.Config) error {
	var env compat.Settings
	t.shell = env.Text("SHELL_COMMANDS_SHELL")
	t.outputBytes = env.Int("SHELL_COMMANDS_MAX_OUTPUT_BYTES", 256<<10, 1<<10, 10<<20)
	t.idle = milliseconds(env.Int("SHELL_COMMANDS_SESSION_IDLE_TIMEOUT_MS", 600_000, 5000, 86_400_000))
	t.processes.MaxRunning, t.processes.MaxEnded = env.Int("SHELL_COMMANDS_MAX_CONCURRENT_PROCESSES", 8, 1, 64), 256
	if t.idle > engine.DefaultIdle {
		c.Settings.Jobs.IdleTimeout = cmp.Or(c.Settings.Jobs.IdleTimeout, &tomlfile.Duration{Duration: t.idle})
	}
	compat.Retain(c, t.outputBytes)
	return env.Err
}

func milliseconds(n int) time.Duration { return time.Duration(n) * time.Millisecond }

// Identity implements mcp.Set.
func (t *Set) Identity() mcp.Identity {
	return mcp.Identity{Name: "@cynosure-mcp/shell-commands", Title: "Shell Commands", Version: "0.2.0",
		Instructions: fmt.Sprintf("Start a command with exec_command. If it returns a session_id, go on with interact_with_process. "+
			"Up to %d processes run at once, each stream holds %d unread bytes, and a session ends after %d ms with no call. "+
			"When a result lists denials, the sandbox blocked something: tell the user the fix that it names.",
			t.processes.MaxRunning, t.outputBytes, t.idle.Milliseconds())}
}

// Register implements mcp.Set.
func (t *Set) Register(_ context.Context, s *mcp.Server) error {
	t.engine = s.Engine
	t.history = s.Engine.History
	tool := func(name, description string) mcp.Tool {
		return mcp.Tool{Name: name, Description: description, OutputSchema: outputSchema(), Lenient: true, StatesSuccess: true, Fail: fail,
			Annotations: protocol.ToolAnnotation{ReadOnlyHint: new(false), DestructiveHint: new(true), IdempotentHint: new(false), OpenWorldHint: new(true)}}
	}
	mcp.Add(s, tool("exec_command", "Run a shell command, with pipes or in a terminal. Returns at its exit, or after yield_time_ms with a session_id."), t.exec)
	mcp.Add(s, tool("interact_with_process", "Send input, a new size or a signal to a session, or just poll it. Returns the output since the last result."), t.interact)
	return nil
}

type execArguments struct {
	Command     string            `json:"command" required:"true" min:"1" max:"131072" doc:"Text for the shell's -c."`
	Cwd         string            `json:"cwd" doc:"Where it starts; the workspace by default."`
	YieldMS     int               `json:"yield_time_ms" default:"10000" min:"250" max:"30000" doc:"Longest wait before the call returns."`
	TimeoutMS   int               `json:"timeout_ms" min:"100" max:"86400000" doc:"Stop the command this long after its start."`
	Stdin       string            `json:"stdin" max:"1048576" doc:"Written to the command exactly."`
	CloseStdin  *bool             `json:"close_stdin" doc:"With pipes, false keeps stdin open for later input."`
	Environment map[string]string `json:"environment" max:"100" doc:"Variables to set."`
	Unset       []string          `json:"unset_environment" max:"100" doc:"Variables to remove, after environment."`
	Pty         bool              `json:"pty" default:"false" doc:"Run in a terminal."`
	Columns     int               `json:"columns" default:"120" min:"20" max:"500"`
	Rows        int               `json:"rows" default:"30" min:"5" max:"200"`
}

func (a execArguments) request() (r engine.Request, err error) {
	for path, names := range map[string][]string{"environment": slices.Collect(maps.Keys(a.Environment)), "unset_environment": a.Unset} {
		if i := slices.IndexFunc(names, func(name string) bool { return !syntax.ValidName(name) }); i >= 0 {
			return r, &mcp.BadArgument{Path: path, Problem: fmt.Sprintf("has %.40q; a name is letters, digits and _, with no digit first", names[i])}
		}
	}
	r = engine.Request{ID: uuid.NewString(), Command: a.Command, Cwd: a.Cwd, Unset: a.Unset, Timeout: milliseconds(a.TimeoutMS)}
	switch {
	case a.Pty && a.CloseStdin != nil && *a.CloseStdin:
		return r, errors.New("close_stdin cannot be used with a PTY; send \\u0004 as input instead")
	case a.Pty:
		r.Terminal = &jobs.Size{Cols: a.Columns, Rows: a.Rows}
	case a.CloseStdin != nil && !*a.CloseStdin:
		r.OpenStdin = true
	case a.Stdin != "":
		r.Stdin = strings.NewReader(a.Stdin)
	}
	if r.Stdin == nil && len(a.Stdin) > jobs.MaxInput {
		return r, errors.New("stdin is over 1 MiB; send it in parts with interact_with_process")
	}
	r.Env, err = compat.Variables("environment", a.Environment)
	return r, err
}

func (t *Set) exec(ctx context.Context, call *mcp.Call, a execArguments) (*mcp.Result, error) {
	request, err := a.request()
	if err != nil {
		return failIn(a.Pty, err)
	}
	s := new(process)
	s.mu.Lock()
	defer s.mu.Unlock()
	request.Shell = t.shell
	request.Caller = call.Caller(ctx)
	if s.job, err = t.processes.Add(s, func() (*jobs.Job, error) { return t.engine.Start(ctx, request) }); err != nil {
		return failIn(a.Pty, err)
	}
	if request.Stdin == nil && a.Stdin != "" {
		_ = t.engine.Send(ctx, s.job, jobs.Input{Data: []byte(a.Stdin)}) // the result tells of a job that ended first
	}
	if s.job.Await(ctx, milliseconds(a.YieldMS), nil); ctx.Err() != nil {
		s.job.Abandon()
	}
	return t.report(s), nil
}

// report ends a call. It forgets a session whose exit it tells of, and otherwise starts the idle clock.
func (t *Set) report(s *process) *mcp.Result {
	receipt := s.job.Receipt()
	if receipt.Outcome.Status == jobs.Running {
		t.expireLater(s)
	} else {
		t.processes.Delete(s.job.ID)
	}
	return compat.Stamp(t.resultOf(s, receipt).wrap(), receipt)
}

func (t *Set) expireLater(s *process) {
	id := s.job.ID
	s.expiry = time.AfterFunc(t.idle, func() {
		if s, ok := t.processes.Get(id); ok {
			t.processes.Delete(id)
			s.job.Stop(jobs.Idle, jobs.Grace)
		}
	})
}

type interactArguments struct {
	SessionID  string `json:"session_id" required:"true" doc:"From a result whose status was running."`
	Input      string `json:"input" max:"1048576" doc:"Sent exactly; end a line with \\n."`
	CloseStdin bool   `json:"close_stdin" default:"false" doc:"End a piped stdin, after input."`
	Signal     string `json:"signal" enum:"interrupt,terminate,kill" doc:"Not together with input or close_stdin."`
	YieldMS    int    `json:"yield_time_ms" default:"1000" min:"250" max:"30000" doc:"Longest wait for new output."`
	Columns    int    `json:"columns" min:"20" max:"500" doc:"With rows, resizes a terminal."`
	Rows       int    `json:"rows" min:"5" max:"200"`
}

func (t *Set) interact(ctx context.Context, _ *mcp.Call, a interactArguments) (*mcp.Result, error) {
	if uuid.Validate(a.SessionID) != nil {
		return nil, &mcp.BadArgument{Path: "session_id", Problem: "must be a UUID"}
	}
	s, ok := t.processes.Get(a.SessionID)
	if ok {
		s.mu.Lock()
		defer s.mu.Unlock()
		_, ok = t.processes.Get(a.SessionID) // the call before may have reported its exit
	}
	if !ok {
		return nil, fmt.Errorf("unknown session %s: it has expired, or its exit has been reported", a.SessionID)
	}
	s.expiry.Stop()
	if err := t.act(ctx, s, a); err != nil {
		t.expireLater(s)
		return failIn(s.job.Terminal(), err)
	}
	if yield := milliseconds(a.YieldMS); s.job.Terminal() && a.Input != "" { // the first bytes would be only the echo
		s.job.Wait(ctx, yield, nil)
	} else if a.CloseStdin || a.Signal == "terminate" || a.Signal == "kill" {
		s.job.Await(ctx, yield, func() bool { return a.CloseStdin && t.hasUnread(s) })
	} else {
		s.job.Await(ctx, yield, func() bool { return t.hasUnread(s) })
	}
	if ctx.Err() != nil { // nobody would see the output, so it stays unread
		t.expireLater(s)
		return nil, ctx.Err()
	}
	return t.report(s), nil
}

// hasUnread reports whether the next result would have output. Half a character does not count.
func (t *Set) hasUnread(s *process) bool {
	for i, stream := range []string{record.Stdout, record.Stderr} {
		chunk, err := compat.Tail(t.history, s.job.ID, stream, s.offsets[i], 2*utf8.UTFMax)
		if err == nil && jobs.WholeRunes(chunk.Data) > 0 {
			return true
		}
	}
	return false
}

func (t *Set) act(ctx context.Context, s *process, a interactArguments) error {
	switch {
	case a.Signal != "" && (a.Input != "" || a.CloseStdin):
		return errors.New("signal cannot be combined with input or close_stdin")
	case (a.Columns == 0) != (a.Rows == 0):
		return errors.New("columns and rows must be given together")
	case a.CloseStdin && s.job.Terminal():
		return errors.New("close_stdin cannot be used with a PTY; send \\u0004 as input instead")
	case s.job.Ended(): // the result tells of that, with the last output
		return nil
	}
	if a.Columns != 0 {
		if err := s.job.Resize(jobs.Size{Cols: a.Columns, Rows: a.Rows}); err != nil {
			return err
		}
	}
	if a.Signal != "" {
		if err := t.engine.Signal(s.job, mcp.Signals[a.Signal]); err != nil {
			return err
		}
		s.asked = a.Signal
	} else if a.Input != "" || a.CloseStdin {
		return t.engine.Send(ctx, s.job, jobs.Input{Data: []byte(a.Input), Close: a.CloseStdin})
	}
	return nil
}
