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
		m.Source = m.Target // the host's paths are gone; the sandbox's own view has the same files
		return r.mount(m, wire.Config{})
	}
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	// The target may be a link that an earlier cover has mounted.
	point, err := unix.Openat2(r.root, "."+m.Target,
		&unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return err
	}
	defer unix.Close(point)
	return unix.MoveMount(tree, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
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
