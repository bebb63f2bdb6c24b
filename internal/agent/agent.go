// Package agent puts a whole coding agent in a sandbox.
//
// Prepare works out what a client needs: its program, copies of the user's settings and conversations in the private home,
// and its login as a credential. Each client has a file of its own, such as claude.go. Once the client runs, its hooks
// report each tool call, and calls.go answers them.
//
// Nothing is ever copied back, so nothing that the agent writes is obeyed on the host. The one exception is a login that
// oauth.go renews, and that comes from the provider.
package agent

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/backends"
	"bulkhead/internal/agent/relay"
	"bulkhead/internal/config"
	"bulkhead/internal/credentials"
	"bulkhead/internal/engine"
	"bulkhead/internal/grants"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandbox"
	"bulkhead/internal/shell"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// client is what Bulkhead knows of one agent.
type client struct {
	name    string // of its program
	setupAs string // its name in package setup
	install string // the command that installs it
	// places are directories under the home in which its own installers put it, without always adding them to PATH.
	places []string
	// own are where it keeps its files, under the home.
	own []string
	// variables are the prefixes of the names of its variables.
	variables []string
	// resume are the arguments with which it goes on with its last conversation.
	resume []string
	// unasked are the hosts that it calls by itself, for telemetry and updates. A refusal of those is not worth telling.
	// The same goes for atStart, until its first tool call.
	unasked, atStart []string

	prepare func(*preparation) error
}

var clients = []*client{&claude, &codex, &gemini, &opencode}

// Names lists the clients.
func Names() (names []string) {
	for _, c := range clients {
		names = append(names, c.name)
	}
	return names
}

// terminalVariables tell a client what its terminal can do.
var terminalVariables = []string{
	"TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TERMINAL_EMULATOR", "COLORFGBG", "FORCE_COLOR", "VTE_VERSION", "KONSOLE_VERSION",
	"KITTY_WINDOW_ID", "WT_SESSION", "TMUX", "TMUX_PANE", "STY", "ZELLIJ", "SSH_TTY",
}

// preparation is one client being fitted to one workspace.
type preparation struct {
	client *client
	dirs   config.Dirs
	policy *policy.Policy
	home   *home
	// self is this binary, which the client's hooks run. program is the client's.
	self, program string
	// env holds the variables that the client would have on the host.
	env map[string]string
	// saved are the user's saved grants for the workspace.
	saved []grants.Grant

	// These are what the client's prepare adds.
	sources  map[string]credentials.Source
	argv     []string
	needs    []backends.Denial
	paths    []serverPath
	warnings []string
}

// Prepare finds a client, furnishes the private home for it, and changes c so that the client can run there.
func Prepare(name string, c *engine.Config) (*Agent, error) {
	at := slices.IndexFunc(clients, func(c *client) bool { return c.name == name || c.setupAs == name })
	if at < 0 {
		return nil, fmt.Errorf("there is no agent %.100q; use one of %s, or `bulkhead run` for another program", name, strings.Join(Names(), ", "))
	}
	p := &preparation{client: clients[at], dirs: c.Dirs, policy: &c.Policy, env: environment(), sources: map[string]credentials.Source{}}
	if err := p.findPlaces(); err != nil {
		return nil, err
	}
	home, err := openHome(workspace.PrivateHome(c.Policy, c.Dirs), p.client.name, p.writable())
	if err != nil {
		return nil, err
	}
	defer home.close()
	p.home = home
	p.argv = []string{p.program}
	p.policy.Lent = map[string]string{}
	p.policy.Read = append(p.policy.Read, p.self)
	p.policy.PassEnv = append(p.policy.PassEnv, terminalVariables...)
	if err := p.client.prepare(p); err != nil {
		return nil, err
	}
	p.passVariables()
	p.keepPathInLoginShells()
	p.protectSources()
	if err := home.save(); err != nil {
		return nil, fmt.Errorf("%w; remove %s, or set XDG_CACHE_HOME to a place that you can write", err, home.root.Name())
	}

	agent := newAgent(p)
	c.CredentialSources = p.sources
	c.Resident = &sandbox.Resident{Variable: relay.SocketVariable, Serve: agent.serve, Denied: agent.noteDenial}
	return agent, nil
}

