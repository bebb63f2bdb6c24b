package undo

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/policy"
)

// action turns what is at a path now into what is wanted there.
type action struct {
	path      string
	now, want entry
	// movedTo, if set, is where a job put the very file or directory. It is renamed back, since its content was not kept.
	movedTo string
}

// onlyMode says whether the entry can stay, with its mode changed.
func (a *action) onlyMode() bool {
	return a.now.isDir() && a.want.isDir() || a.want.hasContent() && !a.want.stored() && a.want.sameInode(&a.now)
}

// plan is how to reverse a span. Making it reads no file of the workspace.
type plan struct {
	span       *span
	index      *index
	limits     Limits
	equivalent func(p string, a, b *entry) bool

	actions   map[string]*action
	moved     map[string]bool // the paths that are renamed back
	conflicts []string
	left      []Left
}

func (p *plan) make() {
	p.actions, p.moved = map[string]*action{}, map[string]bool{}
	selected := p.span.selected()
	for path := range p.span.changes {
		if !p.span.selection.covers(path) {
			p.span.movedOn[gitDirOf(path)] = true
		}
	}
	for _, net := range selected {
		p.reverse(net)
	}
	p.findMoves()
	for _, a := range p.sorted() {
		if p.actions[a.path] == a {
			p.leaveUnkept(a)
		}
	}
	for _, a := range p.sorted() {
		if a.want.exists() {
			p.needDirectory(path.Dir(a.path))
		}
	}
	for _, a := range slices.Backward(p.sorted()) {
		if a.now.isDir() && !a.want.isDir() {
			p.needEmpty(a)
		}
	}
	slices.Sort(p.conflicts)
	p.conflicts = slices.Compact(p.conflicts)
}

// sorted returns the actions, each directory before its contents.
func (p *plan) sorted() []*action {
	return slices.SortedFunc(maps.Values(p.actions), func(a, b *action) int { return comparePaths(a.path, b.path) })
}

func (p *plan) leave(path, reason string) {
	delete(p.actions, path)
	p.left = append(p.left, Left{Path: path, Reason: reason})
}

// conflict notes that a path is in the way, and reports whether it may be overwritten all the same.
func (p *plan) conflict(path string) (force bool) {
	if !p.span.selection.Force {
		p.conflicts = append(p.conflicts, path)
	}
	return p.span.selection.Force
}

func (p *plan) reverse(net *netChange) {
	now := p.index.at(net.path)
	if net.old.skipped == ignoredDirectory && now.isDir() && now.ino != net.old.ino {
		p.leave(net.path, "replaced, and not kept: "+p.why(net.old.skipped))
		return
	}
	if net.old.skipped == ignoredDirectory && now.isDir() && net.losesUnkept() {
		p.leave(net.path, "something in it was removed, and not kept: "+p.why(net.old.skipped))
		return
	}
	if p.equivalent(net.path, &now, &net.old) {
		return
	}
	// A later commit may be built on an object that the job stored. One that nothing uses does no harm.
	if gitDir := gitDirOf(net.path); !net.old.exists() && gitDir != "" && p.span.movedOn[gitDir] && strings.Contains(net.path+"/", "/objects/") {
		return
	}
	if (net.tangled || !p.equivalent(net.path, &now, &net.new)) && !p.conflict(net.path) {
		return
	}
	p.actions[net.path] = &action{path: net.path, now: now, want: net.old}
	if net.new.skipped != ignoredDirectory || !now.isKeptDir() || net.old.isDir() {
		return
	}
	// History lacks what the job put in an ignored directory of its own making. That is whatever is no younger than the job.
	p.index.find(net.path).each(net.path, func(path string, n *node) {
		if p.actions[path] == nil && (n.isDir() || n.ctime/1000 <= net.step) {
			p.actions[path] = &action{path: path, now: n.entry}
		}
	})
}

// findMoves pairs what is wanted back and was not kept with the same inode under a name that is to go.
func (p *plan) findMoves() {
	going := map[uint64]*action{}
	for _, a := range p.actions {
		if !a.want.exists() {
			going[a.now.ino] = a
		}
	}
	for _, a := range p.sorted() {
		source := going[a.want.ino]
		if a.want.skipped == kept || a.now.exists() || source == nil || p.actions[source.path] == nil || !a.want.sameInode(&source.now) {
			continue
		}
		a.movedTo = source.path
		p.moved[source.path] = true
		p.index.find(source.path).each(source.path, func(path string, _ *node) { delete(p.actions, path) })
	}
}

// leaveUnkept drops an action that would need content which the store lacks.
func (p *plan) leaveUnkept(a *action) {
	if a.want.skipped != kept && a.movedTo == "" && !a.onlyMode() {
		p.leave(a.path, "not kept: "+p.why(a.want.skipped))
	}
}

// unkept lists what the plan would destroy that the store lacks.
func (p *plan) unkept() (paths []string) {
	for _, a := range p.sorted() {
		if a.now.skipped != kept && a.now.skipped != special && !a.onlyMode() {
			paths = append(paths, a.path)
		}
	}
	return paths
}

// after returns what will be at a path once the plan is carried out.
func (p *plan) after(path string) entry {
	if a := p.actions[path]; a != nil {
		return a.want
	}
	return p.index.at(path)
}

func (p *plan) needDirectory(dir string) {
	if will := p.after(dir); dir == "." || will.isDir() {
		return
	}
	p.needDirectory(path.Dir(dir))
	if p.conflict(dir) {
		above := p.after(path.Dir(dir))
		want := entry{mode: unix.S_IFDIR | above.mode&permBits | 0o700, uid: above.uid, gid: above.gid}
		p.actions[dir] = &action{path: dir, now: p.index.at(dir), want: want}
	}
}

// needEmpty deals with what would remain in a directory that is to go. Its subdirectories have been dealt with.
func (p *plan) needEmpty(a *action) {
	for _, kid := range p.index.find(a.path).kids {
		inside := join(a.path, kid.name)
		if p.actions[inside] != nil || !a.want.exists() && p.moved[inside] {
			continue
		}
		if !a.want.exists() { // nothing needs its place, so it stays with what others put in it
			if gitDirOf(a.path) == "" || path.Base(a.path) == ".git" {
				p.leave(a.path, "it holds files that the job did not make")
			}
			delete(p.actions, a.path)
			return
		}
		if p.conflict(inside) {
			kid.each(inside, func(path string, n *node) { p.actions[path] = &action{path: path, now: n.entry} })
		}
	}
}

func (p *plan) why(reason skip) string { return whySkipped(reason, p.limits) }

func whySkipped(reason skip, limits Limits) string {
	switch reason {
	case ignoredDirectory:
		return "git ignores this directory"
	case ignoredLargeFile:
		return fmt.Sprintf("git ignores this file, and it is over %s", policy.Size(maxIgnoredFileBytes))
	case largeFile:
		return fmt.Sprintf("the file is over %s", policy.Size(limits.MaxFileBytes))
	case noRoom:
		return "there was no room for it"
	case unreadable:
		return "it could not be read"
	case special:
		return "it is a socket or a device"
	}
	return "it lies too deep, or holds Bulkhead's own files"
}
