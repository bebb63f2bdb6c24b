package bench

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// BenchmarkHook runs the hook that `bulkhead setup` writes, through a shell as a client does.
func BenchmarkHook(b *testing.B) {
	f := repository(b, 10_000)
	f.Succeed("setup", "claude-code")
	f.Serve().Exec("true")
	var settings struct {
		Hooks struct {
			PreToolUse []struct{ Hooks []struct{ Command string } }
		}
	}
	f.Must(json.Unmarshal([]byte(f.Read(f.Home+"/.claude/settings.json")), &settings))
	for _, tool := range []struct{ name, input string }{
		{"mcp__bulkhead__exec", `{"command": "true"}`}, {"Read", `{"file_path": "src/1/1"}`}, {"Edit", `{"file_path": "src/1/1"}`}, {"Grep", `{"pattern": "x"}`},
	} {
		call := fmt.Sprintf(`{"cwd": %q, "tool_name": %q, "tool_input": %s}`, f.Workspace, tool.name, tool.input)
		took := medians(10, 10, func() {
			cmd := f.Program("/bin/sh", "-c", settings.Hooks.PreToolUse[0].Hooks[0].Command)
			cmd.Stdin = strings.NewReader(call)
			if out, err := cmd.CombinedOutput(); err != nil || string(out) != "{}\n" {
				b.Fatalf("%s: %v\n%s", call, err, out)
			}
		})[0]
		report(b, "setup's hook before "+tool.name+", in 10,000 files", "", "", took.Seconds()*1000, "ms", 10)
	}
}
