package shell

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// Snapshot is a shell's state at one moment. It comes from inside a sandbox, and only ever goes back into one.
type Snapshot struct {
	Dir string            // empty if it has been removed
	Env map[string]string // the exported variables

	// The rest is shell text, and is kept only where the shell is bash.
	variables map[string]string // by name, the declarations of the variables that are not exported
	functions string
	aliases   string
	options   []string // the `set` and `shopt` commands that lead here from a new shell
	umask     string
	dropped   []string // the variables that the shell found too large to write out
}

// maxSnapshot is the size from which a shell leaves its largest variables out. The init reads a little more than this.
const maxSnapshot = 1<<20 + 1<<19

// defines reports whether a name is one of the functions or aliases.
func (s Snapshot) defines(name string) bool {
	return strings.Contains("\n"+s.functions, "\n"+name+" () ") || strings.Contains(s.aliases, " "+name+"=")
}

func (s Snapshot) exportsFunctions() bool { return strings.Contains(s.functions, "\ndeclare -fx ") }

// neededBy reports whether shell text could use more of the state than the directory and the exported variables.
func (s Snapshot) neededBy(text string) bool {
	if len(s.variables) > 0 && strings.Contains(text, "$") {
		return true
	}
	return s.functions+s.aliases != "" && !isSelfContained(text, s.defines)
}

// The sections that saveAll writes. A NUL ends each, and so shows that it is whole.
const (
	dirSection = iota
	variablesSection
	functionsSection
	aliasesSection
	setOptionsSection
	firstShoptsSection
	shoptsSection
	droppedSection
	umaskSection
	sectionCount
)

// parseSnapshot reads what a shell that began in before has written. Nothing in it is expanded or run.
func parseSnapshot(data []byte, before Snapshot) (after Snapshot, ok bool) {
	if string(data) == "\x00" { // from saveLostDir
		before.Dir = ""
		return before, true
	}
	sections := strings.Split(string(data), "\x00")
	if len(sections) != sectionCount+1 {
		return Snapshot{}, false
	}
	after = Snapshot{
		Env:       map[string]string{},
		variables: map[string]string{},
		functions: ownFunction.ReplaceAllString(sections[functionsSection], ""),
		aliases:   sections[aliasesSection],
		options:   optionCommands(sections[setOptionsSection], sections[firstShoptsSection], sections[shoptsSection]),
		umask:     validUmask.FindString(sections[umaskSection]),
		dropped:   slices.DeleteFunc(strings.Fields(sections[droppedSection]), isShellsOwn),
	}
	if dir := strings.TrimSuffix(sections[dirSection], "\n"); filepath.IsAbs(dir) {
		after.Dir = dir
	}
	for _, statement := range splitStatements(sections[variablesSection]) {
		if !after.declare(statement) {
			return Snapshot{}, false
		}
	}
	return after, true
}

var (
	// ownFunction matches one of our functions as `declare -f` prints it: only its last brace is in the first column.
	ownFunction = regexp.MustCompile(`(?ms)^` + ownPrefix + `\w+ \(\) \n.*?^\}\n`)
	validUmask  = regexp.MustCompile(`^[0-7]{3,4}`)
	// declaration matches the start of a line of `declare -p` or `export -p`, and gives the attributes and the name.
	declaration = regexp.MustCompile(`^(?:declare -([-a-zA-Z]+)|export) (\w+)=`)
)

// declare adds one line of `declare -p` or `export -p`. It reports false for a value that is more than quoted text.
func (s *Snapshot) declare(statement string) (ok bool) {
	match := declaration.FindStringSubmatch(statement)
	if match == nil || isShellsOwn(match[2]) { // a variable with no value needs no keeping
		return true
	}
	attributes, name, value := match[1], match[2], statement[len(match[0]):]
	exported := attributes == "" || strings.Contains(attributes, "x")
	if exported && !strings.ContainsAny(attributes, "aA") {
		s.Env[name], ok = unquote(value)
		return ok
	}
	if !slices.Contains(bashVariables, name) && !strings.HasPrefix(name, "BASH") {
		// A read-only variable could never be set again, so that a command which declares one would work only once.
		attributes = strings.Trim(strings.ReplaceAll(attributes, "r", ""), "-")
		if attributes == "" {
			attributes = "-"
		}
		s.variables[name] = "declare -" + attributes + " " + name + "=" + value
	}
	return true
}

