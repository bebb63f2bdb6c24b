package setup

import (
	"errors"
	"strings"
	"testing"
)

var (
	plainJSON = Client{table: "mcpServers"}
	plainTOML = Client{table: "mcp_servers", toml: true}
	entry     = Entry{Name: "bulkhead", Command: "/b", Args: []string{"serve"}}
)

var edits = []struct {
	name          string
	client        Client
	before, after string
}{
	{"no file", plainJSON, "",
		"{\n  \"mcpServers\": {\n    \"bulkhead\": {\n      \"command\": \"/b\",\n      \"args\": [\"serve\"]\n    }\n  }\n}\n"},
	{"only a comment", plainJSON, "// mine",
		"// mine\n{\n  \"mcpServers\": {\n    \"bulkhead\": {\n      \"command\": \"/b\",\n      \"args\": [\"serve\"]\n    }\n  }\n}\n"},
	{"tabs and comments", plainJSON, "{\n\t\"mcpServers\": {\n\t\t\"a\": {} // } kept \n\t},\n\t\"z\": 1e999\n} // end",
		"{\n\t\"mcpServers\": {\n\t\t\"a\": {}, // } kept \n\t\t\"bulkhead\": {\n\t\t\t\"command\": \"/b\",\n\t\t\t\"args\": [\"serve\"]\n\t\t}\n\t},\n\t\"z\": 1e999\n} // end"},
	{"a trailing comma", plainJSON, "{\n \"mcpServers\": {\n  \"a\": {},\n },\n}",
		"{\n \"mcpServers\": {\n  \"a\": {},\n  \"bulkhead\": {\n   \"command\": \"/b\",\n   \"args\": [\"serve\"]\n  },\n },\n}"},
	{"null, and a key given twice", plainJSON, "{\n \"mcpServers\": {},\n \"mcpServers\": null\n}",
		"{\n \"mcpServers\": {},\n \"mcpServers\": {\n  \"bulkhead\": {\n   \"command\": \"/b\",\n   \"args\": [\"serve\"]\n  }\n }\n}"},
	{"an earlier entry on one line", plainJSON, `{"mcpServers":{"bulkhead":{"env":{"A":"\u00e9"},"command":/* was */"old"}}}`,
		`{"mcpServers":{"bulkhead":{"env":{"A":"\u00e9"},"command":/* was */"/b", "args": ["serve"]}}}`},
	{"no TOML file", plainTOML, "", "[mcp_servers.bulkhead]\ncommand = \"/b\"\nargs = [\"serve\"]\n"},
	{"a table inside a string", plainTOML, "text = '''\n[mcp_servers.bulkhead]\n''' # end",
		"text = '''\n[mcp_servers.bulkhead]\n''' # end\n\n[mcp_servers.bulkhead]\ncommand = \"/b\"\nargs = [\"serve\"]\n"},
	{"an earlier table", plainTOML, "[mcp_servers.'bulkhead']\nargs = [\n 'a',\n] # kept\ncommand='old' # too\ncwd = '/'\n[mcp_servers.z]\ncommand = 'z'\n",
		"[mcp_servers.'bulkhead']\nargs = [\"serve\"] # kept\ncommand = \"/b\" # too\ncwd = '/'\n[mcp_servers.z]\ncommand = 'z'\n"},
	{"dotted keys", plainTOML, "[mcp_servers]\n  bulkhead.command = '/b'\n", "[mcp_servers]\n  bulkhead.command = '/b'\n  bulkhead.args = [\"serve\"]\n"},
}

func TestOnlyTheEntryChanges(t *testing.T) {
	for _, e := range edits {
		asOnWindows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
		pairs := [][2]string{{e.before, e.after}, {e.after, e.after}}
		if strings.Contains(e.before, "\n") {
			pairs = append(pairs, [2]string{asOnWindows(e.before), asOnWindows(e.after)})
		}
		for _, pair := range pairs {
			if got, err := e.client.Edit(pair[0], entry); err != nil || got != pair[1] {
				t.Errorf("%s: %v\n got %q\nwant %q", e.name, err, got, pair[1])
			}
		}
	}
}

func TestWhatCannotBeEditedIsRefused(t *testing.T) {
	for _, c := range []struct {
		client     Client
		text, want string
	}{
		{plainJSON, "{\n\"a\": 1\n\"b\": 2}", "line 3"},
		{plainJSON, "\xff\xfe{\x00}\x00", "UTF-8"},
		{plainJSON, "[]", "not a JSON object"},
		{plainJSON, "null", "not a JSON object"},
		{plainJSON, strings.Repeat("[", 20_000_000), "too intricate"},
		{plainJSON, `{"mcpServers": []}`, "not a table"},
		{plainJSON, `{"mcpServers": {"bulkhead": {"url": "http://localhost"}}}`, "--name"},
		{plainTOML, "a = 1\nb = \n", "line 2"},
		{plainTOML, "mcp_servers = { a = { command = 'a' } }", "cannot be edited safely"},
		{plainTOML, "[mcp_servers]\nbulkhead = { command = 'a' }", "cannot be edited safely"},
	} {
		if got, err := c.client.Edit(c.text, entry); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q: got %.60q, %v; want %q", c.text, got, err, c.want)
		}
	}
}

func FuzzEdit(f *testing.F) {
	for _, e := range edits {
		f.Add(e.before, e.client.toml)
	}
	f.Fuzz(func(t *testing.T, text string, toml bool) {
		client := map[bool]Client{false: plainJSON, true: plainTOML}[toml]
		once, err := client.Edit(text, entry)
		if errors.Is(err, errLayout) && !toml {
			t.Fatalf("every JSON object can be edited, but not %q", text)
		}
		if twice, again := client.Edit(once, entry); err == nil && (again != nil || twice != once) {
			t.Fatalf("%q became %q, and then %q, %v", text, once, twice, again)
		}
	})
}
