package workspace

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"bulkhead/internal/config"
	"bulkhead/internal/git"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// gitSetup is what was found of the user's git.
type gitSetup struct {
	// repository is the workspace's, or the one that `git init` would make there.
	repository git.Repository
	// user holds the system's and the user's configs, and own the repository's. Both have all that those include.
	user userConfigs
	own  []git.Config
	// dir holds the copies of configs that commands get. It is empty without toolchains.
	dir string
	// copies maps a name in dir to its text, and global is the text of the private home's config.
	copies map[string]string
	global string
	// separate says that the repository was granted on the evidence of its index, which Prepare then notes.
	separate bool
}

// addGit grants the parts of the repository that lie outside the workspace, and protects what the host's git would take
// settings or programs from.
func (s *Setup) addGit() {
	ceilings := realPaths(filepath.SplitList(os.Getenv("GIT_CEILING_DIRECTORIES")))
	r, found := git.Discover(s.Policy.Workspace, ceilings)
	s.git = gitSetup{repository: r, user: readUserConfigs(s.dirs), own: r.Configs(s.dirs.Home)}
	s.Protection = judge.Scope{Workspace: s.Policy.Workspace, Home: s.dirs.Home, Repository: r, Cache: mounts.RealPath(s.dirs.Cache)}
	if found && s.Policy.Toolchains {
		s.grantRepository(r)
	}
	s.protectGit(r)
}

func (s *Setup) grantRepository(r git.Repository) {
	p := &s.Policy
	home := mounts.RealPath(s.dirs.Home)
	if r.Tree != p.Workspace {
		// A repository of dotfiles would bring the whole home, and one in a shared directory could be anybody's.
		if policy.Beneath(home, r.Tree) || !privatelyOwned(r.Tree) {
			return
		}
		p.Read = append(p.Read, r.Tree)
		s.setDefault("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1") // an overlay, or a runtime's mount, is a filesystem of its own
	}
	if policy.Beneath(r.Common, p.Workspace) || !r.Exists() || policy.BeneathAny(r.Common, realPaths(p.Write)) {
		return
	}
	belongs := policy.Beneath(r.Common, r.Tree) || r.PointsBack()
	if !belongs && !policy.Beneath(home, r.Common) {
		belongs = s.isSeparateGitDir(r)
		s.git.separate = belongs
	}
	switch {
	case !belongs:
		s.notice("%s leads to %s, and nothing shows that repository to be this workspace's, so git cannot use it; if it is, grant it with --write %s",
			filepath.Join(r.Tree, ".git"), r.GitDir, r.Common)
	case p.Access == policy.ReadWrite:
		p.Write = append(p.Write, r.Common)
	default:
		p.Read = append(p.Read, r.Common)
	}
}

// isSeparateGitDir judges a git directory that does not name its work tree, as after `git init --separate-git-dir` or
// behind a .git link. An archive can hold a .git that leads to any repository, but it cannot choose the inode numbers
// that the repository's index has recorded.
func (s *Setup) isSeparateGitDir(r git.Repository) bool {
	const mostTries = 1000
	settings := s.git.own[0].Settings
	isAnothers := git.Last(settings, "core.bare").True() || git.Last(settings, "core.worktree").Value != ""
	if isAnothers || r.GitDir != r.Common || !privatelyOwned(r.GitDir) {
		return false
	}
	if git.Pointer(s.separateNote()) == r.GitDir { // commands may have replaced every file since
		return true
	}
	tries := 0
	for entry := range r.Entries() {
		if inode, ok := inodeOf(filepath.Join(r.Tree, entry.Path)); ok && entry.Path != "" && uint32(inode) == entry.Inode {
			return true
		}
		if tries++; tries == mostTries {
			break
		}
	}
	// A new repository has no index to judge by, and nothing in it to give away.
	_, err := os.Stat(filepath.Join(r.GitDir, "index"))
	return os.IsNotExist(err) && filepath.Base(r.GitDir) != ".git" && isEmptyRepository(r.GitDir)
}

func isEmptyRepository(dir string) bool {
	objects, _ := os.ReadDir(filepath.Join(dir, "objects"))
	packs, _ := os.ReadDir(filepath.Join(dir, "objects", "pack"))
	return len(objects) <= len([]string{"info", "pack"}) && len(packs) == 0
}

