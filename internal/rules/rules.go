// Package rules judges a command by its text before it runs: block list, allow
// list, allowed directories and risk level. Compile a Config once, then Check
// each command. Assess rates a command without judging it.
//
// Reading text catches mistakes. It cannot see inside a script or an
// interpreter, so the sandbox remains the boundary.
package rules

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Config is the operator's rules. The zero value allows everything.
type Config struct {
	Block   []string // commands to refuse: "rm -rf /", or "re:PATTERN"
	Allow   []string // the only programs that may start; nil is no list, empty allows nothing
	Dirs    []string // paths named in a command must lie in one of these; absolute or under ~
	Level   string   // "", "permissive", "moderate" or "strict"
	Confirm bool     // dangerous commands above low risk need approval
	Ask     []string // commands that need approval, written as in Block
}

// Command is what is about to run.
type Command struct {
	Text string   // shell text; ignored when Argv is set
	Argv []string // a program and its arguments, run with no shell
	Dir  string   // absolute directory it starts in
	Home string   // what ~ and $HOME stand for
}

// Action is what the caller must do with a command.
type Action string

// The actions.
const (
	Allow  Action = "allow"
	Ask    Action = "ask"
	Refuse Action = "refuse"
)

// The values of Verdict.Code. Clients depend on them.
const (
	CodeBlocked     = "blocked"
	CodeNotAllowed  = "not_allowed"
	CodeOperator    = "operator_not_allowed"
	CodeOutside     = "outside_directories"
	CodeUnparseable = "unparseable"
	CodeRisk        = "risk"
)

// Verdict is the outcome of Check. Allow carries only Risk.
type Verdict struct {
	Action Action
	Code   string // for Ask: CodeBlocked from an entry of Config.Ask, CodeUnparseable or CodeRisk
	Rule   string // the entry or setting that decided
	Reason string
	Fix    string
	// Program is the unlisted program, with CodeNotAllowed.
	Program string
	// Risk is empty when there are no rules, as nothing was parsed.
	Risk Risk
}

// UnlistedError names the program for which an allow list refused a command.
type UnlistedError struct{ Program string }

func (e *UnlistedError) Error() string { return brief(e.Program) + " is not on the allow list" }

// Set is a compiled Config, safe for concurrent use.
type Set struct {
	block, ask  []entry
	allow, dirs []string
	level       string
	confirm     bool
}

// Compile checks c and prepares it for use.
func Compile(c Config) (*Set, error) {
	s := &Set{allow: slices.Clone(c.Allow), dirs: slices.Clone(c.Dirs), level: c.Level, confirm: c.Confirm}
	if !oneOf(c.Level, "", "permissive", "moderate", "strict") {
		return nil, fmt.Errorf("unknown level %q: use permissive, moderate or strict", c.Level)
	}
	var err error
	if s.block, err = compileEntries("block", c.Block); err != nil {
		return nil, err
	}
	if s.ask, err = compileEntries("ask", c.Ask); err != nil {
		return nil, err
	}
	for _, name := range c.Allow {
		if name == "" || strings.ContainsAny(name, "\x00\n\t,*?$`;|&<>") || (name[0] != '/' && strings.Contains(name, " ")) {
			return nil, fmt.Errorf("allowed command %q: give one program's name or path, with no arguments or wildcards", name)
		}
	}
	for _, dir := range c.Dirs {
		if !path.IsAbs(dir) && dir != "~" && !strings.HasPrefix(dir, "~/") {
			return nil, fmt.Errorf("allowed directory %q: give an absolute path, or one that starts with ~/", dir)
		}
	}
	return s, nil
}

// Check judges c. Any refusal wins over a request for approval.
func (s *Set) Check(c Command) Verdict {
	if len(s.block)+len(s.ask)+len(s.dirs) == 0 && s.allow == nil && s.level == "" && !s.confirm {
		return Verdict{Action: Allow}
	}
	sc := scan(c)
	found := assess(sc)
	v := s.judge(sc, found)
	v.Risk = found.Risk
	return v
}

func (s *Set) judge(sc *script, found findings) Verdict {
	if rule, ok := firstMatch(s.block, sc); ok {
		return refusal(CodeBlocked, rule, fmt.Sprintf("the command matches the block rule %q", rule),
			"do the work another way, or ask the operator to remove the rule")
	}
	if s.allow != nil {
		if v, refused := checkAllowList(s.allow, sc); refused {
			return v
		}
	}
	const unreadable = "the command cannot be checked against the rules: "
	if sc.gravity >= s.refusesFrom() {
		return refusal(CodeUnparseable, "", unreadable+sc.problem, "write it as plain shell, with each program's name spelled out")
	}
	if name, ok := firstOutside(s.dirs, sc); ok {
		list := strings.Join(s.dirs, ", ")
		return refusal(CodeOutside, "directories = "+list, brief(name)+" is outside the allowed directories",
			"use a path under "+list+", or ask the operator to add the directory")
	}
	if why := found.refusedAt(s.level); why != "" {
		return refusal(CodeRisk, "level = "+s.level, "the "+s.level+" level refuses "+why,
			"do the work another way, or ask the operator to change the level")
	}
	const fix = "a person must approve this command"
	if rule, ok := firstMatch(s.ask, sc); ok {
		return Verdict{Action: Ask, Code: CodeBlocked, Rule: rule, Reason: fmt.Sprintf("the command matches the ask rule %q", rule), Fix: fix}
	}
	if sc.gravity == unclear {
		return Verdict{Action: Ask, Code: CodeUnparseable, Reason: unreadable + sc.problem, Fix: fix}
	}
	ask := Verdict{Action: Ask, Code: CodeRisk, Reason: fmt.Sprintf("%s risk: %s", found.Risk, found.Reason), Fix: fix}
	switch {
	case s.level == "moderate" && found.Risk == High, s.level == "strict" && found.Risk != Low:
		ask.Rule = "level = " + s.level
	case s.confirm && found.Dangerous && found.Risk != Low:
		ask.Rule = "confirm = true"
	default:
		return Verdict{Action: Allow}
	}
	return ask
}

// refusesFrom is the least grave problem for which a command is refused. Rules that list what is forbidden leave unclear
// text to a person. Those that list what is permitted cannot.
func (s *Set) refusesFrom() gravity {
	switch {
	case s.allow != nil:
		return irregular
	case len(s.dirs) > 0 || s.level == "strict":
		return unclear
	}
	return overLimit
}

func refusal(code, rule, reason, fix string) Verdict {
	return Verdict{Action: Refuse, Code: code, Rule: rule, Reason: reason, Fix: fix}
}

func oneOf(s string, set ...string) bool { return slices.Contains(set, s) }

// brief quotes a piece of a command for a message, cut to a readable length.
func brief(s string) string { return fmt.Sprintf("%.120q", s) }
