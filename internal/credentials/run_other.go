//go:build !linux

package credentials

import (
	"context"
	"errors"

	"bulkhead/policy"
)

// Runner returns a Host.Run that always fails. Only Linux has sandboxes with a proxy.
func Runner(policy.Policy) func(ctx context.Context, argv []string, input string) (string, error) {
	return func(context.Context, []string, string) (string, error) { return "", errors.ErrUnsupported }
}
