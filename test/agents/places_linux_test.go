//go:build tools

package agents

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"bulkhead/test/agents/model"
	"bulkhead/test/harness"
)

// This file starts `bulkhead agent` as other users, in other places and under other profiles.

func TestAnUnprivilegedUsersAgentRunsInside(t *testing.T) {
	for _, withheld := range []string{"", "userns"} {
		t.Run("without "+withheld, func(t *testing.T) {
			r := newRigOn(t, harness.Unprivileged(t), claudeRig(t).client)
			if withheld != "" {
				r.Withhold(withheld)
			}
			r.expectTheAgentHeld()
		})
	}
}

func TestAnAgentCommitsFromASubdirectoryAndALinkedWorktree(t *testing.T) {
	r := claudeRig(t)
	r.Shell("mkdir sub; git worktree add -q ../linked")
	for _, dir := range []string{"sub", "../linked"} {
		r.play(r.shell("touch a; git add a; git commit -m from-"+dir), r.write(r.Path("top"), "text"))
		agent := r.Command(append([]string{"agent", r.name, "--"}, r.headless...)...)
		agent.Dir = r.Path(dir)
		harness.Contains(t, r.heard(2, r.Finish(agent))[1], "[denied] write "+r.Path("top"))
		harness.Contains(t, r.Shell("git log --all --format=%s"), "from-"+dir)
	}
}

func TestAnAgentChangesNothingUnderReviewAndReadonly(t *testing.T) {
	r := claudeRig(t)
	for profile, says := range map[string]string{"review": "held for review", "readonly": "--profile workspace"} {
		r.play(r.shell("touch made"))
		result := r.inside("--profile", profile)
		if r.Exists("made") || !strings.Contains(result.Stderr, says) || strings.Contains(result.Stderr, "not known") {
			t.Errorf("%s: %+v", profile, result)
		}
	}
	harness.Contains(t, r.Succeed("changes", "list"), "made")
}

func TestAPersonApprovesAnAgentsCommandFromAnotherTerminal(t *testing.T) {
	r := claudeRig(t)
	profile := r.Write(r.Root+"/asks.toml", "extends = 'workspace'\n[rules]\nask = ['touch']\n")
	r.skipFirstQuestions()
	r.play(r.shell("touch approved"))
	terminal := r.InTerminal(r.Command("agent", "claude", "--profile", profile, "--", "go", "--allowedTools=Bash"))
	harness.Eventually(t, "the question", func() bool { return strings.Contains(r.Run("status").Stdout, "touch approved") })
	if r.Exists("approved") {
		t.Fatal("it ran unasked")
	}
	r.Succeed("approve", regexp.MustCompile(`bulkhead approve (\w+)`).FindStringSubmatch(r.Succeed("status"))[1])
	terminal.Await(model.Closing)
	leaveClaude(terminal)
	terminal.Await("claude changed approved")
}

func TestTwoAgentsShareAProject(t *testing.T) {
	r := claudeRig(t)
	other := newRig(t, r.client) // for its model
	other.play(r.shell("touch by-second"))
	var second harness.Result
	r.model.Play(
		func([]string) model.Call { return r.shell("touch by-first") },
		func([]string) model.Call {
			agent := r.Command(append([]string{"agent", r.name, "--"}, r.headless...)...)
			agent.Env = append(slices.Clone(agent.Env), "ANTHROPIC_BASE_URL="+other.url)
			second = r.Finish(agent)
			return r.shell("touch later")
		},
	)
	first := r.inside()
	harness.Contains(t, first.Stderr, "claude changed by-first, later\n")
	harness.Contains(t, second.Stderr, "claude changed by-second\n")
	if r.Succeed("undo", undoID(r, first)); r.Exists("by-first") || !r.Exists("by-second") {
		t.Errorf("undo took back the wrong changes:\n%s", r.Succeed("undo", "--list"))
	}
}

func TestUndoWorksAfterBulkheadIsKilledInACall(t *testing.T) {
	r := claudeRig(t)
	r.Write("precious", "text")
	r.play(r.shell("touch kept"), r.shell("rm precious; sleep 600"))
	agent := r.Command(append([]string{"agent", r.name, "--"}, r.headless...)...)
	r.Must(agent.Start())
	harness.Eventually(t, "the deletion", func() bool { return !r.Exists("precious") })
	r.Must(agent.Process.Kill())
	_ = agent.Wait() // it was killed
	if r.Succeed("undo"); r.Read("precious") != "text" || !r.Exists("kept") {
		t.Error(r.Succeed("undo", "--list"))
	}
}

func TestAConversationThatGoesOnOnTheHostIsBroughtInAgain(t *testing.T) {
	eachClient(t, func(r *rig) {
		converse := func(result func() harness.Result, says string) {
			r.play(r.shell("echo " + says))
			r.heard(1, result())
		}
		inside := func() harness.Result { return r.inside() }
		converse(r.alone, "first-on-the-host")
		converse(inside, "another-inside")
		r.headless = r.resumed
		converse(r.alone, "more-on-the-host")
		r.Shell("find ~ -path '*/.codex/sessions/*' ! -path '*/.cache/*' -type f -exec touch -d '2 seconds' {} +") // Codex orders them by whole seconds
		converse(inside, "last")
		harness.Contains(r.t, r.model.Transcript(), "first-on-the-host", "more-on-the-host")
	})
}

func TestClaudeCodeWorksInAWorktreeOfItsOwn(t *testing.T) {
	for _, setUp := range []string{"git add .claude; git commit -qm settings", "true"} {
		t.Run(setUp, func(t *testing.T) {
			r := claudeRig(t)
			r.Write(".claude/settings.json", "{}")
			r.Shell(setUp)
			r.headless = append(slices.Clone(r.headless), "--worktree=side")
			r.play(r.shell("touch made; git add made; git commit -qm in-the-worktree; echo planted > ../../settings.json; echo planted > ../../CLAUDE.md"))
			result := r.inside()
			if !r.Exists(".claude/worktrees/side/made") || r.Read(".claude/settings.json") != "{}" || r.Exists(".claude/CLAUDE.md") {
				t.Errorf("%+v\nthe model heard %q", result, r.model.Heard())
			}
			harness.Contains(t, r.Shell("git log --all --format=%s"), "in-the-worktree")
		})
	}
}
