package rules

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	maxText      = 256 << 10 // bytes in a command
	maxWork      = 8 << 20   // bytes of words and payloads produced from one command
	maxNesting   = 12        // substitutions, subshells, wrappers and payloads
	maxTreeDepth = 4000      // keeps a very long chain of operators off the stack
)

// script is everything a command would start or open, as far as its text says.
type script struct {
	line, dir, home string
	calls           []call
	redirects       []redirect
	// operator is the first thing that makes the text, or a payload in it, more
	// than one simple command.
	operator string
	// problem is the first of the gravest reasons why the text is not plain, and gravity is zero if there is none.
	problem string
	gravity gravity

	constants map[string]string // see noteConstants
	namings   map[string]int    // see chancesToSet

	work, treeDepth, downloads int
}

// gravity says how far a problem keeps a command from being judged.
type gravity int

const (
	// irregular text still shows the name of every program that it starts.
	irregular gravity = iota + 1
	// unclear text may start programs that are not among its calls.
	unclear
	// overLimit text was not read to its end.
	overLimit
)

// call is one program start. A wrapper and what it wraps are a call each.
type call struct {
	program word
	name    string // lower-cased base name
	args    []word // for a wrapper or shell, only the arguments that are its own
	scope
	launcher bool // it starts other programs
	opaque   bool // which programs it starts depends on more than the text
}

// scope is what a call inherits from the text around it.
type scope struct {
	dir        string
	via        []string // the wrappers and shells around it
	depth      int
	downloaded bool // its input or arguments come from a download
	foldCase   bool // it is run by a shell that ignores case
}

type redirect struct {
	target word
	dir    string
	write  bool
}

func scan(c Command) *script {
	s := &script{line: c.Text, dir: path.Clean(c.Dir), home: cmp.Or(c.Home, unknownHome)}
	if len(c.Argv) > 0 {
		s.line = strings.Join(c.Argv, " ")
	}
	at := scope{dir: s.dir}
	switch {
	case len(s.line) > maxText:
		s.line = ""
		s.overflow("it is longer than %d KiB", maxText>>10)
	case strings.ContainsRune(s.line, 0):
		s.overflow("it contains a NUL byte")
	case len(c.Argv) > 0:
		words := make([]word, len(c.Argv))
		for i, arg := range c.Argv {
			words[i].text = arg
		}
		s.run(words, nil, &at)
	default:
		s.parse(c.Text, &at)
	}
	return s
}

func (s *script) note(g gravity, format string, args ...any) {
	if g > s.gravity {
		s.gravity = g
		s.problem = fmt.Sprintf(format, args...)
	}
}

func (s *script) fail(format string, args ...any)     { s.note(unclear, format, args...) }
func (s *script) overflow(format string, args ...any) { s.note(overLimit, format, args...) }

func (s *script) noteOperator(what string) { s.operator = cmp.Or(s.operator, what) }

// spend counts n bytes of work, and reports whether the scan may go on.
func (s *script) spend(n int) bool {
	if s.work += n; s.work > maxWork {
		s.overflow("it expands to too much text")
	}
	return s.work <= maxWork
}

// nest returns the scope one level inside at, or nil past the limit.
func (s *script) nest(at scope, via ...string) *scope {
	if at.depth++; at.depth > maxNesting {
		s.overflow("it is nested more than %d deep", maxNesting)
		return nil
	}
	at.via = append(slices.Clip(at.via), via...)
	return &at
}

func (s *script) parse(text string, at *scope) {
	if at == nil || !s.spend(len(text)) {
		return
	}
	// The parser takes a carriage return for white space. To a shell it is part
	// of a word, which changes where comments and continued lines begin.
	text = strings.ReplaceAll(text, "\r", "\u240d")
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		s.fail("%.200s", err.Error())
		s.walkUntilError(text, at)
		return
	}
	s.noteOperator(operatorIn(file, text))
	for _, stmt := range file.Stmts {
		s.walk(stmt, at)
		if at.depth == 0 {
			s.noteConstants(stmt, at.dir)
		}
	}
}

// walkUntilError finds the statements that a shell would run before it met the error in text.
func (s *script) walkUntilError(text string, at *scope) {
	// The parser refuses text that is not UTF-8, and a shell does not.
	source := strings.NewReader(strings.ToValidUTF8(text, "\uFFFD"))
	var sound []*syntax.Stmt
	for stmt, err := range syntax.NewParser().StmtsSeq(source) {
		if err == nil {
			sound = append(sound, stmt)
		}
	}
	s.walkAll(sound, at)
}

func (s *script) walkAll(stmts []*syntax.Stmt, at *scope) {
	for _, stmt := range stmts {
		s.walk(stmt, at)
	}
}

