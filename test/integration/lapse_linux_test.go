package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

// replace saves a file as `git config` and most editors do.
func (r *rig) replace(name, text string) {
	r.t.Helper()
	r.Must(os.Rename(r.Write(name+".lock", text), r.Path(name)))
}

func TestProtectionIsRestoredBeforeTheNextCommand(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		r.Write(".git/config", "")
		r.Write(".env", secret)
		c := r.serve(r.profile(`hidden = [".env"]`)...)
		c.Exec("echo survivor >/tmp/state")
		for round := range 3 { // an inode's number comes back every other time
			text := fmt.Sprintf("# %d\n", round)
			r.replace(".git/config", text)
			r.replace(".env", secret)
			reply := c.Exec("./probe write .git/config; cat .env /tmp/state")
			if r.Read(".git/config") != text || strings.Contains(reply.Text, secret) {
				t.Fatalf("round %d: %s", round, reply.Text)
			}
			harness.Contains(t, reply.Text, "was replaced")
			if strings.Contains(reply.Str("stdout"), "survivor") == r.closesAtLapse() {
				t.Fatalf("round %d: %s", round, reply.Text)
			}
		}
	})
}

func TestProtectionIsRestoredUnderARunningJob(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		r.Write(".git/config", "")
		c := r.serve()
		job := c.Call("exec", harness.Args{"wait_ms": 1, "command": `touch started; until [ -e replaced ]; do sleep 0.01; done
			while [ -w .git/config ]; do sleep 0.01; done; ./probe write .git/config`})
		harness.Eventually(t, "the job started", func() bool { return r.Exists("started") })
		r.replace(".git/config", "# by the host\n")
		r.Write("replaced", "")
		end := c.Call("interact", harness.Args{"job_id": job.Str("job_id"), "wait_ms": 50000})
		want := 1
		if r.closesAtLapse() {
			want = 137
		}
		if end.Int("exit_code") != want || r.Read(".git/config") != "# by the host\n" {
			t.Fatal(end.Text)
		}
		harness.Contains(t, end.Text, ".git/config was replaced")
		harness.Contains(t, fmt.Sprint(end.Get("isolation.missing")), "protected_paths") // it could have used the moment
		if next := c.Exec("true"); strings.Contains(fmt.Sprint(next.Get("isolation.missing")), "protected_paths") {
			t.Error(next.Text)
		}
	})
}

func TestAReplacedRepositoryIsProtectedAgain(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		r.Write(".git/config", "")
		c := r.serve()
		c.Exec("true")
		r.Must(os.RemoveAll(r.Path(".git")))
		r.Write(".git/config", "# new\n")
		r.Write(".git/hooks/sample", "")
		if reply := c.Exec("./probe write .git/config || ./probe write .git/hooks/pre-commit || ./probe rename .git old"); reply.Int("exit_code") != 1 {
			t.Error(reply.Text)
		}
		if reply := c.Exec("./probe write .git/index"); reply.Int("exit_code") != 0 {
			t.Error(reply.Text)
		}
	})
}

func TestAFileThatRedirectsGitIsMovedAside(t *testing.T) {
	eachTarget(t, sandboxes, func(t *testing.T, r *rig) {
		check := func(name, said string) {
			t.Helper()
			if aside, _ := filepath.Glob(r.Path(name + ".planted-*")); r.Exists(name) || len(aside) == 0 {
				t.Fatalf("%s is still in place: %s", name, said)
			}
			harness.Contains(t, said, name+" would redirect the host's git")
		}
		result, _ := r.sh("echo 'gitdir: elsewhere' >.git")
		check(".git", result.Stderr)
		result, _ = r.sh("mkdir elsewhere; ln -s elsewhere .git")
		check(".git", result.Stderr)

		r.Write(".git/config", "")
		result, _ = r.sh("echo ../elsewhere >.git/commondir")
		check(".git/commondir", result.Stderr)
		// This job ends only if the file is moved while it runs.
		check(".git/commondir", r.serve().Exec("echo ../elsewhere >.git/commondir; while [ -e .git/commondir ]; do sleep 0.01; done").Text)
	})
}

func TestAProtectedNameThatAppearsIsReported(t *testing.T) {
	eachTarget(t, sandboxes, func(t *testing.T, r *rig) {
		result, _ := r.sh("mkdir .claude .vscode .git; echo {} >.mcp.json; echo >.git/config; mkdir .git/hooks")
		for _, name := range []string{".claude", ".vscode", ".mcp.json", ".git/config", ".git/hooks"} {
			harness.Contains(t, result.Stderr, name+" has appeared")
		}
		c := r.serve()
		harness.Contains(t, c.Exec("mkdir .cursor").Text, ".cursor has appeared")
		if next := c.Exec("./probe write .cursor/rules"); r.whole() && next.Int("exit_code") == 0 {
			t.Errorf("it is still writable: %s", next.Text)
		}
	})
}

func TestWithoutMountsAChangeToAProtectedPathIsReported(t *testing.T) {
	eachTarget(t, landlockAlone, func(t *testing.T, r *rig) {
		r.Write(".git/config", "")
		r.Write(".git/hooks/pre-commit", "")
		result, _ := r.sh("echo inert >>.git/config; echo inert >>.git/hooks/pre-commit")
		harness.Contains(t, result.Stderr, ".git/config changed", ".git/hooks changed")
		c := r.serve()
		if reply := c.Exec("cat .git/config .git/hooks/*; touch .git/index"); reply.Get("notices") != nil {
			t.Error(reply.Text)
		}
		harness.Contains(t, c.Exec("touch .git/hooks/post-merge").Text, ".git/hooks changed")
	})
}

func TestWhatGitsConfigNamesIsProtectedToo(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(_ *testing.T, r *rig) {
		r.Write(".git/config", "[core]\r\n\thooksPath = tools/hooks\r\n[include]\r\n\tpath = ../shared.gitconfig\r\n")
		for _, name := range []string{"tools/hooks/sample", "shared.gitconfig", ".git/modules/lib/config", ".git/modules/lib/hooks/sample"} {
			r.Write(name, "")
		}
		r.must(`./probe write tools/other
			for o in 'write tools/hooks/pre-commit' 'rename tools old' 'write shared.gitconfig' 'write .git/modules/lib/config' 'write .git/modules/lib/hooks/pre-commit'; do
				if ./probe $o; then exit 1; fi
			done`)
	})
}
