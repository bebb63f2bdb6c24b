package mounts

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/internal/remedy"
	"bulkhead/policy"
)

// Overlaid makes the workspace an overlay. Pins there would be writable binds of the real directories, and an overlay
// renames none of those anyway.
func (plan Plan) Overlaid(p policy.Policy, upper, work string) (out Plan, err error) {
	for _, m := range plan {
		switch {
		case m.Kind == Bind && m.Source == p.Workspace && m.Writable:
			if !slices.ContainsFunc(out, func(m Mount) bool { return m.Kind == Overlay }) {
				out = append(out, Mount{Kind: Overlay, Source: m.Source, Target: m.Target, Upper: upper, Work: work, Writable: true, Dir: true})
			}
		case m.Kind == Bind && m.Writable && policy.Beneath(p.Workspace, m.Source):
			return nil, remedy.Errorf("grant less with --write", "%s holds the workspace, so its changes could not be held for review", m.Source)
		case (m.Kind == Protect || m.Kind == Hide) && policy.Beneath(m.Source, p.Workspace) && displaced(upper, m.Source[len(p.Workspace):], m.Dir):
			// There is nothing to mount on, and nothing of the host's to protect.
		case m.Kind != Pin || !policy.Beneath(m.Source, p.Workspace):
			out = append(out, m)
		}
	}
	return out, nil
}

// displaced reports whether it is certain that the upper layer has removed the host's file or directory at rel, and put none
// of that type in its place. No command can bring the host's back, since an overlay keeps its own marks from them.
func displaced(upper, rel string, dir bool) bool {
	names := strings.Split(rel, "/")[1:]
	opaque := false
	for i, name := range names {
		upper += "/" + name
		info, err := os.Lstat(upper)
		switch {
		case err != nil:
			return opaque && errors.Is(err, fs.ErrNotExist)
		case i == len(names)-1 && !dir:
			return !info.Mode().IsRegular()
		case !info.IsDir():
			return true
		}
		var mark [1]byte
		_, err = unix.Lgetxattr(upper, "user.overlay.opaque", mark[:])
		opaque = opaque || (err == nil && mark[0] == 'y')
	}
	return false
}
