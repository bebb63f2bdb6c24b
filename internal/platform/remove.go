package platform

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// RemoveTree is os.RemoveAll for a tree that may hold closed directories. A sandbox may have made the tree, so no link in
// it can lead a change of mode outside it.
func RemoveTree(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if info, err := os.Lstat(dir); err == nil && info.IsDir() {
		_ = os.Chmod(dir, 0o700) // here and below, a failure shows in RemoveAll
		if root, err := os.OpenRoot(dir); err == nil {
			openDirectories(root, ".")
			root.Close()
		}
	}
	return os.RemoveAll(dir)
}

func openDirectories(root *os.Root, dir string) {
	_ = root.Chmod(dir, 0o700)
	listing, err := root.Open(dir)
	if err != nil {
		return
	}
	entries, _ := listing.ReadDir(0)
	listing.Close()
	for _, entry := range entries {
		if entry.IsDir() {
			openDirectories(root, filepath.Join(dir, entry.Name()))
		}
	}
}
