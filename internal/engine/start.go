package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/jobs"
	"bulkhead/internal/logging"
	"bulkhead/internal/platform"
	"bulkhead/internal/rules"
	"bulkhead/internal/sandboxinit"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// run is one command on its way through the engine.
type run struct {
	Request
	prepared
	receipt  backends.Receipt
	box      *box
	leave    func() // gives the box back
	job      *jobs.Job
	process  *process
	left     int // its session's turn when its caller left it running, under the session's lock
	risk     rules.Assessment
	captured [2]capture
	input    inputLog
}

func (e *Engine) newRun(request Request) *run {
	return &run{Request: request, receipt: backends.Receipt{
		Version: backends.ReceiptVersion, ID: cmp.Or(request.ID, newID()), Profile: e.config.Policy.Profile,
		Command: request.Text(), Workspace: e.Workspace(), Started: time.Now(), Outcome: backends.Outcome{Status: jobs.Running},
		AttestedBy: e.config.Attester,
	}}
}

// Start starts a command. ctx covers only the start: the job then runs until it ends or is stopped.
// The error, if any, is a *Refused, or the *Suspended of the request's Caller.
func (e *Engine) Start(ctx context.Context, request Request) (*jobs.Job, error) {
	r := e.newRun(request)
	if closer, ok := request.Stdin.(io.Closer); ok {
		defer func() {
			if r.process == nil {
				_ = closer.Close()
			}
		}()
	}
	if err := e.admit(); err != nil {
		return nil, e.refused(r, err)
	}
	if err := e.start(ctx, r); err != nil {
		defer e.work.Done()
		e.release(nil)
		return nil, e.refused(r, err)
	}
	slog.Debug("a command started", logging.LoggerKey, "engine", "job", r.receipt.ID, "backend", r.receipt.Backend, "goroutines", runtime.NumGoroutine())
	e.track(r)
	go e.supervise(r)
	return r.job, nil
}