func environment() map[string]string {
	env := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

// findPlaces finds the workspace and the programs.
func (p *preparation) findPlaces() (err error) {
	if !p.policy.Toolchains || p.policy.Unconfined || p.policy.Image != "" {
		return fmt.Errorf("an agent needs a private home and this machine's programs, which profile %s does not give it here; "+
			"use --profile workspace or review, with no --image", p.policy.Profile)
	}
	if p.policy.Workspace, err = workspace.Find(p.policy.Workspace, false, p.dirs); err != nil {
		return err
	}
	if p.saved, err = grants.Saved(p.dirs, p.policy.Workspace); err != nil {
		return err
	}
	if p.self, err = os.Executable(); err != nil {
		return err
	}
	if p.program, err = exec.LookPath(p.client.name); err == nil {
		return nil
	}
	for _, place := range append(p.client.places, ".local/bin", ".bun/bin", ".npm-global/bin", ".volta/bin", ".local/share/pnpm") {
		dir := filepath.Join(p.dirs.Home, place)
		if p.program, err = exec.LookPath(filepath.Join(dir, p.client.name)); err == nil {
			// What is on our own PATH is granted with all that its programs need.
			return os.Setenv("PATH", os.Getenv("PATH")+string(filepath.ListSeparator)+dir)
		}
	}
	return fmt.Errorf("%s is not on PATH; add its directory there, or install it with `%s`", p.client.name, p.client.install)
}

// startingDir is where the client starts: the current directory, if that is in the workspace.
func (p *preparation) startingDir() string {
	cwd, _ := os.Getwd() // without one, it is the workspace
	if cwd = mounts.RealPath(cwd); policy.Beneath(cwd, p.policy.Workspace) {
		return cwd
	}
	return p.policy.Workspace
}

// writable lists the real paths that commands can write.
func (p *preparation) writable() []string {
	trees := []string{p.policy.Workspace}
	for _, path := range p.policy.Write {
		trees = append(trees, mounts.RealPath(p.dirs.Path(path, p.policy.Workspace)))
	}
	for _, grant := range p.saved {
		if grant.Flag == grants.Write {
			trees = append(trees, mounts.RealPath(grant.Value))
		}
	}
	return trees
}

// protectSources keeps the agent from those of the host's settings that are links into the workspace, as in a repository of
// dotfiles.
func (p *preparation) protectSources() {
	for _, path := range p.home.exposed {
		p.policy.ReadOnly = append(p.policy.ReadOnly, mounts.Quote(path))
	}
}

// onHost returns a directory of the client's: the one that a variable names, or else the one at this place in the home.
func (p *preparation) onHost(variable, place string) string {
	return p.dirs.Path(cmp.Or(os.Getenv(variable), filepath.Join(p.dirs.Home, place)), p.policy.Workspace)
}

// lend shows some of the directories under dir, at the same names under place in the private home.
func (p *preparation) lend(place, dir string, names ...string) {
	for _, name := range names {
		if found, isDir := p.home.find(filepath.Join(dir, name)); found != "" && isDir {
			p.policy.Lent[filepath.Join(place, name)] = filepath.Join(dir, name)
		}
	}
}

// set gives the client a variable, unless the operator has.
func (p *preparation) set(name, value string) {
	if _, stated := p.policy.Env[name]; !stated {
		p.policy.Env[name] = value
	}
}

// movers name directories of the host. Inside, each client finds its files at the usual place.
var movers = []string{"CLAUDE_CONFIG_DIR", "CODEX_HOME", "CODEX_SQLITE_HOME", "GEMINI_CLI_HOME", "OPENCODE_DB", "OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG"}

// passVariables carries the client's own variables over, less their logins.
func (p *preparation) passVariables() {
	for name, value := range p.env {
		isOwn := slices.ContainsFunc(p.client.variables, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		if isOwn && !slices.Contains(movers, name) && withoutLogin(name, value) == value {
			p.set(name, value)
		}
	}
}

// keepPathInLoginShells is for clients that run commands in a login shell. The system's profile resets PATH there, and the
// user's own, which would mend that, is not in the private home.
func (p *preparation) keepPathInLoginShells() {
	const profile = "# Written by `bulkhead agent`.\nPATH=${BULKHEAD_PATH:-$PATH}\n[ ! -f ~/.profile ] || . ~/.profile\n"
	p.set("BULKHEAD_PATH", cmp.Or(p.policy.Env["PATH"], os.Getenv("PATH")))
	for _, name := range []string{".bash_profile", ".zprofile"} {
		if p.home.version(name) == "" {
			p.home.put(name, profile, 0o600)
		}
	}
}

// hookCommand is the command line of the hook for an event.
func (p *preparation) hookCommand(event string) string {
	return shell.Join([]string{p.self, relay.Arg, event})
}

// addHooks adds a hook for each event, by the client's name for it, and takes out those of an earlier start. It returns the
// position of each in its list.
func (p *preparation) addHooks(settings tree, events map[string]string, timeout int) (positions map[string]int) {
	positions = map[string]int{}
	hooks := settings.make("hooks")
	for name, event := range events {
		groups := slices.DeleteFunc(hooks.list(name), func(group any) bool { return strings.Contains(fmt.Sprint(group), " "+relay.Arg+" ") })
		positions[name] = len(groups)
		hook := map[string]any{"type": "command", "command": p.hookCommand(event), "timeout": timeout}
		hooks[name] = append(groups, map[string]any{"hooks": []any{hook}})
	}
	return positions
}

// hookSeconds is how long a client waits for a hook, which may be asking a person.
const hookSeconds = 600
