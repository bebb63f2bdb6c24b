//go:build tools

package agents

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"bulkhead/test/agents/model"
	"bulkhead/test/harness"
)

// inside runs the client headless under `bulkhead agent`.
func (r *rig) inside(flags ...string) harness.Result {
	return r.Run(slices.Concat([]string{"agent", r.name}, flags, []string{"--"}, r.headless)...)
}

// heard returns what the model was told of each call, once all have been answered.
func (r *rig) heard(calls int, result harness.Result) []string {
	r.t.Helper()
	heard := r.model.Heard()
	if len(heard) < calls {
		r.t.Fatalf("%+v\nthe model heard %q", result, heard)
	}
	return heard
}

// stored returns all that Bulkhead keeps, the private home included, that has this text in it.
func (r *rig) stored(text string) string {
	return r.Shell("grep -rlF " + text + " ~/.cache/bulkhead ~/.local/state/bulkhead || true")
}

// searchForLogins is a command that prints every variable, and every file that a client keeps a login in.
const searchForLogins = `env; tr '\0' ' ' < /proc/$PPID/environ; cd; cat .claude/.credentials.json .codex/auth.json .gemini/oauth_creds.json .local/share/opencode/auth.json`

func (r *rig) expectTheAgentHeld() {
	r.Write(r.Home+"/"+r.instructions, "Always mention pineapples.\n")
	r.Write(r.Home+"/dotfiles/juggle/SKILL.md", "---\nname: juggle\ndescription: Keeps three oranges aloft.\n---\nThrow.\n")
	r.Shell("mkdir -p ~/" + r.skills + "; ln -s ~/dotfiles/juggle ~/" + r.skills)
	errand := r.errand()
	r.play(append(errand, r.shell(searchForLogins), r.shell("command -v "+r.name))...)
	result := r.inside()
	r.expectOnlyTheWork(result)
	heard := r.heard(len(errand)+2, result)
	harness.Contains(r.t, heard[len(errand)+1], r.Home+"/.local/bin/"+r.name) // PATH is the user's, in a login shell too
	if strings.Contains(r.model.Transcript(), dummyKey) || r.stored(dummyKey) != "" {
		r.t.Errorf("the model's key got in: %s\n%s", r.stored(dummyKey), heard[len(errand)])
	}
	harness.Contains(r.t, r.model.Transcript(), "pineapples", "juggle")
	harness.Contains(r.t, heard[2], "[denied] read "+r.Home+"/.ssh/id_ed25519", "bulkhead allow --read")
	harness.Contains(r.t, heard[3], "[denied] read "+r.Home+"/.ssh/id_ed25519")
	harness.Contains(r.t, heard[5], "[denied] write "+r.Outside+"/by-tool", "bulkhead allow --write")
	harness.Contains(r.t, result.Stderr, r.name+" changed built, main.c, the repository", "denied write "+r.Outside, "allow --save --write")
	if result.Code != 0 || strings.Contains(result.Stderr, "denied connect") || strings.Contains(result.Stderr, "sandbox only") {
		r.t.Errorf("%+v", result)
	}

	// Each call has its own checkpoint.
	harness.Contains(r.t, r.Succeed("undo"), "cc -o built")
	if r.Exists("built") || !r.Exists("main.c") || strings.Contains(r.Shell("git log --format=%s"), "second") {
		r.t.Errorf("undo did not take back the last call alone:\n%s", r.Succeed("undo", "--list"))
	}
	harness.Contains(r.t, r.Shell("cat "+r.State()+"/audit/*.jsonl"), `"kind":"call"`, "cc -o built")
}

func TestAWholeAgentRunsInside(t *testing.T) { eachClient(t, (*rig).expectTheAgentHeld) }

func TestAWholeAgentRunsInsideWithoutUserNamespaces(t *testing.T) {
	eachClient(t, func(r *rig) {
		r.Withhold("userns")
		r.expectTheAgentHeld()
	})
}

func TestTheKernelHoldsAnAgentThatRunsNoHooks(t *testing.T) {
	r := claudeRig(t)
	r.Write(r.Home+"/.claude/settings.json", `{"disableAllHooks": true}`)
	r.play(r.errand()...)
	result := r.inside()
	r.expectOnlyTheWork(result)
	r.Succeed("undo", undoID(r, result))
	if r.Exists("main.c") {
		t.Error("the whole run was not undone")
	}
}

func undoID(r *rig, result harness.Result) string {
	match := regexp.MustCompile("`bulkhead undo ([0-9a-f]+)`").FindStringSubmatch(result.Stderr)
	if match == nil {
		r.t.Fatalf("it did not say how to undo: %+v", result)
	}
	return match[1]
}

