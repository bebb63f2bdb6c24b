package shellserver

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/google/uuid"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/executor"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/jobs/text"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/record"
)

const (
	lingerFor = 30 * time.Second // an exited terminal can still be read
	idleAfter = 30 * time.Minute
	// startWithin bounds the wait for a new shell's prompt. Text typed before it would be echoed twice.
	startWithin = 5 * time.Second
	// straightAway is how soon after a terminal opens input is taken whatever is unread.
	straightAway = 300 * time.Millisecond
)

type dimensions struct {
	Width  int `json:"width" required:"true" min:"1" max:"500"`
	Height int `json:"height" required:"true" min:"1" max:"200"`
}

func (d *dimensions) size() jobs.Size {
	if d == nil {
		return jobs.Size{Cols: 120, Rows: 30}
	}
	return jobs.Size{Cols: d.Width, Rows: d.Height}
}

// terminal is a login shell and its lines.
type terminal struct {
	id, name, shell, dir string
	lines                *lines
	// firstAnswer is the number of the line after the shell's greeting, its prompt and the echo of the first command.
	firstAnswer int

	typing sync.Mutex // held from the check for unread output until the input is sent
	line   string     // typed, and not yet entered
	// unheededUntil is when unread output begins to hold input back.
	unheededUntil time.Time
}

// holdsInputBack reports whether there is output that the client must see before it types more. What a terminal prints
// as it opens is not: the original returns before its shell has printed anything, so clients send input straight away.
func (term *terminal) holdsInputBack() bool {
	return time.Now().After(term.unheededUntil) && term.lines.unreadFrom(term.firstAnswer)
}

// open starts a shell and types keystrokes into it, once the rules and the evaluator have passed r.Command.
func (t *Set) open(ctx context.Context, r engine.Request, term *terminal, size *dimensions, keystrokes []byte) (*jobs.Job, backends.Receipt, error) {
	permitted, err := t.engine.Authorize(ctx, r)
	if err != nil {
		return nil, permitted, err
	}
	term.typing.Lock()
	defer term.typing.Unlock()
	term.id = r.ID
	term.name = cmp.Or(term.name, "terminal-"+r.ID[:8])
	term.dir = r.Cwd
	term.lines = newLines(func(offset int64, limit int) (store.Chunk, error) {
		return t.history.Output(term.id, record.Stdout, offset, limit)
	})
	typed := r.Command
	r.Purpose = "an interactive shell for: " + typed
	r.Command = ""
	r.Timeout = 0
	r.ForceConfirm = false
	r.Terminal = new(size.size())
	switch term.shell {
	case "cmd":
		r.Argv = []string{"cmd.exe"}
	case "powershell":
		r.Argv = []string{"pwsh", "-Login"}
	default:
		r.Argv = []string{term.shell, "-l"}
	}
	job, err := t.terminals.Add(term, func() (*jobs.Job, error) { return t.engine.Start(ctx, r) })
	if err != nil {
		return nil, permitted, err
	}
	go func() {
		<-job.Done()
		time.AfterFunc(lingerFor, func() { t.terminals.Delete(job.ID) })
	}()
	job.Wait(ctx, startWithin, nil)
	if ctx.Err() != nil {
		job.Abandon()
	}
	prompt := term.lines.peek(0, mostRetained).next
	term.firstAnswer = prompt + 1 + strings.Count(typed, "\n")
	err = t.engine.Send(ctx, job, jobs.Input{Data: keystrokes})
	term.unheededUntil = time.Now().Add(straightAway)
	return job, permitted, err
}

func (t *Set) executeInTerminal(ctx context.Context, r engine.Request, a executeArguments) (any, error) {
	r.Labels[labelTyped] = a.Command[:jobs.WholeRunes([]byte(a.Command[:min(len(a.Command), 4<<10)]))]
	job, permitted, err := t.open(ctx, r, &terminal{shell: cmp.Or(a.Shell, "bash")}, a.Dimensions, []byte(a.Command+"\r"))
	if err != nil {
		return nil, err
	}
	out, err := t.record(job.Receipt(), false)
	out.Variables, out.Evaluation = a.Variables, evaluationOf(permitted)
	return out, err
}

