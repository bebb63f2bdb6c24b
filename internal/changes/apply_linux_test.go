package changes

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/testenv"
)

func TestConflicts(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, sandbox, host, want string }{
		{"edited", "echo s >> f", "echo h >> f", "~f!"},
		{"same size and date", "echo s > f", "cp -p f ../ref; echo 2 > f; touch -r ../ref f", "~f!"},
		{"both save by rename", "sed -i s/1/s/ f", "sed -i s/1/h/ f", "~f!"},
		{"deleted on the host", "echo s >> f", "rm f", "+f!"},
		{"deleted in the sandbox", "rm f", "echo h >> f", "-f!"},
		{"both create", "echo s > n", "echo h > n", "~n!"},
		{"mode", "echo s >> f", "chmod 600 f", "~f!"},
		{"new in a deleted directory", "rm -r d", "echo h > d/n", "-d -d/g -d/n!"},
		{"new in a replaced directory", "rm -r d; mkdir d", "echo h > d/n", "-d/g -d/n!"},
		{"directory becomes a link", "echo s > d/n", "mv d ../out; ln -s ../out d", "~d! +d/n"},
		{"directory swapped", "echo s >> d/g", "mv d ../old; mv e d", "~d/g!"},
		{"renamed beside a host edit", "mv f r", "echo h > n", "-f +r"},
		{"only touched on the host", "echo s >> f", "touch f", "~f"},
		{"only touched in the sandbox", "touch f; chmod 644 d/g", "echo h >> f; chmod 700 d", ""},
		{"the same edit", "echo x > f", "echo x > f", ""},
		{"neighbours", "echo s > d/n", "echo h >> d/g; echo h > d/m", "+d/n"},
	} {
		// Unrecorded stands for a host edit during the job, or after the server was killed in it.
		for _, recorded := range []bool{true, false} {
			if !recorded && strings.HasPrefix(c.name, "only touched") {
				continue
			}
			t.Run(fmt.Sprint(c.name, " recorded ", recorded), func(t *testing.T) {
				f := setup(t, "echo 1 > f; mkdir d e; echo 1 > d/g; echo 2 > e/g")
				lease := f.begin()
				run(t, f.overlay(c.sandbox))
				if recorded {
					lease.End()
					f.wantRecorded()
				}
				f.onHost(c.host)
				lease.End()
				f.wantPending(c.want)
				before := snapshot(t, f.ws+"/..", false)
				_, err := f.Apply(Options{})
				var conflict *ConflictError
				if errors.As(err, &conflict) != strings.Contains(c.want, "!") {
					t.Fatalf("apply: %v", err)
				}
				if conflict == nil {
					must(t, err)
					f.wantPending("")
					return
				}
				for p, now := range snapshot(t, f.ws+"/..", false) {
					if !within(p, "state") {
						equal(t, p+now, p+before[p])
					}
				}
				f.wantPending(c.want)
				if !strings.Contains(c.want, conflict.Paths[0]+"!") {
					t.Fatal(err)
				}
				must(t, f.Discard(conflict.Paths...))
				f.apply()
				f.wantPending("")
			})
		}
	}
}

// wantRecorded does not wait for End, which on a slow machine records a little later.
func (f *fixture) wantRecorded() {
	_, err := f.timedRecord(f.patience)
	must(f.t, err)
}

func TestHostEditBeforeTheCopyIsNoConflict(t *testing.T) {
	f := setup(t, "echo 1 > f; ln f twin")
	f.job("echo s > n; rm n")
	f.onHost("echo h >> f; echo h > n")
	f.job("echo s | tee -a f n twin")
	f.apply()
	equal(t, f.onHost("cat f n twin"), "1\nh\ns\nh\ns\n1\nh\ns\n")
}

func TestChosenPathsInsideRemovedDirectories(t *testing.T) {
	f := setup(t, "mkdir -p d/s e/s; touch d/{a,b} d/s/{a,b} e/s/{a,b}; chmod 750 e/s")
	f.job("rm -r d e; mkdir -p d/s n/s; touch d/s/c n/s/{a,b}")
	must(t, f.Discard("d/s/a", f.ws+"/e/s/b"))
	f.wantPending("-d/a -d/b -d/s/b +d/s/c -e/s/a +n +n/s +n/s/a +n/s/b")
	equal(t, summary(f.apply("d/a", "n/s/a").Applied), "-d/a +n +n/s +n/s/a")
	equal(t, f.job("echo */* */*/*; echo x | tee d/s/a n/s/a"), "d/s e/s n/s d/s/a d/s/c e/s/b n/s/a n/s/b\nx\n")
	f.wantPending("-d/b ~d/s/a -d/s/b +d/s/c -e/s/a ~n/s/a +n/s/b")
	for _, bad := range []string{"../x", "/etc", "", "missing"} {
		if f.Discard(bad) == nil {
			t.Errorf("discard %q succeeded", bad)
		}
	}
}

