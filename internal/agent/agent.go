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

// preparation is one client being fitted to one workspace.
type preparation struct {
	client *client
	dirs   config.Dirs
	policy *policy.Policy
	home   *home
	// args are the user's for the client.
	args []string
	// self is this binary, which the client's hooks run. program is the client's.
	self, program string
	// env holds the variables that the client would have on the host.
	env map[string]string
	// saved are the user's saved grants for the workspace.
	saved []grants.Grant
	// letIn are the real paths that the user has granted for reading, which hold even for a file with a login.
	letIn []string

	// These are what the client's prepare adds.
	sources  map[string]credentials.Source
	argv     []string
	needs    []backends.Denial
	paths    []serverPath
	warnings []string
	// hasHooksAfterCalls means that a call may go on changing files after its end was reported.
	hasHooksAfterCalls bool
}

// Prepare finds a client, furnishes the private home for it, and changes c so that the client can run there.
func Prepare(name string, args []string, c *engine.Config) (*Agent, error) {
	at := slices.IndexFunc(clients, func(c *client) bool { return c.name == name || c.setupAs == name })
	if at < 0 {
		return nil, fmt.Errorf("there is no agent %.100q; use one of %s, or `bulkhead run` for another program", name, strings.Join(Names(), ", "))
	}
	p := &preparation{client: clients[at], args: args, dirs: c.Dirs, policy: &c.Policy, env: environment(), sources: map[string]credentials.Source{}}
	if err := p.findPlaces(); err != nil {
		return nil, err
	}
	home, err := openHome(workspace.PrivateHome(c.Policy, c.Dirs), p.client.name, p.writable())
	if err != nil {
		return nil, err
	}
	defer home.close()
	p.home = home
	p.letIn = p.granted(p.policy.Read, grants.Read)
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
	for _, name := range home.diverged {
		p.warnings = append(p.warnings, "~/"+name+" has changed both on the host and in the sandbox; "+p.client.name+" gets the sandbox's")
	}
	if err := home.save(); err != nil {
		return nil, fmt.Errorf("%w; remove %s, or set XDG_CACHE_HOME to a place that you can write", err, home.root.Name())
	}

	agent := newAgent(p)
	c.CredentialSources = p.sources
	c.Resident = &sandbox.Resident{Variable: relay.SocketVariable, Serve: agent.serve, Denied: agent.noteDenial}
	return agent, nil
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
	return cmp.Or(workspace.StartingDir(p.policy.Workspace), p.policy.Workspace)
}

// writable lists the real paths that commands can write.
func (p *preparation) writable() []string {
	return append(p.granted(p.policy.Write, grants.Write), p.policy.Workspace)
}

// granted returns the real paths of those in a list of the policy's, and of the saved grants of the same kind.
func (p *preparation) granted(listed []string, flag grants.Flag) (paths []string) {
	for _, path := range listed {
		paths = append(paths, mounts.RealPath(p.dirs.Path(path, p.policy.Workspace)))
	}
	for _, grant := range p.saved {
		if grant.Flag == flag {
			paths = append(paths, mounts.RealPath(grant.Value))
		}
	}
	return paths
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
		source := filepath.Join(dir, name)
		if found, isDir := p.home.find(source); found == "" || !isDir {
			continue
		}
		p.policy.Lent[filepath.Join(place, name)] = source
		if !slices.Contains([]string{"node_modules", "packages", "bin"}, name) { // which are downloads
			p.hideLoginsIn(source)
		}
		if dir != filepath.Join(p.dirs.Home, place) { // settings name what is in it by its path on the host
			p.policy.Read = append(p.policy.Read, source)
		}
	}
}
