package changes

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const maxGitFile = 64 << 10

// guard finds the changes that never land whatever the profile says: devices, sockets, and whatever would make the
// host's git run a program of the sandbox's choosing.
type guard struct {
	*Area
	repos     map[string]bool
	enclosing map[string][]string
}

func (g guard) reason(c *Change) string {
	switch c.upper.format() {
	case 0:
		return ""
	case unix.S_IFCHR, unix.S_IFBLK:
		return "a device"
	case unix.S_IFSOCK:
		return "a socket"
	}
	// Names are compared without case, which a host filesystem may ignore too.
	parts := strings.Split(strings.ToLower(c.Path), "/")
	name := parts[len(parts)-1]
	if name == ".git" && !c.upper.isDir() && !g.plainGitFile(c) {
		return "points git at another directory"
	}
	if (name == "head" || name == "objects" || name == "refs") && g.wouldArm(path.Dir(c.Path)) {
		return "makes a repository of a directory with hooks or settings that can run programs"
	}
	for _, repo := range g.reposAround(path.Dir(c.Path)) {
		i := 0
		if repo != "." {
			i = strings.Count(repo, "/") + 1
		}
		switch inside := strings.Join(parts[i:], "/"); {
		case c.upper.isLink():
			return "a link inside a git directory"
		case parts[i] == "hooks" && !c.upper.isDir() && (i != len(parts)-2 || !strings.HasSuffix(name, ".sample")):
			return "a git hook"
		case inside == "commondir":
			return "points git at another directory"
		case inside == "rebase-merge/git-rebase-todo":
			return "a rebase plan, which can run programs"
		case (inside == "config" || inside == "config.worktree") && !harmlessConfigAt(g.upper, c.Path):
			return "git settings that may run programs"
		}
	}
	return ""
}

// reposAround returns the git directories at or above dir, the nearest first.
func (g guard) reposAround(dir string) []string {
	repos, known := g.enclosing[dir]
	if known {
		return repos
	}
	if g.isRepo(dir) {
		repos = append(repos, dir)
	}
	if dir != "." {
		repos = append(repos, g.reposAround(path.Dir(dir))...)
	}
	g.enclosing[dir] = repos
	return repos
}

func (t *tree) has(dir, name string) bool {
	s, _ := t.stat(path.Join(dir, name))
	return s.exists() && !s.isWhiteout()
}

// isRepo says whether git could take dir for its own directory, whichever of the changes land. Bare repositories and
// submodules' directories are known only by their contents.
func (g guard) isRepo(dir string) bool {
	is, known := g.repos[dir]
	if !known {
		is = strings.EqualFold(path.Base(dir), ".git") ||
			hasRepoLayout(func(name string) bool { return g.upper.has(dir, name) || g.host.has(dir, name) })
		g.repos[dir] = is
	}
	return is
}

func hasRepoLayout(has func(name string) bool) bool {
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

// wouldArm says whether dir is about to become a repository around files that landed while it was none.
func (g guard) wouldArm(dir string) bool {
	has := func(name string) bool { return g.host.has(dir, name) }
	if !g.isRepo(dir) || hasRepoLayout(has) {
		return false
	}
	hooks, _ := g.host.stat(path.Join(dir, "hooks"))
	names, err := g.host.names(path.Join(dir, "hooks"))
	return err != nil || hooks.isLink() || has("commondir") || has("config.worktree") ||
		slices.ContainsFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".sample") }) ||
		has("config") && !harmlessConfigAt(g.host, path.Join(dir, "config"))
}

func smallFile(t *tree, p string) (string, bool) {
	s, err := t.stat(p)
	if err != nil || !s.isFile() || s.Size > maxGitFile {
		return "", false
	}
	data, err := t.read(p, s)
	return string(data), err == nil
}

// plainGitFile accepts the .git file of a submodule, which points into an enclosing repository's own directory.
func (g guard) plainGitFile(c *Change) bool {
	text, _ := smallFile(g.upper, c.Path)
	target, ok := strings.CutPrefix(strings.TrimSuffix(text, "\n"), "gitdir: ")
	if !ok || target != path.Clean(target) || strings.ContainsAny(target, "\x00\r\n") {
		return false
	}
	dir := path.Dir(c.Path)
	for dir != "." && strings.HasPrefix(target, "../") {
		dir, target = path.Dir(dir), target[len("../"):]
	}
	return strings.HasPrefix(target, ".git/modules/")
}

func harmlessConfigAt(t *tree, p string) bool {
	text, ok := smallFile(t, p)
	return ok && harmlessConfig(text)
}

// harmlessKeys are what init, clone and everyday branch work write. Git gains settings that run programs too often for
// a list of the dangerous ones.
const harmlessKeys = " core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase" +
	" core.symlinks core.precomposeunicode core.autocrlf core.eol extensions.objectformat extensions.refstorage" +
	" user.name user.email remote.url remote.pushurl remote.fetch remote.push remote.tagopt remote.mirror" +
	" branch.remote branch.merge branch.rebase submodule.url submodule.active init.defaultbranch pull.rebase pull.ff" +
	" push.default commit.gpgsign gc.auto "

// harmlessConfig accepts only the plain layout that git writes itself, so that git cannot read a line differently.
func harmlessConfig(text string) bool {
	if strings.ContainsAny(text, "\\\x00\r") {
		return false
	}
	section := ""
	for line := range strings.Lines(strings.ToLower(text)) {
		line = strings.Trim(line, " \t\n")
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
		case line[0] == '[':
			if strings.IndexByte(line, ']') != len(line)-1 {
				return false
			}
			section, _, _ = strings.Cut(line[1:len(line)-1], " ")
		default:
			key, value, _ := strings.Cut(line, "=")
			key = section + "." + strings.TrimRight(key, " \t")
			if strings.Contains(key, " ") || !strings.Contains(harmlessKeys, " "+key+" ") {
				return false
			}
			// The form helper::address names a program.
			if strings.Contains(strings.ReplaceAll(value, `"`, ""), "::") {
				return false
			}
		}
	}
	return true
}
