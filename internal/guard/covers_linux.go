package guard

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/internal/guard/held"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mounts"
	"bulkhead/internal/watch"
	"bulkhead/policy"
)

// covers keeps track of the mounts over protected paths.
type covers struct {
	rules   []mounts.Rule            // without ** patterns, which would take a walk for each check
	matches map[mounts.Rule][]string // what each rule may match; nil when that must be listed again
	names   *watch.Names             // nil in the sandbox's first moments
	files   map[string]*cover        // by the path that the rule names
	sighted sightings                // what was at those paths; nil without a watch
	pinned  map[string]int           // a handle on each directory, so that no new one can get its number
	// nestedLogins says that rules has paths which the sandbox opened without: see coverNestedLogins.
	nestedLogins bool
}

// cover is a protected path that exists.
type cover struct {
	mounts.Match
	// handle keeps the inode alive. Its number would otherwise come back at the second `git config`, and hide the change.
	handle  int
	mounted bool
	// sealed says that no command can have a descriptor from before the mount, so that every change is the host's.
	sealed bool
	stamp  string // in a sandbox without mounts, what it was like when last looked at
}

// gap is a protected path that lacks its mount.
type gap struct {
	mounts.Match
	// lapsed says that it had one, which went when the path was replaced.
	lapsed bool
	// known says that it appeared at an earlier look, and was left for the command that was making it to finish.
	known bool
}

func (g *Guard) findCovers() {
	c := &g.covers
	for _, rule := range mounts.Rules(g.setup.Policy) {
		c.rules = append(c.rules, mounts.Rule{Pattern: strings.ReplaceAll(rule.Pattern, "/**/", "/"), Hidden: rule.Hidden})
	}
	for _, match := range mounts.Scan(g.setup.Policy) {
		if plan := g.grants.Cover(match); len(plan) > 0 {
			c.remember(&cover{Match: match, mounted: true, sealed: true})
			c.pin(plan)
			if match.Deep() {
				c.rules = append(c.rules, mounts.Rule{Pattern: mounts.Quote(match.Path), Hidden: match.Hidden})
			}
		}
	}
}

func (c *covers) remember(fresh *cover) {
	c.forget(fresh.Path)
	fresh.handle, _ = mounts.OpenExact(fresh.Real)
	// If the path has been replaced since it was matched, the next look must find a gap whatever its number is by then.
	var st unix.Stat_t
	if unix.Fstat(fresh.handle, &st) != nil || mounts.IDOf(&st) != fresh.ID {
		fresh.ID = mounts.FileID{}
	}
	c.files[fresh.Path] = fresh
}

func (c *covers) forget(path string) {
	if old := c.files[path]; old != nil {
		_ = unix.Close(old.handle)
		delete(c.files, path)
	}
}

func (c *covers) close() {
	if c.names != nil {
		c.names.Close()
	}
	for path := range c.files {
		c.forget(path)
	}
	for _, handle := range c.pinned {
		_ = unix.Close(handle)
	}
	clear(c.pinned)
}

// pin notes the pins in a plan, and drops those that are in place already.
func (c *covers) pin(plan mounts.Plan) mounts.Plan {
	return slices.DeleteFunc(plan, func(m mounts.Mount) bool {
		if m.Kind != mounts.Pin {
			return false
		}
		if handle, known := c.pinned[m.Source]; known {
			var st unix.Stat_t
			if unix.Fstat(handle, &st) == nil && mounts.IDOf(&st) == held.StampAt(m.Source).ID {
				return true
			}
			_ = unix.Close(handle)
		}
		c.pinned[m.Source], _ = mounts.OpenExact(m.Source) // without a handle it is pinned again next time
		return false
	})
}

// coversMoved reports whether any covered path was replaced while the sandbox was opening.
func (g *Guard) coversMoved() bool {
	for _, c := range g.covers.files {
		if held.StampAt(c.Real).ID != c.ID {
			return true
		}
	}
	return false
}

