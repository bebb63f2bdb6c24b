package compat

import (
	"strings"
	"testing"

	"bulkhead/test/harness"
)

// These tests follow the originals' own examples.

func TestANewTerminalTakesInputStraightAway(t *testing.T) {
	f := fixture(t)
	c := serveShell(f)
	for tool, opening := range map[string]args{
		"shell_execute":    {"command": "cat >> typed", "create_terminal": true},
		"terminal_operate": {"command": "cat >> typed", "get_output": false},
	} {
		id := c.do(tool, opening).Get("terminal_id")
		want(t, c.do("terminal_operate", args{"terminal_id": id, "input": "from " + tool, "get_output": false}), args{"success": true})
		harness.Eventually(t, "the input arrived", func() bool { return strings.Contains(f.Read("typed"), "from "+tool) })

		guarded := args{"terminal_id": id, "input": "no", "force_input": true, "send_to": "vim"}
		advice := c.wantFault("terminal_operate", guarded, "EXECUTION_001").Str("message")
		if !strings.Contains(advice, "send_to") || strings.Contains(advice, "expect_program") {
			t.Errorf("the advice is %q", advice)
		}
	}
}

func TestRestrictiveModesCodesAreOnlyForWhatItRulesOut(t *testing.T) {
	f := fixture(t)
	c := serveShell(with(f, "MCP_SHELL_SECURITY_MODE=restrictive"))
	c.wantFault("shell_set_default_workdir", args{"working_directory": f.Home}, "SYSTEM_001")
	c.wantFault("terminal_operate", args{"terminal_id": "absent"}, "RESOURCE_001")
	c.wantFault("terminal_operate", args{"terminal_id": "absent", "input": "x"}, "SANDBOX_TERMINAL_UNAVAILABLE")
}

func TestServeTellsItsVersion(t *testing.T) {
	f := fixture(t)
	for _, flag := range []string{"--version", "-v"} {
		if got := f.Succeed("serve", "--tools", "mcp-shell-server", flag); got != f.Succeed("--version") {
			t.Errorf("%s printed %q", flag, got)
		}
	}
}

func TestShellCommandsStatesASuccess(t *testing.T) {
	c := fixture(t).Serve("--tools", "shell-commands")
	for command, stated := range map[string]string{"true": `"isError":false`, "false": `"isError":true`} {
		result := c.Request("tools/call", args{"name": "exec_command", "arguments": args{"command": command, "yield_time_ms": 30000}}).Result
		harness.Contains(t, string(result), stated)
	}
}
