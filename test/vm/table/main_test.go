package main

import (
	"strings"
	"testing"

	"bulkhead/policy"
)

func TestOnlyWhatPassedIsClaimed(t *testing.T) {
	writes := map[policy.Guarantee]string{policy.FSWrite: "mounts"}
	text := page([]result{
		{machine: "a", Kernel: "6.1.0-1", Target: "runc", Backend: "container", Passed: true},
		{machine: "b", Kernel: "6.12.3", Target: "runc", Backend: "container", Passed: true, Enforced: writes},
		{machine: "b", Kernel: "6.12.3", Target: "runsc", Passed: true, Refusal: "no"},
		{machine: "b", Kernel: "6.12.3", Target: "bubblewrap", Backend: "bubblewrap", Enforced: writes},
	})
	for _, want := range []string{
		"| `fs_write` | not run | not run | not run | not run | not run | yes* | not run |", "| `fs_read` | not run | not run | not run | not run | not run | no |",
		"`fs_write` is missing on Linux 6.1.", "failed** for `bubblewrap` on `b`",
	} {
		if strings.Count(text, want) != 1 {
			t.Errorf("want %q once in:\n%s", want, text)
		}
	}
	if _, err := load(t.TempDir()); err == nil {
		t.Error("a folder with no results gave a page")
	}
}