// listMatches brings the rules' matches, and the watch on them, up to date. It reports whether they may have changed.
func (g *Guard) listMatches() bool {
	c := &g.covers
	if c.names != nil && !c.names.Changed() && c.matches != nil {
		return false
	}
	var finder mounts.Finder
	if c.names != nil { // first, so that nothing falls between look and watch
		c.names.Reset()
		c.sighted = sightings{}
		redirect := mounts.Rule{Pattern: mounts.Quote(filepath.Join(g.scope.Repository.Common, "commondir"))}
		for _, rule := range append(slices.Clone(c.rules), redirect) {
			c.watch(rule, &finder)
		}
	}
	c.matches = map[mounts.Rule][]string{}
	for _, rule := range c.rules {
		holder, _ := g.grants.Holder(rule.Pattern)
		if !g.closed || holder.Writable || strings.Contains(rule.Pattern, `\`) { // which spares every run a look through /etc
			c.matches[rule] = finder.Paths(rule)
		}
	}
	return true
}

// watch covers a rule's directory, or the nearest above it that exists, and every directory that a wildcard ranges over.
func (c *covers) watch(rule mounts.Rule, finder *mounts.Finder) {
	found := false
	for pattern := rule.Pattern; pattern != "/" && !found; pattern = filepath.Dir(pattern) {
		parent := mounts.Rule{Pattern: filepath.Dir(pattern)}
		for _, dir := range finder.Paths(parent) {
			if c.names.Add(dir, filepath.Base(pattern)) {
				_, found = parent.Literal()
			}
		}
	}
}

// gaps returns the protected paths that need a mount now. A new read-only one waits for the next command, so that the one
// which is making it, such as `git init`, can finish.
func (g *Guard) gaps(when moment) (gaps []gap) {
	c := &g.covers
	if relisted := g.listMatches(); !relisted && when != beforeCommand {
		return nil
	}
	present := map[string]bool{}
	now := identities{}
	for _, rule := range slices.Backward(c.rules) { // hiding, the stronger protection, first
		for _, path := range c.matches[rule] {
			match, ok := c.sighted.at(rule, path, now)
			if !ok || present[path] {
				continue
			}
			present[path] = true
			if found, needed := g.gapAt(match, when); needed {
				gaps = append(gaps, found)
			}
		}
	}
	for path := range c.files {
		if !present[path] {
			c.forget(path)
		}
	}
	if len(gaps) > 0 {
		c.matches = nil // so that they are found again until they are closed
	}
	return gaps
}

func (g *Guard) gapAt(match mounts.Match, when moment) (found gap, needed bool) {
	old := g.covers.files[match.Path]
	same := old != nil && old.ID == match.ID && old.Real == match.Real
	if same && (old.mounted || when != beforeCommand) || len(g.grants.Cover(match)) == 0 {
		return gap{}, false
	}
	found = gap{Match: match, lapsed: old != nil && old.mounted, known: old != nil && !old.mounted}
	holder, _ := g.grants.Holder(match.Real)
	switch {
	case found.lapsed && g.sandbox.ByName && old.Real == match.Real:
		g.covers.remember(&cover{Match: match, mounted: true, sealed: old.sealed})
	case !g.sandbox.Mounts && (holder.Writable || found.lapsed): // a file that was carved out stays out when it is replaced
		g.covers.remember(&cover{Match: match, mounted: true})
		if holder.Writable && !g.judged(match) {
			g.report.add(found.event())
		}
	case when == closing || !found.lapsed && !match.Hidden && when != beforeCommand:
		if !found.known && !g.judged(match) {
			event := found.event()
			event.Lapse = found.lapsed
			g.report.add(event)
		}
		g.covers.remember(&cover{Match: match})
	default:
		return found, true
	}
	return gap{}, false
}

// judged reports whether repair looks after a protected path. It does not for one that only the profile names.
func (g *Guard) judged(match mounts.Match) bool {
	if match.Hidden || !g.repairs {
		return false
	}
	path := match.Real
	if match.Dir {
		path = filepath.Join(path, "any")
	}
	kind, _ := g.judge().Kind(path, 0)
	return kind >= judge.Unasked || filepath.Base(path) == "gitdir"
}

func (found gap) event() Event {
	if found.lapsed {
		return Event{Text: fmt.Sprintf("the protected path %s was replaced", found.Path)}
	}
	return Event{Text: fmt.Sprintf("the protected name %s has appeared; check it before the host's tools use it", found.Path)}
}

// mount closes a gap. sealed says that no command can have opened the path while it lacked its mount.
func (g *Guard) mount(found gap, sealed bool) {
	g.covers.remember(&cover{Match: found.Match, mounted: true, sealed: sealed})
	var err error
	if dir := g.dirs[found.Real]; dir != nil {
		err = g.sandbox.Init.Cover(dir.plan(g.grants))
	} else {
		err = g.sandbox.Init.Cover(g.covers.pin(g.grants.Cover(found.Match)))
	}
	if now, ok := found.At(found.Path); err != nil && (!ok || now.ID != found.ID) {
		g.covers.files[found.Path].ID = mounts.FileID{} // replaced once more meanwhile; that change brings another look
		return
	}
	event := found.event()
	judged := g.judged(found.Match)
	event.Lapse, event.Covered = found.lapsed && !judged, found.Dir
	switch {
	case err != nil:
		g.covers.files[found.Path].sealed = false
		event.Fatal = true
		event.Text += fmt.Sprintf(", and the sandbox was closed because it could not protect it in place (%v)", err)
	case found.lapsed && !g.rewritten(found.Real):
		event.Text += "; its protection is restored"
	case found.lapsed || found.known || judged:
		event.Text = ""
	}
	g.report.add(event)
	if err == nil && !found.Dir && !found.Hidden {
		g.attachConfigs(g.addPrivateConfig(found.Match))
		g.witness.watch(filepath.Dir(found.Real))
	}
}

// shielded reports whether commands cannot have written the file that is at path now.
func (g *Guard) shielded(path string, now held.File) bool {
	if holder, _ := g.grants.Holder(path); !holder.Writable && g.grants != nil {
		return true
	}
	for _, c := range g.covers.files {
		switch {
		case !c.sealed || !policy.Beneath(path, c.Real):
		case c.Dir && (g.sandbox.ByName || held.StampAt(c.Real).ID == c.ID):
			return true
		// Another name for the same inode would be a way around the mount.
		case !c.Dir && (g.sandbox.ByName || now.Stamp.ID == c.ID) && now.Stamp.Links <= 1:
			return true
		}
	}
	return false
}

// doWithoutMounts is for a sandbox that turns out to prevent nothing. What mounts would have covered joins the ledger.
func (g *Guard) doWithoutMounts() {
	var dirs []string
	for _, c := range g.covers.files {
		c.sealed = false
		if c.Dir && g.judged(c.Match) {
			dirs = append(dirs, c.Real)
		}
	}
	g.trust(g.survey.everything(g.judge(), dirs...))
	g.reportEdits()
}

// reportEdits tells of changes in place to paths that only the profile protects, in a sandbox without mounts.
func (g *Guard) reportEdits() {
	if g.sandbox.Mounts {
		return
	}
	for path, c := range g.covers.files {
		if holder, _ := g.grants.Holder(c.Real); !holder.Writable || g.judged(c.Match) {
			continue
		}
		before := c.stamp
		if c.stamp = fmt.Sprint(held.StampAt(c.Real)); before != "" && before != c.stamp {
			g.report.say("%s changed, and this sandbox cannot protect it; check it before the host's tools use it", path)
		}
	}
}
