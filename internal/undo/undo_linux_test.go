package undo

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/platform"
	"bulkhead/internal/testenv"
)

const repository = `git init -q; printf '.env\nnode_modules/\n' > .gitignore; mkdir src empty; echo 1 > src/a; git add .; git commit -qm one
	git gc -q; echo 2 > src/a; git commit -qam two; echo staged > src/b; git add src/b; echo dirty >> src/a; echo new > new; echo KEY=1 > .env`

func TestRepositoryComesBack(t *testing.T) {
	testenv.Program(t, "git")
	bothWays(t, repository, func(t *testing.T, f *fixture) {
		const describe = "git log --stat; git status --short; git fsck; cat src/* new .env; ls -d empty"
		before := f.sh(describe)
		for _, damage := range []string{
			"rm -rf ./* .git .env", "git reset -q --hard HEAD~", "git clean -qfdx", "git stash -qu; git stash drop -q; git gc -q --prune=now",
			`find .git/objects -type f | while read -r f; do chmod u+w $f; echo junk | dd of=$f conv=notrunc status=none; done`,
		} {
			f.job(damage)
			// Neither a look by a person nor one by a later command stands in the way.
			const look = "sleep 0.01; touch -c src/a .gitignore; git status >/dev/null 2>&1 || :"
			f.sh(look)
			f.job(look)
			equal(t, f.undo(Selection{}).Left, "[]")
			equal(t, f.sh(describe), before)
		}
	})
}

func TestObjectsThatLaterCommitsNeedStay(t *testing.T) {
	testenv.Program(t, "git")
	f := setup(t, repository)
	added := f.job("git add new")
	f.job("git commit -qm three")
	f.undo(Selection{Job: added})
	equal(t, f.sh("git fsck; git show HEAD:new"), "new\n")
}

func TestConflicts(t *testing.T) {
	bothWays(t, "mkdir d; echo 0 | tee a b c d/f", func(t *testing.T, f *fixture) {
		first := f.job("echo 1 | tee a b; rm d/f")
		f.sh("echo person | tee a c; rmdir d")
		f.wantConflict(Selection{}, "a d")
		f.undo(Selection{Paths: []string{"b"}})
		equal(t, f.sh("cat a b c"), "person\n0\nperson\n")

		forced := f.undo(Selection{Job: first, Force: true})
		equal(t, f.sh("cat a b c d/f"), "0\n0\nperson\n0\n")
		f.undo(Selection{Job: forced.ID})
		equal(t, f.sh("cat a; ls"), "person\na\nb\nc\n")

		// An edit between two jobs is a conflict too, though the later job has overwritten it.
		second := f.job("echo 2 > b")
		f.sh("echo person > b")
		f.job("echo 3 > b")
		f.wantConflict(Selection{Job: second}, "b")
		f.wantConflict(Selection{Job: second, Since: true}, "b")
	})
}

func TestPathsNarrow(t *testing.T) {
	f := setup(t, "mkdir -p d/e; echo 1 | tee d/e/f d/e/g top")
	id := f.job("rm -r d top")
	f.job("touch later")
	equal(t, summary(f.undo(Selection{Paths: []string{"d/e/f"}}).Changes), "+d +d/e +d/e/f")
	equal(t, summary(f.undo(Selection{Job: id}).Changes), "+d/e/g +top")
	equal(t, f.undo(Selection{Job: id}).ID, "")
	if _, err := f.try(Selection{Job: "nobody"}); !errors.Is(err, ErrUnknownJob) {
		t.Fatal(err)
	}
}

func TestADirectoryStaysForWhatOthersPutInIt(t *testing.T) {
	f := setup(t, "")
	f.job("mkdir -p d/e; touch d/e/job d/job")
	f.sh("touch d/e/person")
	result := f.undo(Selection{})
	equal(t, f.sh("find d"), "d\nd/e\nd/e/person\n")
	equal(t, len(result.Left), "2")
}

func TestNoPlantedLinkIsFollowed(t *testing.T) {
	bothWays(t, "mkdir d e ../outside; echo 1 | tee d/f e/f f; echo theirs | tee ../outside/{f,new}", func(t *testing.T, f *fixture) {
		before := f.snapshot()
		f.job("rm -r d f; ln -s ../outside d; ln -s ../outside/f f")
		f.undo(Selection{})
		f.wantTree(before)
		id := f.job("echo 2 > e/f; touch e/new")
		f.job("rm -r e; ln -s ../outside e")
		f.wantConflict(Selection{Job: id}, "e/f")
		f.undo(Selection{Job: id, Force: true})
		f.wantTree(before)
		f.job("rm f; ln ../outside/f f")
		f.undo(Selection{})
		equal(t, f.sh("cat ../outside/*"), "theirs\ntheirs\n")
	})
}

