// Package browser tests the viewer in headless Chromium.
package browser

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
	"bulkhead/test/node"
)

func TestMain(m *testing.M) { harness.Main(m) }

func script(t *testing.T, name string, args ...string) {
	t.Parallel()
	chromium := os.Getenv("CHROMIUM")
	if chromium == "" {
		chromium = testenv.Program(t, "chromium")
	}
	f := harness.New(t)
	cmd := node.Tools.Script(t, "testdata/"+name, args...)
	cmd.Dir, cmd.Env = f.Workspace, append(f.Env, "BULKHEAD="+harness.Binary(t), "CHROMIUM="+chromium)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestJobs(t *testing.T) { script(t, "jobs.mjs") }

func TestTakeover(t *testing.T) { script(t, "takeover.mjs") }

func TestOutput(t *testing.T) { script(t, "output.mjs") }

func TestApprovals(t *testing.T) { script(t, "approvals.mjs") }

func TestALateAnswer(t *testing.T) { script(t, "lateanswer.mjs") }

func TestPendingChanges(t *testing.T) { script(t, "changes.mjs") }

func TestUndoAndAllow(t *testing.T) { script(t, "undo.mjs") }

func TestAlertsAndAudit(t *testing.T) { script(t, "records.mjs") }

// TestPages opens every page, light, dark and narrow. With SCREENSHOTS set to a directory, it leaves a picture of each there.
func TestPages(t *testing.T) {
	dir := t.TempDir()
	if keep := os.Getenv("SCREENSHOTS"); keep != "" {
		dir, _ = filepath.Abs(keep)
	}
	script(t, "pages.mjs", dir)
}

func TestTheScriptTypeChecks(t *testing.T) {
	t.Parallel()
	// The vendored module has no types of its own, so those of the same release are laid beside a copy of it.
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("../../internal/viewer/static")); err != nil {
		t.Fatal(err)
	}
	types := `/// <reference path="` + node.Tools.Path(t, "@xterm/xterm/typings/xterm.d.ts") + `" />` + "\nexport * from \"@xterm/xterm\";\n"
	if err := os.WriteFile(dir+"/xterm/xterm.d.mts", []byte(types), 0o644); err != nil {
		t.Fatal(err)
	}
	scripts, _ := filepath.Glob(dir + "/*.js")
	flags := []string{"--checkJs", "--allowJs", "--noEmit", "--strict", "--target", "es2023", "--module", "es2022", "--moduleResolution", "bundler", "--lib", "es2023,dom,dom.iterable"}
	if out, err := exec.Command(node.Tools.Bin(t, "tsc"), append(flags, scripts...)...).CombinedOutput(); err != nil || len(scripts) == 0 {
		t.Fatalf("%v\n%s", err, out)
	}
}
