package mcp

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"syscall"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/text"
	"bulkhead/internal/record"
)

type waitArguments struct {
	WaitMS int    `json:"wait_ms" default:"10000" min:"0" max:"50000" doc:"Longest wait before the call returns."`
	Until  string `json:"until" doc:"Return as soon as new output matches this RE2 regex."`
	Cols   int    `json:"cols" min:"1" max:"500" doc:"Terminal width."`
	Rows   int    `json:"rows" min:"1" max:"200" doc:"Terminal height."`
}

func (a waitArguments) wait() time.Duration { return time.Duration(a.WaitMS) * time.Millisecond }

// compilePattern compiles the regex in an argument. An empty one gives nil.
func compilePattern(argument, expression string) (*text.Pattern, error) {
	if expression == "" {
		return nil, nil
	}
	pattern, err := text.CompilePattern(expression)
	if err != nil {
		return nil, &BadArgument{Path: argument, Problem: brief(err.Error(), 500)}
	}
	return pattern, nil
}

type execArguments struct {
	Command   string   `json:"command" required:"true"`
	Cwd       string   `json:"cwd" doc:"Directory for this command."`
	Env       []string `json:"env" doc:"KEY=VALUE settings for this command."`
	Stdin     *string  `json:"stdin" doc:"Text for stdin, which is then closed. An empty string keeps stdin open for interact."`
	StdinFrom string   `json:"stdin_from" doc:"A job whose stdout becomes this command's stdin."`
	Pty       bool     `json:"pty" doc:"Run in a terminal (120x30), for REPLs, prompts and full-screen programs."`
	waitArguments
	TimeoutMS int64  `json:"timeout_ms" min:"1" max:"2592000000" doc:"Kill the command after this long."`
	Profile   string `json:"profile" doc:"A narrower profile for this command, such as readonly."`
	Purpose   string `json:"purpose" doc:"Why it is run, for the audit log and anyone asked to approve it."`
}

func (t *tools) exec(ctx context.Context, call *Call, a execArguments) (*Result, error) {
	until, err := compilePattern("until", a.Until)
	if err != nil {
		return nil, err
	}
	request := engine.Request{Command: a.Command, Stateful: true, Cwd: a.Cwd, Env: a.Env, Timeout: time.Duration(a.TimeoutMS) * time.Millisecond,
		Profile: a.Profile, Purpose: a.Purpose, Caller: call.Caller(ctx)}
	switch {
	case a.StdinFrom != "" && (a.Stdin != nil || a.Pty):
		return nil, &BadArgument{"stdin_from", "cannot be used with stdin or pty"}
	case a.Pty:
		request.Terminal = &jobs.Size{Cols: cmp.Or(a.Cols, 120), Rows: cmp.Or(a.Rows, 30)}
	case a.StdinFrom != "":
		if request.Stdin, err = t.history.FollowOutput(a.StdinFrom, record.Stdout); err != nil {
			return nil, err
		}
	case a.Stdin != nil && *a.Stdin != "":
		request.Stdin = strings.NewReader(*a.Stdin)
	default:
		request.OpenStdin = a.Stdin != nil
	}
	job, err := t.engine.Start(ctx, request)
	if err != nil {
		return nil, err
	}
	if a.Pty && a.Stdin != nil {
		err := t.engine.Send(ctx, job, jobs.Input{Data: []byte(*a.Stdin)})
		if err != nil && !job.Ended() { // the result tells of a job that ended first
			job.Amend(func(r *backends.Receipt) {
				r.Notices = append(slices.Clone(r.Notices), "stdin was not sent: "+err.Error())
			})
		}
	}
	waiting := call.Wait(ctx, job, a.wait(), until)
	if ctx.Err() != nil { // nobody will learn the job's id
		job.Abandon()
	}
	return t.jobResult(call, job, waiting)
}

type interactArguments struct {
	JobID      string   `json:"job_id" required:"true"`
	Input      string   `json:"input" doc:"Sent exactly; end a line with \\n."`
	Keys       []string `json:"keys" doc:"Keys sent after input, such as Enter, C-c, Escape, Tab, Up, F1."`
	CloseStdin bool     `json:"close_stdin"`
	Signal     string   `json:"signal" enum:"interrupt,terminate,kill" doc:"interrupt is Ctrl-C; the others end the whole process tree."`
	Expect     string   `json:"expect_program" doc:"Send only if this name, path or pid is the foreground program."`
	waitArguments
}

// Signals are the signals that a client may name.
var Signals = map[string]syscall.Signal{"interrupt": syscall.SIGINT, "terminate": syscall.SIGTERM, "kill": syscall.SIGKILL}

func (t *tools) interact(ctx context.Context, call *Call, a interactArguments) (*Result, error) {
	until, err := compilePattern("until", a.Until)
	if err != nil {
		return nil, err
	}
	sends := a.Input != "" || len(a.Keys) > 0 || a.CloseStdin
	job := t.engine.Job(a.JobID)
	if job == nil {
		return t.pastResult(a.JobID, sends || a.Signal != "")
	}
	if a.Cols != 0 || a.Rows != 0 {
		size := job.State().Size
		if err := job.Resize(jobs.Size{Cols: cmp.Or(a.Cols, size.Cols), Rows: cmp.Or(a.Rows, size.Rows)}); err != nil {
			return nil, err
		}
	}
	if sends || a.Expect != "" {
		if err := t.engine.Send(ctx, job, jobs.Input{Data: []byte(a.Input), Keys: a.Keys, Close: a.CloseStdin, Expect: a.Expect}); err != nil {
			return nil, err
		}
	}
	if a.Signal != "" {
		if err := t.engine.Signal(job, Signals[a.Signal]); err != nil {
			return nil, err
		}
	}
	waiting := call.Wait(ctx, job, a.wait(), until)
	return t.jobResult(call, job, waiting)
}

// pastResult answers for a job that only history knows.
func (t *tools) pastResult(id string, acts bool) (*Result, error) {
	receipt, err := t.history.Receipt(id)
	switch {
	case err != nil:
		return nil, err
	case receipt.Outcome.Status == jobs.Running:
		return nil, &backends.Refusal{Code: "other_server", Message: "job " + id + " belongs to another server", Fix: "use read_output to follow it"}
	case acts:
		return nil, &backends.Refusal{Code: "job_ended", Message: "job " + id + " has ended", Fix: "read its output, or start a new command"}
	}
	result := newJobResult(jobs.Reply{Receipt: receipt, Cwd: receipt.Cwd, Notices: append(receipt.Notices, "this job ended a while ago; read_output has its output")})
	return result.reply(), nil
}
