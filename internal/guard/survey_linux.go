package guard

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/git"
	"bulkhead/internal/guard/held"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mounts"
	"bulkhead/internal/watch"
	"bulkhead/policy"
)

// maxDirectories bounds a walk, since a command can make as many as it likes.
const maxDirectories = 200_000

// survey finds the paths that the judge may care about: all of them at first, and then those that may have changed.
// With a watcher that costs nothing for what has not changed. Without one it costs one lstat for each directory.
type survey struct {
	// roots are the workspace, and the repository if that lies outside it.
	roots    []*root
	listings map[string]listing
	gitDirs  map[string]bool
	// indexes holds the index of the workspace's repository and of each that it links to, by git directory.
	indexes map[string]index
	// recalled is what an earlier sandbox's survey found, and work counts the names and index entries read in spite of it.
	recalled recollection
	work     int
	// skip, if set, names directories that need no walk.
	skip func(dir string) bool

	large      bool // it met a directory of installed packages
	incomplete bool // it met maxDirectories
	// touched holds every path that the watchers have named in this round. It says nothing unless watched is set.
	touched []string
	watched bool
}

type root struct {
	dir   string
	tree  *watch.Tree
	owned bool // the guard closes tree
	tried bool
	mark  watch.Mark
}

// listing is a directory as it was last read.
type listing struct {
	Stamp    held.Stamp
	Children []string // its directories
	// plain says that a walk gets nothing from it but its children.
	plain bool
}

// index is a repository's index as it was last read.
type index struct {
	Stamp    held.Stamp
	Gitlinks []string
}

func newSurvey(scope judge.Scope) survey {
	s := survey{roots: []*root{{dir: scope.Workspace}}, listings: map[string]listing{}, gitDirs: map[string]bool{}, indexes: map[string]index{}}
	if common := scope.Repository.Common; !policy.Beneath(common, scope.Workspace) && scope.Repository.Exists() {
		s.roots = append(s.roots, &root{dir: common})
	}
	return s
}

func (s *survey) close() {
	for _, r := range s.roots {
		if r.owned {
			_ = r.tree.Close() // nothing was written
		}
	}
}

// followTrees starts watchers once a sandbox has lasted long enough for them to pay.
func (g *Guard) followTrees() {
	const fewDirectories, longRun = 2000, 2 * time.Second
	age := time.Since(g.opened)
	if age < watchAfter {
		return
	}
	if g.witness == nil && g.sandbox.Mounts && !g.sandbox.ByName {
		g.witness = newWitness()
		for _, c := range g.covers.files {
			if !c.Dir && !c.Hidden {
				g.witness.watch(filepath.Dir(c.Real))
			}
		}
	}
	for _, dir := range g.dirs {
		dir.follow()
	}
	if age < longRun && (g.survey.large || len(g.survey.listings) > fewDirectories) {
		return
	}
	for _, r := range g.survey.roots {
		if r.tree == nil && !r.tried {
			tree, err := watch.Open(r.dir)
			r.tree, r.owned, r.tried = tree, err == nil, true
		}
	}
}

// walk is one pass over some directories.
type walk struct {
	*survey
	judge *judge.Judge
	found []string
	// newGitDirs are the repositories that the pass has met for the first time.
	newGitDirs []string
}

// everything lists all that may matter at or below paths, whether or not it has changed.
func (s *survey) everything(j *judge.Judge, paths ...string) *walk {
	w := &walk{survey: s, judge: j}
	for _, path := range paths {
		w.found = append(w.found, path)
		w.visit(path, reread)
	}
	return w
}

// changes lists what may have changed since the last call. quiet says that nothing at all has.
func (s *survey) changes(j *judge.Judge) (w *walk, quiet bool) {
	w = &walk{survey: s, judge: j}
	quiet = true
	for _, r := range s.roots {
		touched := watch.Touched{Unwatched: []string{"."}}
		if r.tree != nil {
			touched = r.tree.Touched(r.mark)
			r.mark = touched.Now
		}
		quiet = quiet && len(touched.Paths)+len(touched.Unwatched) == 0
		s.watched = s.watched && len(touched.Unwatched) == 0
		for _, name := range touched.Paths {
			path := filepath.Join(r.dir, name)
			s.touched = append(s.touched, path)
			if j.Concerns(path) || w.matterIfLink(path) {
				w.found = append(w.found, path)
			}
			if judge.Arms(filepath.Base(path)) {
				w.noteGitDir(filepath.Dir(path))
			}
		}
		for _, name := range touched.Unwatched {
			w.visit(filepath.Join(r.dir, name), ifChanged)
		}
	}
	return w, quiet
}

// matterIfLink reports whether a link at path could matter to the judge, although its name does not.
func (w *walk) matterIfLink(path string) bool {
	if slices.ContainsFunc(w.judge.Obeyed, func(obeyed string) bool { return policy.Beneath(obeyed, path) }) {
		return true
	}
	for below, dir := path, filepath.Dir(path); dir != below; below, dir = dir, filepath.Dir(dir) {
		if w.gitDirs[dir] {
			return below == path || !judge.Bulk(filepath.Base(below)) || filepath.Base(path) == "info"
		}
	}
	return false
}

// noteGitDir lists all of a directory that has just become a repository, since files that meant nothing there now do.
func (w *walk) noteGitDir(dir string) {
	is := w.judge.IsGitDir(dir) && held.StampAt(dir) != held.Stamp{}
	if was := w.gitDirs[dir]; !is {
		delete(w.gitDirs, dir)
	} else if !was {
		w.gitDirs[dir] = true
		w.newGitDirs = append(w.newGitDirs, dir)
		w.visit(dir, reread)
	}
}