func TestAppliedDeletionIsNoConflictLater(t *testing.T) {
	f := setup(t, "mkdir d; touch d/a d/b")
	f.job("rm -r d")
	f.apply("d/a")
	f.job("mkdir d; touch d/a")
	f.wantPending("+d/a -d/b")
}

func TestLinksAreNeverFollowed(t *testing.T) {
	f := setup(t, "mkdir ../out d; echo secret > ../out/g; echo 1 > d/g; ln -s ../out dir; ln -s ../out/g file")
	before := snapshot(t, f.ws+"/../out", false)
	f.job(`rm -r dir file d; mkdir dir; echo s | tee dir/g file; ln -s "$PWD/../out" d; ln -s "$PWD/../out/g" leak`)
	f.wantPending("~d -d/g ~dir +dir/g ~file +leak")
	if strings.Contains(f.diff(), "secret") {
		t.Fatal("the diff read through a link")
	}
	if f.Discard("d/g") == nil {
		t.Fatal("discarded below a link")
	}
	f.apply()
	sameTree(t, "outside", snapshot(t, f.ws+"/../out", false), before)
	equal(t, f.onHost("cat dir/g file d/g"), "s\ns\nsecret\n")
}

func TestClosedModes(t *testing.T) {
	const start = "mkdir ro old; echo 1 | tee ro/f old/f; chmod 555 ro old"
	const script = "mkdir -p x/y; echo s | tee x/y/f x/y/g; chmod 0 x/y/f x/y x; chmod u+w ro old; echo s > ro/n; rm -r old; chmod 555 ro"
	f, direct := setup(t, start), scratch(t)+"/direct"
	f.onHost("cp -a . " + direct)
	shell(t, direct, script)
	f.job(script + "; chmod 0 .")
	must(t, f.Discard())
	f.job(script)
	upper := snapshot(t, f.Upper(), false)
	f.wantPending("-old -old/f +ro/n +x +x/y +x/y/f +x/y/g")
	if diff := f.diff("x/y/f"); !strings.Contains(diff, "+s\n") {
		t.Fatal(diff)
	}
	sameTree(t, "upper after reading", snapshot(t, f.Upper(), false), upper)
	f.apply("x/y/f")
	f.wantPending("-old -old/f +ro/n +x/y/g")
	f.apply()
	f.wantPending("")
	sameTree(t, "after apply", snapshot(t, f.ws, false), snapshot(t, direct, false))
}

func TestHeldBack(t *testing.T) {
	f := setup(t, "mkdir -p old/.vscode; touch old/.vscode/tasks old/x")
	f.job("rm -r old; mkdir .vscode; echo s | tee .vscode/tasks tool; chmod 6755 tool; mkfifo pipe; truncate -s 1T sparse")
	must(t, unix.Mknod(f.Upper()+"/socket", unix.S_IFSOCK|0o600, 0))
	want := "+.vscode +.vscode/tasks -old -old/.vscode -old/.vscode/tasks +socket"
	if unix.Mknod(f.Upper()+"/zdev", unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))) == nil {
		want += " +zdev"
	}
	if diff := f.diff(); !strings.Contains(diff, "over 32 MiB: sparse") || !strings.Contains(diff, "mode 6755: tool") {
		t.Fatal(diff)
	}
	f.job("truncate -s 64M sparse")
	res, err := f.Apply(Options{Protected: func(p string) bool { return strings.HasSuffix(p, ".vscode") }})
	must(t, err)
	equal(t, summary(res.Held), want)
	equal(t, strings.Join(res.Stripped, " "), "tool")
	equal(t, f.onHost("ls -A . old; stat -c %a tool; stat -c '%s %b' sparse"), ".:\nold\npipe\nsparse\ntool\n\nold:\n.vscode\n755\n67108864 0\n")
	f.wantPending(want)
}

