package changes

import (
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"bulkhead/internal/git"
	"bulkhead/internal/guard/judge"
)

// guard finds the changes that do not land whatever the profile says: devices, sockets, and what the judge holds back.
type guard struct {
	*Area
	chosen selection
	judge  *judge.Judge
}

func (a *Area) newGuard(chosen selection) guard {
	repository := git.Repository{Tree: a.workspace, GitDir: filepath.Join(a.workspace, ".git")}
	repository.Common = repository.GitDir
	return guard{Area: a, chosen: chosen, judge: &judge.Judge{Scope: judge.Scope{Workspace: a.workspace, Repository: repository}, Files: bothSides{a}}}
}

// bothSides shows the judge every file that could be in the workspace, whichever of the changes land.
type bothSides struct{ *Area }

func (b bothSides) Mode(absolute string) (fs.FileMode, bool) {
	name, _ := filepath.Rel(b.workspace, absolute) // the judge looks no higher than the workspace
	upper, _ := b.upper.stat(name)
	host, _ := b.host.stat(name)
	if upper.isLink() || host.isLink() {
		return fs.ModeSymlink, true
	}
	return 0, host.exists() || upper.exists() && !upper.isWhiteout()
}

// Read is for Judge.Write, which review does not call.
func (bothSides) Read(string) (string, bool) { return "", false }

func (g guard) reason(c *Change) string {
	switch c.upper.format() {
	case 0:
		return ""
	case unix.S_IFCHR, unix.S_IFBLK:
		return "a device"
	case unix.S_IFSOCK:
		return "a socket"
	}
	if judge.Arms(path.Base(c.Path)) && g.wouldArm(path.Dir(c.Path)) {
		return "makes a repository of a directory with hooks or settings that can run programs"
	}
	absolute := filepath.Join(g.workspace, c.Path)
	if !c.upper.isLink() && !g.judge.Concerns(absolute) {
		return ""
	}
	verdict := g.judge.Change(absolute, g.host.version(c.Path).Text, g.upper.version(c.Path))
	switch {
	case verdict.Action != judge.Hold:
		return ""
	case g.judge.Tail(absolute) == "":
		return verdict.Reason
	}
	named := slices.ContainsFunc(g.chosen, func(p string) bool { return within(c.Path, p) && g.judge.Tail(filepath.Join(g.workspace, p)) != "" })
	if named {
		return ""
	}
	return verdict.Reason + "; name it to apply it"
}

// version reads a file for the judge.
func (t *tree) version(p string) judge.Version {
	s, err := t.stat(p)
	switch {
	case s.isDir():
		return judge.Version{Mode: fs.ModeDir}
	case s.isLink():
		return judge.Version{Mode: fs.ModeSymlink}
	case err != nil || !s.isFile() || s.Size > git.MaxConfig:
		return judge.Version{Unread: true}
	}
	data, err := t.read(p, s)
	return judge.Version{Text: string(data), Unread: err != nil}
}

// wouldArm says whether dir is about to become a repository around files that landed while it was none.
func (g guard) wouldArm(dir string) bool {
	onHost := func(name string) bool {
		s, _ := g.host.stat(path.Join(dir, name))
		return s.exists()
	}
	if !g.judge.IsGitDir(filepath.Join(g.workspace, dir)) || judge.HasLayout(onHost) {
		return false
	}
	hooks, err := g.host.names(path.Join(dir, "hooks"))
	names := []string{"hooks", "commondir", "config", "config.worktree"}
	for _, hook := range hooks {
		names = append(names, path.Join("hooks", hook))
	}
	return err != nil || slices.ContainsFunc(names, func(name string) bool {
		p := path.Join(dir, name)
		return onHost(name) && g.judge.Change(filepath.Join(g.workspace, p), "", g.host.version(p)).Action == judge.Hold
	})
}
