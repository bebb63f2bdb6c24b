package tracking

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/git"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mounts"
	"bulkhead/internal/undo"
	"bulkhead/internal/workspace"
)

// gate decides what one undo may change. An undo writes on the host, past the sandbox's mounts, so it must not become a way
// to plant what the host would run.
type gate struct {
	scope judge.Scope
	rules []mounts.Rule
	// named are the paths that a person asked for.
	named []string
	// passed are the absolute paths that this undo has been allowed to write.
	passed map[string]bool
}

func (t *Tracker) newGate(named []string) *gate {
	p := t.config.Current()
	p.Unconfined = false
	setup := workspace.Resolve(p, t.config.Dirs)
	g := &gate{scope: setup.Protection, rules: mounts.Rules(setup.Policy), named: named, passed: map[string]bool{}}
	g.scope.Workspace = p.Workspace
	for _, match := range mounts.Scan(setup.Policy) { // a protected name may be a link to a file with an ordinary one
		g.rules = append(g.rules, mounts.Rule{Pattern: mounts.Quote(match.Real), Hidden: match.Hidden})
	}
	return g
}

func (g *gate) absolute(rel string) string { return filepath.Join(g.scope.Workspace, rel) }

func (g *gate) hidden(rel string) bool {
	path := g.absolute(rel)
	return slices.ContainsFunc(g.rules, func(rule mounts.Rule) bool { return rule.Hidden && rule.Covers(path) })
}

// holdForPerson lets through whatever is known to be the person's own, and whatever they name.
func (g *gate) holdForPerson(r undo.Restoration) (reason string) {
	if r.Removes {
		return ""
	}
	if !slices.Contains(g.named, r.Path) {
		reason = g.arms(r)
		if reason == "" && r.Doubtful {
			reason = g.runs(r)
		}
	}
	if reason != "" {
		return "held back (" + reason + "), since a command may have written it; name this path to restore it"
	}
	g.passed[g.absolute(r.Path)] = true
	return ""
}

func (g *gate) holdForModel(r undo.Restoration) (reason string) {
	path := g.absolute(r.Path)
	if slices.ContainsFunc(g.rules, func(rule mounts.Rule) bool { return rule.Covers(path) }) {
		reason = "a protected path"
	} else if !r.Removes {
		reason = cmp.Or(g.arms(r), g.runs(r))
	}
	if reason != "" {
		return "held back (" + reason + "); a person can restore it with `bulkhead undo`"
	}
	g.passed[path] = true
	return ""
}

// runs returns why the host would run a version unasked, or "".
func (g *gate) runs(r undo.Restoration) (reason string) {
	path, j := g.absolute(r.Path), g.newJudge()
	if kind, _ := j.Kind(path, r.Mode); kind == judge.Ordinary || r.Mode.IsDir() {
		return ""
	}
	text, ok := r.Read(git.MaxConfig)
	return heldBy(j.Change(path, "", judge.Version{Mode: r.Mode, Text: string(text), Unread: !ok}))
}

// arms returns a reason if a path would make a repository of a directory in which hooks or settings have been lying in wait.
func (g *gate) arms(r undo.Restoration) (reason string) {
	dir, name := filepath.Split(g.absolute(r.Path))
	completes := judge.Arms(name) && judge.HasLayout(func(other string) bool {
		_, exists := judge.Host{}.Mode(dir + other)
		return exists || strings.EqualFold(other, name)
	})
	if !completes || judge.New(g.scope).IsGitDir(filepath.Clean(dir)) {
		return ""
	}
	suspects := []string{"config", "config.worktree", "commondir", "hooks"}
	hooks, _ := os.ReadDir(dir + "hooks") // there may be none
	for _, hook := range hooks {
		suspects = append(suspects, filepath.Join("hooks", hook.Name()))
	}
	j := g.newJudge()
	j.Files = completed{head: dir + "HEAD"}
	for _, suspect := range suspects {
		mode, exists := judge.Host{}.Mode(dir + suspect)
		if !exists || g.passed[dir+suspect] {
			continue
		}
		// A submodule's config and hooks outlive `rm -rf .git`, since mounts protect them. They are the person's own.
		if !r.Doubtful && r.Undoubted(filepath.Join(filepath.Dir(r.Path), suspect)) {
			continue
		}
		text, ok := judge.Host{}.Read(dir + suspect)
		if heldBy(j.Change(dir+suspect, "", judge.Version{Mode: mode, Text: text, Unread: !ok})) != "" {
			return "it makes a repository of a directory with hooks or settings that can run programs"
		}
	}
	return ""
}

func heldBy(verdict judge.Verdict) string {
	if verdict.Action == judge.Hold {
		return verdict.Reason
	}
	return ""
}

// newJudge is called for each path, since a judge remembers what it has seen and the undo changes that.
func (g *gate) newJudge() *judge.Judge {
	j := judge.New(g.scope)
	j.Files = completed{}
	return j
}

// completed shows every directory that has a HEAD as a whole repository. An undo restores HEAD first, then the hooks and the
// settings, and only then what would tell the judge that those are a repository's.
type completed struct {
	judge.Host
	// head, if set, is a HEAD that is about to exist.
	head string
}

func (c completed) Mode(path string) (fs.FileMode, bool) {
	mode, exists := c.Host.Mode(path)
	if name := filepath.Base(path); !exists && (name == "objects" || name == "refs") {
		return fs.ModeDir, true
	}
	return mode, exists || path == c.head
}
