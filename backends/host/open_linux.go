//go:build !portable

package host

import (
	"context"
	"fmt"
	"os"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/sandboxinit/wire"
)

// open runs the init as a child process.
func open(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	cmd := launch.Command()
	cmd.ExtraFiles = []*os.File{spec.Stdin}
	sandbox, err := launch.Start(cmd)
	if err != nil {
		return nil, fmt.Errorf("start the init: %w", err)
	}
	if _, err := sandbox.Configure(ctx, wire.Config{TempParent: os.TempDir(), Path: os.Getenv("PATH"), FileSize: int64(spec.Policy.Limits.FileSize)}); err != nil {
		return nil, err
	}
	sandbox.Verdict = launch.Unconfined(spec.Stdin != nil)
	return sandbox, nil
}
