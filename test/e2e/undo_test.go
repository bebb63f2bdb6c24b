package e2e

import (
	"strings"
	"testing"

	"bulkhead/internal/audit"
	"bulkhead/test/harness"
)

func wantText(f *harness.Fixture, path, want string) {
	f.T.Helper()
	if got := f.Read(path); got != want {
		f.T.Errorf("%s holds %q, want %q", path, got, want)
	}
}

func TestUndoFromTheCommandLine(t *testing.T) {
	f := fixture(t)
	f.Shell("mkdir src; echo 0 | tee a b src/c")
	if r := f.Run("undo"); r.Code != 1 {
		t.Errorf("with no checkpoints: %+v", r)
	}
	_, first := f.RunWithReceipt("-c", "echo 1 | tee a b src/c; TOKEN=dummy-secret-value true")
	_, second := f.RunWithReceipt("-c", "touch new")
	f.Succeed("run", "--", "ls")
	list := f.Succeed("undo", "--list")
	harness.Contains(t, list, first.ID, "echo 1 | tee", "modified src/c", second.ID, "created  new")
	lacks(t, list, "dummy-secret-value", " ls\n")
	harness.Contains(t, f.Succeed("changes", "diff", "--job", first.ID), "+++ b/a", "-0\n+1\n")
	harness.Contains(t, f.Succeed("changes", "list", second.ID), "created  new")

	f.Shell("echo person > a")
	r := f.Run("undo", "--since", first.ID)
	if harness.Contains(t, r.Stderr, "conflict", ": a", "--force"); r.Code != 1 || !f.Exists("new") {
		t.Errorf("a conflict gave %+v", r)
	}
	below := f.Command("undo", first.ID[:6], "c")
	below.Dir = f.Path("src")
	f.Finish(below)
	wantText(f, "src/c", "0\n")
	wantText(f, "b", "1\n")

	f.Succeed("undo", "--force", "--since", first.ID)
	if got := f.Shell("cat a b; ls -A"); got != "0\n0\na\nb\nsrc\n" {
		t.Errorf("after a forced undo: %q", got)
	}
	f.Succeed("undo")
	wantText(f, "a", "person\n")
	if len(records(f, audit.KindApproval)) < 3 {
		t.Error("the audit log lacks an undo")
	}
}

func TestUndoIsAProfileKey(t *testing.T) {
	f := fixture(t)
	for ref, kept := range map[string]bool{
		"ci": false, f.Write(f.Home+"/off.toml", "extends = 'workspace'\nundo = false"): false,
		f.Write(f.Home+"/on.toml", "extends = 'ci'\nundo = true"): true, f.Write(f.Home+"/host.toml", "extends = 'host'\nundo = true"): true,
	} {
		_, receipt := f.RunWithReceipt("--profile", ref, "-c", "echo $RANDOM >> f")
		if strings.Contains(f.Succeed("undo", "--list"), receipt.ID) != kept {
			t.Errorf("under %s, want a checkpoint: %v", ref, kept)
		}
	}
}

func TestAMissingCheckpointIsToldBeforeTheCommand(t *testing.T) {
	f := fixture(t)
	f.Write(f.State()+"/checkpoints", "in the way")
	harness.Contains(t, strings.Split(f.Run("run", "-c", "echo running >&2").Stderr, "running")[0], "cannot be undone")
	harness.Contains(t, f.Serve().Exec("true").Text, "cannot be undone")
}

func TestUndoTool(t *testing.T) {
	f := fixture(t)
	f.Shell("mkdir src; for i in $(seq 12); do echo $i > src/$i; done; echo dummy-key > secret")
	f.Succeed("run", "-c", "echo mine > persons")
	c := f.Serve("--profile", profile(f, `hidden = ["secret"]`))
	refused(t, c.Call("undo", args{}), "nothing_to_undo")
	if r := c.Exec("ls " + f.State() + "/checkpoints/*"); r.Int("exit_code") == 0 {
		t.Errorf("a command can reach the store: %s", r.Text)
	}

	quiet, removal := c.Exec("true").Str("job_id"), c.Exec("rm -r src")
	harness.Contains(t, removal.Text, "deleted 12 files", "undo "+removal.Str("job_id"))
	harness.Contains(t, c.Call("changes", args{"job_id": removal.Str("job_id"), "format": "diff", "paths": []string{"src/7"}}).Text, "-7\n")
	expect(t, c.Call("changes", args{"job_id": quiet, "format": "diff"}), args{"diff": ""})
	undone := c.Call("undo", args{})
	expect(t, undone, args{"total": 13, "job_ids": []string{removal.Str("job_id")}})
	harness.Contains(t, c.Exec("cat src/12").Text, "12")
	c.Call("undo", args{"job_id": undone.Str("undo_id")})
	c.Call("undo", args{"job_id": quiet, "since": true})
	wantText(f, "src/1", "1\n")

	// What a person does to a hidden file while a job runs is neither shown to the model nor the model's to undo.
	waiting := c.Call("exec", args{"command": "read; echo 2 > src/1", "stdin": ""}).Str("job_id")
	f.Shell("echo dummy-new >> secret")
	c.Call("interact", args{"job_id": waiting, "input": "\n", "close_stdin": true, "wait_ms": long})
	diff := c.Call("changes", args{"job_id": waiting, "format": "diff"}).Text
	harness.Contains(t, diff, "+2")
	lacks(t, diff, "dummy")
	f.Shell("echo person > src/1")
	refused(t, c.Call("undo", args{}), "conflict", "src/1")
	f.Shell("echo 2 > src/1")
	expect(t, c.Call("undo", args{}), args{"total": 1, "left_total": 1})
	wantText(f, "secret", "dummy-key\ndummy-new\n")
	wantText(f, "persons", "mine\n")
	refused(t, f.Serve("--profile", "readonly").Call("undo", args{}), "nothing_to_undo")
}

