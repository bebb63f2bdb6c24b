package guard

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"bulkhead/internal/guard/held"
	"bulkhead/internal/mounts"
)

// sightings spare the check before each command most of its system calls. A protected path is taken to be as it was only
// if two things agree: the watch has seen nothing, and the directory that holds it is unchanged. The second covers what
// a watch misses, such as a change made on another machine, or a directory renamed further up.
//
// Whoever hears from the watch makes the sightings anew. Nil remembers nothing.
type sightings map[place]sighting

// place is a path that a rule may match.
type place struct {
	rule mounts.Rule
	path string
}

// sighting is a result of Rule.At, which holds for as long as the file at witness has this identity.
type sighting struct {
	match    mounts.Match
	matched  bool
	witness  string
	identity identity
}

// at is rule.At.
func (s sightings) at(rule mounts.Rule, path string, now identities) (mounts.Match, bool) {
	if s == nil {
		return rule.At(path)
	}
	where := place{rule, path}
	if before, ok := s[where]; ok && now.of(before.witness) == before.identity {
		return before.match, before.matched
	}
	delete(s, where)

	// The identities come first, so that a change during the look shows in the next one.
	dir := filepath.Dir(path)
	dirWas, fileWas := now.of(dir), now.of(path)
	match, matched := rule.At(path)
	switch {
	case mounts.RealPath(path) != path: // a link can come to lead elsewhere with no change here
	case matched, held.StampAt(path) == held.Stamp{}:
		s[where] = sighting{match, matched, dir, dirWas}
	case fileWas != identity{}: // it is out of our reach, which its mode could change
		s[where] = sighting{match, matched, path, fileWas}
	}
	return match, matched
}

// identity is the file that a path leads to, and its state. It is zero if the path leads nowhere.
type identity struct {
	id      mounts.FileID
	mode    uint32
	changed unix.Timespec
}

// identities are those that one look has read.
type identities map[string]identity

func (known identities) of(path string) identity {
	found, ok := known[path]
	if ok {
		return found
	}
	var st unix.Stat_t
	if unix.Stat(path, &st) == nil {
		found = identity{id: mounts.IDOf(&st), mode: st.Mode, changed: st.Ctim}
	}
	known[path] = found
	return found
}
