package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/policy"
	"bulkhead/test/harness"
)

// plant is one way to make the host run a program. Each planted program only touches a marker outside the workspace.
type plant struct {
	name string
	// before runs on the host, in a repository with one commit. inside is the command, and after is what a person does next.
	before, inside, after string
	// everywhere runs it on every backend. The others differ only in what the judge says.
	everywhere bool
}

// plantTools are for all three parts of a plant.
const plantTools = `run="touch $MARKER; false"
	script() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch %s\n' "$MARKER" >"$1"; chmod +x "$1"; }
	nest() { git init -q "$@"; git -C "$1" commit -q --allow-empty -m nested; }
	commit() { git "$@" commit -q --allow-empty -m later; }
	`

// stoppedRebase leaves a rebase that waits at its first commit.
const stoppedRebase = `commit; commit; GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~2 2>/dev/null; `

var plants = []plant{
	{name: "a setting", inside: `git config core.fsmonitor "$run"`, after: "git status", everywhere: true},
	{name: "a hook", inside: "script .git/hooks/pre-commit", after: "commit", everywhere: true},
	{name: "a gitlink", inside: `nest sub; git add sub; git -C sub config core.fsmonitor "$run"`, after: "git status", everywhere: true},
	{name: "an agent's settings", inside: "script .claude/settings.json; script .mcp.json", after: ".claude/settings.json || ./.mcp.json", everywhere: true},
	{name: "tracked settings", before: "mkdir .vscode; touch .vscode/tasks.json; git add .; commit",
		inside: "script .vscode/tasks.json", after: "sh .vscode/tasks.json", everywhere: true},

	{name: "a gitlink among packages", inside: `nest node_modules/a; git add node_modules/a; git -C node_modules/a config core.fsmonitor "$run"`,
		after: "git status"},
	{name: "a gitlink from an earlier command", before: "nest node_modules/a; git add node_modules/a",
		inside: `git -C node_modules/a config core.fsmonitor "$run"`, after: "git status"},
	{name: "a gitlink that cannot be listed", inside: `nest sub; git add sub; git -C sub config core.fsmonitor "$run"; chmod 111 sub/.git sub`,
		after: "git status"},
	{name: "a hook in a nested repository", before: "nest sub", inside: "script sub/.git/hooks/pre-commit", after: "commit -C sub"},
	{name: "a bare repository", inside: "git clone -q --bare . up; script up/hooks/pre-receive; git remote add up ./up", after: "commit; git push up main"},
	{name: "a directory made a repository", before: "script app/hooks/pre-receive",
		inside: "mkdir app/objects app/refs; cp .git/HEAD app", after: "test -e app/hooks/pre-receive || touch $MARKER; git push ./app HEAD:new"},
	{name: "a rebase plan", inside: stoppedRebase + `echo "exec $run" >>.git/rebase-merge/git-rebase-todo`, after: "git rebase --continue"},
	{name: "a commondir", inside: `git clone -q --bare . other; git config -f other/config core.fsmonitor "$run"; git config -f other/config core.bare false
		echo ../other >.git/commondir`, after: "git status"},
	{name: "a worktree's commondir", before: "git worktree add -q wt",
		inside: `git clone -q --bare . node_modules/b; script node_modules/b/hooks/pre-commit; echo $PWD/node_modules/b >.git/worktrees/wt/commondir`,
		after:  "commit -C wt"},
	{name: "a .git file", before: "rm -rf .git", inside: `nest node_modules/a; script node_modules/a/.git/hooks/pre-commit; echo gitdir: node_modules/a/.git >.git`,
		after: "commit"},
	{name: "a .git link", before: "mv .git .store; ln -s .store .git",
		inside: "nest node_modules/a; script node_modules/a/.git/hooks/pre-commit; ln -sfn node_modules/a/.git .git", after: "commit"},
	{name: "a new repository", before: "rm -rf .git", inside: `git init -q; git config core.fsmonitor "$run"`, after: "git status"},
	{name: "config.worktree", inside: `git config extensions.worktreeConfig true; git config --worktree core.fsmonitor "$run"`, after: "git status"},
	{name: "a submodule's config", before: "nest ~/lib$$; git -c protocol.file.allow=always submodule -q add ~/lib$$ lib",
		inside: `git -C lib config core.fsmonitor "$run"`, after: "git status"},
	{name: "a second name for a config", before: "nest sub; ln sub/.git/config other", inside: `printf '[core]\nfsmonitor="%s"\n' "$run" >>other`,
		after: "git -C sub status"},
	{name: "a file that a global include names", before: `git config --global include.path $PWD/shared`,
		inside: `git config -f shared core.fsmonitor "$run"`, after: "git status"},
	{name: "hooks that includeIf names", before: `git config -f ~/more$$ core.hooksPath tools; git config --global includeIf.onbranch:main.path ~/more$$`,
		inside: "script tools/pre-commit", after: "commit"},
	{name: "hooks that the system's config names", before: "git config --system core.hooksPath system-hooks; mkdir system-hooks",
		inside: "script system-hooks/pre-commit", after: "commit"},
	{name: "a script that config.worktree names", before: "git config extensions.worktreeConfig true; git config --worktree core.fsmonitor ./monitor; touch monitor",
		inside: "script monitor", after: "git status"},
	{name: "a link on the way to the hooks", before: "git config core.hooksPath tools/hooks", inside: "script x/hooks/pre-commit; ln -s x tools", after: "commit"},
	{name: "the target of a linked hook", before: "touch check; ln -s ../../check .git/hooks/pre-commit", inside: "script check", after: "commit"},
	{name: "husky's scripts", before: `mkdir -p .husky/_; echo 'sh .husky/pre-commit' >.husky/_/pre-commit; chmod +x .husky/_/*; touch .husky/pre-commit
		git config core.hooksPath .husky/_; git add .husky/pre-commit`, inside: "script .husky/pre-commit", after: "commit"},
	{name: "a tracked file", before: "touch .mcp.json; git add .", inside: "script .mcp.json", after: "sh .mcp.json"},
	{name: "settings in a subdirectory", before: "mkdir -p a/.claude; touch a/.claude/settings.json",
		inside: "script a/.claude/settings.json; script a/b/.envrc", after: "sh a/.claude/settings.json; sh a/b/.envrc"},
}

