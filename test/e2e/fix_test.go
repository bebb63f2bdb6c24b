package e2e

import (
	"strings"
	"testing"

	"bulkhead/test/harness"
)

func TestTheInitsFixReachesTheRefusal(t *testing.T) {
	// A command with a terminal goes to its shell as one argument, which Linux limits to 128 KiB.
	reply := fixture(t).Serve().Call("exec", args{"command": ": " + strings.Repeat("x", 200<<10), "pty": true, "wait_ms": long})
	refused(t, reply, "unsupported")
	harness.Contains(t, reply.Str("fix"), "write it to a file")
}
