package mcpexec

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

const confirmationID = "`(confirm_\\d{13}_[a-z0-9]{9})`"

func TestBlockList(t *testing.T) {
	s := start(t)
	s.json("manage_blocked_commands", args{"action": "list"}).has(args{"count": 8, "blockedCommands.0": "rm -rf /"})
	s.run("format --help", blocked, "Exit code: 1 ", "Type: error")
	s.prints("echo format", "format")

	s = serve(t, s.f, `BLOCKED_COMMANDS=touch a, re:b{1,2}c`, "--block=touch d")
	s.json("manage_blocked_commands", args{"action": "list"}).has(args{"blockedCommands": []string{"touch d", "touch a", "re:b{1,2}c"}})
	s.run("env sh -c 'touch a'", blocked)
	s.run("echo BBC", blocked)
	s.json("manage_blocked_commands", args{"action": "add", "commands": []string{"touch e", "touch a"}}).has(args{"action": "add", "added": []string{"touch e"}, "totalBlocked": 4})
	s.run("touch e", blocked)
	s.json("manage_blocked_commands", args{"action": "remove", "commands": []string{"touch e"}}).has(args{"removed": []string{"touch e"}, "totalBlocked": 3})
	s.run("touch e", "Exit code: 0")
	s.fails("manage_blocked_commands", args{"action": "add"}, "commands is required")
	s.fails("manage_blocked_commands", args{"action": "add", "commands": []string{"re:("}}, "re:(")
}

func TestAllowedDirectories(t *testing.T) {
	t.Parallel()
	f := harness.Unprivileged(t)
	f.Write("sub/file", "")
	f.Write(f.Root+"/third/file", "")
	s := serve(t, f, "ALLOWED_DIRECTORIES="+f.Workspace+","+f.Outside+",/tmp")
	s.run("touch "+f.Outside+"/a /tmp/a", "Exit code: 0")
	s.run("cat ../third/file", blocked)
	s.fails("manage_allowed_directories", args{"action": "add", "directories": []string{f.Root + "/third"}}, "approval")
	s.json("manage_allowed_directories", args{"action": "remove", "directories": []string{f.Outside}}).has(args{"action": "remove", "removed": []string{f.Outside}, "totalAllowed": 2})
	f.Write("indirect.sh", "#!/bin/sh\ntouch "+f.Outside+"/$1\n")
	s.run("./indirect.sh b", "❌")
	s.json("manage_allowed_directories", args{"action": "add", "directories": []string{f.Outside}}).has(args{"added": []string{f.Outside}, "totalAllowed": 3})
	s.run("./indirect.sh c", "✅")
	if !f.Exists(f.Outside+"/a") || f.Exists(f.Outside+"/b") || !f.Exists(f.Outside+"/c") {
		t.Error("the sandbox must follow the list")
	}
	s.json("manage_allowed_directories", args{"action": "list"}).has(args{"count": 3, "allowedDirectories.0": f.Workspace})
	serve(t, f, "ALLOWED_DIRECTORIES="+f.Outside).prints("pwd", f.Outside)
}

func TestSandboxVariables(t *testing.T) {
	t.Parallel()
	f := harness.Unprivileged(t)
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "reached") }))
	defer mock.Close()
	probe := fmt.Sprintf("echo can:; touch in && echo workspace; touch %s/x && echo outside; %s -s --noproxy '*' %s; true", f.Outside, testenv.Program(t, "curl"), mock.URL)
	for _, c := range []struct{ options, want, isolation string }{
		{"", "workspace", "profile workspace"},
		{"SECURITY_LEVEL=permissive SANDBOXING_ENABLED=true FILESYSTEM_ACCESS=full", "workspace", "profile workspace"},
		{"SANDBOXING_ENABLED=false", "workspace outside reached", "unconfined"},
		{"SANDBOXING_ENABLED=false --profile=workspace", "workspace", "profile workspace"},
		{"SANDBOXING_ENABLED=false NETWORK_ACCESS=false", "workspace", "profile workspace"},
		{"NETWORK_ACCESS=true", "workspace reached", "network"},
		{"NETWORK_ACCESS=false --profile=host", "workspace", "profile workspace"},
		{"FILESYSTEM_ACCESS=read-only --write=" + f.Outside, "", "profile readonly"},
		{"FILESYSTEM_ACCESS=full --profile=readonly", "", "profile readonly"},
		{"FILESYSTEM_ACCESS=full --write=" + f.Outside, "workspace outside", "profile workspace"},
		{"FILESYSTEM_ACCESS=restricted --write=" + f.Outside, "workspace", "profile workspace"},
	} {
		s := serve(t, f, strings.Fields(c.options)...)
		if got := strings.Join(strings.Fields(s.stdout(args{"command": probe}))[1:], " "); got != c.want {
			t.Errorf("with %q a command gets to %q, not %q", c.options, got, c.want)
		}
		harness.Contains(t, find(t, s.run("true"), "Isolation:.*"), c.isolation)
		s.Close()
	}
}

