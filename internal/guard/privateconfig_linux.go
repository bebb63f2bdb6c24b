package guard

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/git"
	"bulkhead/internal/guard/held"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// privateConfig is the copy of a repository's config that commands get, without its logins. A symbolic link is mounted over
// the host's file. Git follows it, and puts its lock file beside the copy, so every git command works.
//
// The copy is always the host's settings with the held ones on top. What a command changes in it goes to the host's file if
// it is plain, and otherwise joins the held ones. All sandboxes of a workspace share one copy.
type privateConfig struct {
	host, copy string
	// notes is the file for its configNotes, out of commands' reach.
	notes    string
	attached bool
	// seen holds the stamps of the host's file, the copy and the held store when they last agreed.
	seen [3]held.Stamp
}

// configNotes is what the host's file and the copy held when they last agreed, which tells who has changed what since.
type configNotes struct {
	Version    int
	View, Copy []byte
}

const notesVersion = 1

func (g *Guard) preparePrivateCopies() {
	if g.setup.PrivateDir == "" {
		return
	}
	for _, c := range g.covers.files {
		g.addPrivateConfig(c.Match)
	}
	for _, path := range g.setup.Tracked {
		g.addPrivateDir(path)
	}
}

// coverNestedLogins protects each config with a login that the first walk has met, as in a clone inside the workspace. Watch
// then finds it uncovered, and gives it a private copy. Other nested repositories get no
// mount, which would keep commands from moving or removing them.
func (g *Guard) coverNestedLogins() {
	for path, e := range g.ledger {
		if e.kind == judge.Config && g.covers.files[path] == nil && git.ReadConfig(path).HoldsLogin() {
			g.covers.rules = append(g.covers.rules, mounts.Rule{Pattern: mounts.Quote(path)})
			g.covers.nestedLogins = true
		}
	}
}

// addPrivateConfig returns the private copy of a protected file, if it is a config that should have one.
func (g *Guard) addPrivateConfig(match mounts.Match) *privateConfig {
	if c := g.configs[match.Real]; c != nil || g.setup.PrivateDir == "" || match.Dir || match.Hidden {
		return c
	}
	if kind, _ := g.judge().Kind(match.Real, 0); kind != judge.Config {
		return nil
	}
	c := &privateConfig{host: match.Real}
	c.copy, c.notes = g.setup.PrivatePaths(c.host)
	// Where commands cannot write the repository, a copy serves only to keep logins from them.
	if g.setup.Policy.Access != policy.ReadWrite && !git.ReadConfig(c.host).HoldsLogin() {
		return nil
	}
	if err := g.syncConfig(c); err != nil {
		g.report.say("%s is read-only in the sandbox, since it could not be copied: %v", c.host, err)
		return nil
	}
	g.configs[c.host] = c
	return c
}

func (g *Guard) attachPrivateCopies() {
	// A config in a tree that is read-only anyway has no cover.
	if r := g.scope.Repository; g.setup.Policy.Access != policy.ReadWrite {
		for _, dir := range append(r.Submodules(), r.Common) {
			match, exists := mounts.Rule{}.At(filepath.Join(dir, "config"))
			if _, granted := g.grants.Holder(match.Real); exists && granted {
				g.addPrivateConfig(match)
			}
		}
	}
	var configs []*privateConfig
	for _, c := range g.configs {
		configs = append(configs, c)
	}
	g.attachConfigs(configs...)
	for _, dir := range g.dirs {
		g.attachDir(dir)
	}
}

