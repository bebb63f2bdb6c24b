package e2e

import (
	"strings"
	"testing"
)

func TestARefusalNamesAPathWithASemicolonWhole(t *testing.T) {
	const missing = "/no such; directory"
	r := fixture(t).Serve("--read", missing).Call("exec", args{"command": "true"})
	if !strings.Contains(r.Text, "(bad_path): "+missing+" does not exist") {
		t.Errorf("got %s", r.Text)
	}
}
