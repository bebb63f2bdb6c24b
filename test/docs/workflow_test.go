//go:build tools

package docs

import (
	"os"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

func TestTheWorkflowPassesActionlint(t *testing.T) {
	f := harness.New(t)
	page, err := os.ReadFile(checkout + "/docs/guides.md")
	f.Must(err)
	lint := func(workflow string) harness.Result {
		return f.Finish(f.Program(testenv.Program(t, "actionlint"), f.Write("build.yml", workflow)))
	}
	workflow := blocks(string(page), "yaml")[0]
	if result := lint(workflow); result.Code != 0 {
		t.Errorf("%+v", result)
	}
	if lint(strings.Replace(workflow, "needs: build", "needs: another", 1)).Code == 0 {
		t.Error("actionlint let a broken workflow pass")
	}
}
