//go:build !linux

package changes

import (
	"archive/tar"
	"context"
	"errors"
	"io"

	"bulkhead/internal/platform"
	"bulkhead/internal/watch"
)

// Overlays are Linux's. Elsewhere Open fails, so no value of these types is ever made, and they only
// declare what callers name.
type (
	Area struct{ area }
	area interface {
		io.Closer
		Gone() bool
		Upper() string
		Work() string
		BeginAs(context.Context, *watch.Tree, any) (*Lease, error)
		Remember(readOnly, hidden []string) error
		Remembered() []string
		Copy(hidden func(string) bool) *Copy
		List(...string) ([]Change, error)
		Diff(io.Writer, ...string) error
		Apply(Options) (Result, error)
		Merge(Options) ([]Merged, error)
		Discard(...string) error
	}

	Lease struct{ lease }
	lease interface {
		Mounted(func())
		End()
	}

	Copy   struct{ copier }
	copier interface {
		Pack(*tar.Writer, string) error
		Has(string) bool
		Receive(io.Reader) error
	}

	stamp struct{}
)

var errAbsent = errors.New("Bulkhead follows changes to files only on Linux, and this is " + platform.Name())

// Open fails.
func Open(_, _ string) (*Area, error) { return nil, errAbsent }

// Nearest finds no workspace, since nothing can be pending.
func Nearest(_, _ string) string { return "" }

// Areas finds none.
func Areas(string) []Held { return nil }

// Remove has nothing to remove.
func Remove(string) error { return nil }

// Pack fails.
func Pack(*tar.Writer, string, string, func(string) bool) error { return errAbsent }

// Has is false, since nothing can be packed.
func Has(string) bool { return false }

// Protect has nothing to mark, since nothing can be pending.
func Protect([]Change, func(string) bool) {}
