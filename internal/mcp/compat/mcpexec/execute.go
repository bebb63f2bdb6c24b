package mcpexec

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/logging"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/record"
	"bulkhead/internal/rules"
)

// launch is what every tool that starts something takes.
type launch struct {
	Args      []string          `json:"args" doc:"With a shell, these are appended as they are, unquoted."`
	Cwd       string            `json:"cwd" doc:"By default, where the last cd left off."`
	Env       map[string]string `json:"env"`
	AIContext string            `json:"aiContext" doc:"Why it is run, for history and the audit log."`
}

type shellChoice struct {
	Shell any `json:"shell" doc:"true (the default) for the sandbox's shell, false to start the program directly, or the name or absolute path of a shell."`
}

type terminalSize struct {
	Size struct {
		Cols int `json:"cols" default:"80" min:"1" max:"500"`
		Rows int `json:"rows" default:"24" min:"1" max:"200"`
	} `json:"terminalSize"`
}

func (t terminalSize) size() *jobs.Size {
	return &jobs.Size{Cols: cmp.Or(t.Size.Cols, 80), Rows: cmp.Or(t.Size.Rows, 24)}
}

// request translates a command and the choice of a shell.
func (l launch) request(command string, shell any) (engine.Request, error) {
	env, err := compat.Variables("env", l.Env)
	r := engine.Request{Stateful: true, Cwd: l.Cwd, Env: env, Purpose: l.AIContext}
	words := append([]string{command}, l.Args...)
	switch name, _ := shell.(string); { // some clients send a boolean as text when the schema allows either
	case shell == nil, shell == true, name == "true":
		r.Command = strings.Join(words, " ")
	case shell == false, name == "false":
		r.Argv = words
	case path.IsAbs(name), name != "" && !strings.ContainsAny(name, " \t\r\n/\\;&|<>()$`'\"*?[]{}~#!="):
		r.Command, r.Shell = strings.Join(words, " "), name
	default:
		return r, &mcp.BadArgument{Path: "shell", Problem: "must be true, false, an absolute path, or a program's name with no arguments"}
	}
	r.Labels = kindOf(r).labels()
	return r, err
}

type executeArguments struct {
	Command string `json:"command" required:"true" min:"1"`
	launch
	Timeout float64 `json:"timeout" min:"0" max:"2592000000" doc:"Milliseconds; by default the configured timeout."`
	shellChoice
	Viewer bool `json:"enableTerminalViewer" doc:"Run it as start_terminal_session does."`
	terminalSize
}

func (s *server) execute(ctx context.Context, call *mcp.Call, a executeArguments) (any, error) {
	request, err := a.request(a.Command, a.Shell)
	if err != nil {
		return nil, err
	}
	if a.Viewer {
		return s.openTerminal(ctx, call, request, a.size(), true)
	}
	request.Timeout = cmp.Or(time.Duration(a.Timeout*float64(time.Millisecond)), millis(s.settings().Security.Timeout))
	text, err := s.guarded(ctx, call, request, func(ctx context.Context, call *mcp.Call, request engine.Request) (string, error) {
		return s.run(ctx, call, request, a.Env)
	})
	return text, err
}

// run waits for a command. A refusal is a result, as a failure is.
func (s *server) run(ctx context.Context, call *mcp.Call, request engine.Request, env map[string]string) (string, error) {
	before := s.currentDir()
	job, err := s.engine.Start(ctx, request)
	result := execution{request: request, kind: kindOf(request)}
	if refused, ok := errors.AsType[*engine.Refused](err); ok && refused.Code != "bad_argument" {
		result.receipt, result.stderr = refused.Receipt, refusalText(err)
		return result.render(s.settings()), nil
	} else if err != nil {
		return "", err
	}
	result.notices = s.engine.Shell().Export(env)
	log(logging.Info, "command-executor", "a command started", "job", job.ID, "commandType", result.kind.commandType)
	for !job.Ended() && ctx.Err() == nil {
		call.Wait(ctx, job, request.Timeout+time.Minute, nil)
	}
	if !job.Ended() {
		job.Abandon()
	}
	now := s.settings()
	if !now.Context.PreserveDirectory {
		s.engine.Shell().Chdir(before)
	}
	s.persist()
	result.receipt = job.Receipt()
	result.stdout, result.whole = s.collect(job.ID, record.Stdout, now.Output, now.Output.MaxLength)
	result.stderr, _ = s.collect(job.ID, record.Stderr, now.Output, (now.Output.MaxLength+1)/2)
	if observed, err := s.changes.Observed(job.ID); err == nil {
		result.changed = observed.Changes
	}
	return result.render(now), nil
}

// refusalText tells a command that was forbidden from one that could not start.
func refusalText(err error) string {
	code := backends.AsRefusal(err).Code
	forbidden := []string{rules.CodeBlocked, rules.CodeNotAllowed, rules.CodeOperator, rules.CodeOutside, rules.CodeUnparseable, rules.CodeRisk}
	if slices.Contains(forbidden, code) || strings.HasPrefix(code, "approval_") || strings.HasPrefix(code, "evaluator_") {
		log(logging.Warning, "security-validator", "a command was blocked", "code", code)
		return "Command blocked by security policy: " + explain(err)
	}
	return explain(err)
}

// collect returns both ends of a stream in at most length characters, and whether that is all of it.
func (s *server) collect(id, stream string, o output, length int) (text string, whole bool) {
	const allRetained = 64 << 20
	limit := min(cmp.Or(o.MaxCollected, allRetained), allRetained)
	head, err := s.history.Output(id, stream, 0, limit)
	if err != nil {
		return "[" + explain(err) + "]", false
	} else if head.Offset == 0 && head.Next == head.Total {
		return excerpt(o.clean(head.Data), "", 0, length)
	}
	start := head.Data[:jobs.WholeRunes(head.Data[:min(len(head.Data), limit/4)])]
	tail, err := compat.Tail(s.history, id, stream, int64(len(start)), limit-len(start))
	if err != nil {
		return "[" + explain(err) + "]", false
	}
	if tail.Offset == int64(len(start)) { // a child that it left has only added to it
		return excerpt(o.clean(slices.Concat(start, tail.Data)), "", 0, length)
	}
	return excerpt(o.clean(start), o.clean(tail.Data), tail.Offset-int64(len(start)), length)
}
