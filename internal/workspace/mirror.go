package workspace

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"bulkhead/internal/atomicfile"
	"bulkhead/policy"
)

// mirror is a directory of the private home that has links to the entries of one of the host's. A tool reads through the
// links and writes beside them, so the host's directory never changes.
//
// The host's directory cannot be named by its own path, which inside is the mirror's. The links lead to its
// policy.SharedPath instead. They are relative, and so hold wherever the private home is seen.
type mirror struct {
	cache
	name     string   // in the private home
	source   string   // on the host
	spelled  string   // source before links are resolved, which is how the first release's links name it
	markers  []string // files of the workspace whose change calls for another look
	readOnly bool     // one link to the whole of source will do
	// follow has the mirror go deeper wherever the private home has a directory of its own.
	follow bool
	// only, if set, lists the entries to link, in place of a walk.
	only func() []string
}

// mostCopied bounds a file that a mirror copies.
const mostCopied = 256 << 20

// stamp changes when the mirror may be out of date. It looks at a few directories, where a walk would look at thousands.
func (m mirror) stamp() string {
	watched := append([]string{m.source}, m.markers...)
	for _, pattern := range m.Watch {
		watched = append(watched, globIn(m.source, pattern)...)
	}
	if m.Depth > 1 && !m.readOnly {
		const mostWatched = 8
		if entries, _ := os.ReadDir(m.source); len(entries) <= mostWatched {
			for _, entry := range entries {
				watched = append(watched, filepath.Join(m.source, entry.Name()))
			}
		}
	}
	stamp := fmt.Sprint(m.source, " ", m.readOnly)
	for _, path := range watched {
		if info, err := os.Stat(path); err == nil {
			stamp += fmt.Sprint(" ", info.ModTime().UnixNano())
		}
	}
	return stamp
}

