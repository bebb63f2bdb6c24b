//go:build !linux || portable

package host

import (
	"context"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/sandboxinit/inside"
)

// open runs the init inside this process. The tag portable makes Linux do so too, for tests.
func open(_ context.Context, spec backends.Spec) (backends.Sandbox, error) {
	if spec.Policy.Limits.FileSize > 0 {
		return nil, &backends.Unavailable{Gap: launch.NeedsLinux()}
	}
	return sandbox{inside.Embed()}, nil
}

type sandbox struct{ *inside.Embedded }

func (sandbox) Report() backends.Report {
	report := launch.Unconfined(false)
	for g, gap := range report.Missing {
		gap.Fix = launch.NeedsLinux().Fix
		report.Missing[g] = gap
	}
	return report
}
