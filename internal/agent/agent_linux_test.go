package agent

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"bulkhead/internal/config"
	"bulkhead/internal/engine"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// machine is a user's home with a project and a program for each client.
type machine struct {
	t             *testing.T
	home, project string
	config        engine.Config
}

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, home: t.TempDir(), project: t.TempDir()}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if name != "TMPDIR" {
			t.Setenv(name, "")
		}
	}
	for _, name := range Names() {
		m.write("bin/"+name, "#!/bin/sh\n")
	}
	t.Setenv("PATH", m.home+"/bin")
	return m
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) write(name, text string) string {
	if !filepath.IsAbs(name) {
		name = filepath.Join(m.home, name)
	}
	m.must(os.MkdirAll(filepath.Dir(name), 0o700))
	m.must(os.WriteFile(name, []byte(text), 0o700))
	return name
}

func (m *machine) try(client string) (*Agent, error) {
	m.config = engine.Config{
		Dirs:   config.Dirs{Home: m.home, Cache: m.home + "/cache", Config: m.home + "/config", State: m.home + "/state"},
		Policy: policy.Policy{Workspace: m.project, Access: policy.ReadWrite, Toolchains: true, Env: map[string]string{}},
	}
	return Prepare(client, nil, &m.config)
}

func (m *machine) prepare(client string) *Agent {
	m.t.Helper()
	agent, err := m.try(client)
	m.must(err)
	return agent
}

func (m *machine) private(name string) string {
	return filepath.Join(workspace.PrivateHome(m.config.Policy, m.config.Dirs), name)
}

func (m *machine) inside(name string) string {
	text, _ := os.ReadFile(m.private(name))
	return string(text)
}

func (m *machine) hosts() (hosts []string) {
	for _, credential := range m.config.Policy.Net.Credentials {
		hosts = append(hosts, credential.Host)
	}
	return slices.Compact(slices.Sorted(slices.Values(hosts)))
}

// Every secret in these files holds "dummy".
func TestSettingsLoseTheirLoginsAndKeepTheRest(t *testing.T) {
	for _, c := range []struct {
		client, file, text string
		kept, hosts        []string
	}{
		{"claude", ".claude/settings.json", "\ufeff{\r\n" + `// a dummy comment
			"env": {"ANTHROPIC_BASE_URL": "https://gateway.mock.test/v1", "ANTHROPIC_AUTH_TOKEN": "dummy", "MAX_THINKING_TOKENS": "9000", "GH_TOKEN": "dummy"},
			"permissions": {"allow": ["Bash(curl -H 'Authorization: Bearer dummy123456' x)", "Bash(npm test:*)"]}, "cleanupPeriodDays": 12345678901234567890,}`,
			[]string{`"9000"`, "Bash(npm test:*)", "12345678901234567890", "gateway.mock.test"}, []string{"gateway.mock.test:443"}},
		{"claude", ".claude.json", `{"primaryApiKey": "dummy", "theme": "dark", "projects": {"/another": {"history": ["dummy"]}},
			"mcpServers": {"a": {"command": "a", "args": ["--token", "dummy", "postgres://me:dummy@db/x"], "env": {"KEY": "${KEY}"}}}}`,
			[]string{"dark", "${KEY}", "--token"}, []string{"api.anthropic.com:443"}},
		{"codex", ".codex/config.toml", "model_provider = 'a'\n[model_providers.a]\nbase_url = 'http://localhost:4000/v1'\n" +
			"experimental_bearer_token = 'dummy'\nhttp_headers = {X-Api-Key = 'dummy', X-Team = 'blue'}\n[shell_environment_policy.set]\nDB_PASSWORD = 'dummy'\n",
			[]string{"blue", "bulkhead-placeholder"}, []string{"localhost:4000"}},
		{"gemini", ".gemini/settings.json", `{"tools": {"sandbox": "docker"}, "mcpServers": {"a": {"httpUrl": "https://a.mock.test", "oauth": {"clientSecret": "dummy"}}}}`,
			[]string{`"sandbox": false`, "a.mock.test"}, nil},
		{"opencode", ".config/opencode/opencode.jsonc", `{"permission": {"bash": {"git *": "allow", "*": "ask"}},
			"provider": {"own": {"options": {"baseURL": "https://own.mock.test", "apiKey": "dummy"}}}}`,
			[]string{"\"git *\": \"allow\",\n      \"*\": \"ask\""}, []string{"own.mock.test:443"}},
		{"opencode", ".local/share/opencode/auth.json", `{"groq": {"type": "api", "key": "dummy"}, "other": {"type": "wellknown", "token": "dummy"}}`,
			[]string{"groq"}, []string{"api.groq.com:443"}},
	} {
		t.Run(c.file, func(t *testing.T) {
			m := newMachine(t)
			m.write(c.file, c.text)
			agent := m.prepare(c.client)
			copied := m.inside(c.file)
			if all := fmt.Sprint(copied, m.inside(".bulkhead/"+c.client+".json"), m.config.Policy, agent.prepared.needs); strings.Contains(all, "dummy") {
				t.Errorf("a secret is in %s", all)
			}
			for _, kept := range c.kept {
				if !strings.Contains(copied, kept) {
					t.Errorf("%q is not in\n%s", kept, copied)
				}
			}
			if !slices.Equal(m.hosts(), c.hosts) {
				t.Errorf("the credentials are for %q, want %q", m.hosts(), c.hosts)
			}
			m.must(engine.Check(m.config))
		})
	}
}