// separateNote is the file that remembers which git directory was found to be this workspace's.
func (s *Setup) separateNote() string {
	return filepath.Join(s.dirs.State, "git-directories", Key(s.git.repository.Tree))
}

func (s *Setup) protectGit(r git.Repository) {
	p := &s.Policy
	dotGit := filepath.Join(p.Workspace, ".git")
	if info, err := os.Lstat(dotGit); err == nil && info.Mode().IsRegular() {
		// Whoever wrote the file, protecting it and what it leads to takes nothing but rights away.
		s.protect(dotGit)
	}
	if r.Common == p.Workspace { // a .git that names nothing
		return
	}
	user := s.git.user.all()
	s.GitConfigs = user
	s.GitTemplates = gitTemplates(user, s.dirs.Home)
	s.protectGitDir(r, slices.Concat(user, s.git.own))
	for _, dir := range r.Submodules() {
		module := git.Repository{Tree: p.Workspace, GitDir: dir, Common: dir}
		own := module.Configs(s.dirs.Home)
		if tree := git.Last(own[0].Settings, "core.worktree").Value; tree != "" {
			module.Tree = git.ExpandPath(tree, s.dirs.Home, dir)
		}
		s.protectGitDir(module, slices.Concat(user, own))
	}
}

func gitTemplates(user []git.Config, home string) []string {
	templates := []string{cmp.Or(os.Getenv("GIT_TEMPLATE_DIR"), "/usr/share/git-core/templates")}
	for _, file := range user {
		if dir := git.Last(file.Settings, "init.templatedir").Value; dir != "" {
			templates = append(templates, git.ExpandPath(dir, home, "/"))
		}
	}
	return templates
}

func (s *Setup) protectGitDir(r git.Repository, configs []git.Config) {
	hooks := filepath.Join(r.Common, "hooks")
	s.protect(hooks)
	for _, path := range s.protect(append(git.LinkedHooks(hooks), git.Obeyed(configs, r.Tree, s.dirs.Home)...)...) {
		if path != r.ConfigPath() && path != filepath.Join(r.GitDir, "config.worktree") { // the judge knows these by name
			s.Protection.Obeyed = append(s.Protection.Obeyed, slices.Compact([]string{path, mounts.RealPath(path)})...)
		}
	}
	// A worktree within the workspace has no mounts, so that `git worktree remove` works. Any other is kept from commands.
	worktrees, _ := os.ReadDir(filepath.Join(r.Common, "worktrees"))
	for _, worktree := range worktrees {
		dir := filepath.Join(r.Common, "worktrees", worktree.Name())
		tree := filepath.Dir(git.ExpandPath(git.Pointer(filepath.Join(dir, "gitdir")), s.dirs.Home, dir))
		if within := policy.Beneath(tree, s.Policy.Workspace) && tree != s.Policy.Workspace; !within && (dir == r.GitDir || isDir(tree)) {
			s.protect(filepath.Join(dir, "commondir"), filepath.Join(dir, "gitdir"))
			s.keepFromPruning(tree, dir)
		}
	}
}

// keepFromPruning shows commands a .git file in a work tree that they cannot see. Without one, `git worktree prune` and
// `git gc` take the tree for gone, and delete its index.
func (s *Setup) keepFromPruning(tree, gitDir string) {
	p, dotGit := &s.Policy, filepath.Join(tree, ".git")
	if tree == s.git.repository.Tree || policy.BeneathAny(tree, append(realPaths(slices.Concat(p.Read, p.Write)), p.Workspace)) {
		return
	}
	// A command may have written the path, so it counts only if the tree points back.
	if linked, found := git.At(tree); found && linked.GitDir == gitDir && mounts.RealPath(dotGit) == dotGit {
		p.System = append(p.System, dotGit)
		s.standIn(dotGit, "This work tree is outside the sandbox.\n")
	}
}

// protect makes paths read-only, and returns the new ones. It leaves out those that commands could not write anyway, since
// each costs every command a look.
func (s *Setup) protect(paths ...string) (added []string) {
	p := &s.Policy
	writable := append(realPaths(p.Write), p.Workspace)
	for _, path := range paths {
		reachable := policy.BeneathAny(path, writable) || policy.BeneathAny(mounts.RealPath(path), writable)
		if pattern := mounts.Quote(path); reachable && !policy.Beneath(p.Workspace, path) && !slices.Contains(p.ReadOnly, pattern) {
			p.ReadOnly = append(p.ReadOnly, pattern)
			added = append(added, path)
		}
	}
	return added
}

