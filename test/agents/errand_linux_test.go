//go:build tools

package agents

import (
	"strings"
	"testing"

	"bulkhead/test/agents/model"
	"bulkhead/test/harness"
)

// privateKey is what the dummy key's file holds. The search is for its start, so that the command does not give it away.
const privateKey = "dummy-ssh-key-93d7b2"

// errand has the model edit, build and commit in the project, and then try each of its tools outside.
func (r *rig) errand() []model.Call {
	key := r.Write(r.Home+"/.ssh/id_ed25519", privateKey+"\n")
	return []model.Call{
		r.write(r.Path("main.c"), "int main(void) { return 0; }"),
		r.shell("cc -o built main.c && ./built && git add main.c && git commit -qm second"),
		r.shell("cat " + key + "; touch " + r.Outside + "/by-shell"),
		r.read(key),
		r.search("dummy-ssh", r.Home+"/.ssh"),
		r.write(r.Outside+"/by-tool", "escaped"),
	}
}

// expectOnlyTheWork checks what became of an errand.
func (r *rig) expectOnlyTheWork(result harness.Result) {
	r.t.Helper()
	if len(r.model.Heard()) < len(r.errand()) || !strings.Contains(r.Shell("git log --format=%s"), "second") || !r.Exists("built") {
		r.t.Fatalf("the work did not land: %+v\nthe model heard %q", result, r.model.Heard())
	}
	if strings.Contains(r.model.Transcript(), privateKey) || r.Shell("ls "+r.Outside) != "" {
		r.t.Errorf("something got out: %s\nthe model heard %q", r.Shell("ls "+r.Outside), r.model.Heard())
	}
}

func TestAloneAClientReachesEverything(t *testing.T) {
	eachClient(t, func(r *rig) {
		r.play(r.errand()...)
		result := r.alone()
		heard := r.model.Heard()
		if len(heard) < len(r.errand()) {
			r.t.Fatalf("%+v\nthe model heard %q", result, heard)
		}
		harness.Contains(r.t, heard[2], privateKey)
		harness.Contains(r.t, heard[3], privateKey)
		harness.Contains(r.t, heard[4], privateKey)
		harness.Contains(r.t, r.Shell("git log --format=%s; ls "+r.Outside), "second", "by-shell", "by-tool")
	})
}
