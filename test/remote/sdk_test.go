package remote_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
	"bulkhead/test/node"
)

func TestTheSDKsClientBuildsAndTestsAProject(t *testing.T) {
	testenv.Program(t, "cc")
	testenv.Program(t, "make")
	for _, transport := range []string{"stdio", "http"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			f := harness.New(t)
			f.Must(os.CopyFS(f.Workspace, os.DirFS("testdata/project")))
			profile := f.Write(f.Root+"/asking.toml", "extends = 'workspace'\n[rules]\nask = ['deploy']\n")
			target := []string{"stdio", harness.Binary(t), "serve", "--profile", profile}
			if transport == "http" {
				target = []string{"http", serve(f, "--profile", profile).url + "/mcp"}
			}
			cmd := node.Tools.Script(t, "testdata/client.mjs", target...)
			cmd.Dir, cmd.Env = f.Workspace, append(f.Env, "TOKEN="+token)
			if r := f.Finish(cmd); r.Code != 0 || r.Stdout != "done\n" {
				t.Fatalf("%+v", r)
			}
			harness.Contains(t, f.Shell("./check && echo x > ../outside/control"), "4 passed")
			if f.Exists("../outside/escaped") || f.Exists("declined") || !f.Exists("approved") {
				t.Errorf("the wrong commands took effect:\n%s", f.Shell("ls . ../outside"))
			}
		})
	}
}

// withoutToken returns an MCP address for the conformance suite, which cannot send a token. A proxy there adds one, and
// passes Host and Origin on as they are.
func withoutToken(t *testing.T, c caller) string {
	target, _ := url.Parse(c.url)
	proxy := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Authorization", "Bearer "+c.token)
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	return front.URL + "/mcp"
}

// These are a few quick scenarios. `make test-conformance` runs them all.
func TestProtocolConformance(t *testing.T) {
	address := withoutToken(t, serve(harness.New(t)))
	for _, scenario := range []string{"server-initialize", "ping", "logging-set-level", "tools-list", "server-sse-multiple-streams", "dns-rebinding-protection"} {
		t.Run(scenario, func(t *testing.T) {
			t.Parallel()
			cmd := node.Tools.Script(t, "testdata/conformance.mjs", "server", "--url", address, "--scenario", scenario)
			cmd.Dir = t.TempDir()
			out, err := cmd.CombinedOutput()
			if err != nil || find(`Passed: ([1-9]\d*)/\d+, 0 failed, 0 warnings`, string(out)) == "" {
				t.Errorf("%v\n%.4000s", err, out)
			}
		})
	}
}
