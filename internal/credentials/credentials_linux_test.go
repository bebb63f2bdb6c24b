package credentials

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/policy"
)

func TestBadEntriesNameTheirCause(t *testing.T) {
	for flag, want := range map[string]string{
		"*=T":                                  "too wide",
		"*.com=T":                              "too wide",
		"*.co.uk:8443=T":                       "too wide",
		"*.github.io=T":                        "too wide",
		"*.amazonaws.com=T":                    "too wide",
		"a.*.example.com=T":                    "wildcard",
		"example.com":                          "names no variable",
		"example.com=dummy-secret":             "not the name of a variable",
		"example.com=ghp_dummyDummy0123456789": "not the name of a variable",
		"https://example.com/=T":               "URL",
		"localhost=T":                          "needs its port",
		"cargo=T":                              "no such ready-made entry",
		"=T":                                   "host is missing",
	} {
		_, err := Parse([]policy.Credential{ParseFlag(flag)})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "dummy-secret") {
			t.Errorf("%s gave %v, want %q", flag, err, want)
		}
	}
}

func TestWhereAValueMayGo(t *testing.T) {
	for _, c := range []struct {
		flag, host string
		port       int
		want       bool
	}{
		{"Example.com.=T", "example.com", 443, true},
		{"example.com=T", "example.com", 80, false},
		{"example.com=T", "a.example.com", 443, false},
		{"*.example.com=T", "a.b.example.com", 443, true},
		{"*.example.com=T", "badexample.com", 443, false},
		{"localhost:8080=T", "localhost", 8080, true},
		{"localhost:8080=T", "127.0.0.2", 8080, false},
		{"[::1]:8080=T", "::1", 8080, true},
		{"github", "api.github.com", 443, true},
		{"github", "objects.githubusercontent.com", 443, false},
	} {
		entries, err := Parse([]policy.Credential{ParseFlag(c.flag)})
		if _, got := entries.For(c.host, c.port); err != nil || got != c.want {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
	for _, name := range ReadyMade() {
		entries, err := Parse([]policy.Credential{{Host: name}})
		if err != nil || !slices.Contains(AllowedHosts(policy.Net{Credentials: []policy.Credential{{Host: name}}}), entries[0].Hosts[0]) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// open returns a store with one credential, for a machine whose workspace is dir/project.
func open(t *testing.T, dir string, c policy.Credential) (*Store, error) {
	t.Helper()
	c.Host, c.Variable = "example.com", "DUMMY_TOKEN"
	entries, err := Parse([]policy.Credential{c})
	if err != nil {
		t.Fatal(err)
	}
	path := func(name string) string { return filepath.Join(dir, name) }
	return Open(t.Context(), entries, Host{Path: path, Run: Runner(policy.Policy{Workspace: path("project")})})
}

// sent returns the user and password that a server would get from git.
func sent(t *testing.T, s *Store) string {
	t.Helper()
	r := httptest.NewRequest(http.MethodGet, "https://example.com/", nil)
	r.SetBasicAuth(defaultUsername, s.Placeholder("DUMMY_TOKEN"))
	authorized, err := s.Authorize(r, Destination{Host: "example.com", Port: 443, TLS: true}, Authorized{})
	if err != nil {
		t.Fatal(err)
	}
	user, password, _ := (&http.Request{Header: authorized.Header}).BasicAuth()
	return strings.TrimPrefix(user+":"+password, defaultUsername+":")
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)); err != nil {
		t.Fatal(err)
	}
}

func TestAValueIsFetchedAgainWhenItExpires(t *testing.T) {
	dir := t.TempDir()
	cat := []string{"cat", dir + "/login"}
	for want, c := range map[string]policy.Credential{
		"dummy-new file":    {File: "login", Field: "tokens.access"},
		"dummy-new command": {Command: cat, Field: "tokens.access", Lifetime: time.Nanosecond},
		"dummy-old lasting": {Command: cat, Field: "tokens.access"},
	} {
		write(t, dir+"/login", "\ufeff{\"tokens\": {\"access\": \"dummy-old\"}}\r\n")
		s, err := open(t, dir, c)
		if err != nil {
			t.Fatal(err)
		}
		write(t, dir+"/login", `{"tokens": {"access": "dummy-new"}}`)
		got := sent(t, s)
		if masked, _ := s.Echoes().Text("dummy-old " + got); got != strings.Fields(want)[0] || strings.Contains(masked, "dummy") {
			t.Errorf("%s: got %q, and echoes become %q", want, got, masked)
		}
	}
}

func TestGitsHelperGivesItsUserToo(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/.gitconfig", "[credential]\n\thelper = store\n")
	write(t, dir+"/.git-credentials", "https://someone:dummy-password@example.com\n")
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CONFIG_HOME", dir)
	s, err := open(t, dir, policy.Credential{GitHelper: true})
	if err != nil {
		t.Fatal(err)
	}
	if got := sent(t, s); got != "someone:dummy-password" {
		t.Errorf("got %q", got)
	}
}

func TestASourceThatFailsNamesTheCauseAndNoValue(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/lines", "dummy-secret\nmore\n")
	write(t, dir+"/project/token", "#!/bin/sh\necho dummy-secret\n")
	for want, c := range map[string]policy.Credential{
		"DUMMY_TOKEN is not set":    {},
		"no such file":              {File: "absent"},
		"more than one line":        {File: "lines"},
		"not JSON":                  {File: "lines", Field: "a"},
		"exit status 3":             {Command: []string{"sh", "-c", "echo dummy-secret; echo dummy-secret >&2; exit 3"}},
		"it is empty":               {Command: []string{"true"}},
		"is not installed":          {Command: []string{"no-such-program"}},
		"a sandbox or another user": {Command: []string{dir + "/project/token"}},
		"written by a sandbox":      {Command: []string{"sh", dir + "/project/token"}},
	} {
		_, err := open(t, dir, c)
		if !errors.Is(err, ErrNoValue) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "dummy-secret") {
			t.Errorf("%+v gave %v, want %q", c, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("*.example.com:8443=TOKEN", "GET,HEAD /a/**/[b-c]*", "/a/x/b")
	f.Fuzz(func(t *testing.T, flag, allow, path string) {
		c := ParseFlag(flag)
		c.Allow = []string{allow}
		entries, err := Parse([]policy.Credential{c})
		if err != nil {
			return
		}
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.URL.Path = path + "/../x"
		if entries[0].allows(r) {
			t.Errorf("%q allows %q", allow, r.URL.Path)
		}
	})
}
