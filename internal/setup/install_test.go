package setup

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// ownSettings are files as a user might have them, by client: the server's, and then the hook's if that is another.
var ownSettings = map[string][]string{
	"claude-code": {
		"{\n  \"numStartups\": 3\n}\n",
		"{\n  \"permissions\": {\n    \"deny\": [\n      \"WebFetch\" // mine\n    ]\n  },\n  \"hooks\": {\"PreToolUse\": [{\"hooks\": [{\"command\": \"mine\"}]}]}\n}\n",
	},
	"codex":    {"model = 'm' # mine\n\n[features]\napps = false\n\n[[hooks.PreToolUse]]\n[[hooks.PreToolUse.hooks]]\ncommand = 'mine'\n"},
	"gemini":   {"{\r\n\t\"tools\": {\"exclude\": [\"web_fetch\",],},\r\n\t\"mcpServers\": {\"other\": {\"command\": \"o\"}},\r\n}"},
	"opencode": {`{"permission": "allow"}`},
	"cursor":   {"{\n  \"mcpServers\": {}\n}\n", `{"version": 1, "hooks": {"stop": []}}`},
	"vscode":   {"{\n\t\"inputs\": []\n}"},
}

// withFiles returns a client in a new home, which has these files.
func withFiles(t testing.TB, name string, texts ...string) (c Client, state string) {
	for _, variable := range []string{"XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"} {
		t.Setenv(variable, "")
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("APPDATA", home)
	clients := Clients(home)
	c = clients[slices.IndexFunc(clients, func(c Client) bool { return c.Name == name })]
	for i, text := range texts {
		path := []string{c.Path, c.HookPath}[i]
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return c, filepath.Join(home, "state")
}

func contents(c Client) (texts []string) {
	for _, path := range slices.Compact([]string{c.Path, c.HookPath}) {
		if data, err := os.ReadFile(path); err == nil {
			texts = append(texts, string(data))
		}
	}
	return texts
}

func expectRoundTrip(t *testing.T, name string, before ...string) {
	t.Helper()
	c, state := withFiles(t, name, before...)
	self, _ := os.Executable()
	for _, args := range [][]string{{"serve"}, {"serve", "--read", "/it's here"}} {
		if _, err := c.Install(state, Entry{Name: "box", Command: self, Args: args}, true); err != nil {
			t.Fatal(name, err)
		}
		if standing := c.Standing(); !standing.Enclosed {
			t.Errorf("%+v: %q", standing, contents(c))
		}
	}
	if again, err := c.Install(state, Entry{Name: "box", Command: self, Args: []string{"serve"}, KeepArgs: true}, true); err != nil || len(again) > 0 {
		t.Errorf("%s changed again: %v, %v", name, again, err)
	}
	if _, err := c.Remove(state, "box"); err != nil || !slices.Equal(contents(c), before) {
		t.Errorf("%s: %v\n got %q\nwant %q", name, err, contents(c), before)
	}
}

func TestRemoveLeavesTheFilesAsTheyWere(t *testing.T) {
	for name, before := range ownSettings {
		expectRoundTrip(t, name, before...)
		expectRoundTrip(t, name)
	}
}

func TestRemoveKeepsWhatTheUserHadSetAlready(t *testing.T) {
	expectRoundTrip(t, "claude-code", "{}", `{"permissions": {"deny": ["Bash"], "allow": []}}`)
	expectRoundTrip(t, "codex", "features.shell_tool = true\n")
	expectRoundTrip(t, "codex", "[features]\nshell_tool = false\n")
}

func TestWithoutNeedsOnlyTheText(t *testing.T) {
	for _, name := range []string{"claude-code", "codex", "gemini", "opencode"} {
		c, state := withFiles(t, name, ownSettings[name]...)
		if _, err := c.Install(state, Entry{Name: "box", Command: "/bin/bulkhead", Args: []string{"serve"}}, true); err != nil {
			t.Fatal(err)
		}
		for i, text := range contents(c) {
			base := filepath.Base([]string{c.Path, c.HookPath}[i])
			if !Owns(name, base) && (text == ownSettings[name][i] || Without(name, base, text) != ownSettings[name][i]) {
				t.Errorf("%s's %s:\n%s\nbecame\n%s", name, base, text, Without(name, base, text))
			}
		}
	}
	const own = `{"permissions": {"deny": ["Bash"]}}`
	if got := Without("claude-code", "settings.json", own); got != own {
		t.Errorf("the user's own denial went: %s", got)
	}
}

func TestAFileThatCannotBeEditedLeavesTheOtherAlone(t *testing.T) {
	for hooks, want := range map[string]string{`{"permissions": {"deny": "Bash"}}`: "not a list", `{"hooks": 1}`: "not a table", "{": "not JSON"} {
		c, state := withFiles(t, "claude-code", "{}", hooks)
		if _, err := c.Install(state, entry, true); err == nil || !strings.Contains(err.Error(), want) || !slices.Equal(contents(c), []string{"{}", hooks}) {
			t.Errorf("%s: %v, %q", hooks, err, contents(c))
		}
	}
}

func FuzzEncloseAndOpen(f *testing.F) {
	for _, e := range edits {
		f.Add(e.before, e.client.toml)
	}
	f.Add(ownSettings["codex"][0], true)
	f.Add(ownSettings["gemini"][0], false)
	codex, _ := withFiles(f, "codex")
	gemini, _ := withFiles(f, "gemini")
	f.Fuzz(func(t *testing.T, text string, toml bool) {
		c := map[bool]Client{true: codex, false: gemini}[toml]
		s, err := c.open(newLedger(), func(string) (*file, error) { return &file{old: text}, nil })
		if err != nil || s.closedFor() != "" || s.putEntry(s.servers.document, entry) != nil {
			return
		}
		before := meaning(s.servers.tree)
		if s.install(entry, true) != nil {
			return
		}
		if s.reopen(); s.failure() == nil && meaning(s.servers.tree) != before {
			t.Fatalf("%q became %q", text, s.servers.text)
		}
	})
}
