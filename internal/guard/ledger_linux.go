package guard

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/git"
	"bulkhead/internal/guard/held"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// The ledger holds the last trusted version of each file that the judge cares about, apart from those in a directory that
// a mount covers. Those are the host's, and there can be many.

// maxLedger bounds the content that the ledger keeps. Past it, a file that a command changes is held but not put back.
const maxLedger = 32 << 20

type entry struct {
	held.File
	kind judge.Kind
	// unsure says that the file could change and keep its stamp, as it can through a mapping that a command holds.
	unsure bool
	// newDirectory says that a command may have made it, so that it goes too if a repair empties it.
	newDirectory bool
	// leadsInside says that it is a .git file which leads to a git directory that the judge sees.
	leadsInside bool
}

// takeStock fills the ledger.
func (g *Guard) takeStock() {
	g.survey.skip = func(dir string) bool {
		c := g.covers.files[dir]
		return c != nil && c.sealed && held.StampAt(dir).ID == c.ID
	}
	if holder, _ := g.grants.Holder(g.scope.Repository.Common); !holder.Writable {
		g.survey.roots = g.survey.roots[:1]
	}
	basis := basisOf(g.scope)
	g.survey.recalled = recall(g.recollectionFile(), basis)
	w, _ := g.survey.changes(g.judge())
	g.linked, _ = w.followGitlinks()
	// From here on the scope may grow, and the basis with it.
	g.survey.recalled = recollection{}
	if g.survey.work >= worthRecalling {
		g.survey.remember(g.recollectionFile(), basis)
	}
	w.found = append(w.found, g.obeyedElsewhere()...)
	g.trust(w)
}

// obeyedElsewhere returns the files that git obeys in trees which the survey does not cover, such as a writable home.
func (g *Guard) obeyedElsewhere() []string {
	j := g.judge()
	return slices.DeleteFunc(slices.Clone(g.scope.Obeyed), j.Watches)
}

// trust enters what a walk has found as the host's.
func (g *Guard) trust(w *walk) {
	j := g.judge()
	for _, path := range w.found {
		if _, known := g.ledger[path]; !known {
			g.enter(j, path, held.Look(path))
		}
	}
	g.learn(w.found)
}

// enter makes a version of a file the trusted one.
func (g *Guard) enter(j *judge.Judge, path string, file held.File) {
	delete(g.suspects, path)
	delete(g.condemned, path)
	kind, _ := j.Kind(path, file.Mode)
	old, known := g.ledger[path]
	if known {
		g.ledgerBytes -= len(old.Text)
		delete(g.ledger, path)
	}
	if !file.Exists() || kind == judge.Ordinary || file.Mode.IsDir() && kind != judge.Unasked {
		g.journal.outdate(known)
		return
	}
	if g.ledgerBytes+len(file.Text) > maxLedger {
		file.Text, file.Unread = "", true
	}
	g.ledgerBytes += len(file.Text)
	fresh := entry{File: file, kind: kind, unsure: file.Recent}
	fresh.leadsInside = kind == judge.GitFile && j.Change(path, "", file.Version).Action == judge.Allow
	g.ledger[path] = fresh
	g.journal.outdate(!old.Same(file))
}

// trustLedger is for a moment when no command is left that could hold a mapping.
func (g *Guard) trustLedger() {
	for path, e := range g.ledger {
		e.unsure = e.Recent
		g.ledger[path] = e
	}
}

// learn extends the scope by what the host's versions of these paths send it to: the hooks and programs that a config
// names, and the target of a link. What is there now is trusted too.
func (g *Guard) learn(paths []string) {
	var named []string
	for _, path := range paths {
		e := g.ledger[path]
		switch {
		case e.kind >= judge.Unasked && e.kind != judge.GitFile && e.Mode&fs.ModeSymlink != 0:
			named = append(named, mounts.RealPath(path))
		case e.kind == judge.Config && e.Mode.IsRegular():
			dir := filepath.Dir(path)
			if tree := g.treeOf(dir, e.Text); tree != "" {
				configs := slices.Concat(g.setup.GitConfigs, git.ReadConfigs(path, g.scope.Home))
				named = append(named, git.Obeyed(configs, tree, g.scope.Home)...)
			}
		}
	}
	if added := g.obey(named); len(added) > 0 {
		g.trust(g.survey.everything(g.judge(), added...))
	}
}

// treeOf returns the directory in which git runs the programs that a repository's config names.
func (g *Guard) treeOf(gitDir, config string) string {
	settings, _ := git.Parse(config)
	switch worktree := git.Last(settings, "core.worktree").Value; {
	case gitDir == g.scope.Repository.Common || gitDir == g.scope.Repository.GitDir:
		return g.scope.Repository.Tree
	case worktree != "":
		return git.ExpandPath(worktree, g.scope.Home, gitDir)
	case filepath.Base(gitDir) == ".git":
		return filepath.Dir(gitDir)
	}
	return gitDir
}

// obey adds paths in the workspace to those that the host takes programs from, and returns the new ones.
func (g *Guard) obey(paths []string) (added []string) {
	j := g.judge()
	for _, path := range paths {
		kind, _ := j.Kind(path, 0)
		inside := policy.Beneath(path, g.scope.Workspace) && path != g.scope.Workspace
		if inside && kind < judge.Unasked && !j.IsGitDir(path) && !slices.Contains(added, path) && !policy.BeneathAny(path, g.scope.Lifted) {
			added = append(added, path)
		}
	}
	g.scope.Obeyed = slices.Concat(g.scope.Obeyed, added)
	g.journal.outdate(len(added) > 0)
	return added
}

// hostsOwn reports whether a file that may be the sandbox's is only a version that the host has, or had, itself.
func (g *Guard) hostsOwn(j *judge.Judge, path string, file held.File) bool {
	if g.store.Vouched(path, file) {
		return true
	}
	kind, _ := j.Kind(path, file.Mode)
	if !file.Mode.IsRegular() || kind == judge.GitFile || kind == judge.CommonDir || kind == judge.Alternates {
		return false // what a path means depends on where it is written
	}
	// A new worktree or clone has a copy of the tracked settings, and a repository that was moved keeps its files.
	tail := j.Tail(path)
	nested := !g.isTopLevel(j, path) // what suits a stranger's project in a subdirectory is not for the workspace itself
	for other, e := range g.ledger {
		moved := e.Stamp.ID == file.Stamp.ID && e.kind == kind && filepath.Base(other) == filepath.Base(path)
		if nested && (moved || tail != "" && strings.HasSuffix(other, "/"+tail)) && e.Same(file) {
			return true
		}
	}
	if original := filepath.Join(g.scope.Workspace, tail); tail != "" && original != path {
		if there := held.Look(original); g.shielded(original, there) && there.Same(file) {
			return true
		}
	}
	// Each new repository gets the hooks in the user's template.
	return kind == judge.Hook && slices.ContainsFunc(g.setup.GitTemplates, func(template string) bool {
		original := mounts.RealPath(filepath.Join(template, "hooks", filepath.Base(path)))
		there := held.Look(original)
		return g.shielded(original, there) && there.Same(file)
	})
}
