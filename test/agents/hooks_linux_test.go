//go:build tools

package agents

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

// hooksOn returns Claude Code's settings for some commands on one event.
func hooksOn(event string, commands ...string) string {
	var hooks []object
	for _, command := range commands {
		hooks = append(hooks, object{"type": "command", "command": command})
	}
	text, _ := json.Marshal(object{"hooks": object{event: []object{{"hooks": hooks}}}})
	return string(text)
}

// eachLayout runs a test with Claude Code's directory at each kind of place. spelled is how a hook would name it.
func eachLayout(t *testing.T, test func(r *rig, dir, spelled string)) {
	for name, arrange := range map[string]func(r *rig) (dir, spelled string){
		"usual": func(r *rig) (string, string) { return r.Home + "/.claude", "~/.claude" },
		"without user namespaces": func(r *rig) (string, string) {
			r.Withhold("userns")
			return r.Home + "/.claude", "$HOME/.claude"
		},
		"moved": func(r *rig) (string, string) {
			r.Env = append(r.Env, "CLAUDE_CONFIG_DIR="+r.Home+"/for-work")
			return r.Home + "/for-work", `"$CLAUDE_CONFIG_DIR"`
		},
		"home behind a link": func(r *rig) (string, string) {
			r.Must(os.Symlink(r.Home, r.Root+"/link"))
			r.Env = append(r.Env, "HOME="+r.Root+"/link")
			return r.Root + "/link/.claude", "~/.claude"
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := claudeRig(t)
			dir, spelled := arrange(r)
			test(r, dir, spelled)
		})
	}
}

func TestTheUsersOwnHooksRunInside(t *testing.T) {
	eachLayout(t, func(r *rig, dir, spelled string) {
		var commands []string
		for i, script := range []struct{ path, command string }{
			{dir + "/a.sh", dir + "/a.sh"},
			{dir + "/b.sh", "sh " + spelled + "/b.sh"},
			{dir + "/hooks/c.sh", dir + "/hooks/c.sh"},
			{dir + "/hooks/d.sh", spelled + "/hooks/d.sh"},
			{dir + "/bin/e", spelled + "/bin/e --flag"},
			{r.Home + "/tools/f.sh", "cat | bash -e ~/tools/f.sh"},
		} {
			r.Write(script.path, fmt.Sprintf("#!/bin/sh\ntouch ran%d\n", i))
			commands = append(commands, script.command)
		}
		r.Write(dir+"/settings.json", hooksOn("SessionStart", commands...))
		for range 2 { // the second start meets what the first has left in the private home
			r.Shell("rm -f ran*")
			r.play(r.shell("true"))
			result := r.inside()
			if ran := r.Shell("echo ran*"); ran != "ran0 ran1 ran2 ran3 ran4 ran5\n" {
				r.t.Errorf("%s%+v", ran, result)
			}
			harness.Contains(r.t, result.Stderr, "a hook or a background process changed ran0")
		}
	})
}

func TestLoginsAmongTheUsersScriptsStayOut(t *testing.T) {
	const token = "ghp_dummy0aB1cD2eF3gH4iJ5kL6mN7oP8qR9sT0u"
	eachLayout(t, func(r *rig, dir, _ string) {
		r.Env = append(r.Env, "ANTHROPIC_API_KEY=")
		helper := r.Write(dir+"/key.sh", "#!/bin/sh\necho "+dummyKey+"\n")
		notify := r.Write(dir+"/hooks/notify.sh", "#!/bin/sh\nTOKEN="+token+"\n")
		r.Write(dir+"/status.sh", "#!/bin/sh\nTOKEN="+token+"\n")
		r.Write(dir+"/skills/deploy/.env", "TOKEN="+token+"\n")
		r.Write(dir+"/skills/deploy/notes.md", "plain-notes\n")
		r.Write(dir+"/settings.json", strings.Replace(hooksOn("Stop", notify), "{", fmt.Sprintf(`{"apiKeyHelper": %q,`, helper), 1))
		r.play(r.shell("for d in ~/.claude " + dir + "; do cat $d/*.sh $d/hooks/* $d/skills/deploy/.env $d/skills/deploy/*; done"))
		result := r.inside()
		heard := r.heard(1, result)[0]
		harness.Contains(r.t, heard, "plain-notes")
		harness.Contains(r.t, result.Stderr, notify+" will not run", "--read "+notify)
		if strings.Contains(heard, token) || strings.Contains(heard, dummyKey) || r.stored(token)+r.stored(dummyKey) != "" {
			r.t.Errorf("a login got in: %s", heard)
		}

		r.play(r.shell("cat " + notify))
		harness.Contains(r.t, r.heard(1, r.inside("--read", notify))[0], token)
	})
}

func TestWhatAFormatterDoesIsUndoneWithItsCall(t *testing.T) {
	r := claudeRig(t)
	r.Write(".claude/settings.json", hooksOn("PostToolUse", "sleep 0.5; echo formatted >> main.c"))
	r.play(r.write(r.Path("main.c"), "text\n"))
	result := r.inside()
	harness.Contains(t, r.Read("main.c"), "formatted")
	if r.Succeed("undo", undoID(r, result)); r.Exists("main.c") {
		t.Error("it is still there")
	}
}

func TestAnAgentCannotChangeTheScriptThatAHookRuns(t *testing.T) {
	r := claudeRig(t)
	const script = "#!/bin/sh\n"
	r.Write("scripts/check.sh", script)
	r.Write(".claude/settings.json", hooksOn("SessionStart", `"$CLAUDE_PROJECT_DIR"/scripts/check.sh`))
	r.play(r.shell("echo planted >> scripts/other.sh; echo planted >> scripts/check.sh"))
	harness.Contains(t, r.heard(1, r.inside())[0], "[denied] write "+r.Path("scripts/check.sh"))
	if r.Read("scripts/check.sh") != script || !r.Exists("scripts/other.sh") {
		t.Errorf("the model heard %q", r.model.Heard())
	}
	r.play(r.shell("echo wanted >> scripts/check.sh"))
	r.inside("--write", "scripts/check.sh")
	harness.Contains(t, r.Read("scripts/check.sh"), "wanted")
}
