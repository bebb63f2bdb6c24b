// Package upgrade checks that all that a release stored opens whole in today's binary.
//
// testdata/make-fixture wrote the archive with the released binary. It holds a home, a project, and under outside/ what
// the release answered about them. Never write it again with a later binary: add a second archive instead.
package upgrade

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// root is where the archive was made. Stored state is keyed by the workspace's path, so it opens nowhere else.
const root = "/var/tmp/bulkhead-upgrade"

// restore gives the test a machine just as the release left it.
func restore(t *testing.T) *harness.Fixture {
	t.Helper()
	tar := testenv.Program(t, "tar")
	harness.Binary(t) // built before the lock is taken
	f := harness.New(t)
	f.Root = root
	f.Home = root + "/home"
	f.Workspace = root + "/project"
	f.Outside = root + "/outside"
	f.Env = append(f.Env, "HOME="+f.Home)

	// Other runs of this test need the same path.
	lock, err := os.Open(filepath.Dir(root))
	f.Must(err)
	t.Cleanup(func() { _ = lock.Close() })
	f.Must(unix.Flock(int(lock.Fd()), unix.LOCK_EX))

	remove := func() {
		_ = exec.Command("chmod", "-R", "u+rwX", root).Run() // an overlay closes its work directory
		f.Must(os.RemoveAll(root))
	}
	remove()
	t.Cleanup(remove)
	f.Must(os.Mkdir(root, 0o755))
	unpack := exec.Command(tar, "--extract", "--file=testdata/format-1.tar.gz", "--directory="+root,
		"--same-permissions", "--no-same-owner", "--xattrs", "--xattrs-include=user.*")
	if out, err := unpack.CombinedOutput(); err != nil || len(out) > 0 {
		t.Fatalf("unpack the archive: %v\n%s", err, out)
	}
	return f
}

func decode[T any](f *harness.Fixture, text string) (value T) {
	f.T.Helper()
	f.Must(json.Unmarshal([]byte(text), &value))
	return value
}

// releasedReply is what the release answered to a call.
func releasedReply(f *harness.Fixture, name string) harness.Reply {
	f.T.Helper()
	reply := harness.ReplyOf(decode[harness.Message](f, f.Read(f.Outside+"/"+name+".json")))
	if reply.IsError || reply.Text == "" {
		f.T.Fatalf("the archive has no good reply in %s", name)
	}
	return reply
}

// keeps fails the test unless all that the JSON value old says is in now. An object may have gained fields.
func keeps(t *testing.T, path string, old, now any) {
	t.Helper()
	switch old := old.(type) {
	case map[string]any:
		object, _ := now.(map[string]any)
		for key, value := range old {
			keeps(t, path+"."+key, value, object[key])
		}
	case []any:
		list, _ := now.([]any)
		if len(list) != len(old) {
			t.Errorf("%s has %d items, and had %d", path, len(list), len(old))
			return
		}
		for i := range old {
			keeps(t, fmt.Sprintf("%s[%d]", path, i), old[i], list[i])
		}
	default:
		if now != old {
			t.Errorf("%s is %.200v, and was %.200v", path, now, old)
		}
	}
}

func TestHistoryOutputAndReceipts(t *testing.T) {
	f := restore(t)
	listed := releasedReply(f, "jobs")
	jobs := listed.Get("jobs").([]any)
	checkOldJobs := func(c *harness.Client) {
		for _, job := range jobs {
			id := job.(harness.Args)["job_id"].(string)
			for name, reply := range map[string]harness.Reply{
				"receipt-" + id: c.Call("sandbox_info", harness.Args{"job_id": id}),
				"start-" + id:   c.Call("read_output", harness.Args{"job_id": id}),
				"end-" + id:     c.Call("read_output", harness.Args{"job_id": id, "offset": -12}),
			} {
				keeps(t, name, releasedReply(f, name).Data, reply.Data)
			}
		}
	}

	c := f.Serve()
	keeps(t, "list_jobs", listed.Data, c.Call("list_jobs", harness.Args{}).Data)
	checkOldJobs(c)
	oldest := jobs[len(jobs)-1].(harness.Args)["job_id"]
	if got := c.Call("read_output", harness.Args{"job_id": oldest, "stream": "stderr"}).Str("output"); got != "second\n" {
		t.Errorf("the stored stderr is %q", got)
	}

	// A new job joins the old ones, and the next server finds them all.
	c.Exec("echo later")
	c.Close()
	c = f.Serve()
	if total := c.Call("list_jobs", harness.Args{}).Int("total"); total != len(jobs)+1 {
		t.Errorf("history has %d jobs after one was added to %d", total, len(jobs))
	}
	checkOldJobs(c)
}

