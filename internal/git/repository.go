package git

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Repository says where the parts of a repository are. Its paths hold no links, as far as they exist.
type Repository struct {
	// Tree is the top of the work tree.
	Tree string
	// GitDir holds the tree's HEAD and index. Common holds the config, hooks, objects and refs. They differ only for a
	// linked worktree.
	GitDir, Common string
}

// ConfigPath is the repository's own config.
func (r Repository) ConfigPath() string { return filepath.Join(r.Common, "config") }

// Exists reports whether git would take GitDir for a repository.
func (r Repository) Exists() bool {
	_, err := os.Lstat(filepath.Join(r.GitDir, "HEAD"))
	return err == nil
}

// At returns the repository that tree's .git leads to, whether that is a directory, a link or a file. With no .git it
// returns the repository that `git init` would make, and false.
func At(tree string) (r Repository, found bool) {
	dotGit := filepath.Join(tree, ".git")
	r = Repository{Tree: tree, GitDir: dotGit, Common: dotGit}
	info, err := os.Lstat(dotGit)
	if err != nil {
		return r, false
	}
	if !info.IsDir() {
		r.GitDir = resolve(dotGit, tree)
		if target, ok := strings.CutPrefix(Pointer(dotGit), "gitdir: "); ok {
			r.GitDir = resolve(target, tree)
		}
	}
	r.Common = resolve(Pointer(filepath.Join(r.GitDir, "commondir")), r.GitDir)
	return r, true
}

// Discover finds the repository that git would use in dir, which must be free of links. Like git, it does not go up into
// one of the ceilings.
func Discover(dir string, ceilings []string) (Repository, bool) {
	own, found := At(dir)
	if found {
		return own, true
	}
	for above := filepath.Dir(dir); above != dir && !slices.Contains(ceilings, above); above = filepath.Dir(dir) {
		if r, found := At(above); found && r.Exists() {
			return r, true
		}
		dir = above
	}
	return own, false
}

// Pointer reads a file that holds one path, such as commondir or a .git file. It gives "" for anything else.
func Pointer(path string) string {
	text, _ := ReadFile(path)
	return strings.TrimRight(text, "\r\n")
}

// resolve follows path from base, as far as it exists.
func resolve(path, base string) string {
	if path == "" {
		return base
	}
	if filepath.IsAbs(path) {
		base = "/"
	}
	path = joinThroughLinks(base, path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// PointsBack reports whether GitDir names Tree as its work tree, as that of a linked worktree or a submodule does.
func (r Repository) PointsBack() bool {
	if r.GitDir != r.Common {
		linked := resolve(Pointer(filepath.Join(r.GitDir, "gitdir")), r.GitDir) == filepath.Join(r.Tree, ".git")
		return linked && filepath.Dir(r.GitDir) == filepath.Join(r.Common, "worktrees")
	}
	tree := Last(ReadConfig(r.ConfigPath()).Settings, "core.worktree").Value
	return tree != "" && resolve(tree, r.GitDir) == r.Tree
}

// Submodules lists the git directories under the repository's modules directories, at any depth.
func (r Repository) Submodules() (found []string) {
	for _, dir := range slices.Compact([]string{r.Common, r.GitDir}) {
		found = append(found, submodules(filepath.Join(dir, "modules"), 0)...)
	}
	return found
}

// submodules looks below dir too, since a submodule's name may hold slashes.
func submodules(dir string, depth int) (found []string) {
	const deepest, most = 8, 256 // a sandbox can write here
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() || depth > deepest {
		return nil
	}
	if info, err := os.Lstat(filepath.Join(dir, "config")); err == nil && !info.IsDir() && depth > 0 {
		return append([]string{dir}, submodules(filepath.Join(dir, "modules"), depth+1)...)
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries[:min(len(entries), most)] {
		found = append(found, submodules(filepath.Join(dir, entry.Name()), depth+1)...)
	}
	return found
}
