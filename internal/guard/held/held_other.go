//go:build !linux

package held

import (
	"io"
	"time"

	"bulkhead/internal/changes"
)

// Nothing is ever held where there are no sandboxes.

// List returns nothing.
func (Store) List(...string) ([]changes.Change, error) { return nil, nil }

// Diff writes nothing.
func (Store) Diff(io.Writer, ...string) error { return nil }

// Apply lands nothing.
func (Store) Apply(...string) (changes.Result, error) { return changes.Result{}, nil }

// Discard drops nothing.
func (Store) Discard(...string) error { return nil }

// DiscardDeletions drops nothing.
func (Store) DiscardDeletions(_, _ time.Time, _ ...string) error { return nil }

// Nearest finds nothing.
func Nearest(_, _ string) string { return "" }
