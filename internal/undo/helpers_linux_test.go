package undo

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"bulkhead/internal/changes"
	"bulkhead/internal/testenv"
	"bulkhead/internal/watch"
)

var seeds = flag.Int("seeds", 6, "how many random cases each property gets")

// TestMain lets a test run part of itself in a process that it can kill.
func TestMain(m *testing.M) {
	syscall.Umask(0o022)
	if role := os.Getenv("UNDO_TEST_ROLE"); role != "" {
		if err := child(role, os.Args[1], os.Args[2]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func child(role, dir, workspace string) error {
	s, err := Open(Options{Dir: dir, Workspace: workspace})
	if err != nil {
		return err
	}
	defer s.Close()
	fmt.Println()
	if role == "undo" {
		_, err = s.Undo(context.Background(), Request{Selection: Selection{Job: "job1"}, ID: fmt.Sprint("u", os.Getpid()), Origin: Person})
		return err
	}
	return s.Prepare(context.Background())
}

// TestUnprivileged repeats the tests as a user whom modes really stop.
func TestUnprivileged(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	testenv.Slow(t)
	t.Parallel()
	dir, err := os.MkdirTemp("", "undo-")
	must(t, err)
	defer os.RemoveAll(dir)
	self, err := os.ReadFile("/proc/self/exe")
	must(t, err)
	syscall.ForkLock.RLock() // a process that is forked meanwhile would hold the file open, and then it cannot be run
	err = os.WriteFile(dir+"/test", self, 0o755)
	syscall.ForkLock.RUnlock()
	must(t, err)
	must(t, os.Chown(dir, 65534, 65534))
	cmd := exec.Command(dir+"/test", "-test.timeout=5m", "-test.run=Random|Killed|Link|Closed", fmt.Sprint("-seeds=", *seeds))
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "TMPDIR="+dir, "HOME="+dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t testing.TB, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Fatalf("got  %q\nwant %q", fmt.Sprint(got), want)
	}
}

type fixture struct {
	*Store
	t       testing.TB
	options Options
	ws      string
	count   int
}

func scratch(t testing.TB) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+rwx", dir).Run() })
	return dir
}

// setup makes a workspace, and opens its store as a one-shot command would.
func setup(t testing.TB, script string) *fixture {
	t.Helper()
	dir := scratch(t)
	f := &fixture{t: t, ws: dir + "/ws", options: Options{Dir: dir + "/checkpoints", Workspace: dir + "/ws"}}
	must(t, os.Mkdir(f.ws, 0o755))
	f.sh(script)
	f.reopen()
	return f
}

func (f *fixture) another() *Store {
	s, err := Open(f.options)
	must(f.t, err)
	f.t.Cleanup(func() { _ = s.Close() })
	return s
}

// reopen stands for the end of one process and the start of the next.
func (f *fixture) reopen() {
	if f.Store != nil {
		must(f.t, f.Close())
	}
	f.Store = f.another()
}

// watched makes the fixture a server's.
func (f *fixture) watched() *fixture {
	tree, err := watch.Open(f.ws)
	must(f.t, err)
	f.t.Cleanup(func() { _ = tree.Close() })
	must(f.t, tree.Ready(f.t.Context()))
	f.options.Watcher = tree
	f.reopen()
	return f
}

// bothWays runs a test without a watcher and with one.
func bothWays(t *testing.T, script string, test func(t *testing.T, f *fixture)) {
	t.Parallel()
	t.Run("run", func(t *testing.T) { test(t, setup(t, script)) })
	t.Run("serve", func(t *testing.T) { test(t, setup(t, script).watched()) })
}

func (f *fixture) sh(script string) string {
	f.t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir = f.ws
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test", "EMAIL=test@example.invalid",
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		f.t.Fatalf("%.2000s: %v\n%s", script, err, out)
	}
	return string(out)
}

func (f *fixture) beginJob(command string) string {
	f.t.Helper()
	f.count++
	id := fmt.Sprint("job", f.count)
	_, err := f.Begin(f.t.Context(), Job{ID: id, Command: command, Origin: Run})
	must(f.t, err)
	return id
}

func (f *fixture) endJob(id string) (deleted int) {
	f.t.Helper()
	losses, err := f.End(f.t.Context(), id)
	must(f.t, err)
	return losses.Deleted
}

func (f *fixture) job(script string) (id string) {
	f.t.Helper()
	id = f.beginJob(script)
	f.sh(script)
	f.endJob(id)
	if f.options.Watcher == nil {
		f.reopen()
	}
	return id
}

func (f *fixture) try(selection Selection) (Result, error) {
	f.count++
	return f.Undo(f.t.Context(), Request{Selection: selection, ID: fmt.Sprint("undo", f.count), Origin: Person})
}

func (f *fixture) undo(selection Selection) Result {
	f.t.Helper()
	result, err := f.try(selection)
	must(f.t, err)
	return result
}

func (f *fixture) wantConflict(selection Selection, paths string) {
	f.t.Helper()
	before := f.snapshot()
	_, err := f.try(selection)
	conflict, ok := errors.AsType[*ConflictError](err)
	if !ok {
		f.t.Fatalf("got %v, want a conflict", err)
	}
	equal(f.t, strings.Join(conflict.Paths, " "), paths)
	f.wantTree(before)
}

// summary writes +created, ~modified and -deleted.
func summary(list []changes.Change) string {
	var words []string
	for _, c := range list {
		words = append(words, map[changes.Kind]string{changes.Created: "+", changes.Modified: "~", changes.Deleted: "-"}[c.Kind]+c.Path)
	}
	return strings.Join(words, " ")
}

// listed describes each job, newest first.
func (f *fixture) listed() string {
	f.t.Helper()
	list, _, err := f.List(f.t.Context(), 100)
	must(f.t, err)
	var lines []string
	for _, job := range list {
		if job.Origin == Between {
			job.ID = "between"
		}
		lines = append(lines, job.ID+": "+summary(job.Changes))
	}
	return strings.Join(lines, "; ")
}

// snapshot describes every entry of the workspace.
func (f *fixture) snapshot() map[string]string {
	f.t.Helper()
	tree := map[string]string{}
	var visit func(p string)
	visit = func(p string) {
		full := filepath.Join(f.ws, p)
		info, err := os.Lstat(full)
		must(f.t, err)
		mode := info.Mode()
		if os.Geteuid() != 0 && (mode&0o500 != 0o500 && mode.IsDir() || mode&0o400 == 0) {
			must(f.t, os.Chmod(full, mode|0o500))
			defer func() { must(f.t, os.Chmod(full, mode)) }()
		}
		var data []byte
		switch mode.Type() {
		case fs.ModeDir:
			entries, err := os.ReadDir(full)
			must(f.t, err)
			for _, e := range entries {
				visit(filepath.Join(p, e.Name()))
			}
		case fs.ModeSymlink:
			target, err := os.Readlink(full)
			must(f.t, err)
			data = []byte(target)
		case 0:
			data, err = os.ReadFile(full)
			must(f.t, err)
		}
		tree[p] = fmt.Sprintf("%v %.6x", mode, sha256.Sum256(data))
	}
	visit(".")
	return tree
}

func (f *fixture) wantTree(want map[string]string) {
	f.t.Helper()
	got := f.snapshot()
	for _, p := range slices.Concat(slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want))) {
		if got[p] != want[p] {
			f.t.Fatalf("%q is %q, want %q", p, got[p], want[p])
		}
	}
}
