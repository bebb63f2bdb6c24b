package judge

import (
	"io/fs"
	"strings"
	"testing"

	"bulkhead/internal/git"
)

// tree is a filesystem of names under /w. A name that ends in @ is a link.
type tree string

func (t tree) Mode(path string) (fs.FileMode, bool) {
	name := strings.TrimPrefix(path, "/w/")
	if strings.Contains(string(t), " "+name+"@ ") {
		return fs.ModeSymlink, true
	}
	return 0, strings.Contains(string(t), " "+name+" ")
}

func (tree) Read(string) (string, bool) { return "", false }

func newJudge() *Judge {
	return &Judge{
		Scope: Scope{Workspace: "/w", Home: "/h", Cache: "/h/.cache/bulkhead", Obeyed: []string{"/w/tools/hooks"}, Lifted: []string{"/w/.zed"},
			Repository: git.Repository{Tree: "/w", GitDir: "/w/.git", Common: "/w/.git"}},
		Files: tree(" bare/HEAD bare/objects bare/refs away@ .git/worktrees/a/HEAD .git/worktrees/a/commondir" +
			" .git/modules/m/HEAD .git/modules/m/objects .git/modules/m/refs "),
	}
}

const lfsPrePush = "#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { echo >&2 \"\\nIt is missing (see '.git/hooks').\\n\"; exit 2; }\ngit lfs pre-push \"$@\"\n"

func TestFilesAreSorted(t *testing.T) {
	// Each case is a path, or path=content. A path that ends in @ is a link.
	for want, cases := range map[Action][]string{
		Hold: {".mcp.json", "a/b/.claude/settings.json", ".VSCode/tasks.json", ".envrc", ".claude@", ".github/hooks/a.json",
			".claude/worktrees/a/.claude/settings.json", ".husky/.mcp.json", "tools/hooks/pre-commit", "tools@",
			".git/hooks/pre-commit", "sub/.git/hooks/lib/a.sample", "bare/hooks/update", "node_modules/a/.git/hooks/pre-commit",
			".git/hooks@", ".git/modules@", "sub/.git@", ".git=gitdir: .git/modules/m\n", "sub/.git=gitdir: /elsewhere\n",
			"sub/.git=gitdir: ../away/.git/modules/m\n", "sub/.git=gitdir: ../other/.git/modules/m\n", ".git/commondir=../..\n",
			".git/worktrees/a/commondir=../../../bare\n", ".git/objects/info/alternates=/h/objects\n", ".git/remotes/origin",
			".git/rebase-merge/git-rebase-todo=pick 1\n\tx p\n", ".git/worktrees/a/rebase-merge/strategy=../p\n",
			".git/sequencer/opts=[options]\nstrategy=p", ".git/config=[core]\nfsmonitor=p", "bare/config=[unknown]\nkey=1",
			".git/config=[core \"fsmonitor\x00\"]\nbare=p", ".git/worktrees/a/config.worktree=[core]\npager=p",
			".git/config=[remote \"o\"]\nurl=~/.cache/bulkhead/homes/a/r.git", ".git/config=[core]\nworktree=../sub",
			".git/modules/m/config=[core]\nworktree=../../hooks", ".git/modules/m/config=[core]\nworktree=../../../.claude",
			".git/hooks/pre-push=" + lfsPrePush + "p\n", ".git/hooks/pre-push=" + strings.Replace(lfsPrePush, "(see", "$(see", 1)},
		Name: {".github/workflows/ci.yml", ".husky/pre-commit", "a/.devcontainer/devcontainer.json"},
		Allow: {"src/hooks/use.ts", "app/config", ".github/CODEOWNERS", "node_modules/a/.vscode/tasks.json", ".zed/tasks.json",
			".claude/worktrees/a/main.go", ".git/hooks/update.sample", ".git/index", ".git/refs/heads/.claude", "link@",
			".git/refs/remotes/HEAD", "sub/.git=gitdir: ../.git/modules/m\n", "a/.git=gitdir: /w/.git/worktrees/a\n",
			".git/worktrees/a/commondir=../..\n", "sub/.git/objects/info/alternates=/w/.git/objects\n",
			".git/rebase-merge/git-rebase-todo=pick 1 exec\n# x\n", ".git/rebase-merge/strategy=ort\n", ".git/hooks/pre-push=" + lfsPrePush,
			".git/config=[remote \"o\"]\r\nurl=/w/.git/up.git", ".git/modules/m/config=[core]\nworktree=../../../sub"},
	} {
		for _, c := range cases {
			path, content, _ := strings.Cut(c, "=")
			var mode fs.FileMode
			if strings.HasSuffix(path, "@") {
				path, mode = strings.TrimSuffix(path, "@"), fs.ModeSymlink
			}
			if got := newJudge().Write("/w/"+path, mode, []byte(content)); got.Action != want || (got.Reason == "") != (want == Allow) {
				t.Errorf("%q: %+v", c, got)
			}
		}
	}
}

func TestOnlyWhatIsNewAndActiveIsTakenOut(t *testing.T) {
	j := newJudge()
	j.Watched = true
	const before = "# mine\n[core]\n\teditor = mine\n\tpager = mine\n"
	got := j.Change("/w/.git/config", before, Version{Text: before + "[user]\n\tname = A\n[myapp]\n\tlevel = 3\n[core]\n\tpager = p\n\tfsmonitor = p\n"})
	if got.Safe != before+"[user]\n\tname = A\n[myapp]\n\tlevel = 3\n" || len(got.Settings) != 2 {
		t.Errorf("%+v", got)
	}
	got = j.Change("/w/.git/rebase-merge/git-rebase-todo", "pick 1\nexec mine\n", Version{Text: "exec mine\nexec p\npick 2\n"})
	if got.Safe != "exec mine\n"+heldStep+"\npick 2\n" {
		t.Errorf("%+v", got)
	}
}

func FuzzWhatIsLeftOfAConfigIsHarmless(f *testing.F) {
	f.Add("[core]\npager=a\n", "[core]\npager=b\\\n[x]\n[remote \"o\"]url=ext::p\n[")
	f.Fuzz(func(t *testing.T, before, text string) {
		if _, err := git.Parse(before); err != nil {
			return
		}
		j := newJudge()
		if verdict := j.Change("/w/.git/config", before, Version{Text: text}); verdict.Partial {
			if again := j.Change("/w/.git/config", before, Version{Text: verdict.Safe}); again.Action != Allow {
				t.Errorf("%q is left", verdict.Safe)
			}
		}
	})
}