func TestClosedDirectories(t *testing.T) {
	bothWays(t, "mkdir -p d/e; echo 1 | tee d/e/f d/g", func(_ *testing.T, f *fixture) {
		before := f.snapshot()
		f.job("rm d/g; echo 2 > d/e/f; chmod 0 d/e/f d/e d")
		f.job("true")
		f.undo(Selection{})
		f.wantTree(before)
	})
}

func TestWhatIsNotKept(t *testing.T) {
	const start = `echo 'deps/' > .gitignore; mkdir -p app/deps src; echo 1 | tee app/deps/f src/f; head -c 2000 /dev/zero > large`
	bothWays(t, start, func(t *testing.T, f *fixture) {
		f.options.Limits.MaxFileBytes = 1 << 10
		f.reopen()
		before := f.snapshot()
		for _, script := range []string{
			"mv app moved; mv large src/renamed", "rm .gitignore", "chmod 600 large", "echo src >> .gitignore; rm src/f",
			"mkdir -p src/deps/x; touch src/deps/x/f src/n; head -c 2000 /dev/urandom > src/f",
		} {
			f.job(script)
			after := f.snapshot()
			equal(t, f.undo(Selection{}).Left, "[]")
			f.wantTree(before)
			if !strings.Contains(script, "mv") {
				f.undo(Selection{})
				f.wantTree(after)
				f.undo(Selection{})
			}
		}
		f.job("rm -r app large")
		equal(t, f.undo(Selection{}).Left, "[{app/deps not kept: git ignores this directory} {large not kept: the file is over 1KiB}]")
	})
}

func TestADirectoryIsKeptOnceItIsNoLongerIgnored(t *testing.T) {
	bothWays(t, "echo data > .gitignore; mkdir data; echo 1 > data/f", func(t *testing.T, f *fixture) {
		f.job("rm .gitignore")
		f.job("rm data/f")
		equal(t, f.listed(), "job2: -data/f; job1: -.gitignore")
	})
}

func TestOverlappingJobsAndBackgroundWrites(t *testing.T) {
	bothWays(t, "echo 0 | tee a b c", func(t *testing.T, f *fixture) {
		long := f.beginJob("long")
		f.sh("echo 1 > a")
		other := f.another()
		_, err := other.Begin(t.Context(), Job{ID: "short", Origin: Server})
		must(t, err)
		f.sh("echo 1 > b")
		_, err = other.End(t.Context(), "short")
		must(t, err)
		f.sh("touch n")
		if _, err := f.try(Selection{}); !errors.Is(err, ErrRunning) {
			t.Fatal(err)
		}
		f.endJob(long)
		f.sh("rm c")
		equal(t, f.listed(), "between: -c; job1: ~a +n; short: ~b")
		equal(t, summary(f.undo(Selection{Only: Server}).Changes), "~b")
		equal(t, summary(f.undo(Selection{Job: long}).Changes), "~a -n")
		list, _, _ := f.List(t.Context(), 3)
		f.undo(Selection{Job: list[2].ID})
		equal(t, f.sh("cat a b c"), "0\n0\n0\n")
	})
}

func TestPartsOfAJob(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f *fixture) {
		agent := f.beginJob("agent")
		for _, name := range []string{"a", "b", "c"} {
			must(t, f.Split(t.Context(), agent, "touch "+name))
			f.sh("touch " + name)
		}
		equal(t, summary(f.undo(Selection{}).Changes), "-c")
		f.endJob(agent)
		equal(t, f.listed(), "undo2: -c; job1.3: +c; job1.2: +b; job1.1: +a")
		equal(t, summary(f.undo(Selection{Job: agent}).Changes), "-a -b")
	})
}

func TestWhatChangesWhileAJobRestsIsNotItsOwn(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f *fixture) {
		agent := f.beginJob("agent")
		for _, step := range []struct{ label, file string }{{"", "before"}, {"a call", "by-the-call"}, {"", "after"}} {
			if step.file != "before" {
				must(t, f.Split(t.Context(), agent, step.label))
			}
			f.sh("touch " + step.file)
		}
		f.endJob(agent)
		equal(t, summary(f.undo(Selection{Job: agent}).Changes), "-by-the-call")
	})
}

