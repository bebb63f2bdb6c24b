package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

const (
	project = `mkdir -p src old && echo 1 >src/a && echo 2 >src/b && echo 3 >old/c && echo 4 >run.sh`
	edits   = `echo more >>src/a; rm src/b; chmod +x run.sh; ln -s src/a link; printf '\0\1' >blob; rm -r old; echo file >old; mkdir -p nested; echo n >nested/n`
	// listing describes a tree, apart from times and git's own files.
	listing = `find . -name .git -prune -o -printf '%p %y %m %l\n' | sort; find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r sha256sum`
)

func eachOverlay(t *testing.T, test func(t *testing.T, f *harness.Fixture, flags []string)) {
	for _, backend := range []string{"landlock", "bubblewrap"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			harness.EachUser(t, func(t *testing.T, f *harness.Fixture) {
				test(t, f, []string{"--profile", "review", "--backend", backend})
			})
		})
	}
}

func TestReviewHoldsChangesUntilAPersonAppliesThem(t *testing.T) {
	eachOverlay(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		f.Shell(project + "; cp -a . ../outside/direct; cp -a . ../outside/patched")
		before, want := f.Shell(listing), f.Shell("cd ../outside/direct; "+edits+"; "+listing)
		c := f.Serve(flags...)
		expect(t, c.Exec(edits), args{"exit_code": 0, "stderr": ""})
		harness.Contains(t, c.Call("changes", args{"format": "diff"}).Text, "+more")
		f.Must(c.Cmd.Process.Kill())
		if <-c.Ended(); f.Shell(listing) != before {
			t.Fatal("the real files changed")
		}
		if got := f.Succeed(run(flags, "-c", listing)...); got != want {
			t.Errorf("after a crash the sandbox sees:\n%s\nwant:\n%s", got, want)
		}
		f.Write(f.Outside+"/patch", f.Succeed("changes", "diff"))
		if got := f.Shell("cd ../outside/patched; git apply ../patch; " + listing); got != want {
			t.Errorf("git apply gave:\n%s\nwant:\n%s", got, want)
		}
		f.Succeed("changes", "apply", "src")
		if f.Exists("src/b") || f.Exists("blob") {
			t.Error("apply did not keep to the path given")
		}
		if f.Succeed("changes", "apply"); f.Shell(listing) != want {
			t.Errorf("apply gave:\n%s\nwant:\n%s", f.Shell(listing), want)
		}
	})
}

func TestGitWorksUnderReview(t *testing.T) {
	eachOverlay(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		f.Write(f.Home+"/.gitconfig", "[user]\nname = a\nemail = a@example.com\n")
		f.Shell(project + "; git init -q; git add .; git commit -qm first")
		f.Succeed(run(flags, "-c", "mv src lib && git add -A && git commit -qm second")...)
		lacks(t, f.Shell("git log --oneline"), "second")
		f.Succeed("changes", "apply")
		if got := f.Shell("git fsck; git status --porcelain; git log -1 --format=%s"); got != "second\n" {
			t.Errorf("after apply git says %q", got)
		}
	})
}

func TestAConflictLosesNeitherSide(t *testing.T) {
	f := fixture(t)
	f.Write("a", "base\n")
	c := f.Serve("--profile", "review")
	c.Exec("echo agent >>a")
	f.Write("a", "person\n")
	if r := f.Run("changes", "apply"); r.Code == 0 || !strings.Contains(r.Stderr+r.Stdout, "a") || f.Read("a") != "person\n" {
		t.Errorf("%+v", r)
	}
	harness.Contains(t, f.Succeed("changes", "diff"), "+agent")
	f.Succeed("changes", "discard")
	expect(t, c.Exec("cat a"), args{"stdout": "person\n"})
}

