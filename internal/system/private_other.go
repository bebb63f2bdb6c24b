//go:build !linux

package system

// Only Linux has sandboxes that show the system's directories.
func search(_, _ []string) []string { return nil }
