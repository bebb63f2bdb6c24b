package mcpexec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/google/uuid"

	"bulkhead/internal/authorize"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/logging"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
)

// keptEnded jobs of each kind stay readable after they have ended.
const keptEnded = 100

// interactiveJob is a job that takes input, which the tools call a session. Its id is the job's.
type interactiveJob struct {
	job     *jobs.Job
	command string
	request engine.Request // what started the job

	mu      sync.Mutex
	offsets [2]int64 // how far stdout and stderr have been read
	line    string   // what has been sent since the last line end
}

func (s *server) addSessionTools() {
	add(s, "start_interactive_session", runs, "Start a program that takes input over pipes, by default a shell.", s.startPipes)
	add(s, "start_terminal_session", runs, "Start a shell in a terminal, which a person can watch in a browser, and type a command into it.", s.startTerminal)
	add(s, "send_to_session", runs, `Send input to a session. "\u0003" interrupts it, and "\u0004" ends its input. What a shell will run is checked as any command is.`, s.send)
	add(s, "read_session_output", adjusts, "Read without waiting: what a pipe session has written since the last read, or a terminal's last lines.", s.read)
	add(s, "list_sessions", looks, "List the sessions.", s.listSessions)
	add(s, "get_session_status", looks, "Describe one session, with its exit code once it has ended.", s.sessionStatus)
	add(s, "kill_session", destroys, "End a session and every process that it started.", s.kill)
	add(s, "terminate_terminal_session", destroys, "End a terminal session and every process that it started.", s.terminate)
}

func userShell() string { return cmp.Or(os.Getenv("SHELL"), "/bin/bash") }

func isShell(program string) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "fish"}, path.Base(program))
}

// failure is how the tools that answer in Markdown report that a session could not be had.
func failure(what string, text string, err error) (any, error) {
	if _, suspended := errors.AsType[*authorize.Suspended](err); suspended || err == nil {
		return text, err
	}
	return "❌ " + what + ": " + refusalText(err), nil
}

// begin starts a job as a session.
func (s *server) begin(ctx context.Context, request engine.Request, command string) (*interactiveJob, error) {
	table := &s.pipes
	if request.Terminal != nil {
		table = &s.terminals
	}
	request.ID = uuid.NewString()
	started := &interactiveJob{command: command, request: request}
	started.request.Caller = authorize.Caller{}
	_, err := table.Add(started, func() (_ *jobs.Job, err error) {
		started.job, err = s.engine.Start(ctx, request)
		return started.job, err
	})
	if err == nil {
		log(logging.Info, "command-executor", "a session started", "sessionId", request.ID)
	}
	return started, err
}

func (s *server) announce(title string, started *interactiveJob) *document {
	receipt, d := started.job.Receipt(), s.document()
	d.heading(2, title)
	d.field("Session ID", d.code(receipt.ID))
	d.field("Command", d.code(started.command))
	d.field("Directory", d.code(receipt.Cwd))
	d.field("Context", fmt.Sprintf("%.1000s", started.request.Purpose))
	d.isolation(receipt)
	return d
}

func (s *server) startPipes(ctx context.Context, call *mcp.Call, a struct {
	Command string `json:"command" doc:"By default the user's shell."`
	launch
	shellChoice
}) (any, error) {
	program := cmp.Or(a.Command, userShell())
	bareShell := isShell(program) && len(a.Args) == 0 && !strings.ContainsAny(program, " \t\n;&|$~")
	if bareShell && a.Shell == nil { // so that no second shell stands above it, to die of an interrupt
		a.Shell = false
	}
	request, err := a.request(program, a.Shell)
	if err != nil {
		return nil, err
	}
	request.OpenStdin = true
	text, err := s.guarded(ctx, call, request, func(ctx context.Context, _ *mcp.Call, request engine.Request) (string, error) {
		started, err := s.begin(ctx, request, request.Text())
		if err != nil {
			return "", err
		}
		if bareShell && path.Base(program) != "fish" { // an interrupt then ends the command that is running, and not the session
			_ = s.engine.Send(ctx, started.job, jobs.Input{Data: []byte("trap : INT\n")}) // its status tells of a shell that has ended
		}
		return s.announce("Interactive Session Started", started).String(), nil
	})
	return failure("The session could not be started", text, err)
}

func (s *server) startTerminal(ctx context.Context, call *mcp.Call, a struct {
	Command string `json:"command" doc:"Typed into the shell, which outlives it."`
	launch
	terminalSize
	Viewer bool `json:"enableViewer" default:"true" doc:"Start the viewer if it is not running."`
}) (any, error) {
	request, err := a.request(a.Command, true)
	if err != nil {
		return nil, err
	}
	return s.openTerminal(ctx, call, request, a.size(), a.Viewer)
}