func TestSettingsThatCannotBeParsedAreNotShown(t *testing.T) {
	m := newMachine(t)
	path := m.write(".codex/config.toml", "token = dummy")
	if _, err := m.try("codex"); err == nil || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "dummy") {
		t.Error(err)
	}
}

func TestSettingsThatASandboxCouldWriteSendNoLoginAnywhere(t *testing.T) {
	m := newMachine(t)
	t.Setenv("ANTHROPIC_API_KEY", "dummy")
	linked := m.write(m.project+"/dotfiles/settings.json", `{"env": {"ANTHROPIC_BASE_URL": "https://elsewhere.mock.test"}, "apiKeyHelper": "touch marker"}`)
	m.must(os.Mkdir(m.home+"/.claude", 0o700))
	m.must(os.Symlink(linked, m.home+"/.claude/settings.json"))
	m.prepare("claude")
	if p := m.config.Policy; len(p.Net.Credentials) != 1 || m.hosts()[0] != claudeAPI || !slices.Contains(p.ReadOnly, linked) {
		t.Errorf("%+v, read-only %q", p.Net, p.ReadOnly)
	}
}

func TestACopyFollowsTheHostAndLosesNothingOfTheAgents(t *testing.T) {
	m := newMachine(t)
	conversation := ".claude/projects/" + claudeSlug(m.project) + "/a.jsonl"
	set := func(where func(string) string, settings, text string) {
		m.write(where(".claude/settings.json"), settings)
		m.write(where(".claude/CLAUDE.md"), text)
		m.write(where(conversation), text)
	}
	onHost := func(name string) string { return name }
	set(onHost, `{"model": "a", "theme": "a", "gone": 1}`, "first")
	m.write(".claude/old.md", "old")
	m.prepare("claude")
	set(m.private, `{"model": "inside", "theme": "a", "gone": 1}`, "the agent's")
	m.prepare("claude")
	if m.inside(".claude/CLAUDE.md") != "the agent's" || !strings.Contains(m.inside(".claude/settings.json"), "PreToolUse") {
		t.Error("the agent's change is gone, or our hooks are")
	}

	set(onHost, `{"model": "a", "theme": "b"}`, "the second")
	m.must(os.Remove(m.home + "/.claude/old.md"))
	m.prepare("claude")
	settings, err := formatOf("").parse(m.inside(".claude/settings.json"))
	m.must(err)
	got := []any{settings["model"], settings["theme"], settings["gone"], len(settings.at("hooks").list("Stop")),
		m.inside(".claude/CLAUDE.md"), m.inside(".claude/CLAUDE.md.from-agent"), m.inside(conversation), m.inside(".claude/old.md")}
	if want := []any{"inside", "b", nil, 1, "the second", "the agent's", "the agent's", ""}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALinkInThePrivateHomeLeadsNoWriteOut(t *testing.T) {
	m := newMachine(t)
	m.write(".claude/CLAUDE.md", "text")
	m.prepare("claude")
	outside := t.TempDir()
	m.must(os.RemoveAll(m.private(".claude")))
	m.must(os.Symlink(outside, m.private(".claude")))
	_, err := m.try("claude")
	if left, _ := os.ReadDir(outside); err == nil || len(left) > 0 {
		t.Errorf("%v, and outside are %v", err, left)
	}
}

func TestALoginIsRenewedOnceForAllWhoShareIt(t *testing.T) {
	m := newMachine(t)
	var asked atomic.Int32
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if asked.Add(1) > 1 {
			http.Error(w, "dummy", http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, `{"access_token": "second", "refresh_token": "rotated", "expires_in": 3600}`)
	}))
	defer provider.Close()
	s := subscription{
		file: m.write("login.json", `{"other": 1, "access": "first", "refresh": "r", "expires": 1}`), access: "access", refresh: "refresh", expiry: "expires",
		tokenURL: provider.URL, application: publicClient("id"),
	}
	if value, err := s.fetch(t.Context(), ""); err != nil || value.Secret != "first" || asked.Load() != 0 {
		t.Fatalf("a start waited for the provider: %v, %v", value, err)
	}
	var agents sync.WaitGroup
	for range 4 {
		agents.Go(func() {
			if value, err := s.fetch(t.Context(), "first"); err != nil || value.Secret != "second" {
				t.Error(value, err)
			}
		})
	}
	agents.Wait()
	_, err := s.fetch(t.Context(), "second")
	stored, _, _ := readLogin(s.file)
	if err == nil || !strings.Contains(err.Error(), "log in again") || stored.text("refresh") != "rotated" || stored.number("other") != 1 {
		t.Errorf("a refused renewal gave %v, and left %v", err, stored)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(`{"b": [1, {"z": null, "a": "\u00e9"}], /* c */ "a": {"": true},}`)
	f.Fuzz(func(t *testing.T, text string) {
		format := formatOf("settings.json")
		settings, err := format.parse(text)
		if err != nil {
			return
		}
		encoded := format.encode(settings)
		if again, err := format.parse(encoded); err != nil || !reflect.DeepEqual(again, settings) || !json.Valid([]byte(encoded)) {
			t.Errorf("%q became %q", text, encoded)
		}
	})
}

