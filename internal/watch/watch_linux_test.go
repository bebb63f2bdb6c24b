package watch

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var roomy = Limits{Watches: 100, Names: 1000, JournalBytes: maxJournalBytes}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t testing.TB, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Fatalf("got  %v\nwant %s", got, want)
	}
}

func shell(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func watching(t testing.TB, dir string, limits Limits) *Tree {
	tree, err := OpenWithin(dir, limits)
	must(t, err)
	t.Cleanup(func() { _ = tree.Close() })
	must(t, tree.Ready(t.Context()))
	return tree
}

// since writes +created, ~modified and -deleted, and then the reasons why there may be more.
func since(tree *Tree, from Mark) string {
	changes, words := tree.Between(from, tree.Mark())
	var list []string
	for _, c := range changes {
		sign := "~"
		if !c.Before {
			sign = "+"
		} else if !c.After {
			sign = "-"
		}
		list = append(list, sign+c.Path)
	}
	return strings.Join(append(list, words...), " ")
}

func observe(t testing.TB, tree *Tree, dir, script string) string {
	from := tree.Mark()
	shell(t, dir, script)
	return since(tree, from)
}

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Fatalf("got %q, want %q in it", got, want)
	}
}

// nextTick returns once no earlier change can have the time of a later one.
func nextTick() {
	for start := time.Now().UnixNano(); FileClock() <= start; {
		time.Sleep(time.Millisecond)
	}
}

func TestBetween(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir -p ws/d/s out; touch ws/{f,g,d/s/f} out/f")
	tree := watching(t, dir+"/ws", roomy)
	for _, step := range [][2]string{
		{"cat f; ls -R", ""},
		{"echo 1 > f", "~f"},
		{"echo 2 > f", "~f"},
		{"mkdir t; touch t/f; rm -r t", ""},
		{"echo 1 > tmp; mv tmp f; mv g h", "~f -g +h"},
		{"mkdir -p n/s; touch n/s/f", "+n +n/s +n/s/f"},
		{"mv d e; chmod 600 h", "-d -d/s -d/s/f +e +e/s +e/s/f ~h"},
		{"echo 1 > e/s/f", "~e/s/f"},
		{"ln -s ../out link; touch link/g; mv n ../out", "+link -n -n/s -n/s/f"},
		{"touch ../out/n/s/g link/h", ""},
	} {
		equal(t, step[0]+": "+observe(t, tree, dir+"/ws", step[0]), step[0]+": "+step[1])
	}
	from := tree.Mark()
	must(t, unix.Renameat2(unix.AT_FDCWD, dir+"/ws/f", unix.AT_FDCWD, dir+"/ws/h", unix.RENAME_EXCHANGE))
	equal(t, since(tree, from), "~f ~h")
}

func TestBetweenAdmitsGaps(t *testing.T) {
	dir := t.TempDir()
	tree := watching(t, dir, Limits{Watches: 3, Names: 1000, JournalBytes: 1000})
	contains(t, observe(t, tree, dir, "mkdir a b c"), "max_user_watches")
	contains(t, observe(t, tree, dir, "rmdir a b c"), "max_user_watches")
	contains(t, observe(t, tree, dir, "touch {1..100}"), "no longer kept")
	equal(t, observe(t, tree, dir, "rm 1"), "-1")
	contains(t, since(tree, Mark{}), "not yet fully watched")
}

func TestRecoversFromOverflow(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "touch 0 1")
	tree := watching(t, dir, roomy)
	queue, err := strconv.Atoi(strings.TrimSpace(shell(t, dir, "cat /proc/sys/fs/inotify/max_queued_events")))
	must(t, err)
	from := tree.Mark()
	tree.mu.Lock()
	for i := range queue + 1 {
		err = os.Chmod(fmt.Sprint(dir, "/", i%2), 0o600)
	}
	lost := os.Mkdir(dir+"/unseen", 0o755)
	tree.mu.Unlock()
	must(t, err)
	must(t, lost)
	contains(t, since(tree, from), "dropped")
	must(t, tree.Ready(t.Context()))
	equal(t, tree.Touched(from).Unwatched, "[.]")
	equal(t, observe(t, tree, dir, "touch unseen/f"), "+unseen/f")
}