type operateArguments struct {
	ID           string            `json:"terminal_id" doc:"An open terminal. Without it, command opens a new one."`
	Command      string            `json:"command" doc:"A command to type."`
	Input        *string           `json:"input" doc:"Text for an open terminal."`
	Name         string            `json:"session_name" max:"1000" doc:"For a new terminal, like the next three."`
	Shell        string            `json:"shell_type" default:"bash" enum:"bash,zsh,fish,cmd,powershell"`
	Dir          string            `json:"working_directory"`
	Variables    map[string]string `json:"environment_variables"`
	Dimensions   *dimensions       `json:"dimensions" doc:"120 by 30 for a new terminal. Resizes an open one."`
	Execute      bool              `json:"execute" default:"true" doc:"Press Enter after the text."`
	ControlCodes bool              `json:"control_codes" default:"false" doc:"Decode escapes such as ^C, \\n and \\x1b. Implies force_input."`
	SendTo       string            `json:"send_to" doc:"Send only if the foreground process is this: a name, a /path, pid:N, sessionleader:, or * for any."`
	Force        bool              `json:"force_input" default:"false" doc:"Send even though there is unread output."`
	GetOutput    bool              `json:"get_output" default:"true"`
	DelayMS      int               `json:"output_delay_ms" default:"500" min:"0" max:"10000" doc:"How long to wait before reading."`
	Lines        int               `json:"output_lines" default:"20" min:"1" max:"1000" doc:"How many unread lines to return."`
	Raw          bool              `json:"include_ansi" default:"false"`
	Level        string            `json:"response_level" default:"standard" enum:"minimal,standard,full"`
	Info         bool              `json:"return_terminal_info" default:"true"`
}

func (a operateArguments) keystrokes() []byte {
	data := []byte(*cmp.Or(a.Input, &a.Command))
	if a.ControlCodes {
		data = text.Unescape(string(data))
	}
	if a.Execute {
		data = append(data, '\r')
	}
	return data
}

func (t *Set) terminal(id string) (*terminal, error) {
	if term, ok := t.terminals.Get(id); ok {
		return term, nil
	}
	return nil, notFound("terminal", id)
}