func TestLimits(t *testing.T) {
	s := start(t, "MAX_FILE_SIZE=2")
	s.run("head -c 1500000 /dev/zero > f", "Exit code: 0")
	s.run("head -c 2500000 /dev/zero > f", "❌")
	s.json("update_resource_limits", args{"maxFileSize": 1}).has(args{"resourceLimits": args{"maxFileSize": 1, "maxMemoryUsage": 1024, "maxProcesses": 10}})
	s.run("head -c 1500000 /dev/zero > f", "❌")
}

func TestLevels(t *testing.T) {
	s := start(t, "SECURITY_LEVEL=strict")
	s.f.Write("a/file", "")
	s.run("rm a/file", blocked)
	s.await(s.session("start_terminal_session", args{"command": "echo $((6*7))"}), "42")
	s = serve(t, s.f, "SECURITY_LEVEL=moderate")
	s.run("rm a/file", "Exit code: 0")
	s.run("rm -r a", "Confirmation Required")
}

func TestConfirmation(t *testing.T) {
	s := start(t, "CONFIRM_DANGEROUS=true")
	s.f.Write("scratch/file", "")
	s.f.Write("other/scratch/file", "")
	id := find(t, s.run("rm -r scratch"), confirmationID)
	s.run("rm -r scratch", id)
	s.json("get_pending_confirmations", nil).has(args{"count": 1, "pendingConfirmations.0.id": id, "pendingConfirmations.0.command": "rm -r scratch",
		"pendingConfirmations.0.riskLevel": "high", "pendingConfirmations.0.reason": present{}, "pendingConfirmations.0.timestamp": present{}, "pendingConfirmations.0.expiresAt": present{}})
	harness.Contains(t, s.text("get_security_status", nil), "**Pending Confirmations:** 1", "**Confirm Dangerous:** true", "permissive", "300000ms", "1024 MB", "`mkfs`", "linux", "profile workspace")
	if s.run("cd other"); !s.f.Exists("scratch") {
		t.Fatal("it ran before it was confirmed")
	}
	result := s.json("confirm_command", args{"confirmationId": id}).has(args{"success": true, "message": present{}, "confirmationId": id})
	harness.Contains(t, result.str("result"), "Exit code: 0", "**Approved Via:** client")
	if s.f.Exists("scratch") || !s.f.Exists("other/scratch") {
		t.Error("it must run where it was held")
	}
	s.json("confirm_command", args{"confirmationId": id}).has(args{"success": false})
	harness.Contains(t, s.f.Succeed("audit", "export"), `"via":"client"`)

	id = find(t, s.run("rm -r scratch"), confirmationID)
	s.text("manage_blocked_commands", args{"action": "add", "commands": []string{"nothing"}})
	if s.json("confirm_command", args{"confirmationId": id}).has(args{"success": false}); !s.f.Exists("other/scratch") {
		t.Error("a confirmation must not outlast its policy")
	}
	shell := s.session("start_interactive_session", nil)
	s.json("confirm_command", args{"confirmationId": find(t, s.send(shell, "rm -r scratch"), confirmationID)}).has(args{"success": true})
	harness.Eventually(t, "the typed command ran", func() bool { return !s.f.Exists("other/scratch") })
}

func TestConfirmationIsNoApproval(t *testing.T) {
	t.Parallel()
	f := harness.Unprivileged(t)
	for _, rule := range []string{`ask = ["rm"]`, "confirm = true", `level = "moderate"`} {
		f.Write("scratch/file", "")
		options := []string{"CONFIRM_DANGEROUS=true", "--profile=" + f.Write(f.Root+"/careful.toml", "extends = \"workspace\"\n[rules]\n"+rule)}
		alone := serve(t, f, options...)
		lacks(t, alone.run("rm -r scratch", blocked, "person's approval"), "Confirmation ID")
		alone.json("get_pending_confirmations", nil).has(args{"count": 0})
		s := serveWithPerson(t, f, options...)
		if s.run("rm -r scratch", blocked); !f.Exists("scratch") {
			t.Fatalf("with %s it ran unapproved", rule)
		}
		s.approves.Store(true)
		s.run("rm -r scratch", "Exit code: 0", "**Approved Via:** elicitation")
	}
}
