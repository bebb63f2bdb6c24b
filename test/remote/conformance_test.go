//go:build conformance

package remote_test

import (
	"path/filepath"
	"testing"

	"bulkhead/test/harness"
	"bulkhead/test/node"
)

// The suite fails on any failure that the baseline does not list, and on any entry there that has come to pass.
func TestTheWholeConformanceSuite(t *testing.T) {
	f := harness.New(t)
	baseline, err := filepath.Abs("testdata/conformance-baseline.yml")
	f.Must(err)
	url := withoutToken(t, serve(f, "--tools", "default,mcp-exec")) // mcp-exec has a prompt and a resource
	cmd := node.Conformance.Script(t, "testdata/conformance.mjs", "server", "--url", url, "--suite", "all", "--expected-failures", baseline)
	cmd.Dir = t.TempDir()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Log(find(`(?s)(=== SUMMARY ===.*)`, string(out)))
}
