package undo

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bulkhead/internal/testenv"
)

const seedTree = `mkdir -p a/a a/b b/a empty; seq 5 > a/a/a; seq 9 > a/b/b; echo x > b/b; echo y > 'c d'; ln -s a/a b/a/a; ln b/b a/b/a; chmod 755 b/b`

// randomScript works on few names, so that its steps meet each other.
func randomScript(r *rand.Rand, steps int, watched bool) string {
	name := func() string {
		var parts []string
		for range 1 + r.IntN(3) {
			parts = append(parts, []string{"a", "a", "b", "b", `c\ d`, `$'\xff\n'`, "-"}[r.IntN(7)])
		}
		return "./" + strings.Join(parts, "/")
	}
	forms := []string{
		"echo N > P", "echo N >> P", ": > P", "seq N > P", "mkdir -p P", "rm -rf P", "rm -rf P", "mv -T P Q", "mv -T P Q", "cp -aT P Q",
		"chmod M P", "chmod M P", "chmod -R M P", "ln -s Q P", "rm -rf P; mkdir P", "rm -rf P; echo N > P", "rm -rf P; ln -s a P",
		"rm -rf P; mkfifo P.pipe", "mv -T P swap && mv -T Q P; mv -T swap Q", "mkdir -p P/a; echo N > P/a/b; chmod M P/a P",
		"cp -p P ref && echo N | dd of=P conv=notrunc status=none && touch -r ref P; rm -f ref",
	}
	if !watched { // a watcher cannot see a write through a hard link that is made and removed within one job
		forms = append(forms, "ln P Q")
	}
	var script strings.Builder
	for range steps {
		mode := []string{"755", "644", "600", "700", "555", "000", "300", "2775"}[r.IntN(8)]
		step := strings.NewReplacer("P", name(), "Q", name(), "N", fmt.Sprint(r.IntN(99)), "M", mode).Replace(forms[r.IntN(len(forms))])
		fmt.Fprintf(&script, "{ %s; } 2>/dev/null || :\n", step)
	}
	return script.String()
}

func TestRandomChangesComeBack(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(uint64(seed), 1))
			f := setup(t, seedTree)
			if seed%2 == 1 {
				f.watched()
			}
			var trees []map[string]string
			var ids []string
			for i := range 3 {
				script := fmt.Sprintf("touch marker%d\n%s", i, randomScript(r, 20, f.options.Watcher != nil))
				t.Log(script)
				trees = append(trees, f.snapshot())
				ids = append(ids, f.job(script))
			}
			last := f.snapshot()
			equal(t, f.undo(Selection{}).Left, "[]")
			f.wantTree(trees[2])
			f.undo(Selection{})
			f.wantTree(last)
			all := f.undo(Selection{Job: ids[0], Since: true})
			f.wantTree(trees[0])
			f.undo(Selection{Job: all.ID})
			f.wantTree(last)
			for i := 2; i >= 0; i-- {
				f.undo(Selection{Job: ids[i]})
				f.wantTree(trees[i])
			}
		})
	}
}

// killAfter runs a part of the store in another process, and kills it once a condition holds.
func (f *fixture) killAfter(role string, ready func() bool) {
	cmd := exec.Command("/proc/self/exe", f.options.Dir, f.ws)
	cmd.Env, cmd.Stderr = append(os.Environ(), "UNDO_TEST_ROLE="+role), os.Stderr
	out, err := cmd.StdoutPipe()
	must(f.t, err)
	must(f.t, cmd.Start())
	_, err = bufio.NewReader(out).ReadByte()
	must(f.t, err)
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for !ready() && len(exited) == 0 {
		time.Sleep(50 * time.Microsecond)
	}
	_ = cmd.Process.Kill()
	<-exited
}

const manyFiles = `mkdir -p {10..39}/{d,ro,gone}; for f in {10..39}/{f,t,d/f,ro/f,gone/f}; do echo $f > $f; done; chmod 555 */ro`

func TestKilledDuringUndo(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const damage = `chmod u+w */ro; rm -r */{t,d,gone}; mkdir {10..39}/t; echo 2 | tee {10..39}/{f,d,t/f,ro/f,ro/n} >/dev/null; chmod 555 */ro`
	for _, sign := range []string{"30/gone", "12/d/f", "25/gone/f"} {
		f := setup(t, manyFiles)
		before := f.snapshot()
		f.job(damage)
		f.killAfter("undo", func() bool { _, err := os.Lstat(filepath.Join(f.ws, sign)); return err == nil })
		f.killAfter("undo", func() bool { _, err := os.Lstat(f.ws + "/35/gone"); return err == nil })
		f.undo(Selection{Job: "job1"})
		f.wantTree(before)
	}
}

func TestKilledDuringCheckpoint(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	f := setup(t, manyFiles)
	for round := range 3 {
		f.sh(fmt.Sprintf("for i in 1 2 3; do head -c 2M /dev/urandom > big%d$i; done", round))
		size := func() int64 {
			info, err := os.Stat(f.path("content"))
			if err != nil {
				return 0
			}
			return info.Size()
		}
		start := size()
		f.killAfter("checkpoint", func() bool { return size() > start+int64(round)<<21 })
		before := f.snapshot()
		f.job("chmod -R u+w .; rm -r ./*")
		f.undo(Selection{})
		f.wantTree(before)
	}
}