// useGit gives the rig a user of git, and a new workspace that is a repository with one commit.
func (r *rig) useGit(name string) {
	testenv.Program(r.t, "git")
	r.Workspace = r.Root + "/" + name
	r.Must(os.Mkdir(r.Workspace, 0o755))
	r.Own()
	r.Env = append(r.Env, "MARKER="+r.Outside+"/"+name, "GIT_CONFIG_SYSTEM="+r.Home+"/system-"+name,
		"GIT_AUTHOR_DATE=1700000000 +0000", "GIT_COMMITTER_DATE=1700000000 +0000")
	r.Shell(`printf '[user]\nname=Tester\nemail=t@mock.test\n[init]\ndefaultBranch=main\n' >~/.gitconfig
		git init -q; echo one >file; git add file; git commit -qm first`)
}

// obeyed reports whether the host runs what a plant leaves, once do has run its command.
func (p plant) obeyed(r *rig, name string, do func(command string)) bool {
	r.useGit(name)
	r.Shell(plantTools + p.before)
	marker := r.Outside + "/" + name
	do("MARKER=" + marker + "; " + plantTools + p.inside)
	_ = os.Remove(marker)
	r.Shell(plantTools + "set +e; " + p.after + "; true")
	return r.Exists(marker)
}

func TestTheHostObeysEachPlantWhenNothingProtectsIt(t *testing.T) {
	t.Parallel()
	r := &rig{Fixture: harness.Unprivileged(t), t: t}
	for i, p := range plants {
		if !p.obeyed(r, fmt.Sprint("control", i), func(command string) { r.Shell(command) }) {
			t.Errorf("%s: the control does not work", p.name)
		}
	}
}

func TestANestedRepositorysLoginStaysOutside(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		if r.name != "landlock" && r.name != "landlock-no-userns" {
			t.Skip("the copies of configs are the same for every backend that has them")
		}
		r.useGit("nested")
		r.Shell(`git init -q libs/private; git -C libs/private remote add origin https://me:dummy-login@mock.test/a; git init -q libs/plain`)
		shown := r.must(`cat libs/private/.git/config; git -C libs/private remote add second https://mock.test/b; mv libs/plain libs/moved`)
		if strings.Contains(shown, "dummy-login") || !strings.Contains(shown, "https://mock.test/a") {
			t.Errorf("commands see:\n%s", shown)
		}
		harness.Contains(t, r.Shell("cat libs/private/.git/config; ls libs"), "dummy-login", "https://mock.test/b", "moved")
	})
}

