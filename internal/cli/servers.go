package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"bulkhead/internal/channel"
	"bulkhead/internal/config"
	"bulkhead/internal/mounts"
	"bulkhead/internal/operator"
)

// serverFlags say which of the running servers a command is meant for.
type serverFlags struct {
	workspace string
	pid       int
}

func addServerFlags(cmd *cobra.Command) *serverFlags {
	f := new(serverFlags)
	cmd.Flags().StringVar(&f.workspace, "workspace", "", "the project's `DIR` (default: the one that holds the current directory)")
	cmd.Flags().IntVar(&f.pid, "server", 0, "only the server with this `PID`, as status shows it")
	cmd.Flags().SortFlags = false
	return f
}

// found are the servers that are running.
type found struct {
	dirs config.Dirs
	// dir is where the person is, or the workspace that they named.
	dir string
	// named is the value of --workspace.
	named string
	// meant are those that the flags choose, out of all.
	meant, all []operator.Server
}

func (f *serverFlags) find(ctx context.Context) (running found, err error) {
	if channel.InSandbox() {
		return running, channel.ErrInSandbox
	}
	dirs, settings, err := loadSettings()
	if err != nil {
		return running, err
	}
	cwd, _ := os.Getwd() // without one, only a server that is named is found
	running.dirs = dirs
	running.named = f.workspace
	running.dir = mounts.RealPath(dirs.Path(f.workspace, cwd))

	var failures []error
	running.all, failures = operator.Servers(ctx, dirs)
	for _, failure := range failures {
		say("%v", failure)
	}
	if f.pid != 0 {
		running.meant = slices.DeleteFunc(slices.Clone(running.all), func(s operator.Server) bool { return s.PID != f.pid })
		if len(running.meant) == 0 {
			return running, fmt.Errorf("no server has the PID %d; `bulkhead status --all` lists them", f.pid)
		}
		return running, nil
	}
	running.meant = operator.InProject(running.all, running.dir)
	if named := cmp.Or(f.workspace, settings.Workspace); len(running.meant) == 0 && named != "" {
		running.dir = mounts.RealPath(dirs.Path(named, cwd))
		running.meant = operator.InProject(running.all, running.dir)
	}
	return running, nil
}

// none says that no server is meant, and where the others are.
func (running found) none() string {
	text := "no server is running for " + running.dir
	if len(running.all) > 0 {
		return text + "; `bulkhead status --all` lists those of other workspaces"
	}
	return text + "; start your agent there"
}

// one returns the server that is meant, and has the person choose if there are several.
func (running found) one() (operator.Server, error) {
	switch len(running.meant) {
	case 0:
		return operator.Server{}, errors.New(running.none())
	case 1:
		return running.meant[0], nil
	}
	var lines []string
	for _, server := range running.meant {
		lines = append(lines, describeServer(server))
	}
	i, err := choose("server", lines, "name one with --server PID")
	return running.meant[i], err
}

func describeServer(s operator.Server) string {
	client := ""
	if s.Client != "" {
		client = " for " + s.Client
	}
	return fmt.Sprintf("server %d%s in %s: profile %s, started %s ago, %d running", s.PID, client, s.Workspace, s.Profile, age(s.Started), len(s.Jobs))
}

func age(since time.Time) string { return time.Since(since).Round(time.Second).String() }

// choose lists things, and returns the index of the one that the person picks. Without a terminal it gives the advice.
func choose(thing string, lines []string, advice string) (int, error) {
	for i, line := range lines {
		fmt.Fprintf(os.Stderr, "%3d) %s\n", i+1, printable(line))
	}
	if !canPrompt() {
		return 0, fmt.Errorf("there are %d %ss; %s", len(lines), thing, advice)
	}
	number, err := strconv.Atoi(prompt(fmt.Sprintf("Which %s? [1-%d] ", thing, len(lines))))
	if err != nil || number < 1 || number > len(lines) {
		return 0, fmt.Errorf("no %s was chosen; type its number from the list, or %s", thing, advice)
	}
	return number - 1, nil
}

func canPrompt() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stderr.Fd()))
}

// prompt returns the line that the person types.
func prompt(question string) string {
	fmt.Fprint(os.Stderr, question)
	line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // the end of input is an empty answer
	return strings.TrimSpace(line)
}

// show prints a line on stdout, in which nothing can drive the terminal.
func show(format string, args ...any) { fmt.Println(printable(fmt.Sprintf(format, args...))) }