func TestWritesThatLeaveLittleTrace(t *testing.T) {
	bothWays(t, "mkdir d; echo 1 > a; ln a d/b; echo 1 > mapped", func(t *testing.T, f *fixture) {
		id := f.beginJob("write")
		f.sh("echo 2 > a")
		file, err := os.OpenFile(f.ws+"/mapped", os.O_RDWR, 0)
		must(t, err)
		memory, err := unix.Mmap(int(file.Fd()), 0, 2, unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		memory[0] = '2'
		must(t, errors.Join(unix.Munmap(memory), file.Close()))
		f.endJob(id)
		equal(t, f.listed(), "job1: ~a ~d/b ~mapped")
	})
}

func TestDeletionsAreCounted(t *testing.T) {
	f := setup(t, "mkdir d; for i in 1 2 3 4 5; do echo $i > d/$i; done")
	for _, step := range [][2]string{{"mv d e", "0"}, {"rm -r e", "5"}} {
		id := f.beginJob(step[0])
		f.sh(step[0])
		equal(t, f.endJob(id), step[1])
	}
}

func TestHoldKnowsWhatASandboxMayHaveWritten(t *testing.T) {
	f := setup(t, "echo person > old")
	f.job("echo sandbox > planted; cp old copied")
	f.job("rm old planted copied")
	result, err := f.Undo(t.Context(), Request{ID: "undo", Hold: func(r Restoration) string {
		if text, _ := r.Read(100); r.Doubtful {
			return strings.TrimSpace(string(text))
		}
		return ""
	}})
	must(t, err)
	equal(t, fmt.Sprint(result.Left, f.sh("ls")), "[{copied person} {planted sandbox}]old\n")
}

func TestDiff(t *testing.T) {
	f := setup(t, `mkdir .git bare; echo 1 | tee a secret; echo 'url = https://me:dummy@host/r' | tee .git/config bare/config`)
	f.job("echo 2 | tee -a a secret .git/config bare/config")
	var patch strings.Builder
	must(t, f.Diff(t.Context(), &patch, Selection{Job: "job1"}, func(p string) bool { return p == "secret" }))
	if text := patch.String(); !strings.Contains(text, "+++ b/a\n@@ -1 +1,2 @@\n 1\n+2\n") || strings.Contains(text, "secret") || strings.Contains(text, "dummy") {
		t.Fatal(text)
	}
}

func (f *fixture) diskUse() int64 {
	info, err := os.Stat(f.path("content"))
	must(f.t, err)
	return platform.DiskUse(info)
}

func TestOldHistoryGoes(t *testing.T) {
	f := setup(t, "head -c 1M /dev/urandom > f; echo 1 > stays")
	f.job("head -c 1M /dev/urandom > f")
	f.job("head -c 1M /dev/urandom > f")
	before, full := f.snapshot(), f.diskUse()
	time.Sleep(10 * time.Millisecond)
	f.options.Limits.MaxAge = time.Millisecond
	f.reopen()
	must(t, f.Prepare(t.Context()))
	f.options.Limits.MaxAge = 0
	f.reopen()
	f.job("rm f stays")
	equal(t, fmt.Sprint(f.listed(), " ", f.diskUse() < full/2), "job3: -f -stays true")
	f.undo(Selection{})
	f.wantTree(before)
}

func TestACommandCannotPushOutItsOwnCheckpoint(t *testing.T) {
	f := setup(t, "head -c 1M /dev/urandom > f")
	f.options.Limits.MaxBytes = 3 << 20
	f.reopen()
	sum := f.sh("sha256sum f")
	first := f.job("rm f")
	for range 4 {
		f.job("head -c 1M /dev/urandom > junk")
	}
	f.undo(Selection{Job: first})
	equal(t, fmt.Sprint(f.sh("sha256sum f"), f.diskUse() <= 3<<20), sum+"true")
}

func TestTheStoreIsMadeAgainIfItIsDeleted(t *testing.T) {
	bothWays(t, "echo 1 > f", func(t *testing.T, f *fixture) {
		f.job("true")
		must(t, os.RemoveAll(f.options.Dir))
		f.job("rm f")
		equal(t, summary(f.undo(Selection{}).Changes), "+f")
	})
}

func TestANewerFormatIsRefused(t *testing.T) {
	f := setup(t, "")
	f.job("true")
	must(t, os.WriteFile(f.path("format"), []byte("2\n"), 0o600))
	if err := f.Prepare(t.Context()); err == nil || !strings.Contains(err.Error(), "upgrade Bulkhead") {
		t.Fatal(err)
	}
}
