package shell

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A command reaches its shell through a pipe, the gate, rather than as an argument. So the shell can start before the
// command is known, the command may be of any length, and `pkill -f` does not match the shell that runs it.
//
// Every name of ours begins with ownPrefix. None is assigned once the command has begun, so `set -a` exports none.
const (
	ownPrefix = "__bulkhead_"

	// gate waits for the script, which ends with openGate. A pipe that merely closes, as when the init dies, runs
	// nothing: the command is neither recorded nor limited, and may be started again elsewhere.
	gate     = `__bulkhead_go=; ` + awaitGate + `; case $__bulkhead_go in '') exit 125; esac; `
	openGate = "__bulkhead_go=1\n"

	// gatedShell runs the command, saves the state, and exits with the command's status.
	gatedShell = gate + `exec 3<&-; __bulkhead_options; eval "$__bulkhead_command"; ` +
		`{ set -- $?; set +x; __bulkhead_save; } 2>/dev/null; exit "$1"`
)

// Script returns what opens the gate of a gated process. statePath is the file in which a shell leaves its state.
func (l Launch) Script(statePath string) string {
	if !l.inShell {
		return l.exports + openGate
	}
	text := l.text
	startUpFile := l.Before.Env["BASH_ENV"] != ""
	if startUpFile {
		text = `[ ! -r "$BASH_ENV" ] || . "$BASH_ENV"; ` + text
	}
	selfContained := isSelfContained(text, l.Before.defines)
	dir := Quote(l.Before.Dir)

	var script strings.Builder
	script.WriteString(l.exports)
	// A shell that has waited may find that its directory was replaced meanwhile.
	script.WriteString("[ . -ef " + dir + " ] || cd " + dir + " || exit 125\n")
	script.WriteString("__bulkhead_command=" + Quote(text) + "\n")
	switch {
	case !l.Start.State:
		script.WriteString("__bulkhead_save() { :; }\n")
	case selfContained:
		script.WriteString(strings.ReplaceAll(saveLostDir, "@FILE@", Quote(statePath)))
	default:
		script.WriteString(strings.ReplaceAll(saveAll, "@FILE@", Quote(statePath)))
		if mayReplaceTrap.MatchString(text) || l.Before.functions != "" || l.Before.aliases != "" {
			script.WriteString(saveWithoutExitTrap)
		}
	}
	script.WriteString("__bulkhead_options() { " + l.Before.optionsScript() + ":; }\n")
	script.WriteString(l.Before.variablesScript())
	if !selfContained || l.Before.exportsFunctions() {
		script.WriteString(l.Before.definitionsScript())
	}
	return script.String() + openGate
}

// saveLostDir is all that a self-contained command needs: it cannot change its shell, but it can remove its directory.
const saveLostDir = `__bulkhead_save() { [ -d "$PWD" ] || command printf '\0' >|@FILE@ || :; }` + "\n"

// saveAll writes the sections that parseSnapshot reads, once, whether the command ends by itself or by `exit`.
//
// The init reads only so much of the file. If bash finds the file too long, it drops the variables that could not last
// in any case, names them, and writes the file again. While that is not enough, it halves the size that it allows.
var saveAll = `__bulkhead_shopts=${BASHOPTS-}
__bulkhead_write() {
	[ ! -d "$PWD" ] || command pwd
	command printf '\0'
	case ${BASH_VERSION-} in '') command export -p ;; *) command declare -p ;; esac
	command printf '\0'
	case ${BASH_VERSION-} in ?*) command declare -f ;; esac
	command printf '\0'
	case ${BASH_VERSION-} in ?*) command alias -p ;; esac
	command printf '\0%s\0%s\0%s\0%s\0' "$1" "$__bulkhead_shopts" "${BASHOPTS-}" "${__bulkhead_dropped-}"
	command umask
	command printf '\0'
}
__bulkhead_shrink() {
	IFS=$(command printf ' \n\t')
	for __bulkhead_name in $(command compgen -v); do
		eval "__bulkhead_value=\"\${$__bulkhead_name[*]-}\""
		[ "${#__bulkhead_value}" -lt "$1" ] ||
			{ unset "$__bulkhead_name"; __bulkhead_dropped="${__bulkhead_dropped-} $__bulkhead_name"; }
	done
	unset __bulkhead_value
}
__bulkhead_overflows() {
	[ -n "${BASH_VERSION-}" ] && command read -r -N ` + strconv.Itoa(maxSnapshot) + ` __bulkhead_value <@FILE@
}
__bulkhead_save() {
	case ${BASHPID-$$} in "$$") ;; *) return 0 ;; esac
	set -- "${SHELLOPTS-}"
	set +a
	unset -f exit
	unset __bulkhead_command
	__bulkhead_save() { :; }
	{
		__bulkhead_write "$1" >|@FILE@
		if __bulkhead_overflows; then (
			__bulkhead_size=` + strconv.Itoa(MaxVariable) + `
			while
				__bulkhead_shrink "$__bulkhead_size"
				__bulkhead_write "$1" >|@FILE@
				[ "$__bulkhead_size" -gt 4096 ] && __bulkhead_overflows
			do __bulkhead_size=$((__bulkhead_size / 2)); done
		) fi
	} || :
	unset __bulkhead_value
}
trap '{ __bulkhead_save; } 2>/dev/null' EXIT
`

// saveWithoutExitTrap covers a command that replaces our EXIT trap with its own, and then leaves early: by `exit`, or
// by a failure under `set -e`.
const saveWithoutExitTrap = `case ${BASH_VERSION-} in ?*)
	eval 'exit() { { set -- "${@:-$?}"; set +x; __bulkhead_save; unset -f exit; } 2>/dev/null; exit "$@"; }' 2>/dev/null
	trap '{ case $- in *e*) __bulkhead_save ;; esac; } 2>/dev/null' ERR
esac
`

// mayReplaceTrap matches shell text that sets a trap, or runs other text that could.
var mayReplaceTrap = regexp.MustCompile(`\b(trap|source|eval)\b|(^|[\s;&|({])\.\s`)

// variablesScript declares the variables that are not exported, and sets the umask.
func (s Snapshot) variablesScript() string {
	var script strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s.variables)) {
		script.WriteString(s.variables[name] + "\n")
	}
	if s.umask != "" {
		script.WriteString("umask " + s.umask + "\n")
	}
	return tolerantly(script.String())
}

// definitionsScript defines the functions and then the aliases, so that no alias is expanded in a function twice.
// A function may have been written under extglob, without which it would not parse.
func (s Snapshot) definitionsScript() string {
	script := ""
	if s.functions != "" {
		script += tolerantly("shopt -s extglob\n" + s.functions + "\ncommand shopt -u extglob\n")
	}
	if s.aliases != "" {
		script += tolerantly(s.aliases + "\ncommand shopt -s expand_aliases\n")
	}
	return script
}

// optionsScript sets the options. It runs last, since some, such as allexport, would act on the rest of the script.
func (s Snapshot) optionsScript() string {
	script := ""
	for _, command := range s.options {
		script += "command " + command + " 2>/dev/null; "
	}
	return script
}

// tolerantly runs text that came from an earlier shell, so that a fault in it cannot keep every later command from running.
func tolerantly(text string) string {
	if text == "" {
		return ""
	}
	return "eval " + Quote(text) + " 2>/dev/null || :\n"
}
