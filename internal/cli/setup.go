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
	"bulkhead/internal/platform"
	"bulkhead/internal/setup"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

const setupClients = "claude-code|claude-desktop|cursor|vscode|codex|gemini|opencode"

// setupFlags are setup's own.
type setupFlags struct {
	name, file               string
	print, toolsOnly, remove bool
}

func setupCommand() *cobra.Command {
	var f setupFlags
	cmd := &cobra.Command{
		Use: "setup " + setupClients + " [flags] [flags of serve]", Short: "Give a client Bulkhead's tools, and close its own shell and file tools",
		Example: "  bulkhead setup claude-code\n  bulkhead setup codex --profile review --allow-host npm", ValidArgs: strings.Split(setupClients, "|"),
	}
	cmd.Flags().BoolVar(&f.toolsOnly, "tools-only", false, "only add the server, and leave the client's own tools open")
	cmd.Flags().BoolVar(&f.remove, "remove", false, "take back what setup added")
	cmd.Flags().BoolVar(&f.print, "print", false, "print the settings, and change nothing")
	cmd.Flags().StringVar(&f.name, "name", setup.DefaultName, "the server's `NAME` in the client")
	cmd.Flags().StringVar(&f.file, "file", "", "add the server to this `FILE`, in place of the client's usual one; implies --tools-only")
	serve, serving := serveCommand()
	serve.Flags().VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = true // serve's help has them
		cmd.Flags().AddFlag(flag)
	})
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		dirs, err := config.FindDirs()
		if err != nil {
			return err
		}
		client, err := f.client(args, dirs)
		if err != nil {
			return err
		}
		if f.remove {
			return f.takeBack(client, dirs, cmd.Flags(), args[1:])
		}
		entry, err := newEntry(client, serve, serving, args[1:])
		if err != nil {
			return err
		}
		entry.Name = f.name
		return f.install(client, entry, dirs)
	}
	return cmd
}

func (f setupFlags) client(args []string, dirs config.Dirs) (setup.Client, error) {
	clients := setup.Clients(dirs.Home)
	i := slices.IndexFunc(clients, func(c setup.Client) bool {
		return len(args) > 0 && (strings.EqualFold(c.Name, args[0]) || c.Program != "" && c.Program == args[0])
	})
	if i < 0 {
		return setup.Client{}, fmt.Errorf("`bulkhead setup` needs one of: %s", strings.ReplaceAll(setupClients, "|", ", "))
	}
	if f.name == "" || strings.Trim(strings.ToLower(f.name), "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
		return setup.Client{}, errors.New("--name takes letters, digits, - and _, which is what every client accepts")
	}
	client := clients[i]
	if cwd, _ := os.Getwd(); f.file != "" && dirs.Path(f.file, cwd) != client.Path {
		client.Path, client.HookPath = dirs.Path(f.file, cwd), ""
	}
	return client, nil
}

// newEntry returns the entry for the flags of serve that were given.
func newEntry(client setup.Client, serve *cobra.Command, serving *serving, rest []string) (entry setup.Entry, err error) {
	dirs, settings, err := loadSettings()
	if err != nil {
		return entry, err
	}
	if entry.Args, err = serveArguments(serve, serving, rest, dirs); err != nil {
		return entry, err
	}
	entry.KeepArgs = len(entry.Args) == 1
	if serving.flags.Workspace == "" && serving.startDir == "" && settings.Workspace == "" {
		project, err := projectArguments(client, dirs)
		if err != nil {
			return entry, err
		}
		entry.Args = append(entry.Args, project...)
	}
	if entry.Command, err = installedPath(); err != nil {
		return entry, err
	}
	if project, err := workspace.Find(serving.flags.Workspace, false, dirs); err == nil && policy.Beneath(entry.Command, project) {
		say("warning: commands in %s could replace %s, which the client runs with no sandbox; install it elsewhere, and run setup again", project, entry.Command)
	}
	return entry, nil
}

// policyOf returns the policy that an entry's flags give, and the values of its --env.
func policyOf(entry setup.Entry) (policy.Policy, []string, error) {
	serve, s := serveCommand()
	if err := serve.Flags().Parse(entry.Args[1:]); err != nil {
		return policy.Policy{}, nil, err
	}
	c, err := s.flags.config()
	return c.Policy, s.flags.Env, err
}