func TestTouched(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir -p a/b/c; touch f")
	tree := watching(t, dir, Limits{Watches: 2, Names: 1000, JournalBytes: 1000})
	changed, cancel := tree.Subscribe()
	defer cancel()
	first := tree.Touched(Mark{})
	equal(t, first.Unwatched, "[.]")
	shell(t, dir, "touch brief a/g a/b/c/unseen; rm brief; echo 1 > f; echo 2 > f; chmod 700 .")
	<-changed
	second := tree.Touched(first.Now)
	equal(t, fmt.Sprint(second.Paths, second.Unwatched), "[. a/g brief f] [a/b]")
	equal(t, tree.Touched(second.Now).Paths, "[]")
}

func TestFind(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir -p a/.git b; touch b/other")
	tree := watching(t, dir, roomy)
	shell(t, dir, "touch b/.git")
	equal(t, fmt.Sprint(tree.Find(func(name string, _ bool) bool { return name == ".git" })), "[a/.git b/.git] true")
}

func TestFilesPastTheLimitOfNamesAreStillSeen(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "touch {1..9}; mkdir d")
	tree := watching(t, dir, Limits{Watches: 10, Names: 3, JournalBytes: 1 << 20})
	from := tree.Mark()
	equal(t, tree.QuietSince(t.Context(), from), "true")
	shell(t, dir, "rm {1..4}; touch {5..9} d/f")
	touched := tree.Touched(from)
	equal(t, fmt.Sprint(touched.Paths, touched.Unwatched), "[1 2 3 4 5 6 7 8 9 d/f] []")
}

func TestQuietSincePollsWhatHasNoWatch(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir -p a/b/c")
	tree := watching(t, dir, Limits{Watches: 1, Names: 1000, JournalBytes: 1 << 20})
	for _, script := range []string{"touch a/b/c/f", "mkdir -p a/b/n/m", "touch a/b/n/m/f", "mv a/b a/moved", "rm a/moved/n/m/f"} {
		nextTick()
		from := tree.Mark()
		equal(t, tree.QuietSince(t.Context(), from), "true")
		shell(t, dir, script)
		equal(t, fmt.Sprint(script, tree.QuietSince(t.Context(), from)), script+"false")
	}
}

func TestQuietSinceAMarkFromDuringTheWalk(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir -p a/b")
	tree := watching(t, dir, roomy)
	for script, want := range map[string]string{"true": "true", "touch a/b/f": "false"} {
		nextTick()
		tree.mu.Lock()
		tree.restart()
		early := tree.mark()
		shell(t, dir, script)
		tree.mu.Unlock()
		equal(t, tree.QuietSince(t.Context(), early), want)
	}
}

func TestNames(t *testing.T) {
	for interest, seesRemoval := range map[Interest]string{Arrivals: "false", ArrivalsAndRemovals: "true"} {
		dir := t.TempDir()
		names := NewNames(interest, func() { time.Sleep(time.Millisecond) })
		equal(t, fmt.Sprint(names.Add(dir, "*.json"), names.Add(dir+"/absent", "*")), "true false")
		for _, step := range [][2]string{{"touch other", "false"}, {"mv other a.json", "true"}, {"true", "false"}, {"rm a.json", seesRemoval}} {
			shell(t, dir, step[0])
			equal(t, fmt.Sprint(step[0], names.Changed()), step[0]+step[1])
		}
		names.Close()
	}
}

func BenchmarkMark(b *testing.B) {
	tree := watching(b, b.TempDir(), roomy)
	for b.Loop() {
		tree.Mark()
	}
}
