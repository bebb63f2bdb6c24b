package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bulkhead/backends/launch"
	"bulkhead/internal/config"
	"bulkhead/internal/engine"
	"bulkhead/internal/logging"
	"bulkhead/internal/setup"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

const setupClients = "claude-code|claude-desktop|cursor|vscode|codex|gemini"

func setupCommand() *cobra.Command {
	var name, file string
	var printOnly bool
	cmd := &cobra.Command{
		Use: "setup " + setupClients + " [flags] [flags of serve]", Short: "Add Bulkhead to an MCP client's configuration",
		Example: "  bulkhead setup claude-code\n  bulkhead setup codex --profile review --allow-host npm", ValidArgs: strings.Split(setupClients, "|"),
	}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the entry, and change nothing")
	cmd.Flags().StringVar(&name, "name", "bulkhead", "the server's `NAME` in the client")
	cmd.Flags().StringVar(&file, "file", "", "edit this `FILE`, in place of the client's usual one")
	serve, serving := serveCommand()
	serve.Flags().VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = true // serve's help has them
		cmd.Flags().AddFlag(flag)
	})
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		dirs, settings, err := loadSettings()
		if err != nil {
			return err
		}
		clients := setup.Clients(dirs.Home)
		i := slices.IndexFunc(clients, func(c setup.Client) bool { return len(args) > 0 && strings.EqualFold(c.Name, args[0]) })
		if i < 0 {
			return fmt.Errorf("`bulkhead setup` needs one of: %s", strings.ReplaceAll(setupClients, "|", ", "))
		}
		if name == "" || strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
			return errors.New("--name takes letters, digits, - and _, which is what every client accepts")
		}
		client, entry := clients[i], setup.Entry{Name: name}
		if file != "" {
			client.Path = dirs.Path(file, ".")
		}
		if entry.Args, err = serveArguments(serve, serving, args[1:], dirs); err != nil {
			return err
		}
		entry.KeepArgs = len(entry.Args) == 1
		if serving.flags.Workspace == "" && serving.startDir == "" && settings.Workspace == "" {
			project, err := projectArguments(client, dirs)
			if err != nil {
				return err
			}
			entry.Args = append(entry.Args, project...)
		}
		if entry.Command, err = installedPath(); err != nil {
			return err
		}
		if project, err := workspace.Find(serving.flags.Workspace, false, dirs); err == nil && policy.Beneath(entry.Command, project) {
			say("warning: commands in %s could replace %s, which the client runs with no sandbox; install it elsewhere, and run setup again", project, entry.Command)
		}
		return install(client, entry, printOnly)
	}
	return cmd
}

func install(client setup.Client, entry setup.Entry, printOnly bool) error {
	if printOnly {
		text, err := client.Edit("", entry)
		say("this belongs in %s", client.Path)
		fmt.Print(text)
		return err
	}
	dirs, _ := config.FindDirs()
	outcomes, err := client.Install(dirs.State, entry, false)
	outcome := append(outcomes, setup.Outcome{})[0]
	switch {
	case err != nil:
		return fmt.Errorf("%s was not changed: %w; mend that, or add by hand what --print shows", client.Path, err)
	case len(outcomes) == 0:
		fmt.Printf("%s already has %s. To change its arguments, give setup the flags that you want.\n", client.Path, entry.Name)
		return nil
	case outcome.Backup != "":
		fmt.Printf("Saved a backup as %s.\n", outcome.Backup)
	}
	fmt.Printf("Wrote %s to %s. Restart %s to use it.\n", entry.Name, client.Path, client.Name)
	return nil
}

// serveArguments spells out the flags of serve that were given, before or after a --. It checks them now, since few
// clients show why a server did not start, and makes their paths absolute, since the client starts it elsewhere.
func serveArguments(serve *cobra.Command, s *serving, rest []string, dirs config.Dirs) ([]string, error) {
	flags := serve.Flags()
	if err := flags.Parse(rest); err != nil {
		return nil, fmt.Errorf("%w; see `bulkhead serve --help`", err)
	} else if flags.NArg() > 0 || s.http.Address != "" || s.http.stray() != nil {
		return nil, errors.New("`bulkhead setup` takes one client, and the flags of a server on stdio; leave out the rest")
	}
	cwd, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	args := []string{"serve"}
	flags.VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed {
			return
		}
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		} else if values[0] == "" {
			err = fmt.Errorf("--%s is empty; give it a value, or leave it out", flag.Name)
		}
		if len(values) == 0 { // an empty allow list allows nothing, so it must not be dropped
			values = []string{""}
		}
		for _, value := range values {
			isPath := slices.Contains([]string{"workspace", "start-dir", "read", "write"}, flag.Name) || (flag.Name == "profile" && isProfileFile(value))
			if isPath && value != "" && !strings.HasPrefix(value, "$") { // which is for the client to fill in
				value = dirs.Path(value, cwd)
			}
			if flag.NoOptDefVal != "" || value == "" {
				args = append(args, "--"+flag.Name+"="+value)
			} else {
				args = append(args, "--"+flag.Name, value)
			}
		}
	})
	if _, unknown := s.setFlags.choose(); err != nil || unknown != nil {
		return nil, cmp.Or(err, unknown)
	}
	if _, err := logging.ParseLevel(s.logLevel); err != nil {
		return nil, err
	}
	if err := checkViewer(cmp.Or(s.viewer, "0")); err != nil {
		return nil, err
	}
	c, err := s.flags.config()
	if named := s.flags.Workspace; err == nil && named != "" && named[0] != '$' {
		_, err = workspace.Find(named, c.Policy.Unconfined, dirs)
	}
	if refusal := launch.CheckPlatform(c.Policy); err == nil && refusal != nil {
		say("warning: the server will refuse every command: %v", refusal)
	} else if err == nil {
		c.Policy.Workspace = cwd // the client will choose it
		err = engine.Check(c)
	}
	return args, err
}

func isProfileFile(profile string) bool {
	return strings.Contains(filepath.ToSlash(profile), "/") || strings.HasSuffix(profile, ".toml")
}

// projectArguments tell the server its workspace, where the client does not start it there.
func projectArguments(client setup.Client, dirs config.Dirs) ([]string, error) {
	switch client.Project {
	case setup.NamesProject: // not --workspace, which would accept the home directory from a window with no project
		return []string{"--start-dir", "${workspaceFolder}"}, nil
	case setup.HasNoProject:
		dir, err := workspace.Find("", false, dirs)
		return []string{"--workspace", dir}, err
	}
	return nil, nil
}

// installedPath is absolute, since desktop programs have a short PATH. It prefers the name on PATH, which outlasts an
// upgrade that moves the file behind a link.
func installedPath() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if named, _ := exec.LookPath("bulkhead"); filepath.IsAbs(named) {
		if target, _ := filepath.EvalSymlinks(named); target == self {
			return named, nil
		}
	}
	return self, nil
}