func TestKilledDuringTheJob(t *testing.T) {
	f := setup(t, seedTree)
	before := f.snapshot()
	f.beginJob("rm")
	f.sh("rm -r a")
	f.reopen()
	result := f.undo(Selection{})
	f.wantTree(before)
	equal(t, result.Notes, "[the end of job job1 was not seen, so edits made after it may count as its own]")
}

func TestTornFilesLoseOnlyTheirEnds(t *testing.T) {
	f := setup(t, seedTree)
	before := f.snapshot()
	f.job("rm -r a")
	for _, name := range []string{"index", "history", "content"} {
		f.sh("printf '\\50\\0\\0\\0torn' >> " + f.path(name))
	}
	f.job("rm -r b")
	f.undo(Selection{Job: "job1", Since: true})
	f.wantTree(before)

	// A power cut can take content that the index counts on. It is then stored again.
	f.sh("truncate -s 0 " + f.path("content"))
	f.reopen()
	f.job("rm -r a")
	f.undo(Selection{})
	f.wantTree(before)
}

func TestFullDisk(t *testing.T) {
	disk := testenv.SmallDisk(t, "8m")
	if disk == "" {
		return
	}
	f := &fixture{t: t, ws: disk + "/ws", options: Options{Dir: disk + "/checkpoints", Workspace: disk + "/ws"}}
	must(t, os.Mkdir(f.ws, 0o755))
	f.sh(seedTree + "; head -c 2M /dev/urandom > big")
	f.reopen()
	before := f.snapshot()
	id := f.beginJob("rm")
	f.sh("rm -r a b big")
	testenv.FillDisk(t, disk+"/filler")
	_, _ = f.End(t.Context(), id) // it may fit in the last blocks of the store's files
	if _, err := f.try(Selection{}); err == nil {
		t.Fatal("2 MiB were restored to a full disk")
	}
	must(t, os.Truncate(disk+"/filler", 1<<20))
	f.reopen()
	f.undo(Selection{})
	f.wantTree(before)

	// What does not fit is counted, and the rest is still kept.
	f.sh("head -c 2M /dev/urandom > second; echo new > small")
	lacking, err := f.Begin(t.Context(), Job{ID: "full", Origin: Run})
	must(t, err)
	equal(t, lacking, "1")
	f.sh("rm second small")
	f.endJob("full")
	equal(t, f.undo(Selection{}).Left, "[{second not kept: there was no room for it}]")
	equal(t, f.sh("cat small"), "new\n")
}

func TestIgnoreRulesAgreeWithGit(t *testing.T) {
	testenv.Program(t, "git")
	f := setup(t, "git init -q; mkdir -p {a,b,ab}/{a,b,ab}/{a,b}")
	dirs := strings.Fields(f.sh("find a b ab -type d"))
	pieces := []string{"a", "b", "ab", "*", "a*", "?", "[!a]", "**"}
	for seed := range *seeds * 4 {
		r := rand.New(rand.NewPCG(uint64(seed), 3))
		for _, file := range []string{".gitignore", "a/.gitignore", ".git/info/exclude"} {
			text := "# a\r\n"
			for range r.IntN(3) {
				var parts []string
				for range 1 + r.IntN(3) {
					parts = append(parts, pieces[r.IntN(len(pieces))])
				}
				text += []string{"", "", "/", "!"}[r.IntN(4)] + strings.Join(parts, "/") + []string{"\n", "/\n", " \r\n"}[r.IntN(3)]
			}
			must(t, os.WriteFile(filepath.Join(f.ws, file), []byte(text), 0o644))
		}
		w, err := openWorkspace(f.ws)
		must(t, err)
		rules, ours := ignorer{workspace: w}, ""
		for _, dir := range dirs {
			for above := dir; above != "."; above = filepath.Dir(above) {
				if rules.ignores(above, true) {
					ours += dir + "\n"
					break
				}
			}
		}
		w.close()
		if theirs := f.sh("git check-ignore " + strings.Join(dirs, " ") + " || :"); ours != theirs {
			t.Fatalf("seed %d: we ignore %q and git %q\n%s", seed, ours, theirs, f.sh("tail .gitignore a/.gitignore .git/info/exclude"))
		}
	}
}

func FuzzIgnore(f *testing.F) {
	f.Add("**/a/**\n![!b]\\ \n/\n//", "a/b")
	f.Fuzz(func(_ *testing.T, text, name string) { ignoredBy(parseIgnore(text, "/w"), "/w/"+name, true) })
}

func FuzzFrames(f *testing.F) {
	var x index
	x.set("a", entry{mode: 0o644})
	f.Add(x.whole()[frameHeader:])
	f.Add(encodeStep(1, []change{{path: "a"}})[frameHeader:])
	f.Fuzz(func(_ *testing.T, payload []byte) {
		for _, kind := range []byte{wholeIndex, indexEdits, stepFrame} {
			frame := finishFrame(append(startFrame(kind, 0), payload...))
			_, _ = new(index).replay(frame)
			_, _ = decodeStep(frame)
		}
	})
}
