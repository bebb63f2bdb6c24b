package guard

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"bulkhead/internal/mounts"
)

// No watch is at work here, so each change must show by the identities alone.
func TestASightingEndsWithAChangeThatAWatchMisses(t *testing.T) {
	for name, c := range map[string]struct{ before, change string }{
		"a directory further up is replaced": {"mkdir -p a/b; touch a/b/key", "mv a old; mkdir -p a/b; touch a/b/key"},
		"its directory appears":              {"", "mkdir -p a/b; touch a/b/key"},
		"a link's target is replaced":        {"mkdir -p a/b c; touch c/key; ln -s ../../c/key a/b/key", "touch c/new; mv c/new c/key"},
		"a link's target appears":            {"mkdir -p a/b c; ln -s ../../c/key a/b/key", "touch c/key"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := mounts.RealPath(t.TempDir())
			shell := func(text string) {
				cmd := exec.Command("sh", "-ec", text)
				cmd.Dir, cmd.Stderr = dir, os.Stderr
				if err := cmd.Run(); err != nil {
					t.Fatal(err)
				}
			}
			path := filepath.Join(dir, "a/b/key")
			rule, seen := mounts.Rule{Pattern: mounts.Quote(path), Hidden: true}, sightings{}
			for _, step := range []string{c.before, "", c.change, ""} {
				shell(step)
				got, _ := seen.at(rule, path, identities{})
				if want, _ := rule.At(path); got != want {
					t.Fatalf("after %q: %+v, want %+v", step, got, want)
				}
			}
		})
	}
}
