package e2e

import (
	"os"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

// gitUser gives the fixture a home called name, and commits whose identity depends only on their content.
func gitUser(t *testing.T, f *harness.Fixture, name string) *harness.Fixture {
	testenv.Program(t, "git")
	f.Home = f.Root + "/" + name
	f.Workspace = f.Home + "/work/project"
	f.Must(os.MkdirAll(f.Workspace, 0o755))
	f.Own()
	f.Env = append(f.Env, "HOME="+f.Home, "GIT_AUTHOR_DATE=1700000000 +0000", "GIT_COMMITTER_DATE=1700000000 +0000")
	f.Shell(`git config --global user.name Tester; git config --global user.email home@mock.test
		git config --global init.defaultBranch main`)
	return f
}

func TestNoLoginComesWithGitsSettings(t *testing.T) {
	f := gitUser(t, harness.New(t), "home")
	f.Env = append(f.Env, "GIT_CONFIG_SYSTEM="+f.Home+"/system",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=http.extraHeader", "GIT_CONFIG_VALUE_0=Authorization: Basic dummy-login")
	f.Shell(`git init -q; git config core.excludesFile ~/.git-credentials; cd ~; mkdir .ssh
		echo https://me:dummy-login@mock.test >.git-credentials; echo dummy-login | tee .ssh/id .cookies
		for file in .gitconfig included system; do
			git config -f $file --add url.https://dummy-login@mock.test/.insteadOf $file:
			git config -f $file credential.helper '!echo password=dummy-login'; git config -f $file github.token dummy-login
			echo '# dummy-login' >>$file
		done
		git config --global include.path included; git config --global http.cookieFile ~/.cookies
		git config --global core.sshCommand 'ssh -i ~/.ssh/id'; git config --global user.signingKey ~/.ssh/id`)
	search := `git config -l; env; grep -Rsh dummy-login ~ "` + f.Home + `"; true`
	harness.Contains(t, f.Shell(search), "dummy-login")
	r := f.Run("run", "-c", search)
	if strings.Contains(r.Stdout+r.Stderr, "dummy-login") {
		t.Errorf("%+v", r)
	}
	harness.Contains(t, r.Stdout, "url.https://mock.test/.insteadof=included:", "url.https://mock.test/.insteadof=system:")
	harness.Contains(t, r.Stderr, "git cannot use "+f.Home+"/.git-credentials (core.excludesfile)")
}

func TestACommitThatCannotBeSignedFails(t *testing.T) {
	testenv.Program(t, "ssh-keygen")
	f := gitUser(t, harness.New(t), "home")
	f.Shell(`git init -q; ssh-keygen -q -t ed25519 -N '' -f ~/key; git config --global gpg.format ssh
		git config --global user.signingKey ~/key; git config --global commit.gpgSign true; git commit -q --allow-empty -m signed`)
	if r := f.Run("run", "--", "git", "commit", "--allow-empty", "-m", "unsigned"); r.Code == 0 || f.Shell("git log --format=%s") != "signed\n" {
		t.Errorf("%+v", r)
	}
}

func TestAGlobalSettingMadeInsideStaysInside(t *testing.T) {
	f := gitUser(t, harness.New(t), "home")
	f.Succeed("run", "--", "git", "config", "--global", "pull.ff", "only")
	f.Shell("git config --global user.name Renamed; ! git config pull.ff")
	if got := f.Succeed("run", "-c", "git config pull.ff; git config user.name"); got != "only\nRenamed\n" {
		t.Error(got)
	}
}

func TestGitWorksInEveryOrdinaryLayout(t *testing.T) {
	const commit = "echo one >file; git add file; git commit -qm first; "
	const elsewhere = "git init -q ~/main; git -C ~/main commit -q --allow-empty -m first; "
	for name, script := range map[string]string{
		"a link to a directory outside": "git init -q; " + commit + "mv .git ~/store.git; ln -s ~/store.git .git",
		"a link to a directory inside":  "git init -q; " + commit + "mv .git .store; ln -s .store .git",
		"a separate git directory":      "git init -q --separate-git-dir ~/store.git; " + commit,
		"a new separate git directory":  "git init -q --separate-git-dir ~/store.git",
		"a linked worktree":             elsewhere + "git -C ~/main worktree add -q $PWD",
		"a worktree of a bare clone":    elsewhere + "git clone -q --bare ~/main ~/bare; git -C ~/bare worktree add -q $PWD",
		"a submodule":                   elsewhere + "cd ..; rmdir project; git init -q; git -c protocol.file.allow=always submodule -q add ~/main project",
		"a subdirectory":                "git init -q ..; " + commit,
		"a subdirectory of a worktree":  elsewhere + "cd ..; rmdir project; git -C ~/main worktree add -q $PWD; mkdir project",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := gitUser(t, harness.Unprivileged(t), "home")
			f.Shell(script)
			// The first command leaves no file with the inode that the index has recorded.
			for _, command := range []string{"echo two >new; mv new file", "git add file && git commit -qm second"} {
				if r := f.Run("run", "-c", command); r != (harness.Result{}) {
					t.Fatalf("%s: %+v", command, r)
				}
			}
			f.Run("run", "-c", `echo true >"$(git rev-parse --git-path hooks)/pre-commit"; git config core.editor planted; echo >../beside`)
			got := f.Shell(`git log -1 --format=%s; git config core.editor || ls "$(git rev-parse --git-path hooks)/pre-commit" ../beside || true`)
			if got != "second\n" {
				t.Error(got)
			}
		})
	}
}

func TestARepositoryThatIsNotTheWorkspacesStaysOutOfReach(t *testing.T) {
	const other = "git init -q ~/other; (cd ~/other; echo private >file; git add file; git commit -qm private); touch file; "
	for name, script := range map[string]string{
		"a link to another project's": other + "ln -s ~/other/.git .git",
		"a file naming a bare one":    other + "git clone -q --bare ~/other ~/bare; echo gitdir: ~/bare >.git",
		"the home's dotfiles":         "cd ~; git init -q; git commit -q --allow-empty -m private",
	} {
		f := gitUser(t, harness.New(t), "home")
		f.Shell(script)
		harness.Contains(t, f.Shell("git log"), "private")
		r := f.Run("run", "--", "git", "log")
		if r.Code == 0 || strings.Contains(r.Stdout, "private") || f.Exists(".git") && !strings.Contains(r.Stderr, "--write "+f.Home) {
			t.Errorf("%s: %+v", name, r)
		}
	}
}

func TestACommitThatCannotBeSignedFailsAndSaysWhy(t *testing.T) {
	testenv.Program(t, "ssh-keygen")
	f := fixture(t)
	f.Shell(`ssh-keygen -q -t ed25519 -N '' -f ~/key; git init -q
		printf '[user]\nname=a\nemail=a@b\nsigningkey=%s\n[gpg]\nformat=ssh\n[commit]\ngpgsign=true\n' ~/key >~/.gitconfig`)
	const commit = "git commit -q --allow-empty -m signed"
	r := f.Run("run", "-c", commit)
	harness.Contains(t, r.Stderr, "your git signs its commits", "--ssh-agent")
	if r.Code == 0 || strings.Contains(r.Stderr, "--read") {
		t.Errorf("%+v", r)
	}
	f.Shell(commit)
}