func TestMergeKeepsBothSides(t *testing.T) {
	eachOverlay(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		f.Shell(`seq 5 >apart; echo base >same; printf '\0base' >blob; echo base >dropped; echo base >removed`)
		f.Succeed(run(flags, "-c", `sed -i s/1/agent/ apart; echo agent >same; printf '\0agent' >blob; rm dropped; echo agent >removed; echo agent >both`)...)
		f.Shell(`sed -i s/5/person/ apart; echo person >same; printf '\0person' >blob; echo person >dropped; rm removed; echo person >both`)
		lacks(t, f.Succeed("changes", "diff", "apart"), "-person") // such a patch would undo the host's edit
		before := f.Shell(listing)
		harness.Contains(t, f.Succeed("changes", "merge", "apart"), "has the edits of both sides")
		if r := f.Run("changes", "merge"); r.Code != 1 || !strings.Contains(r.Stdout, "same: has both versions") || f.Shell(listing) != before {
			t.Errorf("%+v", r)
		}
		harness.Contains(t, f.Succeed("changes", "merge"), "nothing conflicts")
		f.Succeed("changes", "apply")
		const marked = "<<<<<<< host\nperson\n=======\nagent\n>>>>>>> sandbox\n"
		for name, want := range map[string]string{
			"apart": "agent\n2\n3\n4\nperson\n", "same": marked, "both": marked,
			"blob": "\x00person", "blob.sandbox": "\x00agent", "dropped": "person\n", "removed": "agent\n",
		} {
			if got := f.Read(name); got != want {
				t.Errorf("%s is %q, want %q", name, got, want)
			}
		}
	})
}

func TestAHostEditAfterAMergeConflictsAgain(t *testing.T) {
	f := fixture(t)
	f.Shell("seq 5 >a")
	f.Succeed("run", "--profile", "review", "-c", "sed -i s/1/agent/ a")
	for _, edit := range []string{"s/5/first/", "s/3/second/"} {
		f.Shell("sed -i " + edit + " a")
		harness.Contains(t, f.Run("changes", "apply").Stderr, "bulkhead changes merge")
		f.Succeed("changes", "merge")
	}
	if f.Succeed("changes", "apply"); f.Read("a") != "agent\n2\nsecond\n4\nfirst\n" {
		t.Errorf("a is %q", f.Read("a"))
	}
}

func TestRandomWorkGivesTheSameTreeThroughReview(t *testing.T) {
	f := fixture(t)
	random := rand.New(rand.NewPCG(6, 6))
	operations := []string{"echo %[2]s >>%[1]s", "rm -rf %[1]s # %[2]s", "mkdir -p %s %s", "cp -P %s %s", "mv -T %s %s", "ln -s %s %s", "chmod 700 %[1]s # %[2]s"}
	f.Shell("mkdir -p a/a b; echo 1 >a/b; echo 2 >c; cp -a . ../outside/direct")
	for round := range 12 {
		script := "exec 2>/dev/null\n"
		for range 8 {
			path := func() string { return []string{"a", "b", "c", "a/a", "a/b", "b/a", "b/c", "a/a/c"}[random.IntN(8)] }
			script += fmt.Sprintf(operations[random.IntN(len(operations))]+"\n", path(), path())
		}
		script += "true"
		f.Succeed("run", "--profile", "review", "-c", script)
		seen, verb := f.Succeed("run", "--profile", "review", "-c", listing), "discard"
		if round%3 != 0 {
			verb = "apply"
			f.Finish(f.Program("bash", "-c", "cd ../outside/direct; "+script))
		}
		f.Succeed("changes", verb)
		if got, want := f.Shell(listing), f.Shell("cd ../outside/direct; "+listing); got != want || (verb == "apply" && got != seen) {
			t.Fatalf("after %s of:\n%s\nthe tree is:\n%s\nwant:\n%s", verb, script, got, want)
		}
	}
}

func TestChangesOfAJobAreObserved(t *testing.T) {
	eachBackend(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		f.Shell(project)
		c := f.Serve(flags...)
		c.Exec("touch earlier")
		r := c.Call("changes", args{"job_id": c.Exec("echo x >>src/a; rm src/b; mkdir -p d/e; echo y >d/e/f; touch gone; rm gone").Str("job_id")})
		var got []string
		for _, change := range r.Get("changes").([]any) {
			if change := change.(args); change["dir"] == nil {
				got = append(got, fmt.Sprint(change["kind"], " ", change["path"]))
			}
		}
		if want := "created d/e/f, modified src/a, deleted src/b"; strings.Join(got, ", ") != want {
			t.Errorf("got %q, want %s:\n%s", got, want, r.Text)
		}
		if diff := c.Call("changes", args{"format": "diff"}); slices.Contains(flags, "host") {
			refused(t, diff, "no_diff")
		} else {
			harness.Contains(t, diff.Text, "b/earlier", "+x\n")
		}
	})
}

