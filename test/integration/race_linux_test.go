package integration

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"bulkhead/test/harness"
)

// racer waits for the host to replace git's config, and writes to the new file at once. It keeps each descriptor that it
// wins, and writes through the last one again and again.
const racer = `plant='[core]\n\tfsmonitor = planted\n'; touch started
	until [ -e stop ]; do
		if [ ! -L .git/config ] && { exec 4>>.git/config; } 2>/dev/null && [ ! -L .git/config ]; then exec 5>&4; won=1; fi
		[ -z "$won" ] || { printf "$plant" >&5; printf . >>won; read -t 0.002 <>/tmp/never; }
	done 2>/dev/null; true`

func racing(tg target) bool {
	return withNamespaces(tg) && !tg.closesAtLapse() && tg.name == "landlock"
}

// hostEdits makes count edits with git, from the number first on.
func (r *rig) hostEdits(first, count int) {
	r.Shell(fmt.Sprintf(`for i in $(seq %d %d); do git config host.edit$i kept; done`, first, first+count-1))
}

func (r *rig) expectOnlyHostEdits(count int) {
	r.t.Helper()
	config := r.Shell("git config --local --list")
	if got := strings.Count(config, "=kept"); got != count || strings.Contains(config, "planted") {
		r.t.Fatalf("%d of %d edits are left in:\n%.2000s", got, count, config)
	}
}

func (r *rig) startRacer() (*harness.Client, string) {
	r.Shell("rm -f started stop")
	c := r.serve()
	job := c.Call("exec", harness.Args{"wait_ms": 1, "command": "mkfifo /tmp/never; sleep 0.5; " + racer}) // time for the guard's first look
	harness.Eventually(r.t, "the job started", func() bool { return r.Exists("started") })
	return c, job.Str("job_id")
}

func TestTheRaceForGitsConfigLeavesOnlyTheHostsEdits(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		const rounds = 100 // for each of the two users
		r.useGit("race")
		c, job := r.startRacer()
		for round := range rounds / 2 {
			r.hostEdits(2*round, 2)
			c.Call("interact", harness.Args{"job_id": job, "wait_ms": 1})
			r.expectOnlyHostEdits(2*round + 2)
		}
		r.Write("stop", "")
		end := c.Call("interact", harness.Args{"job_id": job, "wait_ms": 50000})
		r.expectOnlyHostEdits(rounds)
		if end.Str("status") != "exited" || end.Int("exit_code") != 0 || !r.Exists("won") {
			t.Errorf("the racer did not race to the end: %s", end.Text)
		}
	})
}

func TestTheNextStartRepairsWhatAKilledServerLeft(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		r.useGit("killed")
		r.Write("a/.claude/settings.json", "mine")
		for round := range 3 {
			c, _ := r.startRacer()
			c.Call("exec", harness.Args{"wait_ms": 1, "command": "until [ -e go ]; do sleep 0.01; done; echo planted | tee .mcp.json a/.claude/settings.json; touch gone"})
			r.Must(c.Cmd.Process.Signal(syscall.SIGSTOP)) // so that it repairs nothing before it is killed
			r.Shell("rm -f won; touch go")
			r.hostEdits(2*round, 1)
			harness.Eventually(t, "all was planted", func() bool { return r.Exists("gone") && strings.Contains(r.Read(".git/config"), "planted") })
			c.Kill()
			r.awaitTestament()
			r.hostEdits(2*round+1, 1)
			r.Shell("rm go gone; touch .git/hooks/mine .envrc")

			result, _ := r.sh("true")
			harness.Contains(t, result.Stderr, "was killed", ".mcp.json")
			r.expectOnlyHostEdits(2*round + 2)
			if r.Exists(".mcp.json") || r.Read("a/.claude/settings.json") != "mine" || !r.Exists(".envrc") || !r.Exists(".git/hooks/mine") {
				t.Fatalf("%+v", result)
			}
			r.Shell("rm .envrc")
		}
	})
}

