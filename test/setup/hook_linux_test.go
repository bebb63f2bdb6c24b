package setup_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

type args = harness.Args

// hookOf sets a client up, and returns its hook, which gives the reason for a refusal, or "".
func hookOf(f *harness.Fixture, client string, flags ...string) func(tool string, input any) string {
	f.Succeed(append([]string{"setup", client}, flags...)...)
	file := map[string]string{
		"claude-code": ".claude/settings.json", "gemini": ".gemini/settings.json", "cursor": ".cursor/hooks.json", "vscode": ".copilot/hooks/bulkhead.json",
	}[client]
	type hook struct {
		Command string
		Hooks   []hook
	}
	var settings struct{ Hooks map[string][]hook }
	f.Must(json.Unmarshal([]byte(f.Read(f.Home+"/"+file)), &settings))
	var command string
	for _, list := range settings.Hooks {
		command = append(list[0].Hooks, list[0])[0].Command
	}
	return func(tool string, input any) string {
		call, _ := json.Marshal(args{"tool_name": tool, "tool_input": input, "cwd": f.Workspace, "transcript_path": f.Home + "/.claude/projects/p/s.jsonl"})
		cmd := f.Program("/bin/sh", "-c", command)
		cmd.Stdin = strings.NewReader(string(call))
		r := f.Finish(cmd)
		if r.Code != 0 || !json.Valid([]byte(r.Stdout)) {
			f.T.Fatalf("%s: %+v", call, r)
		}
		if strings.Contains(r.Stdout, `"deny"`) {
			return r.Stdout
		}
		return ""
	}
}

func expect(t *testing.T, what, refusal, want string) {
	t.Helper()
	if (refusal == "") != (want == "") || !strings.Contains(refusal, want) {
		t.Errorf("%s: got %q, want %q", what, refusal, want)
	}
}

func TestFileToolsReachWhatCommandsDo(t *testing.T) {
	f := harness.New(t)
	f.Write(f.Home+"/.ssh/id", "dummy")
	f.Write(f.Home+"/dotfiles/skill/SKILL.md", "")
	f.Write(f.Outside+"/deep/file", "")
	f.Write(".env", "API_TOKEN=dummy-token-0123456789abcdef\n")
	f.Shell("git init -q; mkdir -p src editor ~/.claude/skills; touch src/a; ln -s src inside; ln -s editor .vscode; ln -s ~/.ssh keys; ln -s loop loop\n" +
		"ln -s ../outside/new dangling; ln -s ../outside/deep deep; ln -s .git/hooks hooks; ln -s .env vars; ln -s ~/dotfiles/skill ~/.claude/skills/mine")
	ask := hookOf(f, "claude-code")
	const outside, command = "outside the workspace", "exec tool"
	for path, want := range map[string][2]string{ // for reading, and for writing
		"src/a": {}, "inside/a": {}, "src/new/b": {}, f.Path("src/a"): {}, ".github/workflows/ci.yml": {}, ".gitignore": {}, "100%.txt": {},
		"/usr/bin/env": {"", "reading only"}, "/etc/shadow": {"hidden", "hidden"},
		"~/.ssh/id": {outside, outside}, "keys/id": {outside, outside}, "dangling": {outside, outside}, "deep/../new": {outside, outside},
		"../outside/x": {outside, outside}, " " + f.Outside: {outside, outside}, "@" + f.Outside: {outside, outside},
		"file://" + f.Outside: {outside, outside}, "%2e%2e/outside": {outside, outside}, "loop": {"links", "links"},
		"/proc/self/environ": {"own /proc", "nothing in /proc"}, "/tmp/bulkhead-no-such-file": {"own /tmp", "own /tmp"},
		".git/hooks/pre-commit": {"", "read-only"}, "hooks/pre-commit": {"", "read-only"}, ".git/config": {command, command}, ".git/index": {"", command},
		".claude/settings.json": {"", "read-only"}, "src/.envrc": {"", command}, "src/.git": {"", command}, "editor/tasks.json": {"", "leads to it"},
		".env": {"masks", "masks"}, "vars": {"masks", "masks"},
		"~/.claude/settings.json": {outside, outside}, f.Home + "/.claude/plans/p.md": {}, f.Home + "/.claude/projects/p/memory/MEMORY.md": {},
		"~/.claude/skills/mine/SKILL.md": {"", outside}, "~/.claude/plans/../../.ssh/id": {outside, outside}, "~/.claude/plans/p.sh": {"", outside},
	} {
		expect(t, "read "+path, ask("Read", args{"file_path": path}), want[0])
		expect(t, "write "+path, ask("Edit", args{"file_path": path}), want[1])
	}
	for _, c := range []struct {
		tool  string
		input args
		want  string
	}{
		{"Grep", args{"pattern": "main"}, ""}, {"Grep", args{"pattern": "TOKEN", "path": "src"}, ""}, {"Grep", args{"pattern": "TOKEN"}, "masks"},
		{"Grep", args{"pattern": "x", "path": "keys"}, outside}, {"Grep", args{"pattern": "x", "path": "/etc"}, command},
		{"Glob", args{"pattern": "**/*.{go,md}"}, ""}, {"Glob", args{"pattern": "keys/*"}, outside}, {"Glob", args{"pattern": f.Home + "/*"}, outside},
		{"Glob", args{"pattern": "*/../../*"}, "not clear"}, {"Write", args{}, "not clear"},
		{"Bash", args{"command": "true"}, command}, {"NewShell", args{"command": "true"}, command}, {"NewTool", args{"path": f.Outside}, outside},
		{"Agent", args{"prompt": "go"}, ""}, {"mcp__bulkhead__exec", args{"command": "true"}, ""}, {"", args{}, "no tool"},
	} {
		expect(t, c.tool, ask(c.tool, c.input), c.want)
	}
}

