package workspace

import (
	"io"
	"os"
	"syscall"
)

// readUpTo reads a regular file that a sandbox may have replaced with a FIFO or a device. It gives "" for anything else.
func readUpTo(path string, limit int64) string {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := io.ReadAll(io.LimitReader(f, limit))
	return string(data)
}

func readSmall(path string) string { return readUpTo(path, 1<<20) }
