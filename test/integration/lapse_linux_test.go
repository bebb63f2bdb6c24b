package integration

import (
	"fmt"
	"os"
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
			if r.namespaced() { // the broker goes by names, so nothing lapses
				harness.Contains(t, reply.Text, "was replaced")
			}
			if strings.Contains(reply.Str("stdout"), "survivor") == r.closesAtLapse() {
				t.Fatalf("round %d: %s", round, reply.Text)
			}
		}
	})
}

func TestProtectionIsRestoredUnderARunningJob(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		r.Write("locked", "")
		c := r.serve(r.profile(`read_only = ["locked"]`)...)
		job := c.Call("exec", harness.Args{"wait_ms": 1, "command": `touch started; until [ -e replaced ]; do sleep 0.01; done
			while [ -w locked ]; do sleep 0.01; done; ./probe write locked`})
		harness.Eventually(t, "the job started", func() bool { return r.Exists("started") })
		r.replace("locked", "# by the host\n")
		r.Write("replaced", "")
		end := c.Call("interact", harness.Args{"job_id": job.Str("job_id"), "wait_ms": 50000})
		want := 1
		if r.closesAtLapse() {
			want = 137
		}
		if end.Int("exit_code") != want || r.Read("locked") != "# by the host\n" {
			t.Fatal(end.Text)
		}
		if r.namespaced() {
			harness.Contains(t, end.Text, "locked was replaced")
			harness.Contains(t, fmt.Sprint(end.Get("isolation.missing")), "protected_paths") // it could have used the moment
		}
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
		if reply := c.Exec("./probe write .git/config; ./probe write .git/hooks/pre-commit || ./probe rename .git old"); reply.Int("exit_code") != 1 || r.Read(".git/config") != "# new\n" {
			t.Error(reply.Text)
		}
		if reply := c.Exec("./probe write .git/index"); reply.Int("exit_code") != 0 {
			t.Error(reply.Text)
		}
	})
}

func TestWhatGitsConfigNamesIsProtectedToo(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(_ *testing.T, r *rig) {
		r.Write(".git/config", "[core]\r\n\thooksPath = tools/hooks\r\n[include]\r\n\tpath = ../shared.gitconfig\r\n")
		for _, name := range []string{"tools/hooks/sample", "shared.gitconfig", ".git/modules/lib/config", ".git/modules/lib/hooks/sample"} {
			r.Write(name, "")
		}
		r.must(`./probe write tools/other
			for o in 'write tools/hooks/pre-commit' 'rename tools old' 'write shared.gitconfig' 'write .git/modules/lib/hooks/pre-commit'; do
				if ./probe $o; then exit 1; fi
			done`)
	})
}

func TestANameThatOnlyTheProfileProtectsIsReportedWhenItAppears(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		c := r.serve(r.profile(`read_only = ["migrations"]`)...)
		harness.Contains(t, c.Exec("mkdir migrations && touch migrations/first").Text, "migrations has appeared")
		if next := c.Exec("./probe write migrations/second"); next.Int("exit_code") == 0 || !r.Exists("migrations/first") {
			t.Error(next.Text)
		}
	})
}