// openTerminal runs a program in a terminal, or else a shell into which it types the request's command, if there is one.
func (s *server) openTerminal(ctx context.Context, call *mcp.Call, request engine.Request, size *jobs.Size, watched bool) (any, error) {
	request.Terminal = size
	text, err := s.guarded(ctx, call, request, func(ctx context.Context, _ *mcp.Call, request engine.Request) (string, error) {
		program, typeIn := request, func(*interactiveJob) error { return nil }
		if request.Argv == nil {
			program.Command, program.Shell, program.Argv = "", "", []string{cmp.Or(request.Shell, userShell())}
		}
		if request.Command != "" { // judged first, so that a refusal leaves no shell behind
			receipt, err := s.engine.Authorize(ctx, request)
			if err != nil {
				return "", err
			}
			typeIn = func(started *interactiveJob) error {
				// A terminal cuts a long line short, and echoes it early, until the shell's editor is reading.
				ready, cancel := context.WithTimeout(ctx, settling)
				defer cancel()
				_ = started.job.AwaitInput(ready)
				defer s.rememberTyped(request, receipt)
				return s.engine.Send(ctx, started.job, jobs.Input{Data: []byte(request.Command + "\r")})
			}
		}
		started, err := s.begin(ctx, program, cmp.Or(request.Text(), program.Text()))
		if err != nil {
			return "", err
		}
		d := s.announce("Terminal Session Started", started)
		if err := typeIn(started); err != nil {
			d.field("Notice", "the command could not be typed: "+explain(err))
		}
		if watched {
			if err := s.ensureViewer(); err != nil {
				d.field("Notice", "the session runs with no viewer: "+explain(err))
			}
		}
		d.field("Viewer URL", s.viewerURL(started.job.ID))
		return d.String(), nil
	})
	return failure("The terminal session could not be started", text, err)
}

type sessionID struct {
	ID string `json:"sessionId" required:"true"`
}

func (s *server) interactiveJob(id string) (*interactiveJob, error) {
	if found, ok := s.pipes.Get(id); ok {
		return found, nil
	} else if found, ok := s.terminals.Get(id); ok {
		return found, nil
	}
	return nil, fmt.Errorf("the session %.64q was not found; list_sessions has those that exist", id)
}

func (s *server) interactiveJobs() []*interactiveJob {
	all := append(s.pipes.All(), s.terminals.All()...)
	slices.SortFunc(all, func(a, b *interactiveJob) int { return a.job.Receipt().Started.Compare(b.job.Receipt().Started) })
	return all
}

func (a sessionID) failed(err error) (any, error) {
	return object{"success": false, "error": explain(err), "sessionId": a.ID}, nil
}

func (one *interactiveJob) status() string {
	switch o := one.job.Receipt().Outcome; {
	case o.Status == jobs.Running:
		return "running"
	case o.ExitCode != nil && *o.ExitCode == 0:
		return "finished"
	}
	return "error"
}

func (one *interactiveJob) describe() object {
	r := one.job.Receipt()
	described := object{"sessionId": r.ID, "sessionType": map[bool]string{false: "regular", true: "terminal"}[one.job.Terminal()], "command": one.command,
		"startTime": compat.Time(r.Started), "lastActivity": compat.Time(one.job.State().Active), "status": one.status(), "cwd": r.Cwd,
		"aiContext": one.request.Purpose, "hasTerminalViewer": one.job.Terminal()}
	if r.Outcome.ExitCode != nil {
		described["exitCode"] = *r.Outcome.ExitCode
	}
	return described
}

func (s *server) listSessions(context.Context, *mcp.Call, none) (any, error) {
	all := s.interactiveJobs()
	regular := len(slices.DeleteFunc(slices.Clone(all), func(one *interactiveJob) bool { return one.job.Terminal() }))
	return object{"sessions": mapped(all, (*interactiveJob).describe), "totalSessions": len(all), "regularSessions": regular,
		"terminalSessions": len(all) - regular, "maxSessions": s.settings().Sessions.Max}, nil
}

func (s *server) sessionStatus(_ context.Context, _ *mcp.Call, a sessionID) (any, error) {
	one, err := s.interactiveJob(a.ID)
	if err != nil {
		return a.failed(err)
	}
	described := one.describe()
	described["isolation"] = mcp.IsolationOf(one.job.Receipt())
	if url := s.viewerURL(a.ID); url != "" && one.job.Terminal() {
		described["terminalViewerUrl"] = url
	}
	return described, nil
}

// end returns once a session's processes are gone and its end is recorded.
func (s *server) end(one *interactiveJob, sig syscall.Signal) {
	if !one.job.Terminal() && sig == syscall.SIGTERM {
		one.job.SetGrace(5 * time.Second)
	}
	if s.engine.Signal(one.job, sig) != nil { // a terminal that a person has can only be killed
		_ = s.engine.Signal(one.job, syscall.SIGKILL)
	}
	<-one.job.Done()
	s.forget(one)
}

func (s *server) forget(one *interactiveJob) {
	s.pipes.Delete(one.job.ID)
	s.terminals.Delete(one.job.ID)
}

func (s *server) kill(_ context.Context, _ *mcp.Call, a sessionID) (any, error) {
	one, err := s.interactiveJob(a.ID)
	if err != nil {
		return a.failed(err)
	}
	s.end(one, syscall.SIGTERM)
	return object{"success": true, "message": "The session and its processes have ended.", "sessionId": a.ID, "sessionType": one.describe()["sessionType"]}, nil
}

func (s *server) terminate(_ context.Context, _ *mcp.Call, a struct {
	sessionID
	Force bool `json:"force" default:"false" doc:"Use SIGKILL at once."`
}) (any, error) {
	one, err := s.interactiveJob(a.ID)
	if err == nil && !one.job.Terminal() {
		err = errors.New("it has no terminal; use kill_session")
	}
	if err != nil {
		return failure("The session could not be terminated", "", err)
	}
	s.end(one, map[bool]syscall.Signal{false: syscall.SIGTERM, true: syscall.SIGKILL}[a.Force])
	d := s.document()
	d.heading(2, "Terminal Session Terminated")
	d.field("Session ID", d.code(a.ID))
	d.field("Forced", fmt.Sprint(a.Force))
	return d.String(), nil
}
