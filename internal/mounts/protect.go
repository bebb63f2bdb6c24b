package mounts

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/policy"
)

// Rule is a pattern of protected paths. Within a component * ? and [] work as in a shell; a component ** stands for any
// number of directories.
type Rule struct {
	Pattern string
	Hidden  bool
}

// Match is a protected path that exists.
type Match struct {
	Rule
	Path string // as the pattern names it
	Real string // with links resolved
	Dir  bool
	ID   FileID
}

// Rules lists the policy's protections.
func Rules(p policy.Policy) []Rule {
	var rules []Rule
	for _, pattern := range p.ReadOnly {
		rules = append(rules, Rule{Pattern: pattern})
	}
	for _, pattern := range p.Hidden {
		rules = append(rules, Rule{Pattern: pattern, Hidden: true})
	}
	return rules
}

// Scan finds every protected path that exists.
func Scan(p policy.Policy) (matches []Match) {
	var finder Finder
	for _, rule := range Rules(p) {
		for _, path := range finder.Paths(rule) {
			if match, ok := rule.At(path); ok {
				matches = append(matches, match)
			}
		}
	}
	return matches
}

// Quote makes a pattern that matches only path.
func Quote(path string) string {
	if !strings.ContainsAny(path, `\*?[`) {
		return path
	}
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(path)
}

// Literal returns the one path that the rule names, if it has no wildcard.
func (r Rule) Literal() (path string, ok bool) {
	if !strings.ContainsAny(r.Pattern, `\*?[`) {
		return r.Pattern, true
	}
	var b strings.Builder
	for i := 0; i < len(r.Pattern); i++ {
		if c := r.Pattern[i]; c == '*' || c == '?' || c == '[' {
			return "", false
		} else if c == '\\' && i+1 < len(r.Pattern) {
			i++
		}
		b.WriteByte(r.Pattern[i])
	}
	return b.String(), true
}

// Deep reports whether finding the rule's matches takes a walk of a whole tree.
func (r Rule) Deep() bool { return strings.Contains(r.Pattern+"/", "/**/") }

// Finder lists the paths that may match rules. It reads each directory once, however many rules look at it.
type Finder struct{ listings, trees map[string][]string }

