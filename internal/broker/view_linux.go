package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// view is the file system as the mount plan would have shown it. It judges paths that the kernel has given for an open
// descriptor, so they are absolute and hold no link.
type view struct {
	config   Config
	readable []string
	writable []string
	private  []privateDir
	// aliases maps each of Config.Aliases to a real link that takes its place, so that tools find and store the real path.
	aliases map[string]string
	carved  []string // the hidden paths that Landlock was told to leave out

	// privateUsed and privateLinked spare the calls that only look at a path from resolving it, until a private
	// directory has been entered, or a link leads into one.
	privateUsed   atomic.Bool
	privateLinked atomic.Bool
	// screening means that Landlock would let a command read a hidden file.
	screening atomic.Bool

	mu sync.RWMutex
	// covers are listed by their paths in lower case, since the file system may ignore case.
	covers map[string][]mounts.Mount
	// links are the names that behave as symbolic links, with their texts.
	links map[string]string
}

func newView(config Config, plan mounts.Plan) *view {
	v := &view{
		config:   config,
		readable: append(config.Scratch.writable(), "/proc"),
		writable: config.Scratch.writable(),
		private:  privateDirs(config.Scratch, plan),
		aliases:  linkAliases(config),
		covers:   map[string][]mounts.Mount{},
		links:    map[string]string{},
	}
	v.screening.Store(len(config.Screened) > 0)
	for _, tree := range binds(plan) {
		v.readable = append(v.readable, tree.Source)
		if tree.Writable {
			v.writable = append(v.writable, tree.Source)
		}
	}
	for _, m := range plan {
		if m.Kind == mounts.Hide && slices.Contains(v.readable, m.Source) {
			continue // a later grant has buried it
		}
		if m.Kind == mounts.Hide {
			v.carved = append(v.carved, m.Source)
		}
		if m.Role == mounts.StandIn {
			m = v.replace(m)
		}
		v.add(m)
	}
	return v
}

func linkAliases(config Config) map[string]string {
	links := map[string]string{}
	for path, granted := range config.Aliases {
		link := filepath.Join(config.Scratch.Disk, "alias-"+strconv.Itoa(len(links)))
		if os.Symlink(granted, link) == nil { // otherwise commands have to write the real path
			links[path] = link
		}
	}
	return links
}

// cover adds protections to a running sandbox. It fails for one that Landlock has already given away.
func (v *view) cover(covers mounts.Plan) error {
	for _, m := range covers {
		if err := v.checkCover(m); err != nil {
			return err
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, m := range covers {
		if replacesFile(m) {
			m = v.replace(m)
		}
		if m.Kind == mounts.Hide && !v.inCarved(m.Source) {
			v.screening.Store(true)
		}
		v.add(m)
	}
	return nil
}

// replace makes a path behave as a link to another file, and returns the cover that keeps it so.
func (v *view) replace(m mounts.Mount) mounts.Mount {
	v.links[m.Target] = m.Source
	return mounts.Mount{Kind: mounts.Protect, Source: m.Target}
}

// replacesFile reports whether a cover shows another file in the place of the host's. The broker does so with a link.
func replacesFile(m mounts.Mount) bool {
	return m.Kind == mounts.Link || (m.Kind == mounts.Bind && !m.Dir && !m.Writable)
}

func (v *view) checkCover(m mounts.Mount) error {
	path := m.Source
	switch {
	case m.Kind == mounts.Pin:
		return nil // add works out its own
	case replacesFile(m):
		path = m.Target
	case m.Kind != mounts.Protect && m.Kind != mounts.Hide:
		return fmt.Errorf("only a mount can show %s at %s", m.Source, m.Target)
	}
	if policy.BeneathAny(path, v.writable) && !policy.BeneathAny(path, v.config.Guarded) {
		return fmt.Errorf("%s lies in a tree that commands reach without the broker", path)
	}
	return nil
}

// inCarved reports whether path is an entry of a carved directory. A new one has no Landlock rule, so it is hidden already.
func (v *view) inCarved(path string) bool {
	return slices.ContainsFunc(v.carved, func(hidden string) bool { return policy.Beneath(hidden, filepath.Dir(path)) })
}

// add records a cover, and pins the directories above it. Otherwise a command could rename one, and take the
// protected file away from its name.
func (v *view) add(m mounts.Mount) {
	if m.Kind != mounts.Protect && m.Kind != mounts.Hide {
		return
	}
	for m = (mounts.Mount{Kind: m.Kind, Target: m.Source}); m.Target != "/"; {
		if key := strings.ToLower(m.Target); !slices.Contains(v.covers[key], m) {
			v.covers[key] = append(v.covers[key], m)
		}
		m = mounts.Mount{Kind: mounts.Pin, Target: filepath.Dir(m.Target)}
	}
}

func (v *view) screensReads() bool { return v.screening.Load() }

// access is what commands may do with a path.
type access int

const (
	denied    access = iota // outside every grant
	hidden                  // granted, but under a Hide
	readOnly                // in a tree that is granted for reading
	protected               // in a writable tree, but under a Protect
	guarded                 // writable through the broker
	native                  // writable as far as Landlock is concerned
)

func (a access) canRead() bool  { return a >= readOnly }
func (a access) canWrite() bool { return a >= guarded }

// deletedSuffix is what the kernel adds to the path of an open file that has lost its name.
const deletedSuffix = " (deleted)"

func (v *view) access(path string) access {
	switch {
	case !strings.HasPrefix(path, "/") || strings.HasPrefix(path, "/memfd:"):
		return native // a pipe or the like, which one of the sandbox's processes holds already
	case !policy.BeneathAny(path, v.readable):
		return denied
	}
	// A descriptor from before the host replaced a hidden file still leads to the old secret.
	kinds := v.coversOver(strings.TrimSuffix(path, deletedSuffix))
	switch {
	case slices.Contains(kinds, mounts.Hide):
		return hidden
	case !policy.BeneathAny(path, v.writable):
		return readOnly
	case slices.Contains(kinds, mounts.Protect):
		return protected
	case v.inGuarded(path):
		return guarded
	}
	return native
}

func (v *view) inGuarded(path string) bool { return policy.BeneathAny(path, v.config.Guarded) }

// coversOver lists the kinds of cover on a path and on the directories above it.
func (v *view) coversOver(path string) (kinds []mounts.Kind) {
	granted := false // by a tree beneath the directories that are still to come, as a workspace in a hidden home is
	for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '/') {
		for _, m := range v.coversAt(path[:end]) {
			// Like a mount, a cover ends when the host removes its path, so that `git init` can start afresh.
			if (m.Kind == mounts.Hide && !granted) || (m.Kind == mounts.Protect && !v.endIfGone(m)) {
				kinds = append(kinds, m.Kind)
			}
		}
		granted = granted || slices.Contains(v.readable, path[:end])
	}
	return kinds
}

// fixed reports whether a mount would be at path, so that it can be neither removed nor renamed.
func (v *view) fixed(path string) bool {
	return slices.ContainsFunc(v.coversAt(path), func(m mounts.Mount) bool { return !v.endIfGone(m) })
}

func (v *view) coversAt(path string) (covers []mounts.Mount) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for _, m := range v.covers[strings.ToLower(path)] {
		if m.Target == path || sameFile(m.Target, path) {
			covers = append(covers, m)
		}
	}
	return covers
}

