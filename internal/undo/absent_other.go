//go:build !linux

package undo

import (
	"context"
	"errors"
	"io"
	"time"

	"bulkhead/internal/platform"
)

// Store needs Linux's way of opening a path without following links. Elsewhere Open fails, and this only declares what
// callers name.
type Store struct{ store }

type store interface {
	io.Closer
	Exists() bool
	InRepository(string) bool
	Prepare(context.Context) error
	Begin(context.Context, Job) (int, error)
	Split(ctx context.Context, parent, label string) error
	End(context.Context, string) (Losses, error)
	LastChange(context.Context, []string) time.Time
	List(ctx context.Context, limit int) ([]Listed, int, error)
	Knows(context.Context, string) bool
	Changes(context.Context, Selection) (Listed, error)
	Diff(context.Context, io.Writer, Selection, func(string) bool) error
	Undo(context.Context, Request) (Result, error)
}

// Open fails.
func Open(Options) (*Store, error) {
	return nil, errors.New("Bulkhead takes checkpoints only on Linux, and this is " + platform.Name())
}

// Stores finds none.
func Stores(string) []Kept { return nil }

// Remove has nothing to remove.
func Remove(string) error { return nil }