func TestTheHookHasTheServersFlags(t *testing.T) {
	f := harness.New(t)
	granted := filepath.Dir(f.Write(f.Outside+"/it's $here/file", ""))
	f.Write("private/file", "")
	write := func(path string) args { return args{"file_path": path} }
	expect(t, "--write", hookOf(f, "gemini", "--write", granted)("write_file", write(granted+"/file")), "")
	expect(t, "kept flags", hookOf(f, "gemini")("write_file", write(granted+"/file")), "")
	expect(t, "readonly", hookOf(f, "gemini", "--profile", "readonly")("write_file", write("a")), "read-only")
	expect(t, "review", hookOf(f, "gemini", "--profile", "review")("write_file", write("a")), "review")
	ask := hookOf(f, "gemini", "--profile", f.Write(f.Root+"/hides.toml", "extends = 'workspace'\nhidden = ['private']\n"))
	expect(t, "hidden", ask("read_file", write("private/file")), "hidden")
	expect(t, "a search above it", ask("grep_search", args{"pattern": "x"}), "hidden")
	f.Must(os.Remove(f.Root + "/hides.toml"))
	expect(t, "a profile that has gone", ask("read_file", write("a")), "hides.toml")
}

func TestAGrantReachesTheFileTools(t *testing.T) {
	f := harness.New(t)
	ask, file := hookOf(f, "claude-code"), args{"file_path": f.Outside + "/new"}
	server := f.Serve()
	server.Exec("true")
	expect(t, "before", ask("Write", file), "bulkhead allow --write "+f.Outside)
	f.Succeed("allow", "--write", f.Outside)
	expect(t, "granted", ask("Write", file), "")
	server.Close()
	expect(t, "once the server has ended", ask("Write", file), "outside")
	f.Succeed("allow", "--save", "--write", f.Outside)
	expect(t, "saved", ask("Write", file), "")
}

func TestTheEditorsHooks(t *testing.T) {
	f := harness.New(t)
	cursor, vscode := hookOf(f, "cursor"), hookOf(f, "vscode")
	expect(t, "Shell", cursor("Shell", args{"command": "true"}), `"permission":"deny"`)
	expect(t, "exec", cursor("MCP:exec", args{"command": "true"}), "")
	expect(t, "Write", cursor("Write", args{"file_path": "a"}), "")
	expect(t, "Write", cursor("Write", args{"file_path": f.Outside + "/a"}), "outside")
	expect(t, "terminal", vscode("run_in_terminal", args{"command": "true"}), `"permissionDecision":"deny"`)
	expect(t, "edits", vscode("multi_replace_string_in_file", args{"replacements": []args{{"filePath": "a"}, {"filePath": f.Outside + "/a"}}}), "outside")
	expect(t, "patch", vscode("apply_patch", args{"input": "*** Update File: a\n*** Move to: b\n"}), "")
	expect(t, "move", vscode("apply_patch", args{"input": "*** Update File: a\n  *** Move to: ../outside/b\n"}), "outside")
}