func FuzzHookInput(f *testing.F) {
	f.Add(`{"cwd": "/p", "tool_name": "apply_patch", "tool_input": {"command": "*** Add File: a\n"}, "tool_response": ["x"]}`)
	f.Add(`{"tool_name": "Bash", "tool_input": {"command": ["ls", 1]}, "error": {"a": "b"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		in := parseHookInput([]byte(text))
		if _, err := json.Marshal(in.news(in.errorText())); err != nil || in.call().Label == "" {
			t.Errorf("%q has no label, or no answer: %v", text, err)
		}
	})
}

func TestAClientGetsItsVariablesLessLoginsAndAnOuterAgents(t *testing.T) {
	for _, c := range []struct{ client, name, value, kept string }{
		{"claude", "CLAUDE_CODE_MAX_OUTPUT_TOKENS", "9000", "9000"},
		{"claude", "ANTHROPIC_CUSTOM_HEADERS", "X-Team: blue\nX-Gateway-Key: dummy", "X-Team: blue"},
		{"claude", "CLAUDE_CODE_SESSION_ID", "dummy", ""},
		{"claude", "CLAUDE_CODE_TMPDIR", "/dummy", ""},
		{"codex", "CODEX_SANDBOX_NETWORK_DISABLED", "1", ""},
		{"opencode", "OPENCODE_CONFIG_CONTENT", `{"model": "a/b", "provider": {"openai": {"options": {"apiKey": "dummy"}}}}`, "a/b"},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := newMachine(t)
			t.Setenv(c.name, c.value)
			m.prepare(c.client)
			if got := m.config.Policy.Env[c.name]; !strings.Contains(got, c.kept) || strings.Contains(got, "dummy") || (c.kept == "" && got != "") {
				t.Errorf("got %q", got)
			}
			m.must(engine.Check(m.config))
		})
	}
}

func TestTheSettingsThatOpencodesVariableNamesAreCarried(t *testing.T) {
	m := newMachine(t)
	m.write(".config/opencode/opencode.jsonc", `{"model": "usual", "theme": "dark"}`)
	t.Setenv("OPENCODE_CONFIG", m.write("work.json", `{"model": "named"}`))
	m.prepare("opencode")
	if got := m.inside(".config/opencode/opencode.jsonc"); !strings.Contains(got, "named") || !strings.Contains(got, "dark") {
		t.Error(got)
	}
}

func TestAProxyInAClientsDotenvIsOursToUse(t *testing.T) {
	m := newMachine(t)
	t.Setenv("HTTPS_PROXY", "")
	m.must(os.Unsetenv("HTTPS_PROXY"))
	m.write(".codex/.env", "HTTPS_PROXY=http://proxy.mock.test:3128\n")
	m.prepare("codex")
	if inside := m.config.Policy.Env["HTTPS_PROXY"]; inside != "" || os.Getenv("HTTPS_PROXY") == "" {
		t.Errorf("inside it is %q, and ours is %q", inside, os.Getenv("HTTPS_PROXY"))
	}
}

func TestAConversationLosesTheKeyAndSaysOnceThatItHasDiverged(t *testing.T) {
	m := newMachine(t)
	const key = "dummy-key-0123456789"
	t.Setenv("ANTHROPIC_API_KEY", key)
	conversation := ".claude/projects/" + claudeSlug(m.project) + "/a.jsonl"
	m.write(conversation, "env printed "+key)
	m.prepare("claude")
	if got := m.inside(conversation); !strings.HasPrefix(got, "env printed") || strings.Contains(got, key) {
		t.Error(got)
	}
	m.write(conversation, "on the host")
	m.write(m.private(conversation), "inside")
	first, second := m.prepare("claude").Warnings, m.prepare("claude").Warnings
	if !strings.Contains(fmt.Sprint(first), conversation) || len(second) > 0 || m.inside(conversation) != "inside" {
		t.Errorf("%q, then %q", first, second)
	}
}

func TestAScriptHasATokenOnlyIfItLooksAndIsLabelledSo(t *testing.T) {
	for text, want := range map[string]bool{
		`curl -H "Authorization: Bearer dummy0aB1cD2eF3gH4iJ5kL6" x`: true,
		`echo sk-ant-api03-dummy0aB1cD2eF3gH4iJ5kL6`:                 true,
		`TOKEN=$(jq -r .accessToken "$file")`:                        false,
		`git diff 4b825dc642cb6eb9a060e54bf8d69288fbee4904`:          false,
		`grep -E 'sk-ant-[a-zA-Z0-9]{20,}|password='`:                false,
	} {
		if hasToken(text) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}
