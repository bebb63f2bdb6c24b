package guard

import (
	"maps"
	"path/filepath"
	"slices"
	"time"

	"bulkhead/internal/git"
	"bulkhead/internal/guard/held"
	"bulkhead/internal/guard/judge"
	"bulkhead/policy"
)

// moment is when the guard looks.
type moment int

const (
	// running is while a command is at work. Only what cannot wait is repaired, since the command may need the rest.
	running moment = iota
	replying
	beforeCommand
	closing
)

// grace is how long a running command may keep what the host could obey at any moment. Git writes some of its files in
// steps, and a scaffolding tool reads back what it wrote.
const grace = 500 * time.Millisecond

// findings are the files that differ from the ledger, as they are now.
type findings map[string]held.File

// vet is one look at everything, with the repairs that it calls for.
func (g *Guard) vet(when moment) {
	started := time.Now()
	defer g.flush()
	if held.StampAt(g.scope.Workspace).ID != g.hostDir {
		return // the host has replaced the workspace, and commands cannot reach the new one
	}
	g.survey.touched, g.survey.watched = nil, true
	g.witness.begin()
	gaps := g.gaps(when)
	found := g.find()
	quiet := len(gaps) == 0 && len(found) == 0

	// The files were read before the init is asked, so a command that wakes afterwards cannot have had a part in them.
	if !quiet && g.still(when) {
		g.acceptFromHost(found)
		gaps = g.mountWhileStill(gaps, when)
	}
	due := g.sort(found, gaps, when)
	if merge := g.mustMerge(when); merge || len(due) > 0 || len(gaps) > 0 {
		g.repair(when)
	}
	g.syncPrivateCopies(when)
	g.reportEdits()
	if g.survey.incomplete && when != running {
		g.survey.incomplete = false
		g.report.add(Event{Lapse: true, Text: "the workspace has too many directories or repositories to be searched for files that the host would obey"})
	}
	g.vetted = started
}

// still reports whether no command has run since the last look began.
func (g *Guard) still(when moment) bool {
	if g.idle || when == closing {
		return g.idle
	}
	activity, err := g.sandbox.Init.Activity()
	return err == nil && !activity.QuietSince.After(g.vetted)
}

// find compares the files with the ledger. What a mount has kept commands from is entered as the host's at once.
func (g *Guard) find() findings {
	const fewEntries = 32
	if !g.repairs {
		return findings{}
	}
	w, quiet := g.survey.changes(g.judge())
	g.workspaceTouched = g.workspaceTouched || !quiet
	var newTrees []string
	if !quiet {
		linked, escaping := w.followGitlinks()
		newTrees = slices.DeleteFunc(slices.Clone(linked), func(tree string) bool { return slices.Contains(g.linked, tree) })
		g.linked = linked
		for _, index := range escaping {
			g.condemned[index] = "an index that leads git out of the repository"
		}
	}
	for _, dir := range w.newGitDirs {
		if filepath.Base(dir) == ".git" {
			newTrees = append(newTrees, filepath.Dir(dir))
		}
	}
	// The user's own settings can name hooks by a relative path, which holds in every new repository and submodule too.
	for _, tree := range newTrees {
		added := g.obey(git.Obeyed(g.setup.GitConfigs, tree, g.scope.Home))
		w.found = append(w.found, g.survey.everything(g.judge(), added...).found...)
	}
	candidates := slices.Concat(w.found, g.obeyedElsewhere(), slices.Collect(maps.Keys(g.suspects)))
	for path, e := range g.ledger {
		// A write through another name for the file shows only in its stamp.
		if e.unsure || !quiet && e.leadsInside || (!quiet || len(g.ledger) <= fewEntries) && held.StampAt(path) != e.Stamp {
			candidates = append(candidates, path)
		}
	}
	found := findings{}
	j := g.judge()
	hosts := findings{}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(candidates))) {
		now, differs := g.compare(j, path)
		if _, suspect := g.suspects[path]; differs && !suspect && g.shielded(path, now) {
			hosts[path] = now
		} else if differs {
			found[path] = now
		}
	}
	g.acceptFromHost(hosts)
	for path := range g.condemned {
		found[path] = held.Look(path)
	}
	return found
}

// compare reads a file, and reports whether it differs from the ledger in a way that matters.
func (g *Guard) compare(j *judge.Judge, path string) (now held.File, differs bool) {
	e, known := g.ledger[path]
	if !known {
		mode, exists := j.Files.Mode(path)
		if kind, _ := j.Kind(path, mode); !exists || kind == judge.Ordinary || mode.IsDir() && kind != judge.Unasked {
			delete(g.suspects, path)
			return held.File{}, false
		}
	}
	now = held.Look(path)
	if !now.Same(e.File) || e.leadsInside && j.Change(path, "", now.Version).Action == judge.Hold {
		return now, true
	}
	delete(g.suspects, path)
	if known {
		e.unsure = now.Recent || e.unsure && !g.idle
		e.Stamp, e.Recent = now.Stamp, now.Recent
		g.ledger[path] = e
	}
	return now, false
}

// acceptFromHost enters changes as the host's, and takes them out of changed. Suspects stay what they are.
func (g *Guard) acceptFromHost(changed findings) {
	if len(changed) == 0 {
		return
	}
	j := g.judge()
	var accepted []string
	for path, now := range changed {
		if _, suspect := g.suspects[path]; suspect {
			continue
		}
		delete(changed, path)
		if !g.inSealedDirectory(path) {
			g.enter(j, path, now)
			accepted = append(accepted, path)
		}
	}
	g.learn(accepted)
}

