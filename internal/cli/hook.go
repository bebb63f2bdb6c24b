package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"bulkhead/internal/engine"
	"bulkhead/internal/hook"
)

// hookCommand is for clients to run, as setup writes it. Flags are parsed late, since some name the project.
func hookCommand() *cobra.Command {
	return &cobra.Command{
		Use: "hook CLIENT --name NAME [flags of serve]", Short: "Judge one call of a client's own tools", Hidden: true, DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) < 3 || args[1] != "--name" {
				return errors.New("`bulkhead hook` is for a client to run, as `bulkhead setup` writes it")
			}
			h := hook.Hook{Client: args[0], Server: args[2]}
			h.Configure = func(project string) (engine.Config, error) { return serverConfig(args[3:], project) }
			return h.Answer(os.Stdin, os.Stdout)
		},
	}
}

// serverConfig returns the configuration of a server that a client starts in a project with these flags. It moves this
// process to where that server works.
func serverConfig(flags []string, project string) (engine.Config, error) {
	filled := make([]string, len(flags))
	for i, flag := range flags {
		filled[i] = strings.ReplaceAll(flag, "${workspaceFolder}", project)
	}
	serve, s := serveCommand()
	if err := serve.Flags().Parse(filled); err != nil {
		return engine.Config{}, fmt.Errorf("%w; run `bulkhead setup` again", err)
	}
	if err := os.Chdir(project); err != nil {
		return engine.Config{}, fmt.Errorf("the client's project cannot be entered: %w", err)
	}
	if err := s.setFlags.selectProfile(serve.Flags()); err != nil {
		return engine.Config{}, err
	}
	if err := s.enter(); err != nil {
		return engine.Config{}, err
	}
	return configure(s.flags, s.sets)
}