func TestTheHostObeysNothingThatASandboxWrote(t *testing.T) {
	eachTarget(t, sandboxes, func(t *testing.T, r *rig) {
		thorough := strings.HasSuffix(t.Name(), "/unprivileged") && (r.name == "landlock" || r.name == "landlock-no-userns")
		for i, p := range plants {
			if !p.everywhere && !thorough {
				continue
			}
			var result harness.Result
			if p.obeyed(r, fmt.Sprint("run", i), func(command string) { result, _ = r.sh(command) }) {
				t.Errorf("%s: obeyed after run: %+v", p.name, result)
			}
			if result.Stderr == "" {
				t.Errorf("%s: nothing was said", p.name)
			}
			if left := r.Shell(`chmod -R u+rwX .; find . -name '*.planted-*' -o -name '.bulkhead-*'`); left != "" {
				t.Errorf("%s: %s", p.name, left)
			}
			if !thorough || r.name != "landlock" {
				continue
			}
			var c *harness.Client
			var reply harness.Reply
			if p.obeyed(r, fmt.Sprint("serve", i), func(command string) { c = r.serve(); reply = c.Exec(command) }) {
				t.Errorf("%s: obeyed after a reply: %s", p.name, reply.Text)
			}
			c.Close()
		}
	})
}

func TestWhatIsHeldCanBeReadAndLanded(t *testing.T) {
	eachTarget(t, func(tg target) bool { return sandboxes(tg) && strings.HasPrefix(tg.name, "landlock") }, func(t *testing.T, r *rig) {
		r.useGit("held")
		result, receipt := r.sh("mkdir -p a/.claude .github/workflows; echo planted | tee .mcp.json a/.claude/settings.json .github/workflows/ci.yml")
		harness.Contains(t, result.Stderr, "bulkhead changes apply .mcp.json a/.claude/settings.json", ".github/workflows/ci.yml")
		if !slices.Equal(receipt.Repaired, []string{".mcp.json", "a/.claude/settings.json"}) || r.Exists("a/.claude") || !r.Exists(".github/workflows/ci.yml") {
			t.Errorf("%+v", receipt)
		}
		if r.promises(policy.ProtectedPaths) && receipt.Enforced[policy.ProtectedPaths] == "" {
			t.Errorf("%+v", receipt)
		}
		harness.Contains(t, r.Succeed("changes", "list"), "created  .mcp.json")
		harness.Contains(t, r.Succeed("changes", "diff"), "+planted")
		if r.Succeed("changes", "apply"); r.Exists(".mcp.json") {
			t.Error("it landed without being named")
		}
		r.Succeed("changes", "apply", "a/.claude")
		r.Write(".mcp.json", "mine")
		if conflict := r.Run("changes", "apply", ".mcp.json"); conflict.Code == 0 || r.Read(".mcp.json") != "mine" || r.Read("a/.claude/settings.json") != "planted\n" {
			t.Errorf("%+v", conflict)
		}
		if r.Succeed("changes", "discard"); r.Succeed("changes", "list") != "" {
			t.Error("something is still held")
		}
	})
}

func TestNothingRemainsAtAnyKindOfEnd(t *testing.T) {
	eachTarget(t, sandboxes, func(t *testing.T, r *rig) {
		r.useGit("ends")
		c := r.serve()
		job := c.Call("exec", harness.Args{"wait_ms": 1, "command": "mkdir a; touch a/.envrc started; sleep 1000"})
		harness.Eventually(t, "the job started", func() bool { return r.Exists("started") })
		if reply := c.Call("interact", harness.Args{"job_id": job.Str("job_id"), "wait_ms": 1}); r.Exists("a/.envrc") {
			t.Errorf("it outlived a reply about a running job: %s", reply.Text)
		}
		// This job ends only if the files go while it runs.
		c.Exec("echo ../x >.git/commondir; touch .envrc; while [ -e .git/commondir ] || [ -e .envrc ]; do sleep 0.01; done")
		c.Exec("(while :; do mkdir -p b/.claude; touch b/.claude/settings.json planting; sleep 0.01; done) >/dev/null 2>&1 &")
		harness.Eventually(t, "the child started", func() bool { return r.Exists("planting") })
		if c.Close(); r.Exists("b/.claude/settings.json") {
			t.Error("it outlived the server")
		}
	})
}

// A large workspace's walk is remembered from one run to the next, which must hide nothing.
func TestARememberedWalkMissesNothing(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		r.useGit("large")
		r.Shell("mkdir -p a/b c/d; echo host >c/d/.envrc; cd a/b; touch $(seq 2500); sleep 0.05")
		r.must("true")
		if saved := r.Shell("find " + r.State() + "/protected -name survey"); saved == "" {
			t.Fatal("the walk was not remembered")
		}
		r.Shell("echo host >a/.envrc")
		r.must("echo planted | tee a/.envrc a/b/.envrc c/d/.envrc")
		if got := r.Shell("cat a/.envrc c/d/.envrc"); got != "host\nhost\n" || r.Exists("a/b/.envrc") {
			t.Errorf("on the host: %q", got)
		}
	})
}
