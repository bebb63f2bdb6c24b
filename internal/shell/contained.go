package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// statefulBuiltins are those that read or change the shell's own state, or run other text that could.
var statefulBuiltins = []string{
	".", "alias", "builtin", "cd", "command", "compgen", "declare", "enable", "eval", "exec", "exit", "export", "getopts",
	"hash", "let", "local", "logout", "mapfile", "popd", "printf", "pushd", "read", "readarray", "readonly", "return",
	"set", "shopt", "source", "trap", "type", "typeset", "umask", "unalias", "unset", "wait",
}

// isSelfContained reports whether shell text only starts programs. Most commands do, and their shell then need neither
// take up the functions nor write out its state, which together cost more than starting the shell.
// When in doubt the answer is no. defines reports whether a name is a function or an alias.
func isSelfContained(text string, defines func(name string) bool) bool {
	const longest = 16 << 10 // past this, parsing costs more than it could save
	if len(text) > longest || defines("command_not_found_handle") {
		return false
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return false
	}
	contained := true
	syntax.Walk(file, func(node syntax.Node) bool {
		contained = contained && leavesShellAlone(node, defines)
		return contained
	})
	return contained
}

// leavesShellAlone judges one node of the syntax tree, without its children.
func leavesShellAlone(node syntax.Node, defines func(name string) bool) bool {
	switch node := node.(type) {
	case nil, *syntax.File, *syntax.Stmt, *syntax.BinaryCmd, *syntax.Block, *syntax.Subshell, *syntax.IfClause,
		*syntax.Word, *syntax.Lit, *syntax.SglQuoted, *syntax.DblQuoted, *syntax.CmdSubst:
		return true
	case *syntax.Assign: // in front of a program, since a CallExpr with no program is refused below
		return node.Index == nil
	case *syntax.ParamExp: // ${name=value} assigns, and an index or a slice is arithmetic, which can too
		return node.Exp == nil && node.Index == nil && node.Slice == nil && !node.Excl
	case *syntax.Redirect: // {name}>file assigns
		return node.N == nil || !strings.HasPrefix(node.N.Value, "{")
	case *syntax.CallExpr:
		if len(node.Args) == 0 {
			return false
		}
		name := node.Args[0].Lit()
		literal := name != "" && !strings.ContainsAny(name, `\{*?`)
		return literal && !slices.Contains(statefulBuiltins, name) && !defines(name)
	}
	return false
}
