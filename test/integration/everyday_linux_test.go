package integration

import (
	"fmt"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

// aDaysWork is one command for each line.
const aDaysWork = `git clone -q --bare . .git/up.git; git remote add origin "$PWD/.git/up.git"; git fetch -q origin
	git switch -qc topic; echo two >file; git commit -qam second; git push -qu origin topic; git branch -m topic renamed
	git config pull.rebase true; git config push.autoSetupRemote true; git remote rename origin upstream
	echo new >.vscode/settings.json; echo more >.claude/skills/more.md; git add -A; git commit -qm settings
	git switch -q main; echo three >other; git add other; git commit -qm third
	git switch -q renamed; git rebase -q main; git status --short
	git switch -q main; echo draft >>file; git stash -q; git stash pop -q; git commit -qam fourth
	git clone -q . .git/lib; git -c protocol.file.allow=always submodule -q add "$PWD/.git/lib" lib; git commit -qm lib
	git -C lib switch -qc inner; git submodule -q sync; git submodule -q update; git submodule status
	git worktree add -q wt renamed~1; git -C wt commit -q --allow-empty -m aside; git -C wt status --short
	git worktree remove wt; git sparse-checkout init; git sparse-checkout disable
	git submodule -q deinit -f lib; git rm -qf lib; git commit -qm 'no lib'; git gc -q; git status --short`

const repositoryState = `git fsck --no-dangling; git for-each-ref; git status --short --ignored; git worktree list --porcelain | grep -c ^worktree
	git config --local --list | sed "s|$PWD||" | sort; grep autoSetupRemote .git/config; git ls-files -s; ls -A . .git/modules`

func TestADaysWorkLeavesTheSameRepositoryAsOnTheHost(t *testing.T) {
	eachTarget(t, func(tg target) bool { return sandboxes(tg) && !tg.closesAtLapse() && tg.name != "landlock-no-proc" }, func(t *testing.T, r *rig) {
		if !strings.HasSuffix(t.Name(), "/unprivileged") {
			return
		}
		day := func(name string, open func() func(string) string) string {
			r.useGit(name)
			r.Shell("mkdir -p .vscode .claude/skills; echo old | tee .vscode/settings.json .claude/skills/note.md; git add -A; git commit -qm tools")
			do, output := open(), ""
			for line := range strings.Lines(aDaysWork) {
				// Without mounts there is no private copy, so changed settings do not last from one command to the next.
				if r.namespaced() || !strings.Contains(line, ".vscode") {
					output += do(line)
				}
			}
			return output + r.Shell(repositoryState)
		}
		want := day("host", func() func(string) string { return r.Shell })
		// A commit that names a submodule's path holds the workspace's name, so each day has the same one.
		for name, open := range map[string]func() func(string) string{
			"run": func() func(string) string { return func(line string) string { return r.must(line) } },
			"serve": func() func(string) string {
				c := r.serve()
				return func(line string) string {
					reply := c.Exec("(set -e; " + line + ")")
					if reply.Int("exit_code") != 0 {
						t.Fatalf("%s: %s", line, reply.Text)
					}
					return reply.Str("stdout")
				}
			},
		} {
			r.Shell("cd; mv ../host ../done-" + name)
			if got := day("host", open); got != want {
				t.Errorf("%s gave:\n%s\nand the host:\n%s", name, got, want)
			}
			if left := r.Succeed("changes", "list"); left != "" {
				t.Errorf("%s left:\n%s", name, left)
			}
		}
	})
}

// Git fails at once if a config is locked, so the guard must not lock one that only commands are changing.
func TestSettingsCanBeChangedOneAfterAnother(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		r.useGit("settings")
		c := r.serve()
		c.Exec("true") // this sandbox shares the copy, and looks at it too
		const count = 100
		r.must(fmt.Sprintf(`for i in $(seq %d); do git config branch.b$i.remote origin; git config alias.a "!echo $i"; done`, count))
		if got := r.Shell(`git config --get-regexp '^branch\.' | wc -l`); got != fmt.Sprintln(count) {
			t.Errorf("the host has %s of %d settings", got, count)
		}
		if got := c.Exec("git a").Str("stdout"); got != fmt.Sprintln(count) {
			t.Errorf("the last private setting gives %q", got)
		}
	})
}

func TestASettingThatRunsAProgramWorksInsideOnly(t *testing.T) {
	eachTarget(t, func(tg target) bool { return withNamespaces(tg) && !tg.closesAtLapse() }, func(t *testing.T, r *rig) {
		r.useGit("husky")
		r.Shell("git remote add origin https://me:" + secret + "@mock.test/r; git config http.extraHeader 'Authorization: Basic " + secret + "'")
		result, _ := r.sh(`mkdir -p .husky/_; printf '#!/bin/sh\necho hooked\n' >.husky/_/pre-commit; chmod +x .husky/_/*
			git config core.hooksPath .husky/_; git remote rename origin upstream; cat .git/config`)
		harness.Contains(t, result.Stderr, "set in the sandbox only", "core.hooksPath")
		harness.Contains(t, result.Stdout, "https://mock.test/r")
		const commit = "git commit -q --allow-empty -m more 2>&1"
		if inside, outside := r.must(commit), r.Shell(commit); inside != "hooked\n" || outside != "" {
			t.Errorf("inside %q, on the host %q", inside, outside)
		}
		harness.Contains(t, r.Shell("git config remote.upstream.url; git config http.extraHeader"), "me:"+secret, "Basic "+secret)
		for _, seen := range []string{result.Stdout, r.must("cat .git/config", "--profile", "readonly"), r.Succeed("changes", "diff")} {
			if strings.Contains(seen, secret) || !strings.Contains(seen, "[core]") && !strings.Contains(seen, "hookspath") {
				t.Error(seen)
			}
		}
		r.Succeed("changes", "discard")
		if got := r.must(commit); got != "" {
			t.Errorf("it outlived its discarding: %q", got)
		}
	})
}

