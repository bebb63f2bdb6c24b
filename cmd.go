package bulkhead

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"bulkhead/internal/engine"
	"bulkhead/internal/headtail"
	"bulkhead/internal/jobs"
)

// Cmd is a command that is being prepared or run. It can run once, and is not safe for concurrent use, apart from Signal.
type Cmd struct {
	// Args is a program, which is looked up in the sandbox's PATH, and its arguments. If it is empty, the sandbox's shell
	// runs Script.
	Args   []string
	Script string

	// Dir is the working directory. A relative one is taken from the workspace, and an empty one is the workspace.
	Dir string
	// Env holds KEY=VALUE for this command, on top of the sandbox's variables. Unlike in os/exec, ours are never inherited.
	Env []string
	// Timeout stops the command after this long. It cannot lengthen the policy's own timeout.
	Timeout time.Duration

	// Stdin is the command's input, and nil means none. It is not closed, and Wait does not wait for it to end.
	Stdin io.Reader
	// Stdout and Stderr get the command's output, and nil discards it. If they are the same writer, they keep their order.
	// Nothing is written to them after Wait, even by a process that the command left running.
	Stdout, Stderr io.Writer

	// Console is for the bulkhead command.
	Console Console

	sandbox *Sandbox
	ctx     context.Context
	streams streams
	started bool
	waited  bool
	job     *jobs.Job
	refused Receipt
}

// Command returns a command that runs a program. If ctx ends first, the command is stopped with all that it started.
func (s *Sandbox) Command(ctx context.Context, program string, args ...string) *Cmd {
	return &Cmd{sandbox: s, ctx: ctx, Args: append([]string{program}, args...)}
}

// Shell returns a command that runs shell text, in bash or else sh. ctx is as for Command.
func (s *Sandbox) Shell(ctx context.Context, script string) *Cmd {
	return &Cmd{sandbox: s, ctx: ctx, Script: script}
}

// Run starts the command, and waits for it to end.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Start starts the command. If the command is refused, the error is a [*RefusedError]. Otherwise Wait must follow.
func (c *Cmd) Start() error {
	if c.started {
		return errors.New("bulkhead: the command has already been started")
	}
	c.started = true
	request := engine.Request{Argv: c.Args, Cwd: c.Dir, Env: c.Env, Timeout: c.Timeout, Unmasked: true}
	if len(c.Args) == 0 {
		request.Command = c.Script
	}
	starting, err := c.connect(&request)
	if err == nil {
		c.job, err = c.sandbox.engine.Start(starting, request)
	}
	if err != nil {
		c.streams.closePipes()
		if refused, ok := errors.AsType[*engine.Refused](err); ok {
			c.refused = refused.Receipt
			return newRefusedError(c.ctx, refused.Refusal, refused.Receipt)
		}
		return err
	}
	c.streams.run(c.job)
	go c.stopIfCancelled()
	return nil
}

func (c *Cmd) connect(request *engine.Request) (starting context.Context, err error) {
	if c.Console != nil {
		return c.Console.Connect(c.ctx, c.sandbox.engine, request)
	}
	c.streams.connect(request, c.Stdin, c.Stdout, c.Stderr)
	return c.ctx, nil
}

func (c *Cmd) stopIfCancelled() {
	select {
	case <-c.job.Done():
	case <-c.ctx.Done():
		if !c.job.Ended() {
			c.job.Abandon()
		}
	}
}

// Wait waits for the command to end, and for its output to be written. The error is nil if the exit status is 0 and all
// input and output was copied. For any other status it is an [*ExitError].
func (c *Cmd) Wait() error {
	if c.job == nil || c.waited {
		return errors.New("bulkhead: Wait must be called once, after Start has succeeded")
	}
	c.waited = true
	if c.Console != nil {
		c.Console.Attend(c.ctx, c.job)
	}
	<-c.job.Done()
	copyErr := c.streams.wait()
	receipt := c.job.Receipt()
	if exitCode(receipt) == 0 && receipt.Outcome.Reason == jobs.Exit {
		return copyErr
	}
	failure := &ExitError{Receipt: receipt}
	if receipt.Outcome.Reason == jobs.Cancelled {
		failure.cancelled = c.ctx.Err()
	}
	return failure
}

// Output runs the command, and returns its stdout.
func (c *Cmd) Output() ([]byte, error) {
	if c.Stdout != nil {
		return nil, errors.New("bulkhead: Stdout is already set")
	}
	var stdout bytes.Buffer
	stderr := &headtail.Buffer{HeadLimit: 32 << 10, TailLimit: 32 << 10}
	c.Stdout = &stdout
	if c.Stderr == nil {
		c.Stderr = stderr
	}
	err := c.Run()
	if failure, ok := errors.AsType[*ExitError](err); ok {
		head, tail, omitted := stderr.Ends()
		if omitted > 0 {
			head = fmt.Appendf(bytes.Clone(head), "\n... %d bytes are left out ...\n", omitted)
		}
		failure.Stderr = append(bytes.Clone(head), tail...)
	}
	return stdout.Bytes(), err
}

// CombinedOutput runs the command, and returns its stdout and stderr in the order in which they were written.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	if c.Stdout != nil || c.Stderr != nil {
		return nil, errors.New("bulkhead: Stdout or Stderr is already set")
	}
	var output bytes.Buffer
	c.Stdout, c.Stderr = &output, &output
	err := c.Run()
	return output.Bytes(), err
}

// Signal signals the command's process group. SIGTERM and SIGKILL end all that the command has started.
func (c *Cmd) Signal(signal syscall.Signal) error {
	if c.job == nil {
		return errors.New("bulkhead: the command has not started")
	}
	return c.sandbox.engine.Signal(c.job, signal)
}

// ExitCode returns the exit status, which is 128+N after signal N. It is -1 unless the command has run and ended.
func (c *Cmd) ExitCode() int { return exitCode(c.Receipt()) }

// Receipt returns the command's receipt, which is zero before Start, and final after Wait or a refusal.
func (c *Cmd) Receipt() Receipt {
	if c.job == nil {
		return c.refused
	}
	return c.job.Receipt()
}
