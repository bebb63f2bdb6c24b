package workspace

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// baseDirectories are where tools keep their files under the home, with the variables that move them.
var baseDirectories = []struct{ dir, variable string }{
	{".config", "XDG_CONFIG_HOME"}, {".cache", "XDG_CACHE_HOME"}, {".local/share", "XDG_DATA_HOME"}, {".local/state", "XDG_STATE_HOME"},
}

// host is the user's files, as one call of Resolve sees them. All the paths that it holds are real ones, and so must be
// any path that is compared with them.
//
// Most of the toolchains in the list are not installed. To keep that cheap, host lists the few directories where they
// would be, and asks the kernel only about what is there.
type host struct {
	home      string
	plantable []string // what a sandbox may have written, so that a link there is not the user's word
	stated    []string // the operator's own grants
	system    []string // the profile's
	granted   []string // what Setup.grant has added
	general   []string // directories that hold the files of many programs, and so are never granted
	private   []string // directories and files of keys
	listings  map[string][]fs.DirEntry
}

// host returns the view of the user's files, which it makes on first use.
func (s *Setup) host() *host {
	if s.home.host != nil {
		return s.home.host
	}
	p := &s.Policy
	h := &host{home: mounts.RealPath(s.dirs.Home), system: slices.Clone(p.System), listings: map[string][]fs.DirEntry{}}
	h.plantable = append(realPaths(p.Write), p.Workspace)
	h.stated = append(realPaths(p.Read), h.plantable...)
	h.general = []string{h.home}
	candidates := []string{filepath.Join(h.home, ".local")}
	for _, base := range baseDirectories {
		candidates = append(candidates, filepath.Join(h.home, base.dir), os.Getenv(base.variable))
	}
	h.list(h.home)
	for _, dir := range candidates {
		if found, isDir := h.find(dir); isDir {
			h.general = append(h.general, found)
			h.list(dir)
		}
	}
	for _, name := range presets().Private {
		if found, _ := h.find(h.inHome(name)); found != "" {
			h.private = append(h.private, found)
		}
	}
	s.home.host = h
	return h
}

// inHome returns where a path that is relative to the home lies on this machine.
func (h *host) inHome(name string) string {
	for _, base := range baseDirectories {
		if moved := os.Getenv(base.variable); policy.Beneath(name, base.dir) && filepath.IsAbs(moved) {
			return filepath.Join(moved, strings.TrimPrefix(name, base.dir))
		}
	}
	return filepath.Join(h.home, name)
}

// list returns a directory's entries in order. What cannot be listed has none.
func (h *host) list(dir string) []fs.DirEntry {
	entries, done := h.listings[dir]
	if !done {
		var err error
		if entries, err = os.ReadDir(dir); err == nil {
			h.listings[dir] = entries
		}
	}
	return entries
}

// lacks reports whether a listing that was already made shows that path does not exist.
func (h *host) lacks(path string) bool {
	for dir := filepath.Dir(path); dir != path; path, dir = dir, filepath.Dir(dir) {
		if entries, listed := h.listings[dir]; listed {
			_, found := slices.BinarySearchFunc(entries, filepath.Base(path), func(entry fs.DirEntry, name string) int {
				return strings.Compare(entry.Name(), name)
			})
			return !found
		}
	}
	return false
}

// find returns the real path of what exists, or else "". A path that a planted link leads astray does not exist.
func (h *host) find(path string) (found string, isDir bool) {
	if !filepath.IsAbs(path) || h.lacks(filepath.Clean(path)) {
		return "", false
	}
	found, isDir, _ = mounts.Resolve(path, h.plantable)
	return found, isDir
}

// glob returns the names under dir that may match a pattern. A name that has no wildcard in it may not exist.
func (h *host) glob(dir, pattern string) (names []string) {
	first, rest, nested := strings.Cut(pattern, "/")
	matches := []string{first}
	if strings.ContainsAny(first, "*?[") {
		matches = nil
		for _, entry := range h.list(dir) {
			if matchesAny([]string{first}, entry.Name()) {
				matches = append(matches, entry.Name())
			}
		}
	}
	for _, match := range matches {
		switch {
		case h.lacks(filepath.Join(dir, match)):
		case !nested:
			names = append(names, match)
		default:
			for _, name := range h.glob(filepath.Join(dir, match), rest) {
				names = append(names, filepath.Join(match, name))
			}
		}
	}
	return names
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := filepath.Match(pattern, name) // the patterns are our own
		return matches
	})
}

// mayGrant reports whether a path can be made readable unasked. Of a private directory that is only a single file, such
// as a certificate, or a directory of programs.
func (h *host) mayGrant(path string, isDir bool) bool {
	if path == "/tmp" || slices.ContainsFunc(h.general, func(dir string) bool { return policy.Beneath(dir, path) }) {
		return false
	}
	return !slices.Contains(h.private, path) && (!isDir || filepath.Base(path) == "bin" || !policy.BeneathAny(path, h.private))
}

// readable reports whether commands can read path as things stand. The private home covers what a system directory has
// of the user's.
func (h *host) readable(path string) bool {
	inSystem := slices.ContainsFunc(h.system, func(dir string) bool {
		return policy.Beneath(path, dir) && (!policy.Beneath(path, h.home) || !policy.Beneath(h.home, dir))
	})
	return inSystem || policy.BeneathAny(path, h.granted)
}

// grant makes a path that belongs to the user's tools readable, and reports whether that is news. A path that leads to the
// home directory, or to a tree that is meant to be private, grants nothing.
func (s *Setup) grant(path string) bool {
	if s.mirrored(path) {
		return false
	}
	h := s.host()
	found, isDir := h.find(path)
	if found == "" || !h.mayGrant(found, isDir) || s.isHidden(found) {
		return false
	}
	isNews := !h.readable(found)
	if isNews {
		h.granted = append(h.granted, found)
	}
	// A path through links is listed even if its end is readable already, so that the sandbox has those links.
	if path = filepath.Clean(path); found != path && mounts.RealPath(path) != found {
		path = found // it has a .. after a link
	}
	if (isNews || path != found) && !slices.Contains(s.Policy.System, path) {
		s.Policy.System = append(s.Policy.System, path)
	}
	return isNews
}

// isHidden reports whether the profile hides a path or a directory above it, by either spelling of the home.
func (s *Setup) isHidden(path string) bool {
	spelled := path
	if home := s.host().home; policy.Beneath(path, home) {
		spelled = filepath.Join(s.dirs.Home, strings.TrimPrefix(path, home))
	}
	return slices.ContainsFunc(s.Policy.Hidden, func(pattern string) bool {
		rule := mounts.Rule{Pattern: pattern}
		return rule.Covers(path) || rule.Covers(spelled)
	})
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