func newID() string {
	var id [6]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

func (e *Engine) start(ctx context.Context, r *run) error {
	l, err := e.permit(ctx, r)
	if err != nil {
		return err
	}
	if e.config.OneShot {
		go wire.Prime(&l.policy, &wire.Evidence{}, &audit.Record{}, &wire.Start{}, &wire.Started{}, &wire.Exit{}, &backends.Receipt{})
	}
	// A sandbox can die between its check and the start. Nothing has run by then if the shell is gated, so one retry is safe.
	for retried := false; ; retried = true {
		if r.box, r.leave, err = e.acquire(ctx, l, r.Request); err != nil {
			r.receipt.PolicyDigest = l.fitted().Digest()
			return err
		}
		if ctx.Err() != nil {
			err = errCancelled
		} else if err = e.spawn(r); err == nil {
			return nil
		}
		if r.box.single {
			r.box.close("", "")
		}
		if r.leave(); !errors.Is(err, sandboxinit.ErrLost) || !r.start.Gated || retried {
			return r.explain(err)
		}
	}
}

var errCancelled = refuse("cancelled", "send it again", "the call was cancelled before the command started")

func (e *Engine) spawn(r *run) (err error) {
	b := r.box
	r.prepared = e.describe(b, r.Request)
	r.receipt.Backend, r.receipt.PolicyDigest, r.receipt.Cwd = b.backend, b.digest, r.state.cwd
	r.receipt.Enforced, r.receipt.Missing = b.report.Enforced, b.missing
	r.receipt.Network, r.receipt.Image, r.receipt.Started = networkMode(b.policy), b.report.Image, time.Now()
	if err := e.recordStart(r); err != nil {
		return err
	}
	r.receipt.Notices = append(r.receipt.Notices, b.lane.notices.take()...)
	writers, drained := e.outputs(r)
	r.job = jobs.New(jobs.Options{Receipt: r.receipt, Writers: writers, Drained: drained, Unread: e.store != nil, Terminal: r.Terminal})
	b.join(r.job, r.Caller)
	first := !b.used.Swap(true)
	e.markStart(r)
	var spares int
	if r.process, spares = b.takeShell(r.start); r.process != nil {
		r.process.Attach(r.job)
	} else if r.process, err = b.startProcess(r.start, r.job); err != nil {
		b.leave(r.job)
		drained()
		return err
	}
	r.job.Bind(r.process.Process)
	if r.session != nil {
		r.session.begin()
	}
	if r.start.Gated {
		r.process.Release(r.gateScript(r.Command, r.process.StatePath))
	}
	e.remember(r, r.receipt)
	if first { // it follows the server's start closely, which says nothing of its caller's pace
		spares = 1
	}
	if r.start.State && spares > 1 {
		e.prepareShells(b, spares)
	} else if r.start.State { // there is no hurry, so a short command gets the processors to itself
		time.AfterFunc(hurried/2, func() { e.prepareShell(b) })
	}
	if r.Stdin != nil && r.process.Stdin != nil {
		r.job.Feed(toldInput{r.Stdin, r.job})
	}
	return nil
}

// outputs returns where the job's raw output goes, and what to call after the last of it.
func (e *Engine) outputs(r *run) (writers [2]io.Writer, drained func()) {
	var kept []io.Closer
	for i, theirs := range []io.Writer{r.Stdout, r.Stderr} {
		r.captured[i].keep = e.trail.captureSize()
		all := []io.Writer{&r.captured[i]}
		if e.store != nil {
			out := e.store.Output(r.receipt.ID, []string{Stdout, Stderr}[i])
			all, kept = append(all, out), append(kept, out)
		}
		if theirs != nil {
			all = append(all, theirs)
		}
		writers[i] = io.MultiWriter(all...)
	}
	return writers, func() {
		for _, out := range kept {
			_ = out.Close() // what a full disk dropped is counted in the store
		}
	}
}

// explain turns the init's failure to start a process into a refusal.
func (r *run) explain(err error) error {
	failure, ok := errors.AsType[*wire.Failure](err)
	switch {
	case errors.Is(err, sandboxinit.ErrLost):
		return refuse("sandbox_lost", "check whether the command had any effect, then send it again", "the sandbox ended while the command was starting")
	case !ok:
		return err
	case failure.Code == wire.BadDir && r.session != nil && r.Cwd == "":
		r.session.chdir("")
		return refuse(failure.Code, "send the command again; it will start in the workspace", "%s", failure.Message)
	case failure.Code == wire.BadDir:
		return refuse(failure.Code, "give a directory that exists inside the sandbox, such as "+r.box.policy.Dir(), "%s", failure.Message)
	case failure.Code == wire.NotFound && !platform.Linux:
		return refuse(failure.Code, "check the name and PATH; for a command that is built into the shell, give shell text", "%s", failure.Message)
	case failure.Code == wire.NotFound:
		return refuse(failure.Code, "check the name; a program outside the workspace and PATH needs --read", "%s", failure.Message)
	case failure.Code == wire.Unsupported:
		cause, fix, _ := strings.Cut(failure.Message, "; ")
		return refuse(failure.Code, fix, "%s", cause)
	case failure.Code == wire.NotExecutable:
		return refuse(failure.Code, "check that it is an executable file", "%s", failure.Message)
	}
	return err
}

func (e *Engine) refused(r *run, err error) error {
	if _, ok := errors.AsType[*Suspended](err); ok {
		return err
	}
	refusal := AsRefusal(err)
	receipt := r.receipt
	receipt.Ended, receipt.Outcome = time.Now(), backends.Outcome{Status: jobs.Refused, Refusal: refusal}
	receipt.Enforced, receipt.Missing = map[policy.Guarantee]string{}, map[policy.Guarantee]string{}
	for _, g := range policy.Guarantees() {
		receipt.Missing[g] = cmp.Or(refusal.Missing[g], "nothing ran")
	}
	if receipt.PolicyDigest == "" {
		receipt.PolicyDigest = e.config.Policy.Digest()
	}
	slog.Log(context.Background(), logging.Notice, "a command was refused", logging.LoggerKey, "engine", "job", receipt.ID, "code", refusal.Code)
	e.recordEnd(r, receipt)
	e.remember(r, receipt)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.notify()
	return &Refused{Refusal: refusal, Receipt: receipt}
}
