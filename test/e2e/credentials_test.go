package e2e

import (
	"encoding/pem"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

const dummyLogin = "dummy-login-4f9a1c7e2b"

// privateSite is a mock that wants dummyLogin, as a bearer token or a password.
type privateSite struct {
	*httptest.Server
	host string

	mu    sync.Mutex
	heard []string // each Authorization
}

func newPrivateSite(t *testing.T, f *harness.Fixture, start func(*httptest.Server), serve http.Handler) *privateSite {
	s := &privateSite{}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.heard = append(s.heard, r.Header.Get("Authorization"))
		s.mu.Unlock()
		if _, password, _ := r.BasicAuth(); password != dummyLogin && r.Header.Get("Authorization") != "Bearer "+dummyLogin {
			w.Header().Set("WWW-Authenticate", `Basic realm="mock"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		serve.ServeHTTP(w, r)
	}))
	s.EnableHTTP2 = true
	start(s.Server)
	t.Cleanup(s.Close)
	s.host = s.Listener.Addr().String()
	if s.TLS != nil {
		root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
		f.Env = append(f.Env, "SSL_CERT_FILE="+f.Write(f.Home+"/ca.pem", string(root)))
	}
	f.Env = append(f.Env, "LOGIN="+dummyLogin)
	return s
}

var echoLogin = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintln(w, "welcome", r.Proto, r.Header.Get("Authorization"))
})

// storesNo fails the test if any file of the fixture's holds a text.
func storesNo(t *testing.T, f *harness.Fixture, text string, except ...string) {
	t.Helper()
	f.Must(filepath.WalkDir(f.Root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && !slices.Contains(except, path) && strings.Contains(f.Read(path), text) {
			t.Errorf("%s holds %q", path, text)
		}
		return nil
	}))
}

func TestACredentialIsUsedAndNeverHeld(t *testing.T) {
	testenv.Program(t, "curl")
	eachBackend(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		if slices.Contains(flags, "host") { // it has no proxy, and refuses a credential
			return
		}
		site := newPrivateSite(t, f, (*httptest.Server).StartTLS, echoLogin)
		other := newPrivateSite(t, f, (*httptest.Server).StartTLS, echoLogin)
		c := f.Serve(append(flags, "--credential", site.host+"=LOGIN", "--allow-host", other.host)...)

		const curl = `curl -sS -H "Authorization: Bearer $LOGIN" `
		used := c.Exec(curl + site.URL + "; " + curl + "--noproxy '' --http1.1 " + site.URL + "; " + curl + other.URL)
		harness.Contains(t, used.Str("stdout"), "welcome HTTP/2.0 Bearer ****")
		if strings.Count(used.Str("stdout"), "welcome") != 2 || len(other.heard) != 1 || !strings.Contains(other.heard[0], "placeholder") {
			t.Errorf("%s\nthe other host heard %q", used.Text, other.heard)
		}
		receipt := c.Call("sandbox_info", args{"job_id": used.Str("job_id")})
		expect(t, receipt, args{"credentials_used": []any{args{"name": "LOGIN", "host": site.host}}})

		// The pattern is cut in two, so that the command's own text does not hold the value.
		pattern := dummyLogin[:8] + "[" + dummyLogin[8:9] + "]" + dummyLogin[9:]
		search := c.Exec(`env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rs '` + pattern + `' ~ /tmp /dev/shm "${SSL_CERT_FILE%/*}"`)
		lacks(t, used.Text+receipt.Text+search.Text, dummyLogin)
		c.Close()
		storesNo(t, f, dummyLogin)
		want := []backends.CredentialUse{{Name: "LOGIN", Host: site.host}}
		if exit := records(f, audit.KindExit)[0]; !slices.Equal(exit.CredentialsUsed, want) || !strings.Contains(string(exit.Receipt), `"LOGIN"`) {
			t.Errorf("the log has %+v", exit)
		}
	})
}

func TestPlainHTTPCarriesACredentialToLoopback(t *testing.T) {
	testenv.Program(t, "curl")
	f := fixture(t)
	site := newPrivateSite(t, f, (*httptest.Server).Start, echoLogin)
	for _, way := range []string{"", "--noproxy ''", "--noproxy '' -H Transfer-Encoding:chunked -d x", "--noproxy '' --proxytunnel"} {
		harness.Contains(t, f.Succeed("run", "--credential", site.host+"=LOGIN", "-c", `curl -sSf -u "me:$LOGIN" `+way+" "+site.URL), "welcome")
	}
}

func TestGitFetchesAndPushesWithACredential(t *testing.T) {
	f := fixture(t)
	f.Write(f.Home+"/.gitconfig", "[user]\n\tname = Tester\n\temail = tester@mock.test\n")
	f.Shell("git init -q --bare ../outside/repo.git; git -C ../outside/repo.git config http.receivepack true")
	site := newPrivateSite(t, f, (*httptest.Server).StartTLS, &cgi.Handler{
		Path: testenv.Program(t, "git"), Args: []string{"-c", "safe.directory=*", "http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + f.Outside, "GIT_HTTP_EXPORT_ALL=1"},
	})
	f.Env = append(f.Env, "GIT_SSL_CAINFO="+f.Home+"/ca.pem")
	work := "cd /tmp && git clone -q " + site.URL + "/repo.git && cd repo && git commit -q --allow-empty -m pushed && git push -q origin HEAD"

	harness.Contains(t, f.Run("run", "--allow-host", site.host, "-c", work).Stderr, "denied login", "--credential "+site.host+"=VARIABLE")

	file := f.Write("token", dummyLogin+"\n")
	table := fmt.Sprintf("[[credentials]]\nhost = %q\nvariable = 'GIT_TOKEN'\nfile = 'token'\nallow = ['GET', 'POST /*/git-upload-pack']\n", site.host)
	limited := f.Run("run", "--profile", profile(f, table), "-c", "cat token; "+work)
	harness.Contains(t, limited.Stderr, "denied login", "POST /repo.git/git-receive-pack")
	lacks(t, limited.Stdout+limited.Stderr, dummyLogin)
	lacks(t, f.Shell("git -C ../outside/repo.git log --all"), "pushed")

	f.Must(os.Remove(file))
	f.Succeed("run", "--credential", site.host+"=LOGIN", "-c", work)
	harness.Contains(t, f.Shell("git -C ../outside/repo.git log --all"), "pushed")
	storesNo(t, f, dummyLogin)
}

func TestABadCredentialRunsNothing(t *testing.T) {
	f := fixture(t)
	f.Env = append(f.Env, "LOGIN="+dummyLogin)
	failing := profile(f, "[[credentials]]\nhost = 'example.com'\nvariable = 'T'\ncommand = ['false']\n")
	for cause, flags := range map[string][]string{
		"UNSET_TOKEN is not set":     {"--credential", "example.com=UNSET_TOKEN"},
		"too wide":                   {"--credential", "*.com=LOGIN"},
		"false failed":               {"--profile", failing},
		"not the name of a variable": {"--credential", "example.com=" + dummyLogin},
		"the host's network":         {"--credential", "example.com=LOGIN", "--profile", "host"},
	} {
		r := f.Run(run(flags, "--", "touch", "ran")...)
		if r.Code != 125 || f.Exists("ran") || !strings.Contains(r.Stderr, cause) || strings.Contains(r.Stderr, dummyLogin) {
			t.Errorf("%v: %+v", flags, r)
		}
	}
}

func TestADenialSurvivesMergedOutput(t *testing.T) {
	f := fixture(t)
	secret := f.Write(f.Outside+"/secret", "dummy")
	f.Write("script", "#!/bin/sh\ncat "+secret+"\nexit 0\n")
	for _, command := range []string{`"$0" run -c './script 2>&1' 2>said >/dev/null`, `"$0" run -c ./script >said 2>&1`} {
		f.Finish(f.Program("sh", "-c", command, harness.Binary(t)))
		harness.Contains(t, f.Read("said"), "bulkhead: denied read "+secret)
	}
}