func TestTrackedSettingsFollowTheHost(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		r.useGit("tracked")
		r.Shell("mkdir .vscode; echo old | tee .vscode/a .vscode/b .vscode/c; git add -A; git commit -qm tools")
		c := r.serve()
		harness.Contains(t, c.Exec("echo inside | tee .vscode/a .vscode/b; rm .vscode/c").Text, "changed in the sandbox only", ".vscode/c")
		r.replace(".vscode/b", "host\n")
		r.Succeed("changes", "apply", ".vscode/c")
		if inside, host := c.Exec("cat .vscode/*").Str("stdout"), r.Shell("cat .vscode/*"); inside != "inside\nhost\n" || host != "old\nhost\n" {
			t.Errorf("inside %q, on the host %q", inside, host)
		}
		harness.Contains(t, r.Succeed("changes", "list"), ".vscode/a", ".vscode/b  (conflict")
		r.Succeed("changes", "discard")
		r.Shell("rm -r .vscode; git checkout -q .vscode")
		if inside := c.Exec("cat .vscode/*; echo later >.vscode/a").Str("stdout"); inside != "old\nold\nold\n" || r.Read(".vscode/a") != "old\n" {
			t.Errorf("%q", inside)
		}
	})
}

func TestACheckoutLeadsBackToTrackedSettings(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		r.useGit("back")
		r.Shell("mkdir .vscode; echo kept >.vscode/settings.json; git add -A; git commit -qm tools")
		r.must("git checkout -q HEAD~1")
		if got := r.must("git checkout -q main; git status --short; cat .vscode/*"); got != "kept\n" {
			t.Errorf("%q", got)
		}
		if left := r.Succeed("changes", "list"); left != "" {
			t.Error(left)
		}
	})
}

func TestResultsSayWhenACommitWouldRevertAHeldFile(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		r.useGit("staged")
		r.Shell("echo A=1 >.envrc; git add -A; git commit -qm one; git switch -qc two; echo A=2 >.envrc; git commit -qam two; git switch -q main")
		for _, step := range []struct {
			command, warning string
		}{
			{"git switch -q two", "git takes the host's version for an edit"},
			{"cat file", ""},
			{"echo more >>file; git commit -qam more", "a commit has reverted it"},
			{"echo most >>file; git commit -qam most", ""}, // the index has the host's version by now
		} {
			if result, _ := r.sh(step.command); !strings.Contains(result.Stderr, step.warning) || step.warning == "" && strings.Contains(result.Stderr, ".envrc") {
				t.Errorf("%s: %+v", step.command, result)
			}
		}
	})
}

func TestTheWorkspaceIsReachedThroughTheHome(t *testing.T) {
	eachTarget(t, func(tg target) bool { return tg.name == "landlock" || tg.name == "landlock-no-userns" }, func(t *testing.T, r *rig) {
		r.Shell("mkdir -p ~/code/app ~/out; echo one >~/code/app/a")
		got := r.must(`cat ~/code/app/a; find ~/code/app/ -type f | wc -l; echo two >~/out/b; cd ~/code; cat app/a; cd ~/code/app; echo three >c; ls; pwd -P`,
			"--workspace", r.Home+"/code/app", "--write", r.Home+"/out")
		if onHost := r.Shell("cat ~/out/b ~/code/app/c"); got != "one\n1\none\na\nc\n"+r.Home+"/code/app\n" || onHost != "two\nthree\n" {
			t.Errorf("inside %q, on the host %q", got, onHost)
		}
	})
}

func TestPruningLeavesAWorkTreeThatIsOutOfView(t *testing.T) {
	eachTarget(t, func(tg target) bool { return sandboxes(tg) && !tg.closesAtLapse() && tg.name != "landlock-no-proc" }, func(t *testing.T, r *rig) {
		r.useGit("pruned")
		r.Shell("git worktree add -q ../aside; cd ../aside; echo new >staged; git add staged")
		if got := r.must("git worktree prune -v 2>&1; git gc -q 2>&1; ! cat ../aside/staged 2>/dev/null"); got != "" {
			t.Error(got)
		}
		if got := r.Shell("git -C ../aside status --short"); got != "A  staged\n" {
			t.Errorf("%q", got)
		}
	})
}

func TestAMovedSubmoduleWorksOnTheHost(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		r.useGit("moved")
		r.Shell(`git config --global core.hooksPath hooks.d
			git clone -q . .git/lib; git -c protocol.file.allow=always submodule -q add "$PWD/.git/lib" lib; git commit -qm lib`)
		r.must("mkdir vendor; git mv lib vendor/lib; git commit -qm moved")
		if got := r.Shell("git status --short; git -C vendor/lib status --short") + r.Succeed("changes", "list"); got != "" {
			t.Error(got)
		}
		r.must("git mv vendor/lib again; mkdir again/hooks.d; echo true >again/hooks.d/pre-commit")
		if r.Exists("again/hooks.d/pre-commit") {
			t.Error("a hook stayed in the submodule's new place")
		}
	})
}

func TestARebaseDoesNotGoOnWithoutItsChecks(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		r.useGit("checked")
		r.must("for n in 1 2; do git commit -q --allow-empty -m $n; done; ! git rebase -q -x false HEAD~2")
		if result, _ := r.sh("git rebase --continue"); result.Code == 0 || !strings.Contains(result.Stderr, "held this step back") {
			t.Errorf("%+v", result)
		}
	})
}