// walk finds the statements under node. A cd moves at.dir for what follows.
func (s *script) walk(node syntax.Node, at *scope) {
	if at == nil {
		return
	}
	syntax.Walk(node, func(n syntax.Node) bool {
		if n == nil {
			s.treeDepth--
			return true
		}
		if s.treeDepth++; s.treeDepth > maxTreeDepth {
			s.overflow("it chains too many operators")
		} else if !s.visit(n, at) {
			return true
		}
		s.treeDepth--
		return false
	})
}

// visit reports whether it has dealt with n and all that is under it.
func (s *script) visit(n syntax.Node, at *scope) bool {
	switch n := n.(type) {
	case *syntax.Stmt:
		s.statement(n, at)
	case *syntax.CmdSubst:
		s.walkAll(n.Stmts, s.nest(*at))
	case *syntax.ProcSubst:
		s.walkAll(n.Stmts, s.nest(*at))
	case *syntax.Subshell:
		s.walkAll(n.Stmts, s.nest(*at))
	case *syntax.BinaryCmd:
		if n.Op != syntax.Pipe && n.Op != syntax.PipeAll {
			return false
		}
		left, right, before := *at, *at, s.downloads
		s.walk(n.X, &left)
		right.downloaded = right.downloaded || s.downloads > before
		s.walk(n.Y, &right)
	case *syntax.DeclClause:
		s.run([]word{{text: n.Variant.Value}}, nil, at)
		return false
	case *syntax.TimeClause:
		s.calls = append(s.calls, call{program: word{text: "time"}, name: "time", scope: *at})
		return false
	case *syntax.ExtGlob:
		// The parser leaves the pattern as text, yet bash substitutes inside it.
		if strings.Contains(n.Pattern.Value, "$(") || strings.Contains(n.Pattern.Value, "`") {
			s.fail("a pattern contains a substitution")
		}
	default:
		return false
	}
	return true
}

func (s *script) statement(stmt *syntax.Stmt, at *scope) {
	before := s.downloads
	var stdin *word
	for _, r := range stmt.Redirs {
		s.walk(r, at)
		if input := s.redirect(r, at.dir); input != nil {
			stdin = input
		}
	}
	if stmt.Cmd == nil {
		return
	}
	// For a simple command this finds the substitutions, which run first.
	s.walk(stmt.Cmd, at)
	simple, ok := stmt.Cmd.(*syntax.CallExpr)
	if !ok {
		return
	}
	var words []word
	for _, arg := range simple.Args {
		words = append(words, s.expand(arg, at.dir)...)
	}
	if len(words) > 0 {
		here := *at
		here.downloaded = here.downloaded || s.downloads > before
		s.run(words, stdin, &here)
		at.dir = here.dir
	}
}

// redirect records the file that r opens, or returns the text it feeds in.
func (s *script) redirect(r *syntax.Redirect, dir string) *word {
	switch r.Op {
	case syntax.Hdoc, syntax.DashHdoc:
		if r.Hdoc == nil {
			return nil
		}
		var body strings.Builder
		for _, part := range r.Hdoc.Parts {
			if lit, ok := part.(*syntax.Lit); ok {
				body.WriteString(lit.Value)
			} else {
				body.WriteString(unknown)
			}
		}
		return &word{text: body.String()}
	case syntax.WordHdoc:
		body := s.join(r.Word.Parts, dir)
		return &body
	}
	for _, target := range s.expand(r.Word, dir) {
		if (r.Op == syntax.DplIn || r.Op == syntax.DplOut) && strings.Trim(target.text, "0123456789-") == "" {
			continue
		}
		s.redirects = append(s.redirects, redirect{target, dir, r.Op != syntax.RdrIn && r.Op != syntax.DplIn})
	}
	return nil
}

// run records the call that words make, and whatever that call starts.
func (s *script) run(words []word, stdin *word, at *scope) {
	if at == nil {
		return
	}
	program := words[0]
	if program.open || program.glob || strings.ContainsAny(program.text, "$`*?") {
		// Block and ask entries go by the name alone, so the directory may stay unknown.
		g := unclear
		if !program.maySplit && !program.glob && !strings.ContainsAny(path.Base(program.text), "$`*?") {
			g = irregular
		}
		s.note(g, "the program name %s is only known once the shell has expanded it", brief(program.text))
	}
	c := call{program: program, name: strings.ToLower(path.Base(program.text)), args: words[1:], scope: *at}
	if oneOf(c.name, "curl", "wget") {
		s.downloads++
	}
	if oneOf(c.name, "cd", "pushd") {
		if _, operands := splitArgs(c); len(operands) == 0 {
			c.args = []word{{text: s.home}}
			at.dir = s.home
		} else if to := operands[0]; !to.open && to.text != "-" && len(at.dir)+len(to.text) < maxPath {
			at.dir = path.Clean(absolute(to.text, at.dir))
		}
	}
	// The slot is taken first so that a wrapper comes before what it wraps.
	slot := len(s.calls)
	s.calls = append(s.calls, c)
	s.launch(&c, stdin)
	s.calls[slot] = c
}
