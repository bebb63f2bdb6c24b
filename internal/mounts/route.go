package mounts

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"

	"bulkhead/policy"
)

// FileID identifies a file on the host.
type FileID struct{ Dev, Ino uint64 }

// RealPath resolves the links in as much of path as exists.
func RealPath(path string) string {
	if hasNoLinks(path) {
		return filepath.Clean(path)
	}
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
		return filepath.Join(RealPath(filepath.Dir(path)), filepath.Base(path))
	}
	return cmp.Or(resolved, path)
}

// route is where a path leads, and by which links.
type route struct {
	end   string
	dir   bool
	id    FileID
	links Plan
	rests []string // for each link, what followed it in the path
}

// Resolve returns the real path of a file that exists, and whether it is a directory. It fails for a path that leaves one
// of the plantable trees through a link, since a sandbox could have made that link.
func Resolve(path string, plantable []string) (resolved string, dir, ok bool) {
	r, err := follow(path)
	if err != nil || r.escape(plantable) != "" {
		return "", false, false
	}
	return r.end, r.dir, true
}

// escape returns a link on the route that lies in one of the trees and leads out of that tree.
func (r route) escape(trees []string) string {
	for _, link := range r.links {
		for _, tree := range trees {
			if policy.Beneath(link.Target, tree) && !policy.Beneath(r.end, tree) {
				return link.Target
			}
		}
	}
	return ""
}
