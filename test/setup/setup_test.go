// Package setup_test runs `bulkhead setup`, and then starts the server as each client would.
package setup_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"bulkhead/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type entry struct {
	Command string
	Args    []string
}

func parse(f *harness.Fixture, text, table string) entry {
	f.T.Helper()
	var file struct {
		Codex  map[string]entry `toml:"mcp_servers"`
		Usual  map[string]entry `json:"mcpServers"`
		VSCode map[string]entry `json:"servers"`
	}
	if table == "mcp_servers" {
		f.Must(toml.Unmarshal([]byte(text), &file))
	} else {
		f.Must(json.Unmarshal([]byte(text), &file))
	}
	return map[string]map[string]entry{"mcp_servers": file.Codex, "mcpServers": file.Usual, "servers": file.VSCode}[table]["bulkhead"]
}

// start starts an entry in dir, for a window that has project open, and runs a command.
func start(f *harness.Fixture, e entry, dir, project, command string) harness.Reply {
	cmd := f.Program(e.Command)
	for _, arg := range e.Args {
		cmd.Args = append(cmd.Args, strings.ReplaceAll(arg, "${workspaceFolder}", project))
	}
	cmd.Dir = dir
	c := f.Connect(cmd, nil)
	c.Request("initialize", harness.Args{"protocolVersion": "2025-11-25", "capabilities": harness.Args{}, "clientInfo": harness.Args{"name": "test", "version": "1"}})
	return c.Call("exec", harness.Args{"command": command, "wait_ms": 50000})
}

func TestEachClientsEntryStartsAServerInTheProject(t *testing.T) {
	for _, c := range []struct {
		name, path, table string
		startsInProject   bool
	}{
		{"claude-code", ".claude.json", "mcpServers", true},
		{"claude-desktop", ".config/Claude/claude_desktop_config.json", "mcpServers", false},
		{"cursor", ".cursor/mcp.json", "mcpServers", false},
		{"vscode", ".config/Code/User/mcp.json", "servers", true},
		{"codex", ".codex/config.toml", "mcp_servers", true},
		{"gemini", ".gemini/settings.json", "mcpServers", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := harness.Unprivileged(t)
			path := filepath.Join(f.Home, c.path)
			printed := f.Succeed("setup", c.name, "--print", "--tools-only")
			if left := f.Shell("ls -A ~ ."); strings.Contains(left, strings.Split(c.path, "/")[0]) {
				t.Errorf("--print wrote something:\n%s", left)
			}
			harness.Contains(t, f.Succeed("setup", c.name, "--tools-only"), path)
			harness.Contains(t, f.Succeed("setup", c.name, "--tools-only"), "already has")
			if backups, _ := filepath.Glob(path + ".*"); f.Read(path) != printed || len(backups) > 0 {
				t.Errorf("printed %s\nwrote %s\nbackups %v", printed, f.Read(path), backups)
			}
			dir := map[bool]string{true: f.Workspace, false: f.Home}[c.startsInProject]
			if r := start(f, parse(f, printed, c.table), dir, f.Workspace, "pwd"); r.Str("stdout") != f.Workspace+"\n" {
				t.Error(r.Text)
			}
		})
	}
}

func TestTheHomeDirectoryNeverBecomesTheWorkspace(t *testing.T) {
	f := harness.New(t)
	if r := start(f, parse(f, f.Succeed("setup", "cursor", "--print"), "mcpServers"), "/", f.Home, "pwd"); r.Str("code") != "no_workspace" {
		t.Error(r.Text)
	}
	cmd := f.Command("setup", "claude-desktop")
	cmd.Dir = f.Home
	harness.Contains(t, f.Finish(cmd).Stderr, "--workspace")
}

func TestFlagsCarryOverAndOutlastAnotherSetup(t *testing.T) {
	f := harness.New(t)
	f.Env = append(f.Env, "CODEX_HOME="+f.Root+"/codex")
	f.Write(`../outside/a "b" é/file`, "granted\n")
	f.Succeed("setup", "codex", "--read", `../outside/a "b" é`, "--", "--profile=readonly")
	f.Succeed("setup", "codex")
	e := parse(f, f.Read(f.Root+"/codex/config.toml"), "mcp_servers")
	if r := start(f, e, f.Workspace, "", "cat ../outside/*/file; touch x"); r.Str("stdout") != "granted\n" || r.Str("isolation.profile") != "readonly" {
		t.Errorf("%v: %s", e, r.Text)
	}
	harness.Contains(t, f.Succeed("setup", "gemini", "--print", "--allow-command="), `"--allow-command="`)
}

func TestTheFileKeepsItsLinkModeAndBytes(t *testing.T) {
	f := harness.Unprivileged(t)
	const head, tail = "\ufeff{\r\n    // mine\r\n    \"theme\": \"dark\"", "\r\n}\r\n"
	target := f.Write(f.Home+"/dotfiles/gemini.json", head+tail)
	f.Shell("mkdir ~/.gemini; ln -s ../dotfiles/gemini.json ~/.gemini/settings.json; chmod 640 " + target)
	f.Succeed("setup", "gemini")
	harness.Contains(t, f.Read(target), head+",\r\n    \"mcpServers\": {\r\n        \"bulkhead\"", "\r\n    }"+tail)
	if got := f.Shell("stat -c '%F %a' ~/.gemini/settings.json ~/.gemini/*.bak ~/dotfiles/*"); got != "symbolic link 777\nregular file 600\nregular file 640\n" {
		t.Error(got)
	}
	f.Succeed("setup", "gemini", "--profile", "review")
	if backups := f.Shell("cat ~/.gemini/*.bak"); !strings.Contains(backups, head+tail) || !strings.Contains(backups, `["serve"]`) {
		t.Errorf("the backups hold %q", backups)
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	f := harness.Unprivileged(t)
	broken, locked := f.Write(f.Home+"/.claude.json", "{\n\"a\": }"), f.Write(f.Home+"/.cursor/mcp.json", "{}")
	f.Must(os.Chmod(locked, 0o444))
	for flags, want := range map[string]string{
		"": "needs one of", "emacs": "needs one of", "claude-code": "line 2", "cursor": "permission denied", "gemini codex": "one client",
		"gemini --profile nothing": "nothing", "gemini --tools nothing": "unknown set", "gemini --http 0": "stdio", "gemini -- --bad": "unknown flag",
		"gemini --workspace missing": "not a directory", "gemini --workspace=": "is empty", "gemini --name a.b": "--name", "gemini --file /dev/zero": "regular file",
		"gemini --backend nope": "nope", "gemini --allow-host a/b": "a/b", "gemini --viewer nonsense": "--viewer", "gemini --log-level zz": "zz",
	} {
		if r := f.Run(append([]string{"setup"}, strings.Fields(flags)...)...); r.Code != 125 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%s: want %q, got %+v", flags, want, r)
		}
	}
	if got := f.Shell("find ~ -type f | sort"); got != broken+"\n"+locked+"\n" || f.Read(broken) != "{\n\"a\": }" || f.Read(locked) != "{}" {
		t.Error(got)
	}
}

func TestABinaryThatCommandsCouldReplaceGetsAWarning(t *testing.T) {
	f := harness.Unprivileged(t)
	f.Shell("cp " + harness.Binary(t) + " bulkhead")
	harness.Contains(t, f.Shell("./bulkhead setup gemini 2>&1"), "could replace")
	if r := f.Run("setup", "gemini"); r.Stderr != "" {
		t.Error(r.Stderr)
	}
}
