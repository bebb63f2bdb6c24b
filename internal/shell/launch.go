// Package shell gives commands the feel of one lasting shell, though each runs in a process of its own.
//
// Start with Prepare, in launch.go, which turns a command into a process to start. State is what lasts between
// commands: the directory, variables, functions, aliases and options. A shell takes that state up from a script
// (script.go), and writes it out as it ends (snapshot.go). Spares are shells started before their command is known.
package shell

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// Command is what a caller wants to run.
type Command struct {
	// Text is for the sandbox's shell, or for Shell if that is set. Argv, a program and its arguments, may be given instead.
	Text  string
	Shell string
	Argv  []string

	Dir   string   // relative to the state's directory
	Env   []string // KEY=VALUE
	Unset []string

	// State, if set, is where the command starts from.
	State *State
	// Terminal means that the command gets a terminal.
	Terminal bool
	// Held makes even a plain program wait for its script, so that it can be moved into its cgroup before it runs.
	Held bool
}

// Launch is a command worked out for one sandbox.
type Launch struct {
	// Start is the process to start. The caller adds its standard descriptors.
	Start wire.Start
	// Before is the state in which the command begins.
	Before Snapshot

	text    string
	inShell bool   // the text reaches the shell through its script
	exports string // shell text that sets the variables which were withheld from Start.Env
}

// Prepare works out how to start a command under a policy. env holds the variables that the sandbox starts from.
func Prepare(p policy.Policy, env map[string]string, c Command) Launch {
	l := Launch{Before: startingState(p, env, c), text: c.Text}
	l.Start.Dir = []byte(l.Before.Dir)

	stateful := c.State != nil && c.Shell == "" && !platform.Windows
	switch {
	case len(c.Argv) > 0:
		l.Start.Argv = c.Argv
	case stateful && !c.Terminal:
		l.useGatedShell()
		l.Start.State = true
	case stateful && l.Before.neededBy(c.Text):
		l.useGatedShell()
	case c.Shell != "":
		l.Start.Argv = []string{c.Shell, "-c", c.Text} // not every shell takes a --
	default:
		l.Start.Argv = []string{defaultShell, "-c", "--", c.Text}
	}
	if c.Held && !l.Start.Gated {
		l.gateProgram()
	}
	startEnv := l.Before.Env
	if l.Start.Gated {
		startEnv, l.exports = withholdEager(startEnv)
	}
	l.Start.Env = Flatten(startEnv)
	return l
}

// defaultShell stands for bash, or else sh, as the first word of wire.Start.Argv.
const defaultShell = ""

func startingState(p policy.Policy, env map[string]string, c Command) Snapshot {
	state := Snapshot{Env: maps.Clone(env)}
	if c.State != nil {
		state = c.State.Over(env)
	}
	state.Dir = StartDir(p, state.Dir, c.Dir, state.Env[platform.HomeVariable()])
	for _, entry := range c.Env {
		name, value, _ := strings.Cut(entry, "=")
		state.Env[platform.Variable(name)] = value
		delete(state.variables, name)
	}
	for _, name := range c.Unset {
		delete(state.Env, platform.Variable(name))
	}
	if c.State != nil || state.Env["PWD"] != "" {
		state.Env["PWD"] = state.Dir
	}
	return state
}

// StartDir works out the directory that was asked for, as commands see it. An empty current means the workspace.
// The directory is only ever entered inside the sandbox, so it grants nothing.
func StartDir(p policy.Policy, current, asked, home string) string {
	if rest, ok := strings.CutPrefix(filepath.ToSlash(asked)+"/", "~/"); ok {
		return filepath.Join(home, rest)
	}
	if !filepath.IsAbs(asked) {
		return filepath.Join(cmp.Or(current, p.Dir()), asked)
	}
	asked = filepath.Clean(asked)
	if policy.Beneath(asked, p.Workspace) {
		return filepath.Join(p.Dir(), asked[len(p.Workspace):])
	}
	return asked
}

func (l *Launch) useGatedShell() {
	l.inShell = true
	l.Start.Gated = true
	l.Start.Argv = []string{defaultShell, "-c", gatedShell}
}

// gateProgram puts a shell in front of the program, which waits at the gate and then becomes the program.
func (l *Launch) gateProgram() {
	program := l.Start.Argv
	l.Start.Gated = true
	if program[0] == defaultShell {
		l.Start.Argv = append([]string{defaultShell, "-c", gate + `exec "${BASH:-/bin/sh}" "$@" 3<&-`, "sh"}, program[1:]...)
		return
	}
	l.Start.Argv = append([]string{defaultShell, "-c", gate + `exec "$@" 3<&-`, "bulkhead"}, program...)
}

// eagerVariables make a shell run code as it starts, or at its gate. With SSH's, bash reads ~/.bashrc.
var eagerVariables = []string{
	"BASH_ENV", "GCONV_PATH", "PS4", "SSH_CLIENT", "SSH2_CLIENT",
	"BASH_FUNC_.%%", "BASH_FUNC_read%%", "BASH_FUNC_eval%%", "BASH_FUNC_exit%%",
}

// withholdEager takes out the variables that would make a shell run code before its gate opens, which is before the
// command is recorded and limited. It also returns the shell text that sets them again.
func withholdEager(env map[string]string) (kept map[string]string, exports string) {
	kept = maps.Clone(env)
	for name, value := range env {
		if !strings.HasPrefix(name, "LD_") && !slices.Contains(eagerVariables, name) {
			continue
		}
		delete(kept, name)
		if syntax.ValidName(name) {
			exports += "export " + name + "=" + Quote(value) + "\n"
		}
	}
	return kept, exports
}

// Quote returns text as one word of shell text.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// Join returns a program and its arguments as a person would type them.
func Join(argv []string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%"
	words := slices.Clone(argv)
	for i, word := range words {
		if word == "" || strings.Trim(word, plain) != "" {
			words[i] = Quote(word)
		}
	}
	return strings.Join(words, " ")
}