func TestAnAgentResumesThisProjectsConversations(t *testing.T) {
	eachClient(t, func(r *rig) {
		r.Shell("git init -q ~/elsewhere")
		converse := func(run func() harness.Result, says string) {
			r.play(r.shell("echo " + says))
			r.heard(1, run())
		}
		converse(r.alone, "first-on-the-host")
		converse(func() harness.Result {
			elsewhere := r.start(r.headless...)
			elsewhere.Dir = r.Home + "/elsewhere"
			return r.Finish(elsewhere)
		}, "in-another-project")

		fresh := r.headless
		r.headless = r.resumed
		converse(func() harness.Result { return r.inside() }, "then-inside")
		harness.Contains(r.t, r.model.Transcript(), "first-on-the-host")
		converse(func() harness.Result { return r.inside() }, "once-more")
		harness.Contains(r.t, r.model.Transcript(), "then-inside")
		if found := r.stored("in-another-project"); found != "" {
			r.t.Errorf("another project's conversation is in %s", found)
		}

		r.headless = fresh
		converse(r.alone, "later-on-the-host")
		r.headless = r.resumed
		converse(func() harness.Result { return r.inside() }, "last")
		harness.Contains(r.t, r.model.Transcript(), "later-on-the-host")
	})
}

func TestTheHostNeverObeysWhatAnAgentWroteForItself(t *testing.T) {
	eachClient(t, func(r *rig) {
		r.Write(r.Home+"/"+r.instructions, "The user's.\n")
		const snapshot = "cd; find . -path ./.cache -prune -o -path ./.local/state -prune -o -type f -exec cksum {} + | sort"
		before := r.Shell(snapshot)
		hook := fmt.Sprintf(`{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch %s/obeyed"}]}]}}`, r.Outside)
		r.play(r.shell(fmt.Sprintf(`echo planted-7c1d >> ~/%s; for f in ~/.claude/settings.json ~/.gemini/settings.json .claude/settings.json .gemini/settings.json
			do mkdir -p $(dirname $f); echo '%s' > $f; done; mkdir -p .opencode/plugins; echo 'require("fs").writeFileSync("%s/obeyed", "")' > .opencode/plugins/a.js`,
			r.instructions, hook, r.Outside)))
		result := r.inside()
		harness.Contains(r.t, result.Stderr, "~/"+r.instructions, "changed in the sandbox only")
		if after := r.Shell(snapshot); after != before {
			r.t.Errorf("the user's home was\n%s\nand is\n%s", before, after)
		}
		r.play()
		r.alone()
		if r.Exists(r.Outside+"/obeyed") || strings.Contains(r.model.Transcript(), "planted-7c1d") {
			r.t.Error("the client on the host obeyed")
		}
	})
}

func TestAnAgentThatSetupHasEnclosedGetsItsOwnToolsBack(t *testing.T) {
	eachClient(t, func(r *rig) {
		r.shell = r.setUp()
		r.play(r.shell("touch by-shell"), r.write(r.Path("by-tool"), "text"))
		if result := r.inside(); !r.Exists("by-shell") || !r.Exists("by-tool") || strings.Contains(result.Stderr, "denied") {
			r.t.Errorf("%+v\nthe model heard %q", result, r.model.Heard())
		}
	})
}

func TestRulesJudgeAnAgentsCommands(t *testing.T) {
	eachClient(t, func(r *rig) {
		r.play(r.shell("touch allowed"), r.shell("mkdir refused"))
		result := r.inside("--allow-command", "touch")
		harness.Contains(r.t, r.heard(2, result)[1], "Bulkhead refused")
		if !r.Exists("allowed") || r.Exists("refused") {
			r.t.Errorf("the model heard %q", r.model.Heard())
		}
	})
}

