package integration

import (
	"testing"

	"bulkhead/test/harness"
)

func TestUndoBringsARepositoryBack(t *testing.T) {
	local := func(tg target) bool { return !tg.unconfined && !tg.alone && !tg.remote }
	eachTarget(t, local, func(t *testing.T, r *rig) {
		r.Shell(`git init -q; echo .env > .gitignore; mkdir src empty; echo 1 > src/a; git add .gitignore src
			git -c user.name=test -c user.email=test@example.invalid commit -qm one; echo dirty >> src/a; echo KEY=1 > .env`)
		const describe = "git log --stat; git status --short; git fsck; cat src/a .env; ls -A"
		before := r.Shell(describe)
		result, _ := r.sh("rm -rf ./* .git .env")
		harness.Contains(t, result.Stderr, "bulkhead undo")
		if r.Exists("src") || r.Exists(".git/objects") {
			t.Fatal("the command destroyed nothing, so this shows nothing")
		}
		r.Succeed("undo")
		if after := r.Shell(describe); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
	})
}

const gitAsTester = `git() { command git -c user.name=test -c user.email=test@example.invalid "$@"; }; `

func TestUndoKeepsARepositoryOutsideTheWorkspace(t *testing.T) {
	for name, layout := range map[string]struct{ setUp, workspace, repository string }{
		"subdirectory":    {"true", "top/pkg", "top/.git"},
		"linked worktree": {"git -C top worktree add -q ../linked", "linked", "top/.git"},
		"bare repository": {"git clone -q --bare top bare.git; git -C bare.git worktree add -q ../linked main", "linked", "bare.git"},
	} {
		t.Run(name, func(t *testing.T) {
			f := harness.New(t)
			f.Shell(gitAsTester + "git init -qb main top; mkdir top/pkg; echo 1 > top/pkg/a; git -C top add .; git -C top commit -qm one; " + layout.setUp)
			dir := f.Path(layout.workspace)
			describe := "cd " + layout.workspace + "; git log --stat; git status --short; git fsck --no-dangling; ls -A"
			before := f.Shell(describe)
			server := f.Serve("--workspace", dir)
			for _, command := range []string{"rm -rf ./* " + f.Path(layout.repository), gitAsTester + "touch new; git add new; git commit -qm two"} {
				for _, execute := range []func(){
					func() { f.Run("run", "--workspace", dir, "-c", "cd "+dir+"; "+command) },
					func() { server.Exec(command) },
				} {
					execute()
					if f.Shell("("+describe+") 2>&1 || true") == before {
						t.Fatalf("%s changed nothing, so this shows nothing", command)
					}
					f.Succeed("undo", "--workspace", dir)
					if after := f.Shell(describe); after != before {
						t.Fatalf("before %s:\n%s\nafter its undo:\n%s", command, before, after)
					}
				}
			}
		})
	}
}

func TestUndoLeavesAnotherWorktreesCommit(t *testing.T) {
	f := harness.New(t)
	f.Shell(gitAsTester + "git init -q top; cd top; git commit -q --allow-empty -m one; git worktree add -q ../mine; git worktree add -q ../other")
	server := f.Serve("--workspace", f.Path("mine"))
	job := server.Call("exec", map[string]any{"command": gitAsTester + "read; git commit -q --allow-empty -m mine", "stdin": ""}).Str("job_id")
	f.Shell(gitAsTester + "for tree in top other; do touch $tree/new; git -C $tree add new; git -C $tree commit -qm $tree; done")
	server.Call("interact", map[string]any{"job_id": job, "input": "\n", "close_stdin": true, "wait_ms": 50000})
	server.Call("undo", map[string]any{"job_id": job})
	got := f.Shell("for tree in mine top other; do git -C $tree log -1 --format=%s; git -C $tree status --short; done; git -C top fsck --no-dangling")
	if got != "one\ntop\nother\n" {
		t.Errorf("want only the job's own commit undone, and got:\n%s", got)
	}
}

func TestUndoBringsBackTrackedSettingsInside(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		r.Shell(gitAsTester + "git init -q; mkdir .vscode; echo 1 | tee a .vscode/settings.json; git add .; git commit -qm one")
		server := r.serve()
		harness.Contains(t, server.Exec("rm -rf a .vscode; git status --short").Str("stdout"), "D .vscode/settings.json")
		r.Succeed("undo")
		if status := server.Exec("git status --short").Str("stdout"); status != "" {
			t.Errorf("after the undo, git inside sees:\n%s", status)
		}
	})
}

func TestUndoBringsASubmoduleBack(t *testing.T) {
	f := harness.New(t)
	f.Shell(gitAsTester + `git init -q; git init -q ../library; git -C ../library commit -q --allow-empty -m one
		git -c protocol.file.allow=always submodule -q add "$PWD/../library" lib; git commit -qm lib
		git -C lib config alias.mine '!true'; echo '#!/bin/sh' > .git/modules/lib/hooks/pre-commit`)
	const describe = "git status --short; git submodule status; git -C lib log"
	before := f.Shell(describe)
	f.Run("run", "-c", "rm -rf ./* .git .gitmodules")
	if f.Exists(".git/modules/lib/refs") {
		t.Fatal("the command destroyed nothing, so this shows nothing")
	}
	f.Succeed("undo")
	if after := f.Shell(describe); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}
