package shellserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"bulkhead/backends"
	"bulkhead/internal/authorize"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/rules"
)

// The labels that history keeps with a job, so that its record can be rebuilt.
const (
	labelServer  = "shellserver.server" // the id of the server that ran it; only what went through shell_execute has one
	labelMode    = "shellserver.mode"
	labelDir     = "shellserver.dir" // as the host sees it
	labelDefault = "shellserver.default"
	labelMost    = "shellserver.most"
	labelQuiet   = "shellserver.quiet" // stderr is not wanted
	labelClass   = "shellserver.class"
	labelTyped   = "shellserver.typed" // the command, where the job is the terminal that it was typed into
	labelAccess  = "shellserver.access"
)

const (
	grace = 5 * time.Second
	// settle lets a command end that has filled its output as its last act.
	settle = 100 * time.Millisecond
)

// execution is what only this server knows of a job. Variables may be secret, so they are not kept in history.
type execution struct {
	variables  map[string]string
	written    [2]compat.Counter
	transition atomic.Value // why an adaptive run went to the background
}

type executeArguments struct {
	Command       string            `json:"command" required:"true" min:"1" doc:"Text for bash -c."`
	Mode          string            `json:"execution_mode" default:"adaptive" enum:"foreground,background,detached,adaptive" doc:"foreground waits for the end; background and detached return at once; adaptive waits, then goes to the background."`
	Dir           string            `json:"working_directory" doc:"Where it starts, inside the allowed directories."`
	Variables     map[string]string `json:"environment_variables"`
	Input         string            `json:"input_data" doc:"Text for stdin."`
	InputID       string            `json:"input_output_id" doc:"A retained output for stdin, as it stands now."`
	Timeout       int               `json:"timeout_seconds" default:"60" min:"1" max:"3600" doc:"Stop the command after this long, in any mode."`
	Window        int               `json:"foreground_timeout_seconds" default:"15" min:"1" max:"300" doc:"How long an adaptive run waits."`
	ReturnPartial bool              `json:"return_partial_on_timeout" default:"true" doc:"false makes a timeout an error."`
	MaxOutput     int               `json:"max_output_size" default:"5242880" min:"1024" max:"104857600" doc:"Bytes of each stream to return."`
	CaptureStderr bool              `json:"capture_stderr" default:"true"`
	SessionID     string            `json:"session_id" doc:"A label, with no effect."`
	Comment       string            `json:"comment" doc:"Why it is run, for the evaluator and the audit log."`
	ForceConfirm  bool              `json:"force_user_confirm" default:"false" doc:"Ask the user first."`
	Terminal      bool              `json:"create_terminal" default:"false" doc:"Type the command into a new terminal, and return its id."`
	Shell         string            `json:"terminal_shell" enum:"bash,zsh,fish,cmd,powershell"`
	Dimensions    *dimensions       `json:"terminal_dimensions"`
}

// times returns the limit on the run, and how long an adaptive call waits. Only values that the caller gave can conflict.
func (a executeArguments) times(sent object, most time.Duration) (limit, window time.Duration, err error) {
	limit, window = time.Duration(a.Timeout)*time.Second, time.Duration(a.Window)*time.Second
	if sent["timeout_seconds"] == nil {
		limit = min(limit, most)
	}
	switch {
	case limit > most:
		err = faultf("SECURITY_001", "timeout_seconds is %d, over the limit of %.0f that MCP_SHELL_MAX_EXECUTION_TIME sets", a.Timeout, most.Seconds())
	case a.Mode == "adaptive" && sent["foreground_timeout_seconds"] != nil && window > limit:
		err = &mcp.BadArgument{Path: "foreground_timeout_seconds", Problem: "must not exceed timeout_seconds"}
	case a.Input != "" && a.InputID != "":
		err = &mcp.BadArgument{Path: "input_data", Problem: "cannot be used with input_output_id"}
	case a.Mode == "foreground" || window >= limit:
		window = math.MaxInt64
	}
	return limit, window, err
}

// allowed refuses what the security mode rules out.
func (t *Set) allowed(a executeArguments) error {
	switch {
	case a.Terminal:
		return t.unavailable("SANDBOX_TERMINAL_UNAVAILABLE", "A terminal")
	case t.remote != nil:
		return t.unavailable("SANDBOX_REMOTE_UNAVAILABLE", "The remote executor")
	case a.Mode == "detached":
		return t.unavailable("SANDBOX_DETACHED_UNAVAILABLE", "The detached mode")
	case len(a.Variables) > 0:
		return t.unavailable("SANDBOX_ENV_UNSUPPORTED", "environment_variables")
	}
	return t.unavailable("", "")
}

func (t *Set) caller(ctx context.Context, call *mcp.Call) authorize.Caller {
	caller := call.Caller(ctx)
	if !t.elicit {
		caller.Ask = nil
	}
	return caller
}

// request begins a request for a command or a terminal.
func (t *Set) request(ctx context.Context, call *mcp.Call, asked string, variables map[string]string) (r engine.Request, err error) {
	r = engine.Request{ID: uuid.NewString(), Unset: secrets(), Caller: t.caller(ctx, call)}
	if r.Env, err = compat.Variables("environment_variables", variables); err != nil {
		return r, err
	}
	codeIfOutside := "SYSTEM_001"
	if t.mode == restrictive {
		codeIfOutside = "SANDBOX_SETUP_FAILED"
	}
	var root string
	r.Cwd, root, err = t.directory(asked, codeIfOutside)
	if err == nil && t.engine.Policy().MountAt != "" {
		r.Profile, err = t.engine.Rooted(root)
	}
	return r, err
}

