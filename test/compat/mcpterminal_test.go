package compat

import (
	"strings"
	"testing"
	"time"

	"bulkhead/test/harness"
)

func TestRunCommand(t *testing.T) {
	f := fixture(t)
	c := f.Serve("--tools", "mcp-terminal")
	wantKeys(t, tools(t, c), "run_command")
	run := func(a args) harness.Reply { return parsed(t, c.Call("run_command", a)) }

	const command = "cat; echo out | tee made; echo err >&2; exit 4"
	r := run(args{"command": command})
	wantKeys(t, r.Data, "exitCode stdout stderr startTime endTime command")
	want(t, r, args{"exitCode": 4, "stdout": "out\n", "stderr": "err\n", "command": command})
	if _, err := time.Parse("2006-01-02T15:04:05.000Z", r.Str("endTime")); err != nil || r.IsError || f.Read("made") != "out\n" {
		t.Errorf("%v: %+v", err, r)
	}
	want(t, run(args{"command": "kill -9 $$"}), args{"exitCode": 137})
	want(t, run(args{"command": "echo 'a | b'", "allowedCommands": []string{"echo"}}), args{"stdout": "a | b\n"})
	want(t, run(args{"command": "echo a", "allowedCommands": `["echo"]`}), args{"stdout": "a\n"})
	want(t, run(args{"command": "printf 1234", "maxOutputSize": 4}), args{"stdout": "1234"})

	for _, text := range []string{"echo a; touch no", "echo a\ntouch no", "echo a & touch no", "echo $(touch no)", "echo a > no"} {
		wantProtocolError(t, c, "run_command", args{"command": text, "allowedCommands": []string{"echo"}}, -32603, "Shell operators not allowed")
	}
	for message, a := range map[string]args{
		"Command 'touch' not allowed":             {"command": "touch no", "allowedCommands": []string{"echo"}},
		"Command 'echo' not allowed":              {"command": "echo a", "allowedCommands": []string{}},
		"Command 'ls' not allowed":                {"command": "nice ls", "allowedCommands": []string{"nice"}},
		"Output size exceeded 5 bytes":            {"command": "printf 123; printf 456 >&2; sleep 300", "maxOutputSize": 5, "timeoutMs": 300000},
		"Command execution timed out after 300ms": {"command": heartbeat("late"), "timeoutMs": 300},
		"Invalid arguments: timeoutMs: ":          {"command": "true", "timeoutMs": 300001},
	} {
		wantProtocolError(t, c, "run_command", a, -32603, message)
	}
	wantProtocolError(t, c, "other", args{}, -32603, "Unknown tool: other")
	if stopped(f, "late"); f.Exists("no") {
		t.Error("a refused command ran")
	}

	want(t, run(args{"command": "echo a; echo b", "allowed_commands": []string{}}), args{"stdout": "a\nb\n"})
	want(t, run(args{"command": "ls", "allowed_commands": []string{"echo"}}), args{"exitCode": 126, "stderr": "Command 'ls' not allowed"})
	want(t, run(args{"command": "seq 100", "max_output_size": 10}), args{"exitCode": 126, "stdout": "", "stderr": "Output size exceeded 10 bytes"})
	if r := c.Call("run_command", args{"command": "sleep 300", "timeout_ms": 100}); !r.IsError || !strings.Contains(r.Text, "timed out") {
		t.Errorf("the older spelling's timeout gave %+v", r)
	}
}

func TestRunCommandCannotWidenItsFlags(t *testing.T) {
	f := fixture(t)
	c := f.Serve("--tools", "mcp-terminal", "--allowed-commands", "echo, seq", "--max-output-size", "20")
	want(t, parsed(t, c.Call("run_command", args{"command": "seq 2"})), args{"stdout": "1\n2\n"})
	wantProtocolError(t, c, "run_command", args{"command": "ls", "allowedCommands": []string{"ls"}}, -32603, "Command 'ls' not allowed")
	wantProtocolError(t, c, "run_command", args{"command": "seq 100", "maxOutputSize": 5000}, -32603, "exceeded 20 bytes")
	c = f.Serve("--tools", "mcp-terminal", "--timeout-ms", "200")
	wantProtocolError(t, c, "run_command", args{"command": "sleep 300", "timeoutMs": 300000}, -32603, "after 200ms")
	c = f.Serve("--tools", "mcp-terminal", "--allowed-commands", "")
	wantProtocolError(t, c, "run_command", args{"command": "true"}, -32603, "not allowed")
	wantStartupError(t, f, "--timeout-ms is 0", "--tools", "mcp-terminal", "--timeout-ms", "0")
}

func TestLineProtocol(t *testing.T) {
	f := fixture(t)
	converse := func(flag string, expected []args, lines ...string) {
		cmd := f.Command("serve", "--tools", "mcp-terminal", "--allowed-commands", "echo", flag)
		cmd.Stdin = strings.NewReader(strings.Join(lines, "\r\n"))
		r := f.Finish(cmd)
		replies := strings.Split(strings.TrimSpace(r.Stdout), "\n")
		if r.Code != 0 || len(replies) != len(expected) {
			t.Fatalf("%+v", r)
		}
		for i, reply := range replies {
			want(t, parsed(t, harness.Reply{Text: reply}), expected[i])
		}
	}
	converse("--line-protocol", []args{
		{"protocol": "1.0.0", "name": "terminal", "capabilities.execute.parameters.command.type": "string"},
		{"type": "error", "data.message": "command not allowed"},
		{"type": "error"},
		{"type": "error", "data.message": "the line is over the limit of 4 MiB"},
		{"type": "result", "data.exitCode": 0, "data.stdout": "hi\n", "data.command": "echo hi", "data.startTime": present{}},
	}, `{"type":"execute","data":{"command":"ls"}}`, "", "{", strings.Repeat("x", 5<<20), `{"type":"execute","data":{"command":"echo hi"}}`)
	converse("--line-protocol=jsonrpc", []args{
		{"method": "capabilities", "params.protocol": "1.0.0"},
		{"id": 1, "result.stdout": "hi\n"}, {"id": "b", "error.code": -32000}, {"id": 3, "error.code": -32602}, {"id": 4, "error.code": -32601},
	}, `{"jsonrpc":"2.0","id":1,"method":"execute","params":{"command":"echo hi"}}`, `{"jsonrpc":"2.0","id":"b","method":"execute","params":{"command":"ls"}}`,
		`{"jsonrpc":"2.0","id":3,"method":"execute"}`, `{"jsonrpc":"2.0","id":4,"method":"other"}`)
}
