package guard

import (
	"maps"
	"path/filepath"
	"slices"

	"bulkhead/internal/git"
	"bulkhead/internal/guard/held"
	"bulkhead/policy"
)

// A checkout or a commit can leave git's index with a version of a file that is then held back. Git takes the host's version
// for an edit from then on, and `git commit -a` would quietly revert the file. This file makes sure that results say so.

// staging is what was last found of such files.
type staging struct {
	index, store held.Stamp
	names        []string // as the index has them
}

// lookAtStaged returns those files, and the held ones that were such until the latest change to the index. If neither the
// index nor the store has changed, it returns none.
func (g *Guard) lookAtStaged() (staged, unstaged []string) {
	r := g.scope.Repository
	now := staging{store: g.store.Stamp()}
	if now.store == (held.Stamp{}) || !g.repairs || r.GitDir == "" {
		return nil, nil
	}
	if now.index = held.StampAt(filepath.Join(r.GitDir, "index")); now.index == g.staged.index && now.store == g.staged.store {
		return nil, nil
	}
	withheld := map[string]bool{}               // by the path in the index
	copied := slices.Collect(maps.Keys(g.dirs)) // commands see the held version in these
	for _, path := range g.store.Paths() {
		if name, err := filepath.Rel(r.Tree, path); err == nil && !policy.BeneathAny(path, copied) && !policy.Beneath(path, r.Common) {
			withheld[name] = true
		}
	}
	if len(withheld) > 0 {
		for entry := range r.Entries() {
			if withheld[entry.Path] && g.holdsAsStaged(entry) {
				now.names = append(now.names, entry.Path)
			}
		}
	}
	for _, name := range now.names {
		staged = append(staged, filepath.Join(r.Tree, name))
	}
	for _, name := range g.staged.names {
		if withheld[name] && !slices.Contains(now.names, name) {
			unstaged = append(unstaged, filepath.Join(r.Tree, name))
		}
	}
	g.staged = now
	return staged, unstaged
}

func (g *Guard) holdsAsStaged(entry git.Entry) bool {
	item, _ := g.store.Get(filepath.Join(g.scope.Repository.Tree, entry.Path))
	return item.File.Exists() && entry.Holds(item.File.Text)
}