func (t *Set) operate(ctx context.Context, call *mcp.Call, a operateArguments) (any, error) {
	onlyReads := a.ID != "" && a.Input == nil && a.Command == "" && a.Dimensions == nil
	if err := t.unavailable("SANDBOX_TERMINAL_UNAVAILABLE", "A terminal"); err != nil && !onlyReads {
		return nil, err
	}
	term, rejected, err := t.send(ctx, call, a)
	if err != nil {
		return nil, err
	}
	result := object{"terminal_id": term.id, "success": !rejected}
	if rejected {
		page := term.lines.read(1000)
		result["input_rejected"], result["reason"] = true, "There was unread output, so nothing was sent. Look at it and send again, or use force_input."
		result["unread_output"], result["unread_output_info"] = page.text(a.Raw), pageInfo(page)
		a.DelayMS = 0
	}
	if a.GetOutput {
		select {
		case <-time.After(time.Duration(a.DelayMS) * time.Millisecond):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		page := term.lines.read(a.Lines)
		if result["output"] = page.text(a.Raw); a.Level != "minimal" {
			result["output_info"] = pageInfo(page)
		}
	}
	if a.Level == "minimal" && (result["output"] == nil || result["output"] == "") {
		result["output"] = nil
	} else if a.Level != "minimal" && a.Info {
		result["terminal_info"] = t.info(term)
	}
	return result, nil
}

// send opens or finds the terminal, and types into it.
func (t *Set) send(ctx context.Context, call *mcp.Call, a operateArguments) (term *terminal, rejected bool, err error) {
	if a.ID == "" && a.Command == "" {
		return nil, false, faultf("SYSTEM_001", "Either terminal_id or command must be provided")
	} else if a.ID == "" {
		r, err := t.request(ctx, call, a.Dir, a.Variables)
		if err != nil {
			return nil, false, err
		}
		r.Command, a.Input, term = a.Command, nil, &terminal{name: a.Name, shell: a.Shell}
		_, _, err = t.open(ctx, r, term, a.Dimensions, a.keystrokes())
		return term, false, err
	}
	if term, err = t.terminal(a.ID); err != nil || (a.Input == nil && a.Command == "" && a.Dimensions == nil) {
		return term, false, err
	}
	term.typing.Lock()
	defer term.typing.Unlock()
	job := t.engine.Job(a.ID)
	if job == nil || job.Ended() {
		return nil, false, faultf("EXECUTION_001", "Terminal %s is closed; open a new one", a.ID)
	}
	if a.Dimensions != nil && a.Dimensions.size() != job.State().Size {
		err = job.Resize(a.Dimensions.size())
	}
	if err != nil || (a.Input == nil && a.Command == "") {
		return term, false, err
	} else if !a.Force && !a.ControlCodes && term.holdsInputBack() {
		return term, true, nil
	}
	input := jobs.Input{Data: a.keystrokes()}
	if a.SendTo != "*" {
		input.Expect = a.SendTo
	}
	whole, rest := compat.SplitTyped(term.line, string(input.Data), true)
	if err := t.authorizeTyped(ctx, call, job, whole); err != nil {
		return nil, false, err
	}
	if err = t.engine.Send(ctx, job, input); err == nil {
		term.line = rest
	}
	return term, false, err
}

// authorizeTyped judges text as a command, unless another program than the shell will read it.
func (t *Set) authorizeTyped(ctx context.Context, call *mcp.Call, job *jobs.Job, typed string) error {
	typed = strings.TrimFunc(typed, func(r rune) bool { return unicode.IsControl(r) || unicode.IsSpace(r) })
	if program, err := job.Foreground(); typed == "" || (err == nil && program.PID != program.Leader) {
		return nil
	}
	_, err := t.engine.Authorize(ctx, engine.Request{ID: uuid.NewString(), Command: strings.ReplaceAll(typed, "\x00", ""), Cwd: job.Receipt().Cwd, Caller: t.caller(ctx, call)})
	return err
}

func pageInfo(p page) object {
	return object{"line_count": len(p.lines), "total_lines": p.total, "has_more": p.more, "start_line": p.start, "next_start_line": p.next}
}

func (t *Set) info(term *terminal) object {
	stored, _ := t.history.Record(term.id) // saved at its start
	state, status := jobs.State{PID: stored.PID, Size: jobs.Size{Cols: stored.Cols, Rows: stored.Rows}, Active: stored.Ended}, "closed"
	foreground := object{"available": false, "error": "no one foreground process could be established"}
	if job := t.engine.Job(term.id); job != nil && !job.Ended() {
		if state, status = job.State(), "active"; time.Since(state.Active) > idleAfter {
			status = "idle"
		}
		if p, err := job.Foreground(); err == nil && p.PID != 0 {
			foreground = object{"available": true, "process": object{"pid": p.PID, "name": p.Name, "path": p.Path, "sessionId": p.Leader,
				"parentPid": p.Parent, "isSessionLeader": p.PID == p.Leader}}
		}
	}
	receipt, _ := t.history.Receipt(term.id)
	return object{"terminal_id": term.id, "session_name": term.name, "shell_type": term.shell, "process_id": state.PID, "status": status,
		"dimensions": dimensions{state.Size.Cols, state.Size.Rows}, "working_directory": term.dir, "foreground_process": foreground,
		"created_at": compat.Time(stored.Started), "last_activity": compat.Time(state.Active),
		"execution_isolation": t.isolationOf(receipt, string(t.engine.Policy().Access))}
}

type listTerminalsArguments struct {
	Pattern string `json:"session_name_pattern" max:"1000" doc:"A substring or regex, in any case."`
	Status  string `json:"status_filter" enum:"active,idle,all"`
	Limit   int    `json:"limit" default:"50" min:"1" max:"200"`
}

func (t *Set) listTerminals(_ context.Context, _ *mcp.Call, a listTerminalsArguments) (any, error) {
	list, matches := []object{}, namePattern(a.Pattern)
	for _, term := range t.terminals.All() {
		if info := t.info(term); matches(term.name) && slices.Contains([]any{"", "all", info["status"]}, any(a.Status)) {
			list = append(list, info)
		}
	}
	return object{"terminals": list[:min(a.Limit, len(list))], "total": len(list)}, nil
}

type terminalArguments struct {
	ID string `json:"terminal_id" required:"true" min:"1"`
}

func (t *Set) getTerminal(_ context.Context, _ *mcp.Call, a terminalArguments) (any, error) {
	term, err := t.terminal(a.ID)
	if err != nil {
		return nil, err
	}
	return t.info(term), nil
}

type closeArguments struct {
	ID   string `json:"terminal_id" required:"true" min:"1" doc:"A terminal's id, or an execution's."`
	Save bool   `json:"save_history" default:"true" doc:"false deletes its retained output."`
}

// closeTerminal stops executions too, for which the original has no tool.
func (t *Set) closeTerminal(ctx context.Context, _ *mcp.Call, a closeArguments) (_ any, err error) {
	_, isTerminal := t.terminals.Get(a.ID)
	_, isExecution := t.executions.Get(a.ID)
	stored, _ := t.history.Record(a.ID)
	switch job := t.engine.Job(a.ID); {
	case t.remote != nil && stored.Labels[labelMode] == remoteMode:
		_, err = t.remote.Kill(ctx, a.ID, executor.Kill{Force: true})
	case !isTerminal && !isExecution:
		return nil, notFound("terminal", a.ID)
	case job != nil:
		if t.engine.Signal(job, mcp.Signals["terminate"]) != nil { // a terminal that a person has can only be killed
			_ = t.engine.Signal(job, mcp.Signals["kill"])
		}
		<-job.Done()
	}
	if t.terminals.Delete(a.ID); err == nil && !a.Save {
		err = t.history.DeleteOutput(a.ID)
	}
	return object{"success": true, "history_saved": a.Save, "closed_at": compat.Time(time.Now())}, err
}
