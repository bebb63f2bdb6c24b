// Package cli is Bulkhead's command line. It translates, and holds no logic of its own.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"bulkhead/internal/logging"
)

// Exit statuses of Bulkhead's own.
const (
	exitNo            = 1 // a question was answered with no
	exitTimeout       = 124
	exitFailed        = 125
	exitNotExecutable = 126
	exitNotFound      = 127
)

// version is set when a release is linked.
var version string

// Version returns the release, or else the module's version.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && info.Main.Version != "(devel)" {
		return strings.TrimPrefix(info.Main.Version, "v")
	}
	return cmp.Or(version, "0.0.0-dev")
}

// status is an error that sets the exit status. Its cause, if any, is printed.
type status struct {
	code  int
	cause error
}

func (s *status) Error() string { return fmt.Sprint(s.cause) }

func (s *status) Unwrap() error { return s.cause }

// Main runs the command line, and returns the exit status.
func Main() int {
	slog.SetDefault(slog.New(logging.NewHandler(os.Stderr, logging.Warning, nil)))
	err := rootFor(os.Args[1:]).Execute()
	if err == nil {
		return 0
	}
	s, ok := errors.AsType[*status](err)
	if !ok {
		s = &status{exitFailed, err}
		if strings.HasPrefix(err.Error(), "unknown command") { // cobra puts its suggestions on lines of their own
			s.cause = errors.New(strings.Join(strings.Fields(strings.Replace(err.Error(), "\n", ". ", 1)), " "))
		}
	}
	if s.cause != nil {
		say("%v", s.cause)
	}
	return s.code
}

// rootFor leaves out the other commands where someone waits for each millisecond: defining their flags takes most of one.
func rootFor(args []string) *cobra.Command {
	hurried := map[string]func() *cobra.Command{"run": runCommand, "hook": hookCommand}
	if len(args) == 0 || hurried[args[0]] == nil {
		return Root()
	}
	root := bareRoot()
	root.AddCommand(hurried[args[0]]())
	return root
}

func bareRoot() *cobra.Command {
	root := &cobra.Command{
		Use: "bulkhead", Short: "Run commands in a sandbox, with a receipt of what was enforced", Version: Version(),
		SilenceErrors: true, SilenceUsage: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	return root
}

// Root returns the tree of commands.
func Root() *cobra.Command {
	root := bareRoot()
	serve, _ := serveCommand()
	root.AddCommand(
		agentCommand(),
		runCommand(),
		serve,
		setupCommand(),
		hookCommand(),
		doctorCommand(),
		explainCommand(),
		statusCommand(),
		viewerCommand(),
		allowCommand(),
		approveCommand(),
		refuseCommand(),
		undoCommand(),
		changesCommand(),
		auditCommand(),
		verifyCommand(),
		cleanCommand(),
	)
	return root
}

// group returns a command that only holds others. Cobra would answer an unknown one with help and success.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, _ []string) error {
		var names []string
		for _, c := range cmd.Commands() {
			names = append(names, c.Name())
		}
		return fmt.Errorf("`%s` needs one of: %s", cmd.CommandPath(), strings.Join(names, ", "))
	}}
	cmd.AddCommand(commands...)
	return cmd
}

// say prints a line on stderr.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "bulkhead:", printable(fmt.Sprintf(format, args...)))
}

// printable spells out what could drive a terminal, for text that may come from a sandbox.
func printable(text string) string {
	var line strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			line.WriteRune(r)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return line.String()
}
