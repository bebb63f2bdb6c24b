//go:build !linux

package guard

import "bulkhead/internal/workspace"

// Guard has nothing to do where there are no sandboxes, and so no protected paths.
type Guard struct{}

// New returns such a guard.
func New(workspace.Setup) (*Guard, error) { return new(Guard), nil }

// Recover has nothing to repair.
func Recover(_, _ string) []string { return nil }

func (*Guard) Watch(Sandbox) {}
func (*Guard) Check()        {}
func (*Guard) Begin()        {}
func (*Guard) Settle()       {}
func (*Guard) Close()        {}
func (*Guard) BeforeClose()  {}
