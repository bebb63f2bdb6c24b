package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/prestart"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

func runCommand(all Backends) *cobra.Command {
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
	flags := addPolicyFlags(cmd, cmd.Flags(), all)
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		if cmd.Flags().Changed("command") == (len(argv) > 0) {
			return errors.New("give either a program after --, or shell text with -c")
		}
		console := openConsole()
		var receipt backends.Receipt
		defer func() { // last, when all has been written
			if console.close(); console.tty != nil && receipt.Outcome.Signal == "SIGINT" && (!console.keyboard || console.ctrlC.Load()) {
				passInterrupt(console.keyboard)
			}
		}()
		e, err := flags.oneShot()
		if err != nil {
			return err
		}
		defer e.Close()
		if p := e.Policy(); p.Limits != (policy.Limits{}) {
			prestart.Discard() // it would be left in the cgroup that Bulkhead may have to empty
		}
		if err := evidence.prepare(e); err != nil {
			return err
		}
		receipt, err = run(cmd.Context(), e, console, engine.Request{Command: text, Argv: argv, Cwd: startingDir(e)}, &evidence)
		if failed := evidence.write(e, receipt); failed != nil {
			return errors.Join(failed, errors.Unwrap(err))
		}
		return err
	}
	return cmd
}

// startingDir is the current directory if that is in the workspace, and otherwise empty for the workspace itself.
func startingDir(e *engine.Engine) string {
	cwd, _ := os.Getwd()
	if cwd = mounts.RealPath(cwd); policy.Beneath(cwd, e.Workspace()) {
		return cwd
	}
	return ""
}

// run returns the command's receipt, and its exit status as an error.
func run(ctx context.Context, e *engine.Engine, console *console, request engine.Request, evidence *evidence) (backends.Receipt, error) {
	console.connect(&request)
	evidence.tap(&request)

	starting, signals := catchSignals(ctx)
	job, err := e.Start(starting, request)
	if refused, ok := errors.AsType[*engine.Refused](err); ok {
		code := map[string]int{wire.NotFound: exitNotFound, wire.NotExecutable: exitNotExecutable}[refused.Code]
		return refused.Receipt, &status{cmp.Or(signals.interrupted(), code, exitFailed), refused}
	}
	warnOfGaps(console, e.Policy(), job.Receipt())
	console.attend(ctx, e, job, signals)

	receipt := job.Receipt()
	for _, notice := range receipt.Notices {
		say("%s", notice)
	}
	for _, denial := range receipt.Denials {
		say("denied %s", denial)
	}
	if err := console.lostOutput(); err != nil {
		return receipt, fmt.Errorf("the command's output is incomplete: %w", err)
	}
	if receipt.Outcome.Reason == jobs.Timeout {
		return receipt, &status{code: exitTimeout}
	}
	return receipt, &status{code: *receipt.Outcome.ExitCode}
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
