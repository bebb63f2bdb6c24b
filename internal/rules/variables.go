package rules

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// This file finds the variables whose values the text of a command gives.

// noteConstants remembers what a statement at the top of the command assigns, as in `CC=gcc; $CC main.c`. Branches, loops
// and functions need no analysis, because a variable counts only if the command has no other chance to change it.
func (s *script) noteConstants(stmt *syntax.Stmt, dir string) {
	if stmt.Background || stmt.Coprocess {
		return
	}
	var assigns []*syntax.Assign
	switch cmd := stmt.Cmd.(type) {
	case *syntax.CallExpr:
		if len(cmd.Args) == 0 {
			assigns = cmd.Assigns
		}
	case *syntax.DeclClause:
		if cmd.Variant.Value == "export" {
			assigns = cmd.Args
		}
	}
	for _, assign := range assigns {
		if assign.Name == nil || assign.Value == nil || assign.Append || assign.Index != nil {
			continue
		}
		name, value := assign.Name.Value, s.join(assign.Value.Parts, dir)
		staysOneWord := value.text != "" && !strings.ContainsAny(value.text, " \t\n*?[($`") && s.chancesToSet("IFS") == 0
		if staysOneWord && !value.maySplit && s.chancesToSet(name) == 1 {
			if s.constants == nil {
				s.constants = map[string]string{}
			}
			s.constants[name] = value.text
		}
	}
}

// chancesToSet counts the places where the command names a variable other than as $NAME or ${NAME}.
func (s *script) chancesToSet(name string) int {
	if s.namings != nil {
		return s.namings[name]
	}
	s.namings = map[string]int{}
	for start := 0; start < len(s.line); start++ {
		end := start
		for end < len(s.line) && isNameByte(s.line[end]) {
			end++
		}
		before, after := s.line[:start], s.line[end:]
		isRead := strings.HasSuffix(before, "$") || strings.HasSuffix(before, "${") && strings.HasPrefix(after, "}")
		if end > start && !isRead {
			s.namings[s.line[start:end]]++
		}
		start = end
	}
	return s.namings[name]
}

func isNameByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// valueOf returns the likeliest value of an expansion, and whether it is certain.
func (s *script) valueOf(part syntax.WordPart, dir string) (value string, certain bool) {
	name := variable(part)
	if value, ok := s.constants[name]; ok {
		return value, true
	}
	switch name {
	case "HOME":
		return s.home, s.chancesToSet(name) == 0
	case "PWD":
		return dir, s.chancesToSet(name) == 0
	}
	return unknown, false
}

// isOneWordInQuotes reports whether double quotes keep an expansion from making several words, as they do not for "$@".
func isOneWordInQuotes(part syntax.WordPart) bool {
	if _, ok := part.(*syntax.CmdSubst); ok {
		return true
	}
	name := variable(part)
	return name != "" && name != "@"
}
