package mcpexec

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

// These tests follow the original's README and its own examples.

// missing returns the guarantees that a result says its command ran without.
func missing(t *testing.T, result string) string {
	t.Helper()
	return find(t, result, "Isolation:.*")
}

func TestTheVariablesOfTheREADMERunOnAnyHost(t *testing.T) {
	t.Parallel()
	f := harness.Unprivileged(t)
	block := []string{"SECURITY_LEVEL=permissive", "CONFIRM_DANGEROUS=false", "BLOCKED_COMMANDS=rm -rf /,format", "TIMEOUT=300000",
		"MAX_MEMORY=1024", "MAX_FILE_SIZE=100", "MAX_PROCESSES=10", "NETWORK_ACCESS=true", "FILESYSTEM_ACCESS=full"}
	const twentyAtOnce = "for i in $(seq 20); do sleep 1 & done; wait; echo all ran"
	for _, rest := range [][]string{
		{"SANDBOXING_ENABLED=false", "ALLOWED_DIRECTORIES=/home/absent,/tmp"},
		{"SANDBOXING_ENABLED=true", "ALLOWED_DIRECTORIES=cwd,/tmp"},
	} {
		lacks(t, serve(t, f, append(rest, block...)...).run(twentyAtOnce, "Exit code: 0", "all ran"), "fork")
	}

	// The limits are missing exactly where the defaults, which were never required, are.
	byDefault := missing(t, serve(t, f).run("true"))
	stated := missing(t, serve(t, f, "MAX_MEMORY=256", "MAX_PROCESSES=50").run("true", "Exit code: 0"))
	for _, guarantee := range []string{"memory", "pids"} {
		if strings.Contains(stated, guarantee) != strings.Contains(byDefault, guarantee) {
			t.Errorf("by default %s, but with the variables %s", byDefault, stated)
		}
	}
}

func TestALimitIsUpdatedOnlyIfItWillHold(t *testing.T) {
	s := start(t)
	enforceable := !strings.Contains(missing(t, s.run("true")), "memory")
	for _, megabytes := range []int{1024, 512} {
		result := s.json("update_resource_limits", args{"maxMemoryUsage": megabytes}).has(args{"success": enforceable})
		if !enforceable {
			harness.Contains(t, result.str("message"), "maxMemoryUsage cannot be enforced")
		}
		s.run("true", "Exit code: 0")
	}
	want := 1024
	if enforceable {
		want = 512
	}
	s.json("get_configuration", nil).has(args{"configuration.security.resourceLimits.maxMemoryUsage": want})
}

func TestMovingTheLogIsNotReportedAsDone(t *testing.T) {
	s := start(t)
	result := s.json("update_audit_config", args{"logDirectory": s.f.Outside}).has(args{"success": false, "notApplied": []string{"logDirectory"}})
	harness.Contains(t, result.str("message"), "MCP_EXEC_LOG_DIR")
	s.fails("update_configuration", args{"section": "logging", "settings": args{"audit": args{"logFile": "x"}}}, "MCP_EXEC_AUDIT_LOG")
	s.json("get_audit_config", nil).has(args{"auditConfig.logDirectory": "", "auditConfig.logFile": ""})
}

func TestEveryToolHasATitleAndHints(t *testing.T) {
	s := start(t)
	var list struct {
		Tools []struct {
			Name        string
			Annotations args
		}
	}
	s.f.Must(json.Unmarshal(s.Request("tools/list", args{}).Result, &list))
	byName := args{}
	for _, tool := range list.Tools {
		byName[tool.Name] = tool.Annotations
		value{t, tool.Annotations}.has(args{"title": present{}, "destructiveHint": present{}, "readOnlyHint": present{}})
	}
	value{t, byName}.has(args{"execute_command.title": "Execute Shell Command", "execute_command.destructiveHint": true,
		"execute_command.openWorldHint": true, "kill_session.destructiveHint": true, "get_context.destructiveHint": false})
}

func TestInputToASessionIsExported(t *testing.T) {
	s := start(t)
	id := s.session("start_interactive_session", args{"command": "cat"})
	s.send(id, "a line for cat")
	s.json("export_logs", args{"format": "json"}).
		has(args{"0.command": "a line for cat", "0.context.sessionId": id, "0.result.metadata.commandType": "session-input"})
	for _, format := range []string{"csv", "xml"} {
		harness.Contains(t, s.text("export_logs", args{"format": format}), "a line for cat")
	}
}

func TestAReportListsNoMoreEntriesThanMayBeHeld(t *testing.T) {
	s := start(t, "AUDIT_MAX_IN_MEMORY_ENTRIES=2")
	for _, disk := range []string{"a", "b", "c"} {
		s.run("fdisk "+disk, blocked)
	}
	s.json("generate_audit_report", args{"startDate": "2020-01-01", "endDate": "2200-01-01", "reportType": "compliance"}).at("report").
		has(args{"summary.securityViolations": 3, "securityEvents.#": 2, "securityEvents.1.command": "fdisk c", "eventsOmitted": 1})
	s.json("export_logs", args{"format": "json"}).has(args{"#": 3})
}

func TestConfirmationsUseTheOriginalsWords(t *testing.T) {
	s := start(t, "CONFIRM_DANGEROUS=true")
	s.f.Write("scratch/file", "")
	id := find(t, s.run("rm -r scratch", "Command requires confirmation"), confirmationID)
	harness.Contains(t, s.json("confirm_command", args{"confirmationId": id}).str("message"), "Confirmed: rm -r scratch")
	harness.Contains(t, s.json("confirm_command", args{"confirmationId": id}).str("message"), "not found or expired")
}

// In the first release the variables made their limits required, as the flags do, and the policy names the saved shell.
func TestAShellSavedUnderRequiredLimitsIsResumed(t *testing.T) {
	s := start(t, "--memory=1024m", "--pids=10")
	s.text("clear_history", nil) // which saves the shell even where no command can run
	s.Close()
	saved, _ := filepath.Glob(s.f.State() + "/sessions/*.json")
	if len(saved) != 1 {
		t.Fatalf("saved %q", saved)
	}
	s.f.Write(saved[0], `{"version":1,"cwd":"","env":{"KEPT":"yes"}}`)
	serve(t, s.f, "MAX_MEMORY=1024", "MAX_PROCESSES=10").prints("echo $KEPT", "yes")
}