func TestNestedRepositories(t *testing.T) {
	testenv.Program(t, "git")
	t.Parallel()
	f := setup(t, "git init -q; echo 1 > f; git add f; git commit -qm one")
	f.job(`echo 2 > f; git commit -qam two
		for r in good bad; do git init -q $r; echo 1 > $r/f; git -C $r add f; git -C $r commit -qm one; done
		git -C good remote add origin https://example.invalid/r; git -C good branch hooks/config
		git -C bad config core.fsmonitor ./monitor; echo true > bad/.git/hooks/pre-commit; echo ../x > bad/.git/commondir
		git init -q --bare bare; git -C bare config alias.x '!true'; rm -r bare/hooks; ln -s ../good bare/hooks
		mkdir file link later; echo 'gitdir: ../bare' > file/.git; ln -s ../bare link/.git; cp bare/config later`)
	equal(t, shell(t, f.patched(), "cat f good/f"), "2\n1\n")
	equal(t, summary(f.apply().Held), "+bad/.git/commondir +bad/.git/config +bad/.git/hooks/pre-commit +bare/config +bare/hooks +file/.git +link/.git")
	equal(t, f.onHost("git log --format=%s; git -C bad log --format=%s; git -C bad status -s; git -C good remote; git -C good fsck"), "two\none\none\norigin\n")
	f.job("mkdir later/{objects,refs}; cp bare/HEAD later")
	equal(t, summary(f.apply("later").Held), "+later/HEAD +later/objects +later/refs")
	f.job("rm -rf good")
	equal(t, summary(f.apply("good").Held), "")
}

func TestRenamingAHostDirectory(t *testing.T) {
	testenv.Program(t, "git")
	f := setup(t, "git init -q; mkdir d; echo 1 > d/f; git add d; git commit -qm one")
	out := f.job("git mv d e 2>&1 || :; mv d e; git add -A; git status -s")
	if !strings.Contains(out, "cross-device") || !strings.HasSuffix(out, "R  d/f -> e/f\n") {
		t.Fatal(out)
	}
	f.apply()
	equal(t, f.onHost("git status -s"), "R  d/f -> e/f\n")
}

func TestAnAgentsSettingsLandOnlyByName(t *testing.T) {
	f := setup(t, "mkdir sub")
	f.job("mkdir sub/.claude; echo {} > sub/.claude/settings.json; echo 1 > sub/file")
	equal(t, summary(f.apply().Held), "+sub/.claude/settings.json")
	res, err := f.Apply(Options{Paths: []string{"sub/.claude"}})
	if err != nil || len(res.Held) > 0 {
		t.Fatal(res, err)
	}
	equal(t, f.onHost("cat sub/.claude/settings.json"), "{}\n")
}

// child is a process to be killed: one that applies, or one that holds a lease.
func child(role, state, ws string) error {
	a, err := Open(state, ws)
	if err != nil {
		return err
	}
	if role == "apply" {
		fmt.Println()
		_, err = a.Apply(Options{})
		return err
	}
	if _, err = a.BeginAs(context.Background(), nil, nil); err == nil {
		fmt.Println()
		_, err = io.Copy(io.Discard, os.Stdin)
	}
	return errors.Join(err, a.Close())
}

func (f *fixture) start(role string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", f.state, f.ws)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CHANGES_TEST_ROLE="+role), os.Stderr
	_, err := cmd.StdinPipe()
	must(f.t, err)
	out, err := cmd.StdoutPipe()
	must(f.t, errors.Join(err, cmd.Start()))
	_, err = bufio.NewReader(out).ReadByte()
	must(f.t, err)
	return cmd
}

func TestKilledDuringApply(t *testing.T) {
	t.Parallel()
	const start = "mkdir -p {1..12}/{d,gone,ro,again}; echo 1 | tee {1..12}/{f,t,d/f,gone/f,ro/f,again/f} >/dev/null; chmod 555 */ro"
	const script = `chmod u+w */ro; rm -r */{t,d,gone,again}; mkdir -p {1..12}/{t,again,new/closed}
		echo 2 | tee -a {1..12}/{f,d,t/f,ro/n,again/n,new/closed/f} >/dev/null; chmod 555 */ro; chmod 0 */new/closed`
	for round := range max(*seeds/4, 1) {
		f, direct := setup(t, start), scratch(t)+"/direct"
		f.onHost("cp -a . " + direct)
		shell(t, direct, script)
		f.job(script)
		must(t, f.Close())
		// Ever later kills fall in every phase, recovery included, until one run gets through.
		kills := 0
		for delay := time.Duration(round) * 137 * time.Microsecond; ; delay += delay/6 + 300*time.Microsecond {
			cmd := f.start("apply")
			time.Sleep(delay)
			_ = cmd.Process.Kill()
			if cmd.Wait() == nil {
				break
			}
			if kills++; cmd.ProcessState.Exited() {
				t.Fatalf("apply failed after %d kills", kills-1)
			}
		}
		t.Logf("%d kills", kills)
		sameTree(t, "after the kills", snapshot(t, f.ws, false), snapshot(t, direct, false))
		f.Area = f.another()
		f.wantPending("")
	}
}

func TestKilledDuringJob(t *testing.T) {
	f := setup(t, "echo 1 | tee f g")
	server := f.start("lease")
	run(t, f.overlay("sed -i s/1/s/ f g"))
	must(t, server.Process.Kill())
	_ = server.Wait()
	f.onHost("sed -i s/1/h/ f")
	f.job("true")
	f.wantPending("~f! ~g")
}