func (g *Guard) attachConfigs(configs ...*privateConfig) {
	configs = slices.DeleteFunc(configs, func(c *privateConfig) bool { return c == nil })
	var plan mounts.Plan
	for _, c := range configs {
		m := mounts.Mount{Kind: mounts.Bind, Source: c.copy, Target: insidePath(g.grants, c.host)}
		if g.setup.Policy.Access == policy.ReadWrite {
			m.Kind = mounts.Link
			makeLink(c.copy)
		}
		plan = append(plan, m)
	}
	attached := len(plan) > 0 && g.sandbox.Mounts && g.sandbox.Init.Cover(plan) == nil
	for _, c := range configs {
		if c.attached = attached; !attached && git.ReadConfig(c.host).HoldsLogin() {
			g.report.say("commands can read the login in %s, which this sandbox cannot cover with a copy", c.host)
		}
	}
}

// makeLink makes the link to a copy that the init mounts. If that fails, so does the mount.
func makeLink(private string) {
	if target, _ := os.Readlink(private + mounts.LinkSuffix); target != private {
		_, _ = held.Swap(private+mounts.LinkSuffix, held.NewFile(fs.ModeSymlink, private))
	}
}

// insidePath returns where commands see a path of the host.
func insidePath(grants mounts.Plan, path string) string {
	holder, _ := grants.Holder(path)
	relative, _ := filepath.Rel(holder.Source, path) // both are absolute
	return filepath.Join(holder.Target, relative)
}

func (g *Guard) stampsOf(c *privateConfig) [3]held.Stamp {
	return [3]held.Stamp{held.StampAt(c.host), held.StampAt(c.copy), g.store.Stamp()}
}

// mustMerge reports whether the copies' changes go to the host now. Merging replaces the host's file, which takes a pause here,
// and unmounts it in every other sandbox. So it waits for a reply, and is left to the sandbox whose commands have run.
func (g *Guard) mustMerge(when moment) bool {
	if !g.hasSettingsToMerge() {
		return false
	}
	g.mergeDue = g.mergeDue || when == beforeCommand || when == closing || !g.still(when)
	return g.mergeDue && when != running
}

// hasSettingsToMerge reports whether a command has changed a copy.
func (g *Guard) hasSettingsToMerge() bool {
	for _, c := range g.configs {
		if c.attached && g.repairs && held.StampAt(c.copy) != c.seen[1] {
			if mine := held.Look(c.copy); mine.Text != string(readNotes[configNotes](c.notes).Copy) {
				return true
			}
		}
	}
	return false
}

func (g *Guard) mergeSettings() {
	g.mayMerge = g.mergeDue
	g.syncConfigs()
	g.mayMerge, g.mergeDue = false, g.mergeDue && g.hasSettingsToMerge()
}

func (g *Guard) syncConfigs() {
	for _, c := range g.configs {
		_, suspect := g.suspects[c.host]
		if !c.attached || suspect || g.stampsOf(c) == c.seen {
			continue
		}
		before := [2]mounts.FileID{c.seen[0].ID, held.StampAt(c.copy).ID}
		if err := g.syncConfig(c); err != nil {
			c.seen = g.stampsOf(c) // no new try until something changes
			g.report.say("git's settings in the sandbox could not be brought in line with %s: %v", c.host, err)
		}
		after := [2]mounts.FileID{held.StampAt(c.host).ID, held.StampAt(c.copy).ID}
		if g.setup.Policy.Access != policy.ReadWrite && !g.closed && after != before {
			g.attachConfigs(c) // a bind goes by the inodes at both ends
		}
	}
}

func (g *Guard) syncPrivateCopies(when moment) {
	g.syncConfigs()
	for _, dir := range g.dirs {
		if dir.attached && (when != running || g.workspaceTouched) {
			g.syncDir(dir)
		}
	}
	g.workspaceTouched = false
}

func readNotes[Notes any](path string) (notes Notes) {
	var header struct{ Version int }
	data, _ := os.ReadFile(path) // without notes, the copy is made afresh
	if json.Unmarshal(data, &header) == nil && header.Version == notesVersion {
		_ = json.Unmarshal(data, &notes)
	}
	return notes
}

func writeNotes(path string, notes any) error {
	data, _ := json.Marshal(notes) // plain data
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}
