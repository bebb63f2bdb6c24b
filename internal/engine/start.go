package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"runtime"
	"time"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/audit"
	"bulkhead/internal/jobs"
	"bulkhead/internal/logging"
	"bulkhead/internal/notice"
	"bulkhead/internal/platform"
	"bulkhead/internal/record"
	"bulkhead/internal/rules"
	"bulkhead/internal/sandbox"
	"bulkhead/internal/sandboxinit"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/shell"
)

// command is one request on its way through the engine. Each step fills in the next fields.
type command struct {
	Request
	receipt backends.Receipt
	entry   *record.Entry
	profile *profile

	sandbox        *sandbox.Sandbox
	releaseSandbox func()
	terms          *sandbox.Terms // as they were before the receipt was filled in
	launch         shell.Launch
	job            *jobs.Job
	process        *sandbox.Process
	turn           *shell.Turn // nil if the command cannot change the shell's state
}

// Start starts a command. ctx covers only the start: the job then runs until it ends or is stopped.
// The error, if any, is a *Refused, or the *authorize.Suspended of the request's Caller.
func (e *Engine) Start(ctx context.Context, request Request) (*jobs.Job, error) {
	c := e.newCommand(request)
	if err := e.table.admit(); err != nil {
		return nil, e.refuse(c, err)
	}
	err := e.authorize(ctx, c)
	if err == nil {
		err = e.startInSandbox(ctx, c)
	}
	if err != nil {
		defer e.table.leaveUnstarted()
		return nil, e.refuse(c, err)
	}
	e.logger().Debug("a command started", logging.LoggerKey, "engine",
		"job", c.receipt.ID, "backend", c.receipt.Backend, "goroutines", runtime.NumGoroutine())
	e.table.add(c)
	go e.supervise(c)
	return c.job, nil
}

func (e *Engine) newCommand(request Request) *command {
	id := cmp.Or(request.ID, newID())
	c := &command{Request: request}
	c.receipt = backends.Receipt{
		Version: backends.ReceiptVersion, ID: id, Profile: e.config.Policy.Profile, Command: request.Text(),
		Workspace: e.Workspace(), Started: time.Now(), Outcome: backends.Outcome{Status: jobs.Running}, AttestedBy: e.config.Attester,
	}
	dotenv, purpose := e.Changes.Secrets(), request.Purpose
	if dotenv != nil { // history and the viewer show both
		c.receipt.Command, _ = dotenv.Text(c.receipt.Command)
		purpose, _ = dotenv.Text(purpose)
	}
	c.entry = record.NewEntry(e.Log, e.History, record.Command{ID: id, Purpose: purpose, Labels: request.Labels, Stdin: request.stdinText()})
	c.entry.AddSecretsOf(request.Env)
	c.entry.AddSecrets(dotenv.Values())
	return c
}