// whyToolsOnly says why a client's own tools stay open although the user has not asked for that, or is empty.
func (f setupFlags) whyToolsOnly(client setup.Client, p policy.Policy) string {
	switch {
	case f.file != "":
		return "--file adds only the server"
	case client.HookPath == "":
		return client.Name + " has no settings for that"
	case !platform.Linux:
		return "there is no sandbox on " + platform.Name()
	case p.Unconfined:
		return "profile " + p.Profile + " has no sandbox"
	}
	return ""
}

func (f setupFlags) install(client setup.Client, entry setup.Entry, dirs config.Dirs) error {
	inForce := entry
	if earlier, found := client.Entry(entry.Name); found && entry.KeepArgs && !f.print {
		inForce = earlier
	}
	p, passed, err := policyOf(inForce)
	if err != nil {
		return fmt.Errorf("the flags of %s in %s no longer work: %w; give setup the flags that you want", entry.Name, client.Path, err)
	}
	entry.Variables = setup.Variables(p, passed)
	why := f.whyToolsOnly(client, p)
	enclose := !f.toolsOnly && why == ""
	if f.print {
		return printSettings(client, entry, enclose)
	}
	outcomes, err := client.Install(dirs.State, entry, enclose)
	showOutcomes(outcomes)
	switch {
	case err != nil:
		return fmt.Errorf("%w; mend that, or add by hand what --print shows", err)
	case len(outcomes) == 0:
		show("%s already has %s. To change its arguments, give setup the flags that you want.", client.Path, entry.Name)
	default:
		show("Restart %s to use %s.", client.Name, entry.Name)
	}
	if enclose {
		return showEnclosure(client, entry.Name)
	}
	if !client.Standing().Enclosed { // it may be, for a server of another name
		show("Not closed: the client's own shell and file tools, since %s.", cmp.Or(why, "--tools-only was given"))
	}
	return nil
}

func printSettings(client setup.Client, entry setup.Entry, enclose bool) error {
	servers, hooks, err := client.Print(entry, enclose)
	if err != nil {
		return err
	}
	say("this belongs in %s", client.Path)
	fmt.Print(servers)
	if hooks != "" { // stdout stays one file
		say("and this in %s", client.HookPath)
		fmt.Fprint(os.Stderr, hooks)
	}
	return nil
}

func showOutcomes(outcomes []setup.Outcome) {
	for _, outcome := range outcomes {
		switch {
		case outcome.Deleted:
			show("Deleted %s.", outcome.Path)
		case outcome.Backup != "":
			show("Wrote %s, with a backup as %s.", outcome.Path, filepath.Base(outcome.Backup))
		default:
			show("Wrote %s.", outcome.Path)
		}
	}
}

func showEnclosure(client setup.Client, name string) error {
	if standing := client.Standing(); !standing.Enclosed {
		return fmt.Errorf("%s is not enclosed: %s; %s", client.Name, standing.Reason, standing.Fix)
	}
	show("")
	show("Closed:")
	show("  - its own shell. Commands run in the sandbox, through the exec tool of %s", name)
	show("  - its file tools, which reach only what commands can")
	show("Not closed:")
	for _, way := range client.StillOpen() {
		show("  - %s", way)
	}
	if !client.ApprovesAhead() {
		show("Approve the tools of %s when %s first asks.", name, client.Name)
	} else {
		show("The tools of %s are approved ahead. `bulkhead agent %s` runs the whole client in the sandbox.", name, client.Program)
	}
	return nil
}

func (f setupFlags) takeBack(client setup.Client, dirs config.Dirs, flags *pflag.FlagSet, rest []string) error {
	flags.Visit(func(flag *pflag.Flag) {
		if !slices.Contains([]string{"remove", "name", "file"}, flag.Name) {
			rest = append(rest, "--"+flag.Name)
		}
	})
	if len(rest) > 0 {
		return fmt.Errorf("--remove takes one client, --name and --file; leave out %s", rest[0])
	}
	outcomes, err := client.Remove(dirs.State, f.name)
	showOutcomes(outcomes)
	switch {
	case err != nil:
		return fmt.Errorf("%w; mend that, or take Bulkhead's entries out by hand", err)
	case len(outcomes) == 0:
		show("%s has no server of Bulkhead's called %s, so nothing was changed.", client.Path, f.name)
	default:
		show("Removed %s, and what setup had closed for it. Restart %s.", f.name, client.Name)
	}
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