func globIn(dir, pattern string) (paths []string) {
	h := host{listings: map[string][]fs.DirEntry{}}
	for _, name := range h.glob(dir, pattern) {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

// update brings the mirror up to date.
func (m mirror) update(root *os.Root) {
	info, err := root.Lstat(m.name)
	if isMirror := err == nil && info.IsDir(); m.readOnly && !isMirror {
		setLink(root, m.name, m.linkTo(""))
		return
	}
	if err == nil && info.Mode().Type() == fs.ModeSymlink {
		_ = root.Remove(m.name)
	}
	if root.MkdirAll(m.name, 0o700) != nil {
		return
	}
	dir, err := root.OpenRoot(m.name)
	if err != nil {
		return
	}
	defer dir.Close()
	if m.only == nil {
		m.fill(dir, "", max(m.Depth, 1))
		return
	}
	m.mendLinks(dir, "")
	for _, name := range m.only() {
		if _, err := os.Stat(filepath.Join(m.source, name)); err == nil {
			setLink(dir, name, m.linkTo(name))
		}
	}
}

// linkTo returns the text of the link for an entry, which is named from the top of the mirror.
func (m mirror) linkTo(entry string) string {
	up := strings.Repeat("../", strings.Count(filepath.Join(m.name, entry), "/"))
	return up + policy.SharedPath(filepath.Join(m.source, entry))
}

// fill mirrors one directory, and those beneath it down to depth.
func (m mirror) fill(dir *os.Root, at string, depth int) {
	own := map[string]fs.FileMode{}
	present, _ := fs.ReadDir(dir.FS(), ".")
	for _, entry := range present {
		own[entry.Name()] = entry.Type()
	}
	entries, _ := os.ReadDir(filepath.Join(m.source, at))
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(at, entry.Name())
		kind, exists := own[name]
		isLink := exists && kind == fs.ModeSymlink
		switch {
		case matchesAny(m.Skip, name):
			continue
		case entry.IsDir() && (depth > 1 || (exists && kind.IsDir() && m.follow)):
			if isLink {
				_ = dir.Remove(name)
			}
			_ = dir.Mkdir(name, 0o700) // if it cannot be made, it cannot be opened
			if inner, err := dir.OpenRoot(name); err == nil {
				m.fill(inner, path, depth-1)
				_ = inner.Close()
			}
		case entry.Type().IsRegular() && matchesAny(m.Copy, name):
			copyIfNewer(dir, name, filepath.Join(m.source, path))
		case isLink:
			setLink(dir, name, m.linkFor(path, entry))
		case !exists:
			_ = dir.Symlink(m.linkFor(path, entry), name)
		case entry.IsDir() && kind.IsDir():
			m.mendOwn(dir, name, path)
		}
		delete(own, name)
	}
	for name, kind := range own {
		m.mend(dir, name, filepath.Join(at, name), kind)
	}
}

// linkFor is linkTo, except that a link of the host's keeps its target. Tools tell by that target what is trusted or
// installed, and a relative one would lead nowhere from the shared path.
func (m mirror) linkFor(path string, entry fs.DirEntry) string {
	if entry.Type() != fs.ModeSymlink {
		return m.linkTo(path)
	}
	target, _ := os.Readlink(filepath.Join(m.source, path))
	if !filepath.IsAbs(target) {
		target = filepath.Join(m.source, filepath.Dir(path), target)
		if policy.Beneath(target, m.source) {
			return m.linkTo(path)
		}
	}
	return target
}

// mend deals with an entry of the private home that the host's directory does not account for.
func (m mirror) mend(dir *os.Root, name, path string, kind fs.FileMode) {
	if kind.IsDir() {
		m.mendOwn(dir, name, path)
	}
	if kind != fs.ModeSymlink {
		return
	}
	text, _ := dir.Readlink(name)
	isOld := text == filepath.Join(m.spelled, path) || text == filepath.Join(m.source, path)
	if !isOld && text != m.linkTo(path) {
		return // a command made it
	}
	if _, err := os.Lstat(filepath.Join(m.source, path)); err != nil {
		_ = dir.Remove(name)
	} else if isOld {
		setLink(dir, name, m.linkTo(path))
	}
}

// mendOwn looks into a directory that may be part of an earlier mirror. Others are the tool's own, and can be large.
func (m mirror) mendOwn(dir *os.Root, name, path string) {
	if m.Depth <= 1 && m.only == nil {
		return
	}
	if inner, err := dir.OpenRoot(name); err == nil {
		if m.only != nil || strings.Count(path, "/")+1 < m.Depth {
			m.mendLinks(inner, path)
		}
		_ = inner.Close()
	}
}

// mendLinks removes the links to entries that the host no longer has. It also rewrites the links that name the host's
// entries by their own paths, as the first release's do: inside, such a link now leads to itself.
func (m mirror) mendLinks(dir *os.Root, at string) {
	entries, _ := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		m.mend(dir, entry.Name(), filepath.Join(at, entry.Name()), entry.Type())
	}
}

// setLink makes a link, in place of another link but of nothing else.
func setLink(root *os.Root, name, text string) {
	if old, err := root.Readlink(name); err == nil {
		if old == text {
			return
		}
		_ = root.Remove(name)
	}
	if root.MkdirAll(filepath.Dir(name), 0o700) == nil {
		_ = root.Symlink(text, name)
	}
}

// copyIfNewer copies a file of the host's, unless commands have changed their copy since.
func copyIfNewer(dir *os.Root, name, source string) {
	theirs, err := os.Stat(source)
	if err != nil || theirs.Size() > mostCopied {
		return
	}
	if ours, err := dir.Lstat(name); err == nil && ours.Mode().IsRegular() && !theirs.ModTime().After(ours.ModTime()) {
		return
	}
	if atomicfile.WriteIn(dir, name, []byte(readUpTo(source, mostCopied)), theirs.Mode().Perm()|0o600) == nil {
		// SQLite would apply the journal of the old copy to the new one.
		_, _ = dir.Remove(name+"-wal"), dir.Remove(name+"-shm")
	}
}
