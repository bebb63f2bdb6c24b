//go:build tools

package agents

import (
	"fmt"
	"strings"
	"testing"

	"bulkhead/test/agents/model"
	"bulkhead/test/harness"
)

// interactive is how a person works one of the clients other than Claude Code, which has a test of its own.
var interactive = map[string]struct {
	args          string // with a first prompt
	suspend, quit []string
}{
	"codex":    {"go", []string{"\x1a"}, []string{"\x04"}},
	"gemini":   {"--yolo --model gemini-2.5-pro -i go", []string{"\x1a", "\x1a"}, []string{"\x03", "\x03"}},
	"opencode": {"--prompt go", []string{"\x1a"}, []string{"\x03"}},
}

func TestEachClientHasTheTerminalAndGivesItBack(t *testing.T) {
	eachClient(t, func(r *rig) {
		keys, known := interactive[r.name]
		if !known {
			r.t.Skip("TestAnAgentHasTheTerminal covers it")
		}
		if settings := r.Home + "/.codex/config.toml"; r.Exists(settings) {
			r.Write(settings, r.Read(settings)+fmt.Sprintf("[projects.%q]\ntrust_level = 'trusted'\n", r.Workspace)+
				"[notice.model_migrations]\n'gpt-5.5' = 'gpt-6-sol'\n")
		}
		r.play(r.shell("touch typed"))
		r.Env = append(r.Env, "PS1=prompt> ")
		terminal := r.InTerminal(r.Program("/bin/bash", "--norc", "-i"))
		// A client takes keys that come together for a paste, so each waits for the screen to answer the last.
		press := func(keys []string) {
			for _, key := range keys {
				before := terminal.Screen()
				terminal.Type(key)
				harness.Eventually(r.t, "an answer to a key", func() bool { return terminal.Screen() != before })
			}
		}
		terminal.Type("stty -g > ~/modes; " + harness.Binary(r.t) + " agent " + r.name + " -- " + keys.args + "\r")
		terminal.Await(model.Closing)
		terminal.Resize(90, 30)
		harness.Contains(r.t, r.Succeed("undo", "--list"), "touch typed")

		press(keys.suspend)
		terminal.Await("Stopped")
		terminal.Type("clear; echo shell-$((6*7))\r")
		terminal.Await("shell-42")
		terminal.Type("fg\r")
		harness.Eventually(r.t, "the client's return", func() bool {
			return strings.Contains(terminal.Screen(), model.Closing) || strings.Contains(terminal.Screen(), "Type your message")
		})
		press(keys.quit)
		terminal.Await("to go on: bulkhead agent " + r.name)
		if screen := terminal.Screen(); !strings.Contains(screen, "changed typed") || strings.Contains(screen, "sandbox only") || strings.Contains(screen, "between its") {
			r.t.Error(screen)
		}
		harness.Eventually(r.t, "the shell", func() bool { return strings.HasSuffix(strings.TrimSpace(terminal.Screen()), "prompt>") })
		terminal.Type("clear; stty -g | cmp - ~/modes && echo restored-$((6*7))\r")
		terminal.Await("restored-42")
	})
}
