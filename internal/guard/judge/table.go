package judge

import (
	"path/filepath"
	"strings"
	"sync"

	"bulkhead/policy"
)

// row sorts some names, at any depth in the workspace, with all that lies beneath them.
type row struct {
	kind   Kind
	reason string
	// names are separated by spaces, and compared without case, which a host's filesystem may ignore too.
	names string
}

// table holds what programs other than git take commands from. docs/protected-paths.md shows it.
var table = [...]row{
	{Unasked, "an editor runs programs from it", ".vscode .idea .zed .exrc .nvimrc .nvim.lua"},
	{Unasked, "an agent runs programs from it",
		".claude .codex .cursor .gemini .mcp.json .opencode opencode.json opencode.jsonc .windsurf .kiro .roo .github/hooks"},
	{Unasked, "direnv runs it in a directory that it trusts", ".envrc"},
	{Asked, "CI runs it", ".github/workflows .github/actions .gitlab-ci.yml .circleci .buildkite jenkinsfile"},
	{Asked, "a manager of git's hooks runs it", ".husky .githooks .pre-commit-config.yaml lefthook.yml .lefthook.yml lefthook-local.yml"},
	{Asked, "a development environment runs it", ".devcontainer .devcontainer.json .dir-locals.el mise.toml .mise.toml mise.local.toml"},
}

var rowsByName = sync.OnceValue(func() map[string]row {
	rows := map[string]row{}
	for _, r := range table {
		for name := range strings.FieldsSeq(r.names) {
			rows[name] = r
		}
	}
	return rows
})

// ThirdParty reports whether a directory of this name holds installed packages. These often ship their authors' editor
// settings, which nothing obeys there, and they are too large to search.
func ThirdParty(name string) bool { return name == "node_modules" || name == "site-packages" }

// rowOf returns the row that covers path, and the end of the path from the name in that row on.
func (j *Judge) rowOf(path string) (found row, tail string, ok bool) {
	if !policy.Beneath(path, j.Workspace) {
		return row{}, "", false
	}
	parts := strings.Split(filepath.ToSlash(j.relative(path)), "/")
	for i := 0; i < len(parts); i++ {
		name := strings.ToLower(parts[i])
		switch {
		case name == ".git" || ThirdParty(name):
			return found, tail, ok
		case name == ".claude" && i+1 < len(parts) && parts[i+1] == "worktrees":
			i++ // Claude Code keeps whole work trees there
			continue
		case name == ".github" && i+1 < len(parts):
			name += "/" + strings.ToLower(parts[i+1])
		}
		if r := rowsByName()[name]; r.kind > found.kind {
			found, tail, ok = r, filepath.Join(parts[i:]...), true
		}
	}
	return found, tail, ok
}

// Tail returns the end of an editor's or agent's file's path, from the name in the table on, such as .vscode/tasks.json.
// It is empty for other paths.
func (j *Judge) Tail(path string) string {
	if found, tail, _ := j.rowOf(path); found.kind == Unasked {
		return tail
	}
	return ""
}
