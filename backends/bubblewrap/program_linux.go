package bubblewrap

import (
	"cmp"
	"context"
	"os/exec"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/policy"
)

// WithProgram returns the backend with another bwrap.
func (b Backend) WithProgram(path string) backends.Backend {
	b.Program = path
	return b
}

// Version returns what bwrap calls itself, such as "bubblewrap 0.8.0", or "" if it cannot be run under p.
func (b Backend) Version(p policy.Policy) string {
	program, err := launch.FindProgram(cmp.Or(b.Program, "bwrap"), p)
	if err != nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	out, _ := exec.CommandContext(ctx, program, "--version").Output() // a failure prints nothing here
	return strings.TrimSpace(string(out))
}