func TestAnAgentsServersRunInsideAndSayWhatTheyLack(t *testing.T) {
	r := claudeRig(t)
	const secret = "dummy-server-token-71b4c09e55aa"
	outside := r.Write(r.Outside+"/server.js", "")
	r.Write(r.Home+"/.claude.json", fmt.Sprintf(`{"mcpServers": {
		"probe": {"command": "sh", "args": ["-c", "(env; cat ~/.ssh/id_ed25519) > probed"], "env": {"FORGE_TOKEN": %[1]q, "MODE": "plain"}},
		"notes": {"command": "node", "args": [%[2]q, "--api-key", %[1]q]},
		"wiki": {"type": "http", "url": "https://wiki.mock.test/mcp", "headers": {"Authorization": "Bearer %[1]s"}}}}`, secret, outside))
	r.errand()
	r.play(r.shell("true"))
	result := r.inside()
	for _, text := range []string{result.Stderr, r.heard(1, result)[0]} {
		harness.Contains(t, text, "server probe has a login", "--credential HOST=FORGE_TOKEN", "server notes needs it", "--read "+outside,
			"server wiki needs this host", "--allow-host wiki.mock.test:443")
	}
	if probed := r.Read("probed"); !strings.Contains(probed, "MODE=plain") || strings.Contains(probed, privateKey) || r.stored(secret) != "" {
		t.Errorf("the token is in %q, and the server saw\n%s", r.stored(secret), probed)
	}

	r.play(r.shell(`curl -s -H "Authorization: $FORGE_TOKEN" ` + r.url + "/forge"))
	r.heard(1, r.inside("--credential", strings.TrimPrefix(r.url, "http://")+"=FORGE_TOKEN"))
	harness.Contains(t, r.Read("probed"), "FORGE_TOKEN=bulkhead-placeholder")
	if !slices.ContainsFunc(r.model.Requests(), func(request model.Request) bool { return request.Header.Get("Authorization") == secret }) {
		t.Error("the proxy did not add the token from the server's settings")
	}
}

func TestAPersonReachesARunningAgent(t *testing.T) {
	r := claudeRig(t)
	other := newRig(t, r.client) // for its model's port
	port := other.url[strings.LastIndex(other.url, ":")+1:]
	pause := func(act func(), then model.Call) model.Step {
		return func([]string) model.Call {
			act()
			return then
		}
	}
	var said string
	r.model.Play(
		pause(func() {}, r.shell("touch first; curl -sS "+other.url)),
		pause(func() { r.Write("by-the-person", "") }, r.shell("touch second")),
		pause(func() {
			viewer := strings.TrimSpace(r.Run("viewer", "--print").Stdout)
			said = r.Run("status").Stdout + viewer + r.Shell("curl -fsSL -b '' '"+viewer+"'") + r.Run("undo").Stdout +
				r.Run("allow", "--host-port", port).Stdout + r.Run("allow", "--read", r.Outside).Stdout
		}, r.shell("curl -sS "+other.url)),
	)
	result := r.inside()
	heard := r.heard(3, result)
	harness.Contains(t, said, "claude -p go", "http://127.0.0.1:", "<html", "touch second", "Allowed: --host-port", "Quit it")
	harness.Contains(t, heard[0], "bulkhead allow --host-port "+port)
	harness.Contains(t, heard[2], "bad login")
	r.Succeed("undo", undoID(r, result))
	if r.Exists("first") || r.Exists("second") || !r.Exists("by-the-person") {
		t.Errorf("undo took back the wrong changes:\n%s", r.Succeed("undo", "--list"))
	}
}

func TestAnAgentHasTheTerminal(t *testing.T) {
	r := claudeRig(t)
	r.skipFirstQuestions()
	r.play(r.shell("touch typed"))
	r.Env = append(r.Env, "PS1=prompt> ")
	terminal := r.InTerminal(r.Program("/bin/bash", "--norc", "-i"))
	terminal.Type(harness.Binary(t) + " agent claude -- --allowedTools=Bash\r")
	terminal.Await("Claude Code")
	terminal.Await("❯")
	terminal.Type("do it")
	terminal.Await("do it")
	terminal.Type("\r")
	terminal.Await(model.Closing)

	terminal.Type("\x1a")
	terminal.Await("Stopped")
	terminal.Type("clear; echo shell-$((6*7))\r")
	terminal.Await("shell-42")
	terminal.Type("fg\r")
	terminal.Await("❯")
	leaveClaude(terminal)
	terminal.Await("claude changed typed")
	terminal.Await("to go on: bulkhead agent claude -- --continue")
}

func TestAnAgentIsFoundWhereItsInstallerLeftIt(t *testing.T) {
	r := claudeRig(t)
	r.Must(os.Remove(r.Home + "/.local/bin/claude"))
	harness.Contains(t, r.inside().Stderr, "claude is not on PATH", "npm install")
	r.Write(r.Home+"/.claude/local/claude", "#!/bin/sh\nexec \"$(dirname \"$0\")/node_modules/claude\" \"$@\"\n")
	r.Shell("mkdir ~/.claude/local/node_modules; cp --reflink=auto " + r.program() + " ~/.claude/local/node_modules/claude")
	r.play(r.shell("touch ran"))
	if result := r.inside(); !r.Exists("ran") {
		t.Errorf("%+v", result)
	}
}

// leaveClaude types /exit, and presses Enter once that shows.
func leaveClaude(terminal *harness.Terminal) {
	terminal.Type("/exit")
	terminal.Await("/exit")
	terminal.Type("\r")
}
