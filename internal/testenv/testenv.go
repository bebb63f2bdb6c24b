// Package testenv holds what tests share about the machine they run on.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Skip skips the test with a reason. CI promises every feature, so there it fails instead.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot skip under CI: "+format, args...)
	}
	t.Skipf(format, args...)
}

// Slow leaves a test out of `make test-quick`, which runs with -short. Every other target runs it.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("not a quick test; `make test` runs it")
	}
}

// Program returns the path of a program that the test cannot do without. Such a test is not a quick one, since those
// need only Go.
func Program(t testing.TB, name string) string {
	t.Helper()
	Slow(t)
	path, err := exec.LookPath(name)
	if err != nil {
		Skip(t, "%s is not installed; `make test` installs it", name)
	}
	return path
}