func (t *Set) labels(a executeArguments, dir string) map[string]string {
	class := "llm_required"
	if t.classify && rules.PlainlySafe(rules.Command{Text: a.Command, Dir: dir}) {
		class = "basic_safe"
	}
	return map[string]string{labelServer: t.serverID, labelMode: a.Mode, labelDir: dir, labelDefault: t.currentDir(), labelClass: class,
		labelMost: strconv.Itoa(a.MaxOutput), labelQuiet: strconv.FormatBool(!a.CaptureStderr), labelAccess: string(t.engine.Policy().Access)}
}

func (t *Set) execute(ctx context.Context, call *mcp.Call, a executeArguments) (any, error) {
	limit, window, err := a.times(call.Arguments(), t.mostTime)
	if err := cmp.Or(t.allowed(a), err); err != nil {
		return nil, err
	}
	remote, dir := t.remote != nil && !a.Terminal, a.Dir
	if remote && len(t.roots) == 0 { // the path is the other machine's to judge
		dir = ""
	}
	r, err := t.request(ctx, call, dir, a.Variables)
	if err != nil {
		return nil, err
	}
	r.Command, r.Timeout, r.Purpose, r.ForceConfirm, r.Labels = a.Command, limit, a.Comment, a.ForceConfirm, t.labels(a, r.Cwd)
	var body any
	switch {
	case a.Terminal:
		body, err = t.executeInTerminal(ctx, r, a)
	case remote:
		body, err = t.executeRemotely(ctx, r, a)
	default:
		body, err = t.executeHere(ctx, r, a, window)
	}
	if refused, ok := errors.AsType[*engine.Refused](err); ok && refused.Code == "evaluator_question" {
		return object{"status": "need_assistant_confirm", "command": a.Command, "working_directory": r.Cwd, "safety_evaluation": evaluationOf(refused.Receipt),
			"message": "Nothing ran. Check what the evaluator asks, then send the command again with the answer as its comment."}, nil
	}
	return body, err
}

func (t *Set) executeHere(ctx context.Context, r engine.Request, a executeArguments, window time.Duration) (any, error) {
	x := &execution{variables: a.Variables}
	if r.Stdout, r.Detach = &x.written[0], a.Mode == "detached"; a.CaptureStderr {
		r.Stderr = &x.written[1]
	}
	job, err := t.executions.Add(x, func() (_ *jobs.Job, err error) {
		if r.Detach && (a.Input != "" || a.InputID != "") {
			return nil, &mcp.BadArgument{Path: "execution_mode", Problem: "is detached, which has no stdin; use background"}
		} else if a.Input != "" {
			r.Stdin = strings.NewReader(a.Input)
		} else if a.InputID != "" {
			if r.Stdin, err = t.openInput(a.InputID); err != nil {
				return nil, err
			}
		}
		return t.engine.Start(ctx, r)
	})
	if err != nil {
		return nil, err
	}
	if job.SetGrace(grace); a.Mode == "background" || a.Mode == "detached" {
		go t.announce(job)
		started := job.Receipt()
		started.Ended, started.Outcome = time.Time{}, backends.Outcome{Status: jobs.Running} // the call reports the start, however quick the end
		return t.record(started, true)
	}
	var full func() bool
	if a.Mode == "adaptive" {
		full = func() bool { return max(x.written[0].Load(), x.written[1].Load()) >= int64(a.MaxOutput) }
	}
	transition := "foreground_timeout"
	if job.Await(ctx, window, full) {
		transition = "output_size_limit"
		job.Await(ctx, settle, nil)
	}
	if ctx.Err() != nil { // nobody will learn its id
		job.Abandon()
	}
	receipt := job.Receipt()
	if receipt.Outcome.Status == jobs.Running {
		x.transition.Store(transition)
		go t.announce(job)
	} else if receipt.Outcome.Reason == jobs.Timeout && !a.ReturnPartial {
		f := faultf("EXECUTION_002", "The command timed out after %.0f seconds", r.Timeout.Seconds())
		f.Details = object{"execution_id": job.ID, "timeoutSeconds": r.Timeout.Seconds()}
		return nil, f
	}
	return t.record(receipt, true)
}

// announce tells the client when a background run has ended.
func (t *Set) announce(job *jobs.Job) {
	<-job.Done()
	r := job.Receipt()
	level, how := "info", fmt.Sprint("finished with exit code ", *cmp.Or(r.Outcome.ExitCode, new(-1)))
	switch statusOf(r.Outcome) {
	case "timeout":
		level, how = "warning", "timed out"
	case "failed":
		level, how = "error", "failed: "+cmp.Or(r.Outcome.Signal, r.Outcome.Reason)
	}
	t.server.Protocol.SendNotificationToAllClients("notifications/message", object{"level": level, "logger": "mcp-shell-server",
		"data": fmt.Sprintf("Execution %s (%.100q) %s after %d ms", r.ID, r.Command, how, r.Ended.Sub(r.Started).Milliseconds())})
}

type executionArguments struct {
	ID string `json:"execution_id" required:"true" min:"1"`
}

func (t *Set) getExecution(ctx context.Context, _ *mcp.Call, a executionArguments) (any, error) {
	stored, err := t.history.Record(a.ID)
	if t.remote != nil && (err != nil || stored.Labels[labelMode] == remoteMode) {
		return t.getRemote(ctx, a.ID)
	}
	receipt, err := t.history.Receipt(a.ID)
	if err != nil || stored.Labels[labelServer] == "" {
		return nil, notFound("execution", a.ID)
	}
	return t.record(receipt, true)
}
