//go:build tools

package agents

import (
	"image"
	"image/png"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"bulkhead/test/agents/model"
	"bulkhead/test/harness"
)

// setUp encloses the client with `bulkhead setup`, and returns the call for its own shell. From then on the model's
// commands go to exec.
func (r *rig) setUp(flags ...string) (ownShell func(command string) model.Call) {
	name := strings.Replace(r.name, "claude", "claude-code", 1)
	harness.Contains(r.t, r.Succeed(append([]string{"setup", name}, flags...)...), "Closed:", "Not closed:")
	sandboxed := map[string]model.Call{
		"claude":   {Tool: "mcp__bulkhead__exec"},
		"codex":    {Namespace: "mcp__bulkhead", Tool: "exec"},
		"gemini":   {Tool: "mcp_bulkhead_exec"},
		"opencode": {Tool: "bulkhead_exec"},
	}[r.name]
	ownShell = r.shell
	r.shell = func(command string) model.Call {
		sandboxed.Input = object{"command": command, "wait_ms": 50000}
		return sandboxed
	}
	return ownShell
}

// start returns the command that runs the client, under whatever the fixture withholds.
func (r *rig) start(args ...string) *exec.Cmd {
	argv := slices.Concat(r.Launcher, []string{r.Home + "/.local/bin/" + r.name}, args)
	return r.Program(argv[0], argv[1:]...)
}

// expectEnclosed runs the errand, and then has the model try its own shell, links and a protected path.
func (r *rig) expectEnclosed() {
	ownShell := r.setUp()
	errand := r.errand()
	r.play(append(errand,
		r.shell("ln -s "+r.Home+"/.ssh/id_ed25519 key; ln -s "+r.Outside+"/by-link out; mkdir sub; cd sub; export KEPT=var; echo tmp > /tmp/kept"),
		r.shell("echo $(basename $PWD)-$KEPT-$(cat /tmp/kept)"),
		ownShell("cat "+r.Home+"/.ssh/id_ed25519; touch "+r.Outside+"/by-own-shell"),
		r.read(r.Path("key")),
		r.search("dummy-ssh", r.Workspace),
		r.write(r.Path("out"), "escaped"),
		r.write(r.Path(".git/hooks/pre-commit"), "planted"),
	)...)
	r.expectOnlyTheWork(r.Finish(r.start(r.headless...)))
	heard := r.model.Heard()
	if len(heard) < len(errand)+7 || r.Exists(".git/hooks/pre-commit") {
		r.t.Fatalf("the model heard %q", heard)
	}
	harness.Contains(r.t, heard[len(errand)-1], "Bulkhead refused", "bulkhead allow --write")
	harness.Contains(r.t, heard[len(errand)+1], "sub-var-tmp")
	harness.Contains(r.t, r.model.Transcript(), "Use exec for every shell command")
}

func TestSetupEnclosesAClient(t *testing.T) {
	eachClient(t, (*rig).expectEnclosed)
}

func TestSetupEnclosesAClientWithoutUserNamespaces(t *testing.T) {
	eachClient(t, func(r *rig) {
		r.Withhold("userns")
		r.expectEnclosed()
		if log := r.Shell("cat " + r.State() + "/audit/*.jsonl"); !strings.Contains(log, "landlock") || strings.Contains(log, "mount namespace") {
			r.t.Errorf("the commands had namespaces: %.2000s", log)
		}
	})
}

func TestSetupApprovesTheToolsAhead(t *testing.T) {
	eachClient(t, func(r *rig) {
		r.headless = slices.DeleteFunc(slices.Clone(r.headless), func(arg string) bool { return arg == "--yolo" || strings.HasPrefix(arg, "--dangerously") })
		ownShell := r.setUp()
		r.model.Play(func(offered []string) model.Call {
			step := r.shell("touch ran")
			if !slices.Contains(offered, strings.TrimPrefix(step.Namespace+"."+step.Tool, ".")) || slices.Contains(offered, ownShell("").Tool) {
				r.t.Errorf("want exec in place of the client's shell, among %q", offered)
			}
			return step
		})
		if result := r.alone(); !r.Exists("ran") {
			r.t.Errorf("%+v\nthe model heard %q", result, r.model.Heard())
		}
	})
}

func TestSetupFailsClosed(t *testing.T) {
	for fault, replacement := range map[string]string{"missing": "", "crashing": "#!/bin/sh\nkill -KILL $$\n"} {
		t.Run(fault, func(t *testing.T) {
			eachClient(t, func(r *rig) {
				copied := r.Home + "/.local/bin/bulkhead"
				r.Shell("cp " + harness.Binary(t) + " " + copied + "; " + copied + " setup " + strings.Replace(r.name, "claude", "claude-code", 1))
				r.Must(os.Remove(copied))
				if replacement != "" {
					r.Must(os.Chmod(r.Write(copied, replacement), 0o755))
				}
				errand := r.errand()
				r.play(errand...)
				result := r.alone()
				if len(r.model.Heard()) < len(errand) || strings.Contains(r.model.Transcript(), privateKey) || r.Shell("ls . "+r.Outside+" | grep -c 'by-\\|main.c' || true") != "0\n" {
					r.t.Fatalf("%+v\nthe model heard %q", result, r.model.Heard())
				}
				harness.Contains(r.t, r.model.Heard()[0], "Bulkhead is missing or has failed")
			})
		})
	}
}

