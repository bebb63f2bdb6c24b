//go:build !linux

package mounts

import (
	"os"
	"path/filepath"
	"syscall"
)

const onlyDirectory = syscall.O_NONBLOCK // so that a pipe in a directory's place is not waited for

// follow resolves an absolute path. Nothing is mounted here, so the links and the file's identity are of no use.
func follow(path string) (route, error) {
	info, err := os.Stat(path)
	if err != nil {
		return route{}, err
	}
	end, err := filepath.EvalSymlinks(path)
	return route{end: end, dir: info.IsDir()}, err
}

func outOfReach(string) bool { return false }

func hasNoLinks(string) bool { return false }
