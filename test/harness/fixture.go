// Package harness drives the built binary as a user would, in scratch folders.
package harness

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/testenv"
)

// Patience bounds every wait. It is no measure of speed, and allows for a machine under emulation.
// BULKHEAD_TEST_PATIENCE shortens it, for a quicker look at a test that hangs.
var Patience = patience()

func patience() time.Duration {
	if d, err := time.ParseDuration(os.Getenv("BULKHEAD_TEST_PATIENCE")); err == nil {
		return d
	}
	return 3 * time.Minute
}

// Nobody is the user that unprivileged tests run as, when the suite itself runs as root.
const Nobody = 65534

var built string

// Main is the TestMain of a package that uses Binary. It calls each of finally after the tests.
func Main(m *testing.M, finally ...func()) {
	code := m.Run()
	for _, f := range finally {
		f()
	}
	if built != "" {
		_ = os.RemoveAll(built)
	}
	os.Exit(code)
}

var build = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("BULKHEAD_BIN"); path != "" {
		return path, nil
	}
	var err error
	if built, err = os.MkdirTemp("", "bulkhead-bin-"); err != nil {
		return "", err
	}
	path := filepath.Join(built, "bulkhead")
	cmd := exec.Command("go", "build", "-o", path, "bulkhead/cmd/bulkhead")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return path, os.Chmod(built, 0o755)
})

// Binary returns the path of the binary under test: $BULKHEAD_BIN, or else one that it builds.
func Binary(t testing.TB) string {
	t.Helper()
	testenv.Slow(t)
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Fixture is one user's machine: a home, a workspace, and a folder that no policy grants.
type Fixture struct {
	T                              testing.TB
	Root, Home, Workspace, Outside string
	// Env is the whole environment that Bulkhead gets. A later entry overrides an earlier one.
	Env []string
	// Launcher, if set, is a command that Bulkhead is started through.
	Launcher []string

	user *syscall.Credential
}

// New returns a fixture for the user that runs the tests. It is not under /tmp, of which sandboxes have their own.
func New(t testing.TB) *Fixture {
	t.Helper()
	root, err := os.MkdirTemp("/var/tmp", "bulkhead-test-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error { // module caches and overlays close their folders
			if entry != nil && entry.IsDir() {
				_ = os.Chmod(path, 0o700)
			}
			return nil
		})
		_ = os.RemoveAll(root)
	})
	f := &Fixture{T: t, Root: root, Home: root + "/home", Workspace: root + "/project", Outside: root + "/outside"}
	f.Env = []string{"HOME=" + f.Home, "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8", "USER=tester"}
	if options := os.Getenv("GORACE"); options != "" {
		f.Env = append(f.Env, "GORACE="+options)
	}
	f.Must(errors.Join(os.Chmod(root, 0o755), os.Mkdir(f.Home, 0o755), os.Mkdir(f.Workspace, 0o755), os.Mkdir(f.Outside, 0o755)))
	if features := os.Getenv("BULKHEAD_TEST_WITHHOLD"); features != "" {
		f.Withhold(features)
	}
	return f
}

// Unprivileged returns a fixture for a user other than root.
func Unprivileged(t testing.TB) *Fixture {
	t.Helper()
	f := New(t)
	if os.Geteuid() == 0 {
		f.user = &syscall.Credential{Uid: Nobody, Gid: Nobody}
		f.Own()
	}
	return f
}

// EachUser runs test unprivileged, and as root too if the suite runs as root.
func EachUser(t *testing.T, test func(t *testing.T, f *Fixture)) {
	t.Helper()
	t.Run("unprivileged", func(t *testing.T) { test(t, Unprivileged(t)) })
	if os.Geteuid() == 0 {
		t.Run("root", func(t *testing.T) { test(t, New(t)) })
	}
}

// Must fails the test on an error.
func (f *Fixture) Must(err error) {
	f.T.Helper()
	if err != nil {
		f.T.Fatal(err)
	}
}

// Own gives the fixture's user all that the test has made under Root.
func (f *Fixture) Own() {
	f.T.Helper()
	if f.user != nil {
		f.Must(filepath.WalkDir(f.Root, func(path string, _ fs.DirEntry, _ error) error {
			if err := os.Lchown(path, Nobody, Nobody); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		}))
	}
}

// Path takes a relative path from the workspace.
func (f *Fixture) Path(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(f.Workspace, path)
}

// Write makes a file and its folders, and returns its path. One that starts with #! is executable.
func (f *Fixture) Write(path, text string) string {
	f.T.Helper()
	mode := fs.FileMode(0o644)
	if path = f.Path(path); strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	f.Must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), mode)))
	for made := path; f.user != nil && strings.HasPrefix(made, f.Root+"/"); made = filepath.Dir(made) {
		f.Must(os.Lchown(made, Nobody, Nobody))
	}
	return path
}

// Read returns a file's text, or "" if there is no such file.
func (f *Fixture) Read(path string) string {
	text, _ := os.ReadFile(f.Path(path))
	return string(text)
}

// Exists reports whether anything is at path.
func (f *Fixture) Exists(path string) bool {
	_, err := os.Lstat(f.Path(path))
	return err == nil
}

// State is Bulkhead's state directory.
func (f *Fixture) State() string { return f.Home + "/.local/state/bulkhead" }

// Program returns a command that runs any program in the workspace, as the fixture's user and with no terminal.
func (f *Fixture) Program(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = f.Workspace, f.Env, Patience
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: f.user, Setsid: true}
	return cmd
}

// Command returns a command that runs Bulkhead.
func (f *Fixture) Command(args ...string) *exec.Cmd {
	argv := slices.Concat(f.Launcher, []string{Binary(f.T)}, args)
	return f.Program(argv[0], argv[1:]...)
}

// Result is how a program ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Finish runs a command to its end.
func (f *Fixture) Finish(cmd *exec.Cmd) Result {
	f.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	f.Must(cmd.Start())
	overdue := time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait()
	if !overdue.Stop() {
		f.T.Fatalf("%v never ended\n%s%s", cmd.Args, &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Run runs Bulkhead.
func (f *Fixture) Run(args ...string) Result {
	f.T.Helper()
	return f.Finish(f.Command(args...))
}

// Succeed runs Bulkhead, fails the test unless it exits with 0, and returns its stdout.
func (f *Fixture) Succeed(args ...string) string {
	f.T.Helper()
	r := f.Run(args...)
	if r.Code != 0 {
		f.T.Fatalf("bulkhead %q: %+v", args, r)
	}
	return r.Stdout
}

// Shell runs shell text on the host, fails the test unless it exits with 0, and returns its stdout.
func (f *Fixture) Shell(text string) string {
	f.T.Helper()
	r := f.Finish(f.Program("/bin/sh", "-ec", text))
	if r.Code != 0 {
		f.T.Fatalf("%s: %+v", text, r)
	}
	return r.Stdout
}

// RunWithReceipt runs `bulkhead run` with args, and returns its receipt too.
func (f *Fixture) RunWithReceipt(args ...string) (Result, backends.Receipt) {
	f.T.Helper()
	path := fmt.Sprintf("%s/receipt-%d.json", f.Root, time.Now().UnixNano())
	r := f.Run(append([]string{"run", "--receipt", path}, args...)...)
	var receipt backends.Receipt
	if err := json.Unmarshal([]byte(f.Read(path)), &receipt); err != nil {
		f.T.Fatalf("no receipt: %v; %+v", err, r)
	}
	return r, receipt
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

// Contains fails the test unless text holds every part.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%.3000s", part, text)
		}
	}
}
