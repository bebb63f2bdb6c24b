package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

func TestClean(t *testing.T) {
	f := fixture(t)
	gone := f.Outside + "/gone"
	f.Shell("mkdir " + gone)
	f.Succeed("run", "-c", "touch f ~/cache")
	f.Succeed("run", "--workspace", gone, "-c", "touch f; mkdir -p ~/mod/x; head -c 1M /dev/zero > ~/mod/x/f; chmod -R a-w ~/mod")
	f.Succeed("run", "--workspace", gone, "--profile", "review", "-c", "touch pending")
	f.Must(os.RemoveAll(gone))
	stored := func() string {
		var items []struct{ Kind, Workspace string }
		f.Must(json.Unmarshal([]byte(f.Succeed("clean", "--json")), &items))
		var words []string
		for _, item := range items {
			if item.Workspace == gone {
				words = append(words, item.Kind)
			}
		}
		return strings.Join(words, " ")
	}
	harness.Contains(t, f.Succeed("clean"), "private homes", " MiB", gone, "audit log", "nothing was removed")
	for _, step := range []struct{ flag, left string }{{"--json", "checkpoints pending homes homes"}, {"--yes", "pending"}, {"--pending", "pending"}} {
		if f.Succeed("clean", step.flag); stored() != step.left {
			t.Errorf("after %s there is %q, want %q", step.flag, stored(), step.left)
		}
	}
	if f.Succeed("clean", "--yes", "--pending"); stored() != "" {
		t.Errorf("there is still %q", stored())
	}
	f.Succeed("audit", "verify")
	f.Succeed("run", "-c", "test -e ~/cache")
	f.Succeed("undo")

	c := f.Serve()
	job := c.Exec("echo out").Str("job_id")
	f.Succeed("clean", "--yes", "--output", "--checkpoints")
	c.Close()
	refused(t, f.Serve().Call("read_output", args{"job_id": job}), "output_expired")
}
