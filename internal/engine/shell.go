package engine

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"mvdan.cc/sh/v3/syntax"
)

// A shell command reaches its shell through a pipe rather than as an argument. So the shell can start before the command
// is known, the command may be of any length, and `pkill -f` does not match the shell that runs it.
//
// The state is saved by a trap, for `exit` and `set -e`, and again at the end, for a command that sets its own trap.
const gatedShell = gate + `exec 3<&-; eval "$__bulkhead_command"; { __bulkhead_status=$?; set +x; } 2>/dev/null; __bulkhead_save; exit $__bulkhead_status`

// gate waits for the script, whose last line is opened. A pipe that merely closes, as when the init dies, runs nothing:
// the command is neither recorded nor limited, and may be started again elsewhere.
const (
	gate   = `__bulkhead_go=; ` + awaitGate + `; case $__bulkhead_go in '') exit 125; esac; `
	opened = "__bulkhead_go=1\n"
)

// hold puts a gate in front of a program, so that it can be moved into its cgroup before it runs.
func (l *prepared) hold() {
	program := l.start.Argv
	l.start.Argv, l.start.Gated = []string{"", "-c", gate + `exec "$@" 3<&-`, "bulkhead"}, true
	if program[0] == "" {
		l.start.Argv[2], l.start.Argv[3], program = gate+`exec "${BASH:-/bin/sh}" "$@" 3<&-`, "sh", program[1:]
	}
	l.start.Argv = append(l.start.Argv, program...)
}

// eager are the variables with which a shell runs code as it starts or at its gate. With SSH's, bash reads ~/.bashrc.
var eager = []string{"BASH_ENV", "GCONV_PATH", "PS4", "SSH_CLIENT", "SSH2_CLIENT",
	"BASH_FUNC_.%%", "BASH_FUNC_read%%", "BASH_FUNC_eval%%", "BASH_FUNC_exit%%"}

// withhold returns the environment without the variables that would make a shell run code before its gate opens, which
// is before the command is recorded and limited. The script sets them instead.
func (l *prepared) withhold() map[string]string {
	env := maps.Clone(l.state.env)
	for name, value := range l.state.env {
		if strings.HasPrefix(name, "LD_") || slices.Contains(eager, name) {
			if delete(env, name); syntax.ValidName(name) {
				l.script += "export " + name + "=" + quote(value) + "\n"
			}
		}
	}
	return env
}

// gateScript is what opens the gate. A shell that has waited may find that its directory was replaced meanwhile.
func (l prepared) gateScript(command, statePath string) string {
	if !l.start.State {
		return l.script + opened
	}
	if l.state.env["BASH_ENV"] != "" {
		command = `[ ! -r "$BASH_ENV" ] || . "$BASH_ENV"; ` + command
	}
	dir := quote(l.state.cwd)
	return l.script + `__bulkhead_save() { { [ ! -d "$PWD" ] || command pwd; command printf '\0'; export -p; command printf '\0'; } >|` + quote(statePath) + " || :; __bulkhead_save() { :; }; } 2>/dev/null\n" +
		"trap '{ __bulkhead_save; } 2>/dev/null' EXIT\n" +
		"[ . -ef " + dir + " ] || cd " + dir + " || exit 125\n" +
		"__bulkhead_command=" + quote(command) + "\n" + opened
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

type parsedState struct {
	raw   string
	state shellState
}

var lastParsed atomic.Pointer[parsedState]

// readState is parseState, without the work for the usual command, which leaves the state as the last one did.
// The state's map is shared, and must not be changed.
func readState(raw []byte) (shellState, bool) {
	if last := lastParsed.Load(); last != nil && last.raw == string(raw) {
		return last.state, true
	}
	state, ok := parseState(raw)
	if ok {
		lastParsed.Store(&parsedState{string(raw), state})
	}
	return state, ok
}