func TestSavedShellState(t *testing.T) {
	f := restore(t)
	c := f.Serve("--tools", "mcp-exec")
	harness.Contains(t, c.Call("get_history", harness.Args{}).Text, "export STAGE=saved")
	reply := c.Call("execute_command", harness.Args{"command": `echo "$STAGE in $PWD"`})
	harness.Contains(t, reply.Text, "saved in "+f.Workspace+"/src")
}

func TestTheAuditLogVerifiesAndGoesOn(t *testing.T) {
	f := restore(t)
	key := f.Outside + "/key.pub"
	old := decode[[]any](f, f.Read(f.Outside+"/audit.json"))
	f.Succeed("audit", "verify", "--key", key)
	keeps(t, "export", old, decode[[]any](f, f.Succeed("audit", "export")))

	f.Succeed("run", "-c", "echo later card_pin=123456")
	f.Succeed("audit", "verify", "--key", key)
	export := f.Succeed("audit", "export")
	records := decode[[]any](f, export)
	if len(records) <= len(old) {
		t.Fatalf("the log has %d records after a command was added to %d", len(records), len(old))
	}
	keeps(t, "export", old, records[:len(old)])
	harness.Contains(t, export, "echo later card_pin=[REDACTED]") // config.toml names this key
}

func TestAlerts(t *testing.T) {
	f := restore(t)
	ids := regexp.MustCompile(`alert_\d+_\w+`).FindAllString(releasedReply(f, "alerts").Text, -1)
	if len(ids) == 0 {
		t.Fatal("the archive has no alerts")
	}
	harness.Contains(t, f.Serve("--tools", "mcp-exec").Call("get_alerts", harness.Args{}).Text, ids...)
}

func TestAnAttestationVerifies(t *testing.T) {
	f := restore(t)
	verify := []string{"verify", f.Outside + "/attestation.json", "--key", f.Outside + "/key.pub", "--require"}
	f.Succeed(append(verify, "fs_write,network")...)
	if r := f.Run(append(verify, "memory")...); r.Code != 1 {
		t.Errorf("a guarantee that was missing: %+v", r)
	}
}

func TestConfigAndProfile(t *testing.T) {
	f := restore(t)
	r, receipt := f.RunWithReceipt("-c", `echo "$TEAM"; cat edited.txt .env`)
	if receipt.Profile != "team" || r.Stdout != "blue\nold\n" {
		t.Errorf("under the profile %s: %+v", receipt.Profile, r)
	}
	if r := f.Run("run", "-c", "git push"); r.Code != 125 {
		t.Errorf("a command that the profile blocks: %+v", r)
	}
}

func TestThePrivateHome(t *testing.T) {
	if got := restore(t).Succeed("run", "-c", `cat "$HOME/note"`); got != "cached\n" {
		t.Errorf("the note holds %q", got)
	}
}

var pending = []string{"contested.txt", "deleted.txt", "edited.txt", "link", "replaced/new.txt", "replaced/old.txt", "src/added.sh"}

// showChanges succeeds, and prints the same, wherever the pending changes are in effect.
const showChanges = "test ! -e deleted.txt && test -x src/added.sh && readlink link && ls replaced && cat edited.txt replaced/new.txt"
const changesShown = "edited.txt\nnew.txt\nnew\nnew\n"

func TestPendingChangesAreListedAndShown(t *testing.T) {
	f := restore(t)
	harness.Contains(t, f.Succeed("changes", "list"), pending...)
	// The first file is a conflict whose original that release did not keep, so both sides of it are shown.
	const second = "diff --git a/deleted.txt"
	conflict, rest, _ := strings.Cut(f.Succeed("changes", "diff"), second)
	harness.Contains(t, conflict, "# conflict", "+<<<<<<< host\n host\n+=======\n+new\n")
	if _, before, _ := strings.Cut(f.Read(f.Outside+"/changes.diff"), second); rest != before || rest == "" {
		t.Errorf("the diff is now:\n%s", rest)
	}
	if got := f.Succeed("run", "--profile", "review", "-c", showChanges); got != changesShown {
		t.Errorf("a sandbox sees %q", got)
	}
}

func TestPendingChangesApply(t *testing.T) {
	f := restore(t)
	// The host edited this file after the sandbox did, and only the stored baseline can tell.
	if r := f.Run("changes", "apply"); r.Code == 0 || !strings.Contains(r.Stdout+r.Stderr, "contested.txt") {
		t.Errorf("the conflict went unnoticed: %+v", r)
	}
	if f.Read("contested.txt") != "host\n" {
		t.Fatal("the host's edit was lost")
	}
	f.Succeed("changes", "discard", "contested.txt")
	f.Succeed("changes", "apply")
	if got := f.Shell(showChanges); got != changesShown {
		t.Errorf("the workspace shows %q", got)
	}
	left := f.Succeed("changes", "list")
	if slices.ContainsFunc(pending, func(path string) bool { return strings.Contains(left, path) }) {
		t.Errorf("still pending:\n%s", left)
	}
}