func TestUndoPlantsNothing(t *testing.T) {
	f := fixture(t)
	f.Shell("git init -q own; printf '#!/bin/sh\n' > own/.git/hooks/pre-commit")
	// With no sandbox nothing is repaired, so the checkpoints get to hold what was planted.
	unconfined := f.Write(f.Home+"/host.toml", "extends = 'host'\nundo = true")
	f.Succeed("run", "--profile", unconfined, "-c", `git init -q --bare bare; printf '#!/bin/sh\ntouch marker' > bare/hooks/post-update`)
	c := f.Serve("--profile", unconfined)
	removal := c.Exec("rm -rf own bare").Str("job_id")
	harness.Contains(t, c.Call("undo", args{}).Text, "not undone: bare/hooks/post-update", "not undone: own/.git/hooks/pre-commit")
	harness.Contains(t, f.Run("undo", removal).Stderr, "bare/hooks/post-update was not undone")
	if f.Exists("bare/hooks/post-update") || !f.Exists("own/.git/hooks/pre-commit") || !f.Exists("bare/refs") {
		t.Error("want all but the command's hook back")
	}
	f.Succeed("undo", removal, "bare/hooks/post-update")
	harness.Contains(t, f.Read("bare/hooks/post-update"), "marker")

	// Nor may it complete a repository around a hook that was left while there was none.
	head := c.Exec("rm bare/HEAD").Str("job_id")
	harness.Contains(t, c.Call("undo", args{"job_id": head}).Text, "not undone: bare/HEAD")
}

func TestUndoAfterTheServerWasKilled(t *testing.T) {
	f := fixture(t)
	f.Shell("echo work > f")
	c := f.Serve()
	c.Call("exec", args{"command": "rm f; echo done; sleep 600", "until": "done", "wait_ms": long})
	f.Must(c.Cmd.Process.Kill())
	<-c.Ended()
	harness.Eventually(t, "the undo succeeds", func() bool { return f.Run("undo").Code == 0 })
	wantText(f, "f", "work\n")
}

func TestUndoFindsTheCommandThatRanInASubdirectory(t *testing.T) {
	f := fixture(t)
	f.Shell("git init -q; mkdir src; echo 0 | tee a src/b src/c")
	inSubdirectory := func(args ...string) {
		cmd := f.Command(args...)
		cmd.Dir = f.Path("src")
		if r := f.Finish(cmd); r.Code != 0 {
			t.Fatalf("%q: %+v", args, r)
		}
	}
	f.Succeed("run", "-c", "echo 1 >a")
	inSubdirectory("run", "--", "rm", "b", "c")
	f.Succeed("undo", "src/b")
	wantText(f, "src/b", "0\n")
	f.Succeed("undo", ".") // which reverses that undo
	if f.Exists("src/b") || f.Exists("src/c") {
		t.Error("the wrong job was undone")
	}
	wantText(f, "a", "1\n")
	harness.Contains(t, f.Run("undo", "--list").Stderr, "commands also ran in", "src")

	f.Succeed("run", "-c", "echo 2 >a")
	inSubdirectory("undo")
	wantText(f, "a", "1\n")
	harness.Contains(t, f.Run("undo", "never").Stderr, "at those paths")

	inSubdirectory("run", "--", "touch", "d")
	f.Shell("rm -r src")
	f.Succeed("undo", "a")
}

func TestWhatUndoDoesNotKeepIsSaid(t *testing.T) {
	f := fixture(t)
	f.Shell("git init -q; printf 'data*\\n' >.gitignore")
	for command, loses := range map[string]bool{
		"rm -r data": true, "rm -r data; echo done >log": true, "rm -r data; mkdir out": true, "rm -r data; mkdir data": true,
		"rm data/*": true, ": >data.bin": true, "mv data data2": false, "touch data/more; echo >>data.bin": false,
	} {
		f.Shell("rm -rf data* log out; mkdir data; echo 0 >data/db; truncate -s 9M data.bin")
		if r := f.Run("run", "-c", command); strings.Contains(r.Stderr, "undo cannot bring it back: data") != loses {
			t.Errorf("%s: %+v", command, r)
		}
		if r := f.Run("undo"); loses && !strings.Contains(r.Stdout, command) {
			t.Errorf("after %s, an earlier job was undone: %+v", command, r)
		}
	}
}