// Paths lists the names that may match the rule now.
func (f *Finder) Paths(r Rule) (paths []string) {
	if path, ok := r.Literal(); ok {
		return []string{filepath.Clean(path + "/")}
	}
	if f.listings == nil {
		f.listings, f.trees = map[string][]string{}, map[string][]string{}
	}
	above, last := filepath.Dir(r.Pattern), filepath.Base(r.Pattern)
	if top, _, deep := strings.Cut(r.Pattern+"/", "/**/"); deep {
		for _, root := range f.Paths(Rule{Pattern: top}) {
			for _, path := range f.tree(root) {
				if ok, _ := filepath.Match(last, filepath.Base(path)); ok && r.Covers(path) {
					paths = append(paths, path)
				}
			}
		}
		return paths
	}
	for _, dir := range f.Paths(Rule{Pattern: above}) {
		if name, ok := (Rule{Pattern: last}).Literal(); ok {
			paths = append(paths, filepath.Join(dir, name))
			continue
		}
		for _, name := range f.listing(dir) {
			if ok, _ := filepath.Match(last, name); ok { // the pattern was checked when its profile was loaded
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return paths
}

// What we cannot list, commands cannot either, so errors are no concern here.
func (f *Finder) listing(dir string) []string {
	if _, done := f.listings[dir]; !done {
		f.listings[dir] = nil
		if file, err := os.OpenFile(dir, os.O_RDONLY|onlyDirectory, 0); err == nil {
			f.listings[dir], _ = file.Readdirnames(0)
			_ = file.Close()
		}
	}
	return f.listings[dir]
}

func (f *Finder) tree(root string) []string {
	if _, done := f.trees[root]; !done {
		_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
			f.trees[root] = append(f.trees[root], path)
			return nil
		})
	}
	return f.trees[root]
}

// Covers reports whether path, or a directory above it, matches the rule.
func (r Rule) Covers(path string) bool {
	if i := strings.IndexAny(r.Pattern+"*", `\*?[`); !strings.HasPrefix(path+"/", r.Pattern[:i]) {
		return false // the usual answer, for much less work
	}
	return covers(strings.Split(strings.TrimSuffix(r.Pattern, "/"), "/"), strings.Split(path, "/"))
}

// covers goes back only to the latest **, so that a pattern with many of them takes no more than quadratic time.
func covers(pattern, path []string) bool {
	star, resume := -1, 0
	for p, n := 0, 0; p < len(pattern); {
		if pattern[p] == "**" {
			star, resume = p, n
			p++
			continue
		}
		if n == len(path) {
			return false
		}
		if ok, _ := filepath.Match(pattern[p], path[n]); ok {
			p, n = p+1, n+1
		} else if star >= 0 {
			resume++
			p, n = star+1, resume
		} else {
			return false
		}
	}
	return true
}

// At returns the rule's match at path, if something is there.
func (r Rule) At(path string) (Match, bool) {
	found, err := follow(path)
	if err != nil {
		return Match{}, false
	}
	// Another user's file that we cannot touch needs no cover, which spares most users a dozen mounts under /etc.
	if r.Hidden && outOfReach(found.end) {
		return Match{}, false
	}
	return Match{Rule: r, Path: path, Real: found.end, Dir: found.dir, ID: found.id}, true
}

// Cover returns the mounts that protect a match within these grants: the cover itself, then pins for the directories
// above it, innermost first. Without the pins a command could rename a parent and build its own in its place.
func (plan Plan) Cover(match Match) Plan {
	holder, ok := plan.Holder(match.Real)
	if !ok || (!match.Hidden && !holder.Writable) {
		return nil
	}
	covers := Plan{{Kind: Protect, Source: match.Real, Target: holder.targetOf(match.Real), Dir: match.Dir, ID: match.ID}}
	if match.Hidden {
		covers[0].Kind = Hide
		for _, m := range plan {
			if m.Role == Shared && m != holder && policy.Beneath(match.Real, m.Source) {
				covers = append(covers, Mount{Kind: Hide, Source: match.Real, Target: m.targetOf(match.Real), Dir: match.Dir, ID: match.ID})
			}
		}
	}
	for dir := filepath.Dir(match.Real); holder.Writable && len(dir) > len(holder.Source); dir = filepath.Dir(dir) {
		covers = append(covers, Mount{Kind: Pin, Source: dir, Target: holder.targetOf(dir), Writable: true, Dir: true})
	}
	return covers
}

// Carved returns the binds with hidden paths cut out, for a sandbox that cannot mount over them: a read-only tree that
// holds one is replaced by its other entries. A writable tree cannot be carved, since new entries would get no rights.
func (plan Plan) Carved() (carved Plan) {
	var hidden []string
	for _, m := range plan {
		if m.Kind == Hide {
			hidden = append(hidden, m.Source)
		}
	}
	var carve func(m Mount)
	carve = func(m Mount) {
		if slices.Contains(hidden, m.Source) {
			return
		}
		if m.Writable || !slices.ContainsFunc(hidden, func(path string) bool { return policy.Beneath(path, m.Source) }) {
			carved = append(carved, m)
			return
		}
		entries, _ := os.ReadDir(m.Source) // what cannot be listed stays ungranted
		for _, entry := range entries {
			if path := filepath.Join(m.Source, entry.Name()); entry.Type()&fs.ModeSymlink == 0 {
				carve(Mount{Kind: Bind, Source: path, Target: path, Dir: entry.IsDir()})
			}
		}
	}
	for _, m := range plan.Visible() {
		if m.Kind == Bind {
			carve(m)
		}
	}
	return carved
}
