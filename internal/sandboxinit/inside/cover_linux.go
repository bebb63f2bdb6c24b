package inside

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
)

// coverOne adds one mount to a live sandbox. A Bind or a Link puts a private copy in place of the host's path.
func (r *renderer) coverOne(m mounts.Mount) error {
	var tree int
	var err error
	switch m.Kind {
	case mounts.Link:
		tree, err = cloneLink(m.Source + mounts.LinkSuffix)
	case mounts.Bind:
		tree, err = cloneAt(m.Source, attributes(m))
	default:
		// The host can replace a config just before its link is mounted, which then covers the new file as well as this would.
		if m.Kind == mounts.Protect && r.hasMountedLink(m.Target) {
			return nil
		}
		m.Source = m.Target // the host's paths are gone; the sandbox's own view has the same files
		return r.mount(m, wire.Config{})
	}
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	point, err := r.openEntry(m.Target)
	if err != nil {
		return err
	}
	defer unix.Close(point)
	return unix.MoveMount(tree, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// openEntry is open for a path that may end in a link which an earlier cover has mounted.
func (r *renderer) openEntry(path string) (int, error) {
	return unix.Openat2(r.root, "."+path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

func (r *renderer) hasMountedLink(path string) bool {
	fd, err := r.openEntry(path)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var st unix.Statx_t
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE, &st)
	return err == nil && st.Mode&unix.S_IFMT == unix.S_IFLNK && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// cloneLink returns a detached mount of a symbolic link itself.
func cloneLink(path string) (int, error) {
	dir, err := mounts.OpenExact(filepath.Dir(path))
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	return unix.OpenTree(dir, filepath.Base(path), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW)
}