func sameFile(one, other string) bool {
	first, firstErr := os.Lstat(one)
	second, secondErr := os.Lstat(other)
	// A command could close a directory on the way to make the comparison fail.
	return os.SameFile(first, second) || errors.Is(errors.Join(firstErr, secondErr), fs.ErrPermission)
}

func (v *view) endIfGone(m mounts.Mount) (gone bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, err := os.Lstat(m.Target); !errors.Is(err, fs.ErrNotExist) || m.Kind == mounts.Hide {
		return false
	}
	key := strings.ToLower(m.Target)
	v.covers[key] = slices.DeleteFunc(v.covers[key], func(other mounts.Mount) bool { return other == m })
	delete(v.links, m.Target)
	return true
}

// link returns the text of the link that the plan puts at path, if any.
func (v *view) link(path string) (text string, ok bool) {
	v.mu.RLock()
	text, ok = v.links[path]
	v.mu.RUnlock()
	return text, ok && v.fixed(path)
}

// mayDivert reports whether a path, as a caller spelt it, may mean another file to the broker than to the kernel. It
// looks only at the text. A wrong "no" is safe: the kernel then finds the host's file, which Landlock refuses.
func (v *view) mayDivert(text string) bool {
	if v.namesLink(text) || v.namesAlias(text) {
		return true
	}
	relative := !strings.HasPrefix(text, "/")
	// nearRoot holds while the next name could be an entry of /, /dev or a private directory.
	nearRoot := true
	for rest := text; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		switch {
		case name == "..":
			if v.privateUsed.Load() {
				return true
			}
			nearRoot = true
		case name == "" || name == "." || name == "dev" || !nearRoot:
		default:
			next, _, _ := strings.Cut(rest, "/")
			for _, dir := range v.private {
				enters := name == filepath.Base(dir.name) && (relative || !dir.shows(next))
				if enters || (relative && dir.shows(name)) {
					return true
				}
			}
			nearRoot = false
		}
	}
	return false
}

func (v *view) namesLink(text string) bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for path := range v.links {
		if filepath.Base(path) == filepath.Base(text) {
			return true
		}
	}
	return false
}

func (v *view) namesAlias(text string) bool {
	text = filepath.Clean(text)
	for path := range v.aliases {
		if policy.Beneath(text, path) || policy.Beneath(text, filepath.Base(path)) {
			return true
		}
	}
	return false
}

// worthResolving is mayDivert for a call that the broker would otherwise not resolve at all.
func (v *view) worthResolving(text string) bool {
	return text != "" && (v.privateLinked.Load() || v.mayDivert(text))
}

// shownAs is the name by which commands know a path of the host's.
func (v *view) shownAs(path string) string {
	for _, dir := range v.private {
		if policy.Beneath(path, dir.real) {
			return dir.name + strings.TrimPrefix(path, dir.real)
		}
	}
	return path
}