func TestDoctorSaysWhichClientsAreEnclosed(t *testing.T) {
	f := harness.New(t)
	f.Env = append(f.Env, "PATH=/usr/bin:/bin")
	f.Write(f.Home+"/.cursor/mcp.json", "{}")
	harness.Contains(t, f.Succeed("setup", "claude-code"), "Closed:", "Not closed:", "web fetches", "other MCP servers")
	harness.Contains(t, f.Succeed("setup", "gemini", "--tools-only"), "Not closed: the client's own shell")
	f.Succeed("setup", "codex")
	harness.Contains(t, f.Succeed("doctor"), "claude-code: enclosed", "codex: enclosed", "cursor: not enclosed", "gemini: not enclosed", "Fix: bulkhead setup gemini")

	f.Shell(`sed -i 's/"serve"/"serve", "--profile=readonly"/' ~/.codex/config.toml; sed -i '1a "disableAllHooks": true,' ~/.claude/settings.json`)
	harness.Contains(t, f.Succeed("doctor"), "other flags than its server", "remove disableAllHooks")
	harness.Contains(t, f.Run("setup", "claude-code").Stderr, "not enclosed")
	f.Succeed("setup", "codex")
	harness.Contains(t, f.Succeed("doctor"), "codex: enclosed")
	f.Succeed("setup", "codex", "--tools-only")
	harness.Contains(t, f.Succeed("doctor"), "codex: not enclosed")
}

func TestRemoveLeavesNothing(t *testing.T) {
	f := harness.New(t)
	for _, client := range strings.Fields("claude-code claude-desktop cursor vscode codex gemini opencode") {
		f.Succeed("setup", client)
		harness.Contains(t, f.Run("setup", client, "--remove", "--print").Stderr, "leave out --print")
		harness.Contains(t, f.Succeed("setup", client, "--remove"), "Removed")
		harness.Contains(t, f.Succeed("setup", client, "--remove"), "nothing was changed")
	}
	if left := f.Shell("find ~ " + f.State() + " -type f"); left != "" {
		t.Error(left)
	}
}

func TestAServerInTheHomeDirectoryAsksForRoots(t *testing.T) {
	f := harness.New(t)
	spaced := filepath.Dir(f.Write("a b/file", ""))
	for want, roots := range map[string][]args{
		spaced + "\n": {{"uri": "vscode-vfs://github/a"}, {"uri": "file://" + f.Workspace + "/a%20b"}, {"uri": "file://" + f.Outside}},
		"":            {{"uri": "file://" + f.Home}, {"uri": "file:///"}},
	} {
		cmd := f.Command("serve")
		cmd.Dir = f.Home
		c := f.Connect(cmd, func(string, args) any { return args{"roots": roots} })
		c.Greet(args{"roots": args{}})
		if r := c.Call("exec", args{"command": "pwd", "wait_ms": 50000}); r.Str("stdout") != want || (want == "") != (r.Str("code") == "no_workspace") {
			t.Errorf("%v: %s", roots, r.Text)
		}
		if code := c.Close(); code != 0 {
			t.Errorf("it ended with %d: %s", code, c.Stderr())
		}
	}
}

func TestASearchMeetsTheDotenvFilesThatTheServerKnows(t *testing.T) {
	f := harness.New(t)
	ask := hookOf(f, "claude-code")
	f.Serve().Exec("mkdir -p a/b/c/d/e other; echo API_TOKEN=dummy-token-0123456789abcdef > a/b/c/d/e/.env")
	harness.Eventually(t, "the search is refused", func() bool { return ask("Grep", args{"pattern": "TOKEN"}) != "" })
	expect(t, "another pattern", ask("Grep", args{"pattern": "main"}), "")
	expect(t, "another directory", ask("Grep", args{"pattern": "TOKEN", "path": "other"}), "")
}

func TestFileToolsKeepOffTheSecretsAroundAndWithinTheWorkspace(t *testing.T) {
	f := harness.New(t)
	above := f.Write(".env", "API_TOKEN=dummy-token-0123456789abcdef\n")
	plain := f.Write("README", "")
	f.Shell("git init -q; git init -q web/nested; git -C web/nested remote add origin https://me:dummy-login@mock.test/a")
	f.Workspace += "/web"
	ask := hookOf(f, "claude-code")
	expect(t, "the repository's .env", ask("Read", args{"file_path": above}), "masks")
	expect(t, "another of its files", ask("Read", args{"file_path": plain}), "")
	expect(t, "a nested repository's config", ask("Read", args{"file_path": "nested/.git/config"}), "exec tool")
}
