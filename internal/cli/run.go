package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"bulkhead"
	"bulkhead/backends"
	"bulkhead/internal/changes"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

func runCommand() *cobra.Command {
	var text string
	var evidence evidence
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARG...]",
		Short: "Run one command in a sandbox",
		Long: "Run one command in a sandbox. Pipes, the terminal and signals pass through, and the exit status is the command's:\n" +
			"124 after a timeout, 125 if Bulkhead refuses or fails, 126 and 127 as in a shell, and 128+N after signal N.",
		Example: "  bulkhead run -- make test\n  bulkhead run --allow-host npm -c 'npm ci && npm test'",
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringVarP(&text, "command", "c", "", "run this shell `TEXT` instead of a program")
	cmd.Flags().StringVar(&evidence.receipt.path, "receipt", "", "write the receipt to `FILE`, as JSON")
	cmd.Flags().StringVar(&evidence.attestation.path, "attest", "", "write a signed attestation to `FILE`, for bulkhead verify")
	flags := addPolicyFlags(cmd, cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		if cmd.Flags().Changed("command") == (len(argv) > 0) {
			return errors.New("give either a program after --, or shell text with -c")
		}
		options, err := flags.options()
		if err != nil {
			return err
		}
		return run(cmd.Context(), options, text, argv, &evidence)
	}
	return cmd
}

// run runs shell text or a program, and returns its exit status as an error.
func run(ctx context.Context, options bulkhead.Options, text string, argv []string, evidence *evidence) error {
	foreground := &foreground{console: openConsole(), evidence: evidence}
	var receipt backends.Receipt
	defer func() { foreground.close(receipt) }() // last, when all has been written

	options.OneCommand = true
	sandbox, err := bulkhead.Open(ctx, options)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	cmd := sandbox.Shell(ctx, text)
	cmd.Args = argv
	cmd.Dir = workspace.StartingDir(sandbox.Workspace())
	cmd.Console = foreground

	err = cmd.Run()
	receipt = cmd.Receipt()
	if receipt.ID == "" { // it failed before there was a command to record
		return err
	}
	err = foreground.report(receipt)
	if failed := evidence.write(foreground.engine, receipt); failed != nil {
		return errors.Join(failed, errors.Unwrap(err))
	}
	return err
}

// foreground is the bulkhead.Console of `run`. It gives the command our descriptors, keys and signals.
type foreground struct {
	console  *console
	evidence *evidence
	// These are set by Connect.
	engine  *engine.Engine
	signals *signals
}

func (f *foreground) Connect(ctx context.Context, e *engine.Engine, request *engine.Request) (context.Context, error) {
	f.engine = e
	showCheckpointProgress(e)
	if err := f.evidence.prepare(e); err != nil {
		return ctx, err
	}
	f.console.connect(request)
	f.evidence.tap(request)
	ctx, f.signals = catchSignals(ctx)
	return ctx, nil
}

func (f *foreground) Attend(ctx context.Context, job *jobs.Job) {
	warnOfGaps(f.console, f.engine.Policy(), job.Receipt())
	f.console.attend(ctx, f.engine, job, f.signals)
}

// report tells the user what the receipt has to say, and returns the exit status as an error.
func (f *foreground) report(receipt backends.Receipt) error {
	for _, notice := range receipt.Notices {
		say("%s", notice)
	}
	if refusal := receipt.Outcome.Refusal; refusal != nil {
		code := map[string]int{wire.NotFound: exitNotFound, wire.NotExecutable: exitNotExecutable}[refusal.Code]
		return &status{cmp.Or(f.signals.interrupted(), code, exitFailed), refusal}
	}
	for _, denial := range receipt.Denials {
		say("denied %s", denial)
	}
	if f.engine.Policy().Access == policy.Review {
		if pending, _ := f.engine.Changes.Pending(); len(pending) > 0 { // `changes list` reports a fault
			say("%s pending; see `bulkhead changes diff`, and then apply or discard", changes.Count(len(pending)))
		}
	}
	if err := f.console.lostOutput(); err != nil {
		return fmt.Errorf("the command's output is incomplete: %w", err)
	}
	if receipt.Outcome.Reason == jobs.Timeout {
		return &status{code: exitTimeout}
	}
	return &status{code: *receipt.Outcome.ExitCode}
}

// close gives the terminal back. If Ctrl-C ended the command, the shell that started us must hear of it too.
func (f *foreground) close(receipt backends.Receipt) {
	c := f.console
	c.close()
	if c.tty != nil && receipt.Outcome.Signal == "SIGINT" && (!c.keyboard || c.ctrlC.Load()) {
		passInterrupt(c.keyboard)
	}
}

func warnOfGaps(c *console, p policy.Policy, receipt backends.Receipt) {
	gaps := slices.DeleteFunc(receipt.MissingNames(), func(g policy.Guarantee) bool {
		return g.IsLimit() || !slices.Contains(p.Prefer, g) || (g == policy.Network && p.Net.Open)
	})
	if len(gaps) > 0 {
		reason, _, _ := strings.Cut(receipt.Missing[gaps[0]], "\n")
		c.warn("running without %s (%s); `bulkhead doctor` has the fix", policy.Join(gaps), reason)
	}
}