// depth says which directories a walk reads.
type depth int

const (
	ifChanged depth = iota
	reread
)

func (w *walk) visit(dir string, how depth) {
	if w.skip != nil && w.skip(dir) {
		return
	}
	known, seen := w.listings[dir]
	if !seen {
		if len(w.listings) >= maxDirectories {
			w.incomplete = true
			return
		}
		known, known.plain = w.recalled.Listings[dir], true
		w.listings[dir] = known
	}
	if how == reread || known.Stamp == (held.Stamp{}) || known.Stamp != held.StampAt(dir) {
		wasGitDir := w.gitDirs[dir]
		if known = w.read(dir); w.gitDirs[dir] && !wasGitDir {
			how = reread
		}
	}
	for _, child := range known.Children {
		w.visit(child, how)
	}
}

func (w *walk) read(dir string) (l listing) {
	clock := watch.FileClock()
	entries, stamp, err := readDirectory(dir)
	if err != nil {
		delete(w.listings, dir)
		return listing{}
	}
	if !watch.Recent(stamp.Changed, clock) {
		l.Stamp = stamp
	}
	w.work += len(entries)
	couldBeGitDir := filepath.Base(dir) == ".git" || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return judge.Arms(e.Name()) })
	isGitDir := couldBeGitDir && w.judge.IsGitDir(dir)
	if !isGitDir {
		delete(w.gitDirs, dir)
	} else if !w.gitDirs[dir] {
		w.gitDirs[dir] = true
		w.newGitDirs = append(w.newGitDirs, dir)
	}
	// Most directories are nothing special, and then only a few names in them can be.
	special := w.judge.Concerns(filepath.Join(dir, "any"))
	l.plain = !special && !couldBeGitDir
	for _, entry := range entries {
		name := entry.Name()
		isLink := entry.Type()&fs.ModeSymlink != 0
		if !entry.IsDir() && !special && !isLink && !w.judge.ConcernsName(name) {
			continue
		}
		path := filepath.Join(dir, name)
		if w.judge.Concerns(path) || isLink && w.matterIfLink(path) {
			w.found = append(w.found, path)
			l.plain = false
		}
		switch {
		case !entry.IsDir():
		case judge.ThirdParty(name) && !special:
			w.large = true
			l.plain = false
		case isGitDir && name == "objects":
			l.Children = append(l.Children, filepath.Join(path, "info"))
		case !isGitDir || !judge.Bulk(name):
			l.Children = append(l.Children, path)
		}
	}
	w.listings[dir] = l
	return l
}

func readDirectory(dir string) (entries []fs.DirEntry, stamp held.Stamp, err error) {
	read := func(path string) error {
		fd, err := unix.Openat2(unix.AT_FDCWD, path,
			&unix.OpenHow{Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
		if err != nil {
			return err
		}
		watch.KeepAccessTime(fd)
		file := os.NewFile(uintptr(fd), dir)
		defer file.Close()
		stamp = held.StampAt(dir)
		entries, err = file.ReadDir(0)
		return err
	}
	if err = read(dir); !os.IsPermission(err) {
		return entries, stamp, err
	}
	// Git finds files by name in a directory that cannot be listed.
	handle, err := mounts.OpenExact(dir)
	if err != nil {
		return nil, stamp, err
	}
	defer unix.Close(handle)
	err = held.WithAccess(handle, func() error { return read(dir) })
	return entries, stamp, err
}

// followGitlinks adds the repositories that the host's `git status` enters, wherever they lie. It returns their work
// trees, and any index that would lead git out of the workspace.
func (w *walk) followGitlinks() (trees, escaping []string) {
	const most = 1000
	scope := w.judge.Scope
	repositories := []git.Repository{scope.Repository}
	for i := 0; i < len(repositories) && i < most; i++ {
		r := repositories[i]
		for _, name := range w.gitlinks(r) {
			tree := filepath.Join(r.Tree, name)
			if !filepath.IsLocal(name) {
				escaping = append(escaping, filepath.Join(r.GitDir, "index"))
			}
			if !filepath.IsLocal(name) || !policy.Beneath(tree, scope.Workspace) || tree == r.Tree {
				continue
			}
			linked, found := git.At(tree)
			if !found || mounts.RealPath(tree) != tree {
				continue
			}
			trees = append(trees, tree)
			repositories = append(repositories, linked)
			if dotGit := filepath.Join(tree, ".git"); !w.judge.Watches(tree) {
				w.found = append(w.found, dotGit)
				w.visit(dotGit, ifChanged)
			}
		}
	}
	w.incomplete = w.incomplete || len(repositories) > most
	return trees, escaping
}

func (w *walk) gitlinks(r git.Repository) []string {
	clock := watch.FileClock()
	stamp := held.StampAt(filepath.Join(r.GitDir, "index"))
	if stamp == (held.Stamp{}) {
		return nil
	}
	known, seen := w.indexes[r.GitDir]
	if !seen {
		known = w.recalled.Indexes[r.GitDir]
	}
	if known.Stamp != stamp {
		const typicalEntry = 100 // bytes
		known = index{Gitlinks: r.Gitlinks()}
		if !watch.Recent(stamp.Changed, clock) {
			known.Stamp = stamp
		}
		w.work += int(stamp.Size / typicalEntry)
	}
	w.indexes[r.GitDir] = known
	return known.Gitlinks
}
