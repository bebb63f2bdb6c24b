//go:build unix

package workspace

import (
	"os"
	"syscall"
)

// privatelyOwned reports whether dir is this user's, and closed to writing by the world.
func privatelyOwned(dir string) bool {
	info, err := os.Stat(dir)
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() && info.Mode()&0o002 == 0
}

func inodeOf(path string) (inode uint64, ok bool) {
	info, err := os.Lstat(path)
	if err != nil {
		return 0, false
	}
	return info.Sys().(*syscall.Stat_t).Ino, true
}

// closedToRoot reports whether a directory's mode keeps root from writing it, once root has no capabilities.
func closedToRoot(dir string) (owner int, closed bool) {
	info, err := os.Stat(dir)
	if err != nil {
		return 0, false
	}
	st := info.Sys().(*syscall.Stat_t)
	openToGroup := int(st.Gid) == os.Getegid() && info.Mode()&0o020 != 0
	return int(st.Uid), st.Uid != 0 && !openToGroup && info.Mode()&0o002 == 0
}
