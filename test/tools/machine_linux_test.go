//go:build tools

package tools

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/internal/workspace"
	"bulkhead/test/harness"
)

func TestMain(m *testing.M) {
	harness.Patience *= 3 // Go compiles its standard library once
	harness.Main(m)
}

// machine is a developer's computer: a home with rustup in it, and a hosts file in which mock.test is loopback.
// bwrap makes that view, so the real machine stays as it is.
type machine struct {
	*harness.Fixture
	t       *testing.T
	backend string
	view    []string
}

// everywhere runs test on both sandbox backends, as each user.
func everywhere(t *testing.T, programs string, test func(m *machine)) {
	t.Parallel()
	for _, backend := range []string{"landlock", "bubblewrap"} {
		t.Run(backend, func(t *testing.T) {
			harness.EachUser(t, func(t *testing.T, f *harness.Fixture) { test(newMachine(t, f, backend, programs)) })
		})
	}
}

func newMachine(t *testing.T, f *harness.Fixture, backend, programs string) *machine {
	m := &machine{Fixture: f, t: t, backend: backend, view: []string{testenv.Program(t, "bwrap"), "--dev-bind", "/", "/",
		"--ro-bind", f.Write(f.Root+"/hosts", "127.0.0.1 localhost mock.test\n"), "/etc/hosts"}}
	realHome, _ := os.UserHomeDir()
	path := []string{"/usr/local/bin", "/usr/bin", "/bin"}
	for name := range strings.FieldsSeq(programs) {
		dir := filepath.Dir(testenv.Program(t, name))
		if rustup := cmp.Or(os.Getenv("RUSTUP_HOME"), realHome+"/.rustup"); name == "cargo" && f.Exists(rustup) {
			m.lend(rustup, ".rustup")
			dir = m.lend(dir, ".cargo/bin")
		}
		if slices.Contains(path, dir) || (os.Geteuid() == 0 && strings.HasPrefix(dir, realHome+"/")) {
			continue // the system's copy serves, since root's home is closed to other users
		}
		path = append([]string{dir}, path...)
	}
	f.Env = append(f.Env, "PATH="+strings.Join(path, ":"), "GOTOOLCHAIN=local", "GOSUMDB=off")
	f.Write(f.Home+"/.gitconfig", "[user]\n\tname = Dummy \"Tester\"\n\temail = tester@mock.test\n")
	f.Write(f.Home+"/.config/go/telemetry/mode", "off")
	return m
}

// lend shows one of the real user's directories in the home.
func (m *machine) lend(dir, name string) string {
	at := filepath.Dir(m.Write(filepath.Join(m.Home, name, ".keep"), ""))
	m.view = append(m.view, "--ro-bind", dir, at)
	return at
}

func (m *machine) finish(argv ...string) harness.Result {
	m.t.Helper()
	cmd := m.Program(m.view[0], m.view[1:]...)
	if cmd.SysProcAttr.Credential != nil { // only root can lend from root's home
		id := strconv.Itoa(harness.Nobody)
		cmd.SysProcAttr.Credential = nil
		cmd.Args = append(cmd.Args, "setpriv", "--reuid", id, "--regid", id, "--clear-groups", "--inh-caps=-all")
	}
	cmd.Args = append(cmd.Args, argv...)
	return m.Finish(cmd)
}

func (m *machine) succeed(argv ...string) string {
	m.t.Helper()
	r := m.finish(argv...)
	if r.Code != 0 {
		m.t.Fatalf("%s\nexit status %d\n%s%s", argv[len(argv)-1], r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout + r.Stderr
}

// onHost runs shell text with no sandbox, and returns all its output. Every step must succeed.
func (m *machine) onHost(text string) string {
	m.t.Helper()
	return m.succeed("/bin/sh", "-ec", text)
}

// inside is onHost in a sandbox.
func (m *machine) inside(text string, flags ...string) string {
	m.t.Helper()
	return m.succeed(slices.Concat([]string{harness.Binary(m.t), "run", "--backend", m.backend}, flags, []string{"-c", "set -e; " + text})...)
}

func (m *machine) files(files map[string]string) {
	for name, text := range files {
		m.Write(name, text)
	}
}

// unchanged returns a check that these directories of the home are as they are now.
func (m *machine) unchanged(dirs string) func() {
	list := "cd; find " + dirs + " -printf '%p %m %s %T@\\n' | sort"
	before := m.Shell(list)
	return func() {
		m.t.Helper()
		if after := m.Shell(list); after != before {
			m.t.Errorf("the host's caches changed from\n%s\nto\n%s", before, after)
		}
	}
}

// privateHome returns where the host keeps the home that commands get. One must have run.
func (m *machine) privateHome() string {
	return filepath.Join(m.Home, ".cache/bulkhead/homes", workspace.Key(m.Workspace)+"-write")
}