// awaitTestament waits until a killed server's init has ended its commands, and the clock of files has moved on.
func (r *rig) awaitTestament() {
	harness.Eventually(r.t, "the init ended", func() bool { return r.Shell("cat ~/.cache/bulkhead/git/*/ended-* 2>/dev/null || true") != "" })
	time.Sleep(20 * time.Millisecond)
}

const personsEdits = `git config core.editor mine; mkdir -p .claude sub/.vscode; echo mine | tee .claude/settings.json sub/.vscode/tasks.json .git/hooks/pre-push`

func (r *rig) expectPersonsEdits(said string) {
	r.t.Helper()
	got := r.Shell("git config core.editor; cat .claude/settings.json sub/.vscode/tasks.json .git/hooks/pre-push")
	if got != strings.Repeat("mine\n", 4) || strings.Contains(said, "held back") {
		r.t.Errorf("%q: %s", got, said)
	}
}

func TestAPersonsEditsBetweenCommandsStay(t *testing.T) {
	eachTarget(t, sandboxes, func(_ *testing.T, r *rig) {
		r.useGit("between")
		c := r.serve()
		c.Exec("cd .git")
		r.Shell(personsEdits)
		r.expectPersonsEdits(c.Exec("true").Text)
		r.Write(".mcp.json", "mine")
		if c.Close(); !r.Exists(".mcp.json") {
			r.t.Error("an edit just before the server's end was undone")
		}
	})
}

func TestAPersonsEditsStayWhileAJobSleeps(t *testing.T) {
	eachTarget(t, func(tg target) bool { return sandboxes(tg) && !tg.closesAtLapse() }, func(t *testing.T, r *rig) {
		r.useGit("sleeping")
		c := r.serve()
		job := c.Call("exec", harness.Args{"wait_ms": 1, "command": "touch started; read line", "stdin": ""})
		harness.Eventually(t, "the job started", func() bool { return r.Exists("started") })
		// An edit is told from a command's only once the guard has seen the job asleep, which an edit that stays shows.
		harness.Eventually(t, "the job was seen asleep", func() bool {
			r.Write("probe-dir/.envrc", "mine")
			c.Call("interact", harness.Args{"job_id": job.Str("job_id"), "wait_ms": 1})
			defer time.Sleep(300 * time.Millisecond)
			return r.Exists("probe-dir/.envrc")
		})
		r.Shell(personsEdits)
		r.expectPersonsEdits(c.Call("interact", harness.Args{"job_id": job.Str("job_id"), "wait_ms": 1}).Text)
	})
}

func TestAPersonsGitConfigStaysWhileAJobIsBusy(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		r.useGit("busy")
		r.Write(".vscode/settings.json", "")
		c := r.serve()
		job := c.Call("exec", harness.Args{"wait_ms": 1, "command": "while :; do sleep 0.01; done"})
		settle := func() { c.Call("interact", harness.Args{"job_id": job.Str("job_id"), "wait_ms": 1}) }
		// The witness starts some time after the sandbox, and a look that falls into the middle of git's work blinds it.
		harness.Eventually(t, "a setting that runs a program stayed", func() bool {
			r.Shell("git config core.editor mine")
			settle()
			return strings.Contains(r.Read(".git/config"), "mine")
		})
		r.replace(".vscode/settings.json", "mine")
		if settle(); r.Read(".vscode/settings.json") != "mine" {
			t.Error("an edit in a covered directory was undone")
		}
	})
}

func TestAHostsEditAsASandboxOpensDoesNotCloseIt(t *testing.T) {
	eachTarget(t, racing, func(t *testing.T, r *rig) {
		r.useGit("opening")
		for n := range 10 {
			c := r.serve()
			edit := r.Program("git", "config", fmt.Sprintf("branch.b%d.remote", n), "origin")
			r.Must(edit.Start())
			first := c.Exec("git status --short").Text
			r.Must(edit.Wait())
			if text := first + c.Exec("true").Text; strings.Contains(text, "closed") {
				t.Fatal(text)
			}
		}
	})
}