func newID() string {
	var id [6]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

// authorize checks the request, finds its profile, and asks whether it may run.
func (e *Engine) authorize(ctx context.Context, c *command) (err error) {
	if err := c.validate(); err != nil {
		return err
	}
	c.entry.Risk = rules.Assess(rules.Command{Text: c.Command, Argv: c.Argv, Dir: e.Workspace(), Home: e.config.Dirs.Home})
	if c.profile, err = e.profile(c.Profile); err != nil {
		return err
	}
	stated := c.profile.pool.Policy()
	if err := launch.CheckPlatform(stated); err != nil { // before anyone is asked about a command that cannot run
		return err
	}
	c.receipt.Profile = stated.Profile
	if e.config.Resident != nil || (c.profile.judge.AllowsAll() && c.Rules == nil && !c.ForceConfirm) {
		return nil
	}

	fitted := c.profile.pool.Fitted()
	var current shell.Snapshot
	if c.Stateful {
		current = e.shells.For(fitted.Dir()).Over(nil)
		c.entry.AddSecretsOf(shell.Flatten(current.Env))
	}
	// The directory is fixed from here on, so that another call's cd cannot move a command that has been judged.
	c.Cwd = shell.StartDir(fitted, current.Dir, c.Cwd, cmp.Or(fitted.Env["HOME"], e.config.Dirs.Home))
	c.receipt.Cwd = c.Cwd
	c.receipt.PolicyDigest = fitted.Digest()

	judged := c.toJudge()
	judged.JobID = c.receipt.ID
	judged.Risk = string(c.entry.Risk.Risk)
	judged.Secrets = c.entry.Secrets()
	decision, err := e.authorizer.Authorize(ctx, c.profile.judge, fitted, judged)
	c.receipt.Evaluation = decision.Evaluation
	c.receipt.Approval = decision.Approval
	return err
}

// startInSandbox takes a sandbox from the profile's pool, and starts the command there.
func (e *Engine) startInSandbox(ctx context.Context, c *command) error {
	if e.config.OneShot || e.config.Resident != nil { // someone is waiting for the sandbox to open
		go wire.Prime(&e.config.Policy, &wire.Evidence{}, &audit.Record{}, &wire.Start{}, &wire.Started{}, &wire.Exit{}, &backends.Receipt{})
		if e.takesCheckpoints(c.profile) {
			e.Changes.PrepareCheckpoint(ctx)
		}
	}
	err := e.tryStart(ctx, c)
	// A sandbox can die between its check and the start. A gated shell has run nothing yet, so the command can safely go
	// to a new sandbox.
	if errors.Is(err, sandboxinit.ErrLost) && c.launch.Start.Gated {
		err = e.tryStart(ctx, c)
	}
	return e.explainStartFailure(c, err)
}

func (e *Engine) tryStart(ctx context.Context, c *command) (err error) {
	pool := c.profile.pool
	c.sandbox, c.releaseSandbox, err = pool.Acquire(ctx, c.needs())
	if err != nil {
		c.receipt.PolicyDigest = pool.Fitted().Digest()
		return err
	}
	if err = e.spawn(ctx, c); err != nil {
		if c.sandbox.SingleUse() {
			c.sandbox.Close()
		}
		c.releaseSandbox()
	}
	return err
}

// spawn takes the checkpoint and records the start of a command, and only then lets it run.
func (e *Engine) spawn(ctx context.Context, c *command) error {
	c.terms = c.sandbox.Terms()
	state := e.stateFor(c.sandbox, c.Request)
	c.launch = prepare(c.sandbox, c.Request, state)
	c.sandbox.Describe(&c.receipt)
	c.receipt.Cwd = c.launch.Before.Dir
	c.receipt.Started = time.Now()
	c.entry.AddSecretsOf(shell.Flatten(c.launch.Before.Env))
	if state != nil {
		c.entry.Exported = func() []string { return shell.Flatten(state.Over(nil).Env) }
	}
	unkept := e.checkpoint(ctx, c)
	isFirst := !c.sandbox.Used()
	spare, err := e.startJob(ctx, c)
	if err != nil {
		e.Changes.JobEnded(c.receipt.ID)
		return err
	}
	notice.Tell(c.job, unkept)
	// A narrowed command may not set a variable, such as PATH, that has a wider command run its code.
	if state != nil && !c.profile.narrowed {
		c.turn = state.Begin(c.launch.Before)
	}
	if c.launch.Start.Gated {
		c.process.Release(c.launch.Script(c.process.StatePath))
	}
	c.entry.Save(c.job.Receipt(), c.job)

	switch {
	case !c.launch.Start.State: // it took no spare shell
	case spare.InHurry && !isFirst: // the first follows the server's start closely, which says nothing of its caller's pace
		e.prestartShells(c.sandbox, 2)
	default: // there is no hurry, so a short command gets the processors to itself
		time.AfterFunc(shell.Hurried/2, func() { e.prestartShells(c.sandbox, 1) })
	}
	if c.Stdin != nil && c.process.Stdin != nil {
		c.job.Feed(watchedInput{c.Stdin, c.job})
	}
	return nil
}

// startJob records the command's start, makes its job, and gives it a spare shell or a new process.
func (e *Engine) startJob(ctx context.Context, c *command) (spare shell.Taken[*sandbox.Process], err error) {
	if ctx.Err() != nil { // opening the sandbox or taking the checkpoint may have taken long
		return spare, sandbox.ErrCancelled
	}
	if err := c.entry.Start(c.receipt); err != nil {
		return spare, err
	}
	pending := &c.profile.pool.Notices
	receipt := c.receipt
	receipt.Notices = pending.Take()
	options := e.outputOptions(c)
	options.Receipt = receipt
	options.Resizing = c.entry.Resizing
	job := jobs.New(options)
	c.sandbox.Join(job, c.Caller.AskMeanwhile, c.terms)
	e.Changes.JobStarts(receipt.ID)

	spare = c.sandbox.Spares.Take(c.launch.Start)
	if spare.Found {
		c.process = spare.Process
		c.process.Attach(job)
	} else if c.process, err = c.sandbox.Start(c.launch.Start, job); err != nil {
		c.sandbox.Leave(job)
		pending.Add(job.Receipt().Notices...) // they go to the next job, since nobody will see this one
		options.Drained()
		return spare, err
	}
	c.process.SetName(job.ID)
	job.Bind(c.process.Process)
	c.job = job
	return spare, nil
}

// stateFor returns the shell's state that a request starts from, or nil.
func (e *Engine) stateFor(s *sandbox.Sandbox, request Request) *shell.State {
	if !request.Stateful {
		return nil
	}
	return e.shells.For(s.Policy.Dir())
}

// prestartShells starts the shells that the next plain commands are likely to need.
func (e *Engine) prestartShells(s *sandbox.Sandbox, count int) {
	if s.SingleUse() || platform.Windows {
		return
	}
	plain := Request{Command: ":", Stateful: true}
	s.Spares.Fill(prepare(s, plain, e.stateFor(s, plain)).Start, count)
}

// Warm opens the sandbox before the first command. If that fails, the command will say why.
func (e *Engine) Warm(ctx context.Context) {
	operators, err := e.profile(operatorsProfile)
	if err != nil || operators.pool.Policy().Fresh {
		return
	}
	e.Changes.Watcher()
	if e.takesCheckpoints(operators) {
		e.Changes.PrepareCheckpoint(ctx)
	}
	if s, release, err := operators.pool.Acquire(ctx, sandbox.Needs{}); err == nil {
		e.prestartShells(s, 1)
		release()
	}
}

// closeStdin is for a command that will never read its input.
func (c *command) closeStdin() {
	if closer, ok := c.Stdin.(io.Closer); ok {
		_ = closer.Close()
	}
}