// isShellsOwn reports whether a shell sets or clears the variable by itself, exported or not.
func isShellsOwn(name string) bool {
	return strings.HasPrefix(name, ownPrefix) || slices.Contains([]string{"PWD", "SHLVL", "_", "PS1", "PS2", "SHELLOPTS", "BASHOPTS"}, name)
}

// bashVariables are those that bash gives a value as it starts or runs, besides the ones whose names begin with BASH.
var bashVariables = []string{
	"COMP_WORDBREAKS", "DIRSTACK", "EPOCHREALTIME", "EPOCHSECONDS", "EUID", "FUNCNAME", "GROUPS", "HISTCMD", "HOSTNAME",
	"HOSTTYPE", "IFS", "LINENO", "MACHTYPE", "OPTERR", "OPTIND", "OSTYPE", "PATH", "PIPESTATUS", "PPID", "PS4", "RANDOM",
	"SECONDS", "SHELL", "SRANDOM", "TERM", "UID",
}

// splitStatements cuts declarations apart at the newlines that are not quoted. A full parser would fail on the keys of
// some arrays, and with that lose every other variable.
func splitStatements(text string) (statements []string) {
	var closing byte // the quote that ends the current string, if one is open
	escapes := true  // a backslash takes the next byte with it
	start := 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && escapes:
			i++
		case closing != 0 && c == closing:
			closing, escapes = 0, true
		case closing != 0:
		case c == '"' || c == '\'':
			closing = c
			escapes = c == '"' || (i > 0 && text[i-1] == '$')
		case c == '\n':
			statements = append(statements, text[start:i])
			start = i + 1
		}
	}
	return statements
}

// unquote reads a word that is quoted text and nothing more.
func unquote(quoted string) (value string, ok bool) {
	if inner, found := strings.CutPrefix(quoted, `"`); found { // the usual case needs no parser
		if inner, found = strings.CutSuffix(inner, `"`); found && !strings.ContainsAny(inner, "\"\\$`") {
			return inner, true
		}
	}
	var words []*syntax.Word
	for word, err := range syntax.NewParser().WordsSeq(strings.NewReader(quoted)) {
		if err != nil || !isLiteral(word) {
			return "", false
		}
		words = append(words, word)
	}
	if len(words) != 1 {
		return "", len(words) == 0
	}
	value, err := expand.Literal(&expand.Config{}, words[0])
	return value, err == nil && !strings.ContainsRune(value, 0)
}

func isLiteral(word *syntax.Word) bool {
	first, isText := word.Parts[0].(*syntax.Lit)
	literal := !isText || !strings.HasPrefix(first.Value, "~")
	syntax.Walk(word, func(node syntax.Node) bool {
		switch node.(type) {
		case nil, *syntax.Word, *syntax.SglQuoted, *syntax.DblQuoted, *syntax.Lit:
		default:
			literal = false
		}
		return literal
	})
	return literal
}

// lastingOptions are the options of `set -o` that last to the next command. The others would end, trace or swallow
// commands that never asked for it: `set -e` at the top of one command is meant for that command.
var lastingOptions = []string{"allexport", "errtrace", "functrace", "noclobber", "noglob", "nounset", "physical", "pipefail"}

var optionName = regexp.MustCompile(`^[a-z0-9_]+$`)

// optionCommands returns the commands that set a new shell's options as they were. Its arguments are SHELLOPTS at the
// end, and BASHOPTS at the start and at the end.
func optionCommands(setOptions, firstShopts, lastShopts string) (commands []string) {
	first, last := strings.Split(firstShopts, ":"), strings.Split(lastShopts, ":")
	for _, name := range last {
		if !slices.Contains(first, name) && optionName.MatchString(name) {
			commands = append(commands, "shopt -s "+name)
		}
	}
	for _, name := range first {
		if !slices.Contains(last, name) && optionName.MatchString(name) {
			commands = append(commands, "shopt -u "+name)
		}
	}
	for name := range strings.SplitSeq(setOptions, ":") {
		if slices.Contains(lastingOptions, name) {
			commands = append(commands, "set -o "+name)
		}
	}
	return commands
}
