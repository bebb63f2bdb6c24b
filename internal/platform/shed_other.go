//go:build !linux

package platform

// ShedPages does nothing here. On Linux it unmaps the pages of the binary that start-up touched.
func ShedPages() {}