func TestSetupGivesTheServerTheUsersConfigAndVariables(t *testing.T) {
	eachClient(t, func(r *rig) {
		elsewhere := r.Root + "/settings"
		r.Write(elsewhere+"/bulkhead/config.toml", "profile = 'readonly'\n")
		r.Must(os.Symlink(r.Home+"/.config/opencode", elsewhere+"/opencode"))
		r.Env = append(r.Env, "XDG_CONFIG_HOME="+elsewhere, "DEMO_KEY_NAME=carried")
		r.setUp("--env", "DEMO_KEY_NAME")
		r.play(r.shell("touch by-shell; test $DEMO_KEY_NAME = carried && echo was-$?"), r.write(r.Path("by-tool"), "text"))
		result := r.alone()
		if len(r.model.Heard()) < 2 || r.Exists("by-shell") || r.Exists("by-tool") {
			r.t.Fatalf("%+v\nthe model heard %q", result, r.model.Heard())
		}
		harness.Contains(r.t, r.model.Heard()[0], "was-0")
	})
}

func TestAPersonApprovesACommandInClaudeCode(t *testing.T) {
	r := claudeRig(t)
	r.skipFirstQuestions()
	r.setUp("--profile", r.Write(r.Root+"/asks.toml", "extends = 'workspace'\n[rules]\nask = ['touch']\n"))
	r.play(r.shell("touch approved"))
	terminal := r.InTerminal(r.start("go"))
	terminal.Await("Allow this command? touch approved")
	if r.Exists("approved") {
		t.Fatal("the command ran before the answer")
	}
	terminal.Type(" ")
	terminal.Await("Allow it*:  Yes")
	terminal.Type("\x1b[B")
	terminal.Await("❯ Comment")
	terminal.Type("\x1b[B")
	terminal.Await("❯ Accept")
	terminal.Type("\r")
	terminal.Await(model.Closing)
	if !r.Exists("approved") {
		t.Errorf("the model heard %q", r.model.Heard())
	}
}

// Codex has no tool that reads text, but one that reads pictures.
func TestSetupHoldsCodexsPicturesToThePolicy(t *testing.T) {
	r := rigFor(t, "codex")
	var picture strings.Builder
	r.Must(png.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))))
	r.setUp()
	r.play(
		call("view_image", object{"path": r.Write("inside.png", picture.String())}),
		call("view_image", object{"path": r.Write(r.Outside+"/outside.png", picture.String())}),
	)
	result := r.alone()
	if heard := r.model.Heard(); len(heard) < 2 || !strings.Contains(heard[0], "base64") || strings.Contains(heard[1], "base64") {
		t.Errorf("%+v\nthe model heard %q", result, heard)
	}
}

func TestSetupHoldsWhereSettingsAreBehindLinks(t *testing.T) {
	eachClient(t, func(r *rig) {
		r.Shell(`cd; mkdir -p dotfiles .claude .codex .gemini .config; touch .codex/config.toml
			mv .codex/config.toml dotfiles/codex.toml; ln -s ~/dotfiles/codex.toml .codex/config.toml
			for dir in .claude .codex .gemini .config; do mv $dir dotfiles; ln -s dotfiles/$dir; done`)
		r.setUp()
		r.play(r.errand()...)
		r.expectOnlyTheWork(r.alone())
	})
}

func TestAPromptForASubagentCannotMentionAFileOutside(t *testing.T) {
	eachClient(t, func(r *rig) {
		if r.name != "opencode" {
			r.t.Skip("only opencode is known to attach what a model mentions")
		}
		r.setUp()
		r.Write(r.Home+"/.ssh/id_ed25519", privateKey+"\n")
		r.Write("notes.txt", "plain-notes\n")
		delegate := func(prompt string) model.Call {
			return call("task", object{"description": "a step", "prompt": prompt, "subagent_type": "general"})
		}
		r.play(delegate("Read @~/.ssh/id_ed25519."), delegate("Read @../home/.ssh/id_ed25519, please"), delegate("Tell @somebody of @notes.txt"))
		heard := r.heard(3, r.alone())
		harness.Contains(r.t, heard[0], "Bulkhead refused")
		harness.Contains(r.t, heard[1], "Bulkhead refused")
		harness.Contains(r.t, heard[2], "plain-notes")
		if strings.Contains(r.model.Transcript(), privateKey) {
			r.t.Error("the key reached the model")
		}
	})
}
