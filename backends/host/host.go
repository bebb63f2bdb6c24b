// Package host is the backend that isolates nothing, and whose receipts say so.
package host

import (
	"context"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/policy"
)

// Backend runs commands as plain processes of the host.
type Backend struct{}

// Name implements backends.Backend.
func (Backend) Name() string { return "host" }

// Isolates implements backends.Backend.
func (Backend) Isolates() bool { return false }

// Open implements backends.Backend.
func (Backend) Open(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	if err := launch.NoImage(spec.Policy); err != nil {
		return nil, err
	}
	if spec.Policy.Access == policy.Review {
		return nil, &backends.Unavailable{Gap: backends.Gap{Reason: "the host has no overlay to hold changes in", Fix: "leave out --backend"}}
	}
	return open(ctx, spec)
}
