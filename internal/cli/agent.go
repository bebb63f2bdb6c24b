package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/agent"
	"bulkhead/internal/engine"
	"bulkhead/internal/operator"
)

func agentCommand() *cobra.Command {
	var evidence evidence
	cmd := &cobra.Command{
		Use:   "agent " + strings.Join(agent.Names(), "|") + " [flags] [-- ARGS]",
		Short: "Run a whole coding agent in a sandbox",
		Long: "Run an installed agent in a sandbox, with your settings, your conversations in this project, and a login that it can\n" +
			"use and not read. ARGS go to the agent. From another terminal, status, allow, viewer and undo work on it.",
		Example:   "  bulkhead agent claude\n  bulkhead agent codex --allow-host npm\n  bulkhead agent claude -- --continue",
		ValidArgs: agent.Names(),
	}
	cmd.Flags().StringVar(&evidence.receipt.path, "receipt", "", "write the receipt to `FILE`, as JSON")
	flags := addPolicyFlags(cmd, cmd.Flags())
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; the agent's own arguments go after --, as in `bulkhead agent claude -- --continue`", err)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || cmd.ArgsLenAtDash() == 0 {
			return fmt.Errorf("name the agent: %s", strings.Join(agent.Names(), ", "))
		}
		config, err := flags.config()
		if err == nil {
			err = launch.CheckPlatform(config.Policy)
		}
		if err != nil {
			return err
		}
		client, err := agent.Prepare(args[0], args[1:], &config)
		if err != nil {
			return err
		}
		return runAgent(cmd.Context(), config, client, len(args)-1, &evidence)
	}
	return cmd
}

// runAgent gives the terminal to a client until it ends, and returns its exit status as an error.
func runAgent(ctx context.Context, config engine.Config, client *agent.Agent, clientArgs int, evidence *evidence) error {
	foreground := &foreground{console: openConsole(), evidence: evidence}
	var receipt backends.Receipt
	defer func() { foreground.close(receipt) }()
	for _, warning := range client.Warnings {
		say("warning: %s", warning)
	}
	config.Logger = slog.New(slog.DiscardHandler) // the screen is the client's
	e, err := engine.New(config)
	if err != nil {
		return err
	}
	defer e.Close()
	desk := operator.Open(ctx, e, operator.Options{Client: client.Name})
	defer desk.Close()

	console := foreground.console
	hasKeyboard := console.keyboard && console.isTerminal[0]
	request := client.Request(hasKeyboard)
	starting, err := foreground.Connect(ctx, e, &request)
	if err != nil {
		return err
	}
	job, err := e.Start(starting, request)
	if refused, ok := errors.AsType[*engine.Refused](err); ok {
		receipt = refused.Receipt
		return errors.Join(foreground.report(receipt), evidence.write(e, receipt))
	} else if err != nil {
		return err
	}
	client.Attach(e, job, func() { console.suspend(job) })
	foreground.Attend(ctx, job)
	receipt = job.Receipt()

	var invocation []string
	if hasKeyboard {
		invocation = append([]string{"bulkhead"}, ownArguments(os.Args[1:], clientArgs)...)
	}
	unlisted := receipt
	unlisted.Denials = nil // the summary has them all
	status := foreground.report(unlisted)
	for _, line := range client.Summary(ctx, invocation) {
		say("%s", line)
	}
	return cmp.Or(evidence.write(e, receipt), status)
}

// ownArguments returns a command line without the last few arguments, which are the client's, and the -- before them.
func ownArguments(all []string, clients int) []string {
	own := all[:len(all)-clients]
	return slices.DeleteFunc(slices.Clone(own), func(arg string) bool { return arg == "--" })
}
