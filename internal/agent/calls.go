package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"bulkhead/backends"
	"bulkhead/internal/agent/relay"
	"bulkhead/internal/denials"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/shell"
	"bulkhead/policy"
)

// Agent is a client that has been prepared, and then runs.
type Agent struct {
	// Warnings are for the person, before the client starts.
	Warnings []string

	prepared *preparation
	// watched holds what each of the home's watched files was at the start.
	watched map[string]string
	// attached is closed once the next three are set.
	attached chan struct{}
	engine   *engine.Engine
	job      *jobs.Job
	suspend  func()

	mu        sync.Mutex
	hasCalled bool
	calls     int               // that have begun and not ended
	denied    []backends.Denial // each once
	untold    []backends.Denial // that the model has yet to hear of
	noticed   int               // how many of the job's notices it has heard
}

// A command can cause denials and send messages at will.
const (
	mostDenials = 200
	mostMessage = 8 << 20
)

func newAgent(p *preparation) *Agent {
	a := &Agent{Warnings: p.warnings, prepared: p, watched: map[string]string{}, attached: make(chan struct{})}
	for _, name := range p.home.watched {
		a.watched[name] = p.home.read(name)
	}
	return a
}

// Name is that of the client's program.
func (a *Agent) Name() string { return a.prepared.client.name }

// Request returns the command that runs the client. With a keyboard, it can be suspended.
func (a *Agent) Request(hasKeyboard bool) engine.Request {
	args := a.prepared.args
	argv := slices.Concat(a.prepared.argv, args)
	if hasKeyboard {
		argv = slices.Insert(argv, 0, a.prepared.self, relay.Arg, relay.Supervise)
	}
	return engine.Request{Argv: argv, Label: shell.Join(append([]string{a.Name()}, args...)), Cwd: a.prepared.startingDir(), Unmasked: true}
}

// Attach says that the client has started as a job. suspend is called when it stops, and returns when it is to go on.
func (a *Agent) Attach(e *engine.Engine, job *jobs.Job, suspend func()) {
	a.engine, a.job, a.suspend = e, job, suspend
	e.Deny(job, a.prepared.needs...)
	if len(a.prepared.paths) > 0 {
		e.Deny(job, unreadable(a.prepared.paths, e.ExplainerOf(job))...)
	}
	close(a.attached)
}

// noteDenial keeps a denial for the model and for the summary. One that is known is told again, since it has happened again.
func (a *Agent) noteDenial(denial backends.Denial) {
	host, _, _ := net.SplitHostPort(denial.Target)
	isUnasked := func(domain string) bool { return host == domain || strings.HasSuffix(host, "."+domain) }
	a.mu.Lock()
	defer a.mu.Unlock()
	client := a.prepared.client
	if denial.Kind == "connect" && (slices.ContainsFunc(client.unasked, isUnasked) || !a.hasCalled && slices.ContainsFunc(client.atStart, isUnasked)) {
		return
	}
	a.untold = denials.Add(a.untold, denial)
	isSame := func(d backends.Denial) bool { return d.Kind == denial.Kind && d.Target == denial.Target }
	if len(a.denied) < mostDenials && !slices.ContainsFunc(a.denied, isSame) {
		a.denied = append(a.denied, denial)
	}
}

// serve answers one message from a relay.
func (a *Agent) serve(ctx context.Context, conn io.ReadWriter) {
	message, _ := io.ReadAll(io.LimitReader(conn, mostMessage)) // what is cut short does not parse
	_, _ = io.Copy(io.Discard, conn)
	select {
	case <-a.attached:
	case <-ctx.Done():
		return
	}
	event, input, _ := bytes.Cut(message, []byte("\n"))
	var output any = struct{}{}
	switch in := parseHookInput(input); string(event) {
	case relay.Before:
		if reason := a.begin(ctx, in); reason != "" {
			output = in.refusal(reason)
		}
	case relay.After:
		a.engine.EndCall(a.job, in.call(), in.errorText())
		if !a.prepared.hasHooksAfterCalls { // otherwise the call lasts until the next one, or the end of the turn
			a.rest(ctx, 1)
		}
		if news := a.takeNews(); news != "" {
			output = in.news(news)
		}
	case relay.Idle: // a call that the person turned down has no end
		a.rest(ctx, math.MaxInt32)
	case relay.Stopped:
		a.suspend()
		return
	}
	_ = json.NewEncoder(conn).Encode(output) // the client may have stopped waiting
}

// begin returns why a call must not go ahead, or "".
func (a *Agent) begin(ctx context.Context, in hookInput) (reason string) {
	paths, write := in.paths()
	for _, path := range paths {
		if denial, denied := a.judgePath(in.absolute(path), write); denied {
			a.engine.Deny(a.job, denial)
			return cmp.Or(a.takeNews(), denial.String())
		}
	}
	if err := a.engine.BeginCall(ctx, a.job, in.call()); err != nil {
		return "Bulkhead refused this: " + err.Error()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls++
	a.hasCalled = true
	return ""
}

// judgePath answers for a file tool before the kernel does. The tool would only say that a file is absent, or would write to
// the private home and report success.
func (a *Agent) judgePath(path string, write bool) (denial backends.Denial, denied bool) {
	p := a.prepared
	if !filepath.IsAbs(path) || policy.BeneathAny(path, []string{p.policy.Workspace, "/tmp", "/dev", "/proc"}) {
		return denial, false
	}
	if name, err := filepath.Rel(p.dirs.Home, path); err == nil && filepath.IsLocal(name) {
		_, absent := os.Lstat(filepath.Join(p.home.root.Name(), name))
		if absent == nil || policy.BeneathAny(name, p.client.own) && write {
			return denial, false
		}
	}
	if _, absent := os.Lstat(path); absent != nil && !write {
		return denial, false
	}
	verdict := a.engine.ExplainerOf(a.job).Path(path, write)
	denial = backends.Denial{Kind: "read", Target: path, Rule: verdict.Rule, Fix: verdict.Fix, Confidence: denials.Confirmed}
	if write {
		denial.Kind = "write"
	}
	return denial, !verdict.Allowed
}

// rest counts calls as ended. Once none is left, what changes is a person's doing, or a background process's.
func (a *Agent) rest(ctx context.Context, ended int) {
	a.mu.Lock()
	wasBusy := a.calls > 0
	a.calls = max(0, a.calls-ended)
	rests := wasBusy && a.calls == 0
	a.mu.Unlock()
	if rests {
		a.engine.Rest(ctx, a.job)
	}
}

// takeNews returns what the model has not been told.
func (a *Agent) takeNews() string {
	notices := a.job.Receipt().Notices
	a.mu.Lock()
	defer a.mu.Unlock()
	var lines []string
	for _, denial := range a.untold {
		lines = append(lines, "[denied] "+denial.String())
	}
	if len(lines) > 0 {
		lines = append(lines, "Only the user can allow that. Do not work around it; if the task needs it, tell them the fix.")
	}
	for _, notice := range notices[min(a.noticed, len(notices)):] {
		lines = append(lines, "[notice] "+notice)
	}
	a.untold, a.noticed = nil, len(notices)
	if len(lines) == 0 {
		return ""
	}
	return "You are running in a Bulkhead sandbox.\n" + strings.Join(lines, "\n")
}