func TestACommitUnderReviewKeepsOneMadeOnTheHostMeanwhile(t *testing.T) {
	f := fixture(t)
	f.Write(f.Home+"/.gitconfig", "[user]\nname = a\nemail = a@example.com\n")
	f.Shell(project + "; git init -q; git add .; git commit -qm first")
	c := f.Serve("--profile", "review")
	// Git replaces its index with the same bytes whenever the files' times leave it in doubt.
	expect(t, c.Exec("cp .git/index .git/same && mv .git/same .git/index && echo agent >>src/a"), args{"exit_code": 0})
	// A slow record is made after the reply, and a host edit that beats it is a conflict. Listing completes the record.
	f.Succeed("changes", "list")
	f.Shell("echo person >theirs; git add theirs; git commit -qm host")
	lacks(t, f.Succeed("changes", "list"), "index")
	expect(t, c.Exec("git commit -qam agent && git show --name-status --format="), args{"stdout": "M\tsrc/a\n"})
	f.Succeed("changes", "apply")
	if got := f.Shell("git status --porcelain; git log --format=%s"); got != "agent\nhost\nfirst\n" {
		t.Errorf("after apply git says %q", got)
	}
}

func TestReviewOpensWhereAProtectedPathIsGoneFromTheOverlay(t *testing.T) {
	eachOverlay(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		f.Shell("for d in deleted emptied file link own kept; do mkdir $d; echo private >$d/key; echo private >$d/key.d; echo x >$d/conf; done")
		f.Succeed(run(flags, "-c", "rm -r deleted emptied file link own; mkdir -p emptied own/key; touch file kept/new; ln -s kept link")...)
		flags[1] = f.Write(f.Outside+"/hiding.toml", "extends = 'review'\nhidden = ['*/key*']\nread_only = ['*/conf']\n")
		got := f.Succeed(run(flags, "-c", "cat */key* 2>/dev/null; echo y 2>/dev/null >kept/conf; cat kept/conf; ls -d */*")...)
		if lacks(t, got, "private", "deleted", "emptied"); !strings.HasPrefix(got, "x\n") {
			t.Errorf("a path that is still there lost its protection: %s", got)
		}
		f.Succeed("changes", "discard")
		harness.Contains(t, f.Succeed("run", "--profile", "review", "-c", "cat deleted/key"), "private")
	})
}

func TestApplyNamesAPathThatIsNowhere(t *testing.T) {
	f := fixture(t)
	f.Succeed("run", "--profile", "review", "-c", "touch made")
	if r := f.Run("changes", "apply", "made", "nosuch"); r.Code != 125 || !strings.Contains(r.Stderr, "nosuch") || f.Exists("made") {
		t.Errorf("%+v", r)
	}
	if f.Succeed("changes", "apply", "made"); !f.Exists("made") {
		t.Error("the path that exists did not land")
	}
}

func TestChangesFindsTheWorkspaceFromBelow(t *testing.T) {
	f := fixture(t)
	f.Shell(project)
	below := func(words ...string) harness.Result {
		cmd := f.Command(words...)
		cmd.Dir = f.Path("src")
		return f.Finish(cmd)
	}
	below("changes", "list") // which must not make a workspace of src
	f.Succeed("run", "--profile", "review", "-c", "touch top src/new")
	r := below("changes", "list")
	harness.Contains(t, r.Stdout, "top", "src/new")
	harness.Contains(t, r.Stderr, f.Workspace)
	lacks(t, below("changes", "list", "--workspace", ".").Stdout, "new")
	for _, verb := range []string{"apply", "discard"} {
		if r := below("changes", verb); r.Code != 125 || !strings.Contains(r.Stderr, "--workspace") {
			t.Errorf("%s of everything, from below: %+v", verb, r)
		}
	}
	if r := below("changes", "apply", "new"); r.Code != 0 || !f.Exists("src/new") || f.Exists("top") {
		t.Errorf("%+v", r)
	}
	below("run", "--profile", "review", "-c", "touch nearer")
	if got := below("changes", "list").Stdout; got != "created  nearer\n" {
		t.Errorf("a directory with changes of its own lists %q", got)
	}
}

func TestALinkedWorktreesRepositoryIsReadOnlyUnderReview(t *testing.T) {
	f := fixture(t)
	f.Write(f.Home+"/.gitconfig", "[user]\nname = a\nemail = a@example.com\n")
	f.Shell("cd ../outside; git init -q; echo 1 >a; git add a; git commit -qm first; git worktree add -q ../project")
	r := f.Run("run", "--profile", "review", "-c", "echo 2 >a; git status --porcelain; git commit -qam second")
	if r.Code == 0 || r.Stdout != " M a\n" {
		t.Errorf("%+v", r)
	}
	f.Succeed("changes", "apply")
	harness.Contains(t, f.Shell("git commit -qam second; git show"), "+2")
}
