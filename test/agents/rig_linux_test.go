//go:build tools

package agents

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/agents/model"
	"bulkhead/test/harness"
	"bulkhead/test/node"
)

// installed passes the clients' programs into the namespace, where npm could not install them.
const installed = "BULKHEAD_TEST_INSTALLED_AGENTS"

func TestMain(m *testing.M) {
	if os.Getenv(installed) != "" {
		harness.Main(m)
	}
	if err := runOffline(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runOffline installs the chosen clients, and runs this test binary again with no network. In that view the providers'
// own names lead to loopback.
func runOffline() error {
	var programs []string
	for _, c := range chosen() {
		dir, err := c.set.Install()
		if err != nil {
			return err
		}
		programs = append(programs, c.name+"="+filepath.Join(dir, "node_modules/.bin", c.name))
	}
	hosts, err := filepath.Abs("testdata/hosts")
	if err != nil {
		return err
	}
	view := []string{"--dev-bind", "/", "/", "--unshare-net", "--die-with-parent", "--ro-bind", hosts, "/etc/hosts"}
	cmd := exec.Command("bwrap", append(view, os.Args...)...)
	cmd.Env = append(os.Environ(), installed+"="+strings.Join(programs, "\n"))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

// chosen returns the clients that BULKHEAD_TEST_AGENTS lists, or else the one that every change is tested with.
func chosen() []client {
	names := strings.Split(cmp.Or(os.Getenv("BULKHEAD_TEST_AGENTS"), "claude"), ",")
	return slices.DeleteFunc(slices.Clone(clients), func(c client) bool { return !slices.Contains(names, c.name) })
}

const dummyKey = "dummy-model-key-5c1e8f7a90b3"

// client is what the tests know of one agent.
type client struct {
	name string // of its program
	set  node.Set
	// configure points it at a model on loopback, with dummyKey as its login.
	configure func(r *rig)
	// headless are the arguments with which it works through one prompt and asks nothing.
	headless []string
	// resumed does the same in its last conversation.
	resumed []string
	// instructions and skills are where the user keeps those, in the home.
	instructions, skills string
	// Each of these is a call of one of its own tools.
	shell  func(command string) model.Call
	read   func(path string) model.Call
	search func(pattern, dir string) model.Call
	write  func(path, text string) model.Call
}

// rig is a project with one client and its model.
type rig struct {
	*harness.Fixture
	client
	t     *testing.T
	model *model.Model
	url   string // the model's
}

func eachClient(t *testing.T, test func(r *rig)) {
	for _, c := range chosen() {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, c))
		})
	}
}

// rigFor is for a test of one client, and skips it if that client was not chosen.
func rigFor(t *testing.T, name string) *rig {
	t.Parallel()
	at := slices.IndexFunc(chosen(), func(c client) bool { return c.name == name })
	if at < 0 {
		t.Skip("BULKHEAD_TEST_AGENTS leaves out " + name)
	}
	return newRig(t, chosen()[at])
}

func claudeRig(t *testing.T) *rig { return rigFor(t, "claude") }

func newRig(t *testing.T, c client) *rig { return newRigOn(t, harness.New(t), c) }

func newRigOn(t *testing.T, f *harness.Fixture, c client) *rig {
	r := &rig{Fixture: f, client: c, t: t, model: &model.Model{Accepts: hasLogin(dummyKey)}}
	server := httptest.NewServer(r.model)
	t.Cleanup(server.Close)
	r.url = server.URL

	// The launcher is a link on PATH, as package managers make it.
	bin := filepath.Dir(r.Write(r.Home+"/.local/bin/.keep", ""))
	r.Must(os.Symlink(c.program(), filepath.Join(bin, c.name)))
	r.Env = append(r.Env, "PATH="+bin+":"+filepath.Dir(testenv.Program(t, "node"))+":/usr/bin:/bin", "SHELL=/bin/bash", "TERM=xterm-256color")
	r.Write(r.Home+"/.gitconfig", "[user]\n\tname = Tester\n\temail = tester@mock.test\n")
	r.Shell("git init -q; git commit -q --allow-empty -m first")
	c.configure(r)
	return r
}

func (c client) program() string {
	for line := range strings.Lines(os.Getenv(installed)) {
		if path, found := strings.CutPrefix(strings.TrimSpace(line), c.name+"="); found {
			return path
		}
	}
	return ""
}

// hasLogin accepts a request that has the login in any header.
func hasLogin(login string) func(*http.Request) bool {
	return func(request *http.Request) bool { return strings.Contains(fmt.Sprint(request.Header), login) }
}

// play has the model make these calls, one after another.
func (r *rig) play(calls ...model.Call) {
	var script []model.Step
	for _, call := range calls {
		script = append(script, func([]string) model.Call { return call })
	}
	r.model.Play(script...)
}

// alone runs the client headless, with no `bulkhead agent` around it.
func (r *rig) alone() harness.Result {
	return r.Finish(r.Program(r.Home+"/.local/bin/"+r.name, r.headless...))
}

// skipFirstQuestions answers what Claude Code asks in a terminal when it is new to a machine, a key and a project.
func (r *rig) skipFirstQuestions() {
	r.Write(r.Home+"/.claude.json", fmt.Sprintf(`{"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": [%q]},
		"projects": {%q: {"hasTrustDialogAccepted": true}}}`, dummyKey[len(dummyKey)-20:], r.Workspace))
}
