//go:build !linux

package platform

import (
	"io"
	"os"
)

// Polled returns the file as it is. On Linux it makes the wait for an inherited file cheaper.
func Polled(file *os.File) io.Reader { return file }