func (g *Guard) inSealedDirectory(path string) bool {
	for _, c := range g.covers.files {
		if c.Dir && c.sealed && policy.Beneath(path, c.Real) && held.StampAt(c.Real).ID == c.ID {
			_, known := g.ledger[path]
			return !known
		}
	}
	return false
}

// mountWhileStill closes gaps with no pause, which would itself count as activity. It returns those that need a repair
// after all, because a command woke meanwhile or could have opened the path before.
func (g *Guard) mountWhileStill(gaps []gap, when moment) (left []gap) {
	var mounted []gap
	for _, found := range gaps {
		if _, suspect := g.suspects[found.Real]; found.known || suspect {
			left = append(left, found)
			continue
		}
		g.mount(found, true)
		mounted = append(mounted, found)
	}
	if len(mounted) == 0 || g.still(when) {
		return left
	}
	for _, found := range mounted {
		g.unseal(found)
	}
	return append(left, mounted...)
}

// unseal makes the next look find a gap at a path that a command may have opened before it was mounted.
func (g *Guard) unseal(found gap) {
	if c := g.covers.files[found.Path]; c != nil {
		c.sealed = false
		c.ID.Ino = 0
	}
	g.covers.matches = nil
}

// sort deals with the changes that may be the sandbox's. It lets the harmless ones through, and returns those that must be
// repaired now. The rest wait among the suspects.
func (g *Guard) sort(found findings, gaps []gap, when moment) (due []string) {
	j := g.judge()
	var harmless []string
	for _, path := range slices.Sorted(maps.Keys(found)) {
		now := found[path]
		// Another name for a file, which a later command could write through, goes with a new inode.
		if g.verdict(j, path, now).Action != judge.Hold && (now.Stamp.Links <= 1 || !g.readByHost(j, path, now)) {
			harmless = append(harmless, path)
			continue
		}
		since, waiting := g.suspects[path]
		if !waiting {
			since = time.Now()
			g.suspects[path] = since
		}
		lapsed := slices.ContainsFunc(gaps, func(found gap) bool { return found.lapsed && policy.Beneath(path, found.Real) })
		redirects := path == filepath.Join(g.scope.Repository.Common, "commondir")
		if when != running || lapsed || redirects || time.Since(since) >= grace && g.urgent(path) {
			due = append(due, path)
		}
	}
	// These come last, since a file that was moved is known by its old entry.
	for _, path := range harmless {
		g.letThrough(j, path, found[path])
	}
	return due
}

// readByHost reports whether a file is one whose content the host obeys.
func (g *Guard) readByHost(j *judge.Judge, path string, now held.File) bool {
	kind, _ := j.Kind(path, now.Mode)
	return kind >= judge.Unasked && now.Mode.IsRegular() && !now.Unread
}

// verdict judges a change that may be the sandbox's.
func (g *Guard) verdict(j *judge.Judge, path string, now held.File) judge.Verdict {
	if !now.Exists() {
		return judge.Verdict{}
	}
	if reason := g.condemned[path]; reason != "" {
		return judge.Verdict{Action: judge.Hold, Reason: reason}
	}
	before := g.ledger[path]
	if before.Same(now) && !before.leadsInside {
		return judge.Verdict{}
	}
	trusted := ""
	if before.Mode.IsRegular() {
		trusted = before.Text
	}
	verdict := j.Change(path, trusted, now.Version)
	if verdict.Action == judge.Hold && g.hostsOwn(j, path, now) {
		return judge.Verdict{}
	}
	return verdict
}

// letThrough enters a harmless change that may be the sandbox's.
func (g *Guard) letThrough(j *judge.Judge, path string, now held.File) {
	before := g.ledger[path]
	if g.verdict(j, path, now).Action == judge.Name {
		g.report.named = append(g.report.named, path)
	}
	if !now.Exists() && before.Exists() && !before.Mode.IsDir() && before.kind >= judge.Unasked {
		if before.kind == judge.Unasked || before.kind == judge.Hook {
			g.store.Vouch(path, before.File) // so that a checkout may bring it back
		}
		if g.isTopLevel(j, path) {
			g.store.KeepReplaced(path, before.File)
			g.report.removed = append(g.report.removed, path)
		}
	}
	g.enter(j, path, now)
	if e, entered := g.ledger[path]; entered && e.kind >= judge.Unasked {
		e.unsure = e.unsure || e.Mode.IsRegular()
		e.newDirectory = e.Mode.IsDir() && !before.Exists()
		g.ledger[path] = e
	}
}

// isTopLevel reports whether path is among the settings that the workspace itself is opened with.
func (g *Guard) isTopLevel(j *judge.Judge, path string) bool {
	common := g.scope.Repository.Common
	return path == filepath.Join(g.scope.Workspace, j.Tail(path)) || path == filepath.Join(common, "config") ||
		policy.Beneath(path, filepath.Join(common, "hooks")) || policy.BeneathAny(path, g.setup.Protection.Obeyed)
}

// urgent reports whether the host could obey path at any moment, with no one going into a directory or resuming a rebase.
func (g *Guard) urgent(path string) bool {
	j := g.judge()
	if kind, _ := j.Kind(path, 0); kind == judge.RebasePlan || kind == judge.Strategy {
		return false
	}
	entered := slices.ContainsFunc(append([]string{g.scope.Workspace}, g.linked...), func(tree string) bool {
		return policy.Beneath(path, filepath.Join(tree, ".git"))
	})
	return entered || g.isTopLevel(j, path) || policy.Beneath(path, g.scope.Repository.Common)
}
