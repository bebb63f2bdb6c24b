package changes

import (
	"bytes"
	"crypto/sha256"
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

	"bulkhead/internal/testenv"
)

// TestMain lets a test run part of itself in a process that it can kill.
func TestMain(m *testing.M) {
	syscall.Umask(0o022)
	if role := os.Getenv("CHANGES_TEST_ROLE"); role != "" {
		if err := child(role, os.Args[1], os.Args[2]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// TestUnprivileged repeats the tests as a user whom modes really stop.
func TestUnprivileged(t *testing.T) {
	testenv.Slow(t)
	if os.Geteuid() != 0 {
		if _, err := os.ReadDir(closedDir(t)); err == nil {
			t.Fatal("this user can read a directory of mode 000, so the other tests show less than they claim")
		}
		return
	}
	t.Parallel()
	dir, err := os.MkdirTemp("", "changes-")
	must(t, err)
	defer os.RemoveAll(dir)
	self, err := os.ReadFile("/proc/self/exe")
	must(t, err)
	must(t, os.WriteFile(dir+"/test", self, 0o755))
	must(t, os.Chown(dir, 65534, 65534))
	cmd := exec.Command(dir+"/test", "-test.timeout=5m", fmt.Sprint("-seeds=", *seeds))
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "TMPDIR="+dir, "HOME="+dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func closedDir(t *testing.T) string {
	dir := scratch(t) + "/closed"
	must(t, os.Mkdir(dir, 0))
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func scratch(t testing.TB) string {
	dir := t.TempDir()
	t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+rwx", dir).Run() })
	return dir
}

func run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test", "EMAIL=test@example.invalid",
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%.2000s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

func shell(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir = dir
	return run(t, cmd)
}

func confined(t testing.TB, dir, script string, mount ...string) *exec.Cmd {
	args := append([]string{"--unshare-user", "--unshare-pid", "--die-with-parent", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev"}, mount...)
	return exec.Command(testenv.Program(t, "bwrap"), append(args, dir, "--chdir", dir, "bash", "-ec", script)...)
}

type fixture struct {
	*Area
	t         testing.TB
	state, ws string
}

func setup(t testing.TB, script string) *fixture {
	t.Helper()
	dir := scratch(t)
	f := &fixture{t: t, state: dir + "/state", ws: dir + "/ws"}
	must(t, os.Mkdir(f.ws, 0o755))
	f.onHost(script)
	f.Area = f.another()
	return f
}

// another opens the area as a second process would: the locks belong to descriptors.
func (f *fixture) another() *Area {
	a, err := Open(f.state, f.ws)
	must(f.t, err)
	f.t.Cleanup(func() { a.Close() })
	return a
}

func (f *fixture) onHost(script string) string { f.t.Helper(); return shell(f.t, f.ws, script) }

func (f *fixture) overlay(script string) *exec.Cmd {
	return confined(f.t, f.ws, script, "--overlay-src", f.ws, "--overlay", f.Upper(), f.Work())
}

func (f *fixture) begin() *Lease {
	f.t.Helper()
	lease, err := f.BeginAs(f.t.Context(), nil, nil)
	must(f.t, err)
	return lease
}

func (f *fixture) job(script string) string {
	f.t.Helper()
	defer f.begin().End()
	return run(f.t, f.overlay(script))
}

func (f *fixture) apply(paths ...string) Result {
	f.t.Helper()
	res, err := f.Apply(Options{Paths: paths})
	must(f.t, err)
	return res
}

func (f *fixture) diff(paths ...string) string {
	f.t.Helper()
	var b strings.Builder
	must(f.t, f.Diff(&b, paths...))
	return b.String()
}

func (f *fixture) wantPending(want string, paths ...string) {
	f.t.Helper()
	list, err := f.List(paths...)
	must(f.t, err)
	equal(f.t, summary(list), want)
}

// summary writes +created, ~modified and -deleted, with ! after a conflict.
func summary(list []Change) string {
	var words []string
	for _, c := range list {
		words = append(words, map[Kind]string{Created: "+", Modified: "~", Deleted: "-"}[c.Kind]+c.Path+map[bool]string{true: "!"}[c.Conflict])
	}
	return strings.Join(words, " ")
}

func equal(t testing.TB, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got  %q\nwant %q", got, want)
	}
}

// snapshot describes every entry below dir, or with asGit only what git tracks of it.
func snapshot(t testing.TB, dir string, asGit bool) map[string]string {
	t.Helper()
	tree := map[string]string{}
	var visit func(p string)
	visit = func(p string) {
		full := filepath.Join(dir, p)
		info, err := os.Lstat(full)
		must(t, err)
		mode := info.Mode()
		if mode&0o500 != 0o500 && mode.IsDir() || mode&0o400 == 0 {
			must(t, os.Chmod(full, mode|0o500))
			defer func() { must(t, os.Chmod(full, mode)) }()
		}
		var data []byte
		switch mode.Type() {
		case fs.ModeDir:
			entries, err := os.ReadDir(full)
			must(t, err)
			for _, e := range entries {
				visit(filepath.Join(p, e.Name()))
			}
		case fs.ModeSymlink:
			target, err := os.Readlink(full)
			must(t, err)
			data = []byte(target)
		case 0:
			data, err = os.ReadFile(full)
			must(t, err)
		}
		if !asGit {
			tree[p] = fmt.Sprintf("%v %.6x", mode, sha256.Sum256(data))
		} else if mode&(fs.ModeDir|fs.ModeNamedPipe) == 0 {
			tree[p] = fmt.Sprintf("%v %.6x", mode&(fs.ModeType|0o100), sha256.Sum256(data))
		}
	}
	visit(".")
	return tree
}

func sameTree(t testing.TB, what string, got, want map[string]string) {
	t.Helper()
	for _, p := range slices.Concat(slices.Collect(maps.Keys(got)), slices.Collect(maps.Keys(want))) {
		if got[p] != want[p] {
			t.Fatalf("%s: %q is %q, want %q", what, p, got[p], want[p])
		}
	}
}

// patched returns a copy of the workspace to which git has applied the diff. The copy has no empty directories:
// a patch cannot remove one, and git will not put a file in place of a directory that holds one.
func (f *fixture) patched() string {
	f.t.Helper()
	dir := scratch(f.t)
	must(f.t, os.WriteFile(dir+"/patch", []byte(f.diff()), 0o600))
	testenv.Program(f.t, "git")
	shell(f.t, dir, "cp -a "+f.ws+" copy; cd copy; find . -mindepth 1 -type d -empty -delete; git apply --allow-empty --whitespace=nowarn ../patch")
	return dir + "/copy"
}