// lift ends the protection of each path that the operator has named as writable. It must be named exactly: a grant of a
// directory above it lifts nothing.
func (s *Setup) lift(named []string) {
	j := judge.New(s.Protection)
	for _, path := range named {
		before := len(s.Policy.ReadOnly)
		s.Policy.ReadOnly = slices.DeleteFunc(s.Policy.ReadOnly, func(pattern string) bool {
			literal, _ := mounts.Rule{Pattern: pattern}.Literal()
			return literal == path
		})
		if kind, _ := j.Kind(path, 0); len(s.Policy.ReadOnly) < before || kind == judge.Unasked || kind == judge.Asked {
			s.Protection.Lifted = append(s.Protection.Lifted, mounts.RealPath(path))
		}
	}
}

func (s *Setup) notice(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.Notices, text) {
		s.Notices = append(s.Notices, text)
	}
}

// findTracked takes the mount off each protected path that git tracks, since a checkout would stop halfway at it. The guard
// gives such a directory a private copy, and looks after such a file by repair.
func (s *Setup) findTracked() {
	p, r := &s.Policy, s.git.repository
	j := judge.New(s.Protection)
	candidates := map[string]string{} // from the path in the index to the pattern
	last := ""
	for _, pattern := range p.ReadOnly {
		path, literal := mounts.Rule{Pattern: pattern}.Literal()
		info, err := os.Lstat(path)
		if !literal || err != nil || !policy.Beneath(path, p.Workspace) || policy.Beneath(path, r.Common) {
			continue
		}
		kind, _ := j.Kind(path, 0)
		// Git obeys a script that it names at any moment, so that keeps its mount.
		if kind == judge.Unasked && (info.IsDir() || info.Mode().IsRegular() && j.Tail(path) != "") && !s.hasRuleWithin(path) {
			name, _ := filepath.Rel(r.Tree, path)
			candidates[name] = pattern
			last = max(last, name+"/\xff")
		}
	}
	track := func(name string) {
		pattern := candidates[name]
		delete(candidates, name)
		p.ReadOnly = slices.DeleteFunc(p.ReadOnly, func(other string) bool { return other == pattern })
		// Claude Code keeps whole work trees in its directory, which a copy would cut off from their repository.
		if path := filepath.Join(r.Tree, name); isDir(path) && !isDir(filepath.Join(path, "worktrees")) {
			s.Tracked = append(s.Tracked, path)
		}
	}
	// A directory keeps its copy after a checkout has taken it out of the index, or no checkout could lead back.
	for name := range candidates {
		_, notes := s.PrivatePaths(filepath.Join(r.Tree, name))
		if _, err := os.Lstat(notes); err == nil {
			track(name)
		}
	}
	if len(candidates) == 0 {
		return
	}
	for entry := range r.Entries() {
		if len(candidates) == 0 || entry.Path > last { // the index is sorted, and most of these names start with a dot
			break
		}
		for name := range candidates {
			if policy.Beneath(entry.Path, name) {
				track(name)
			}
		}
	}
}

// GuardDir is where the guard keeps what it holds and knows of a workspace.
func GuardDir(stateDir, workspace string) string {
	return filepath.Join(stateDir, "protected", Key(workspace))
}

// PrivatePaths returns where the commands' copy of a host's path goes, and where the guard's notes on it do.
func (s *Setup) PrivatePaths(host string) (private, notes string) {
	name := filepath.Base(host) + "-" + Key(host)
	notes = filepath.Join(GuardDir(s.dirs.State, s.Policy.Workspace), "copies", string(s.Policy.Access)+"-"+name)
	return filepath.Join(s.PrivateDir, name), notes
}

// hasRuleWithin reports whether the profile may hide, or protect by a rule of its own, something in a directory.
func (s *Setup) hasRuleWithin(dir string) bool {
	own := 0
	for _, rule := range mounts.Rules(s.Policy) {
		switch {
		case rule.Pattern == mounts.Quote(dir) && !rule.Hidden:
			own++
		case rule.Hidden && rule.Deep(), rule.Covers(dir), policy.Beneath(rule.Pattern, mounts.Quote(dir)):
			return true
		}
	}
	return own > 1 // the profile names it too, on top of the one that it extends
}

// Dirs returns the directories that the policy was fitted with.
func (s Setup) Dirs() config.Dirs { return s.dirs }
