package inside

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
)

const (
	inert    = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly = unix.MOUNT_ATTR_RDONLY
)

// renderer makes mounts under a root. It works on descriptors and follows no link, because another sandbox may be
// changing the workspace as it goes.
type renderer struct {
	root   int
	sealed []int // mounts that become read-only once every mount point in them is made
}

// render builds the plan on an empty root, and moves into it.
func render(c wire.Config) error {
	err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	root := -1
	if err == nil {
		root, err = newFilesystem("tmpfs", inert, "mode=755")
	}
	// Stacked on the old root, the new one hides no source: our own lookups still start beneath it.
	if err == nil {
		err = unix.MoveMount(root, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err == nil {
		err = unix.MountSetattr(root, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Propagation: unix.MS_UNBINDABLE})
	}
	if err != nil {
		return failure(wire.Unsupported, "mounting is not allowed in a user namespace: %v", err)
	}
	r := renderer{root: root, sealed: []int{root}}
	for _, m := range c.Plan {
		if err := r.mount(m, c); err != nil {
			return fmt.Errorf("mount %s: %w", m.Target, err)
		}
	}
	for _, fd := range r.sealed {
		if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnly}); err != nil {
			return err
		}
	}
	if err = unix.Fchdir(r.root); err == nil {
		err = unix.PivotRoot(".", ".")
	}
	if err != nil {
		return failure(wire.Unsupported, "pivot_root: %v", err)
	}
	// All that is stacked over the new root now is the old one.
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}

func (r *renderer) mount(m mounts.Mount, c wire.Config) error {
	var tree int
	var err error
	switch m.Kind {
	case mounts.Link:
		return r.link(m.Target, m.Source)
	case mounts.Dev:
		return r.devices()
	case mounts.Proc:
		tree, err = newProc(c)
	case mounts.Tmpfs:
		options := []string{"mode=1777"}
		if m.Size > 0 {
			options = append(options, "size="+strconv.FormatInt(int64(m.Size), 10))
		}
		tree, err = newFilesystem("tmpfs", inert, options...)
	case mounts.Overlay:
		tree, err = newOverlay(m)
	case mounts.Hide:
		tree, err = newMask(m.Dir)
	default:
		tree, err = cloneAt(m.Source, attributes(m))
	}
	if err == nil {
		err = r.attach(tree, m.Target, m.Kind != mounts.Pin && m.Kind != mounts.Protect && m.Kind != mounts.Hide)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ELOOP) {
		return failure(wire.Changed, "it changed while the sandbox was opening: %v", err)
	}
	return err
}

func attributes(m mounts.Mount) uint64 {
	attr := uint64(inert)
	if strings.HasPrefix(m.Source, "/dev/") {
		attr = unix.MOUNT_ATTR_NOSUID // a device that the operator granted
	}
	if !m.Writable {
		attr |= readOnly
	}
	return attr
}

// newProc is read-only for root, which needs no capability to write /proc/sys.
func newProc(c wire.Config) (int, error) {
	if c.HostProc {
		return cloneAt("/proc", inert|readOnly)
	}
	attr := inert | unix.MOUNT_ATTR_NOEXEC
	if c.Root {
		attr |= readOnly
	}
	tree, err := newFilesystem("proc", attr)
	if err != nil {
		return -1, failure(wire.Unsupported, "a fresh /proc is not allowed: %v", err)
	}
	return tree, nil
}

// newOverlay names its layers by descriptor, which no link can redirect and no comma or colon in a path can confuse.
func newOverlay(m mounts.Mount) (int, error) {
	options := []string{"userxattr"}
	for key, path := range map[string]string{"lowerdir": m.Source, "upperdir": m.Upper, "workdir": m.Work} {
		fd, err := mounts.OpenExact(path)
		if err != nil {
			return -1, err
		}
		defer unix.Close(fd)
		options = append(options, key+"=/proc/self/fd/"+strconv.Itoa(fd))
	}
	tree, err := newFilesystem("overlay", inert, options...)
	if err != nil {
		return -1, failure(wire.NoOverlay, "no overlay can be mounted: %v", err)
	}
	return tree, nil
}

func newMask(dir bool) (int, error) {
	if dir {
		return newFilesystem("tmpfs", inert|readOnly, "mode=555")
	}
	return cloneAt("/dev/null", inert|readOnly)
}

func (r *renderer) devices() error {
	dev, err := newFilesystem("tmpfs", inert, "mode=755")
	if err != nil {
		return err
	}
	r.sealed = append(r.sealed, dev)
	if err := r.place(dev, "/dev", true); err != nil {
		return err
	}
	for _, path := range mounts.Devices() {
		// A read-only mount still lets a device be written, but not its mode be changed.
		tree, err := cloneAt(path, unix.MOUNT_ATTR_NOSUID|readOnly)
		if err == nil {
			err = r.attach(tree, path, true)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	pts, err := newFilesystem("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode=0666", "mode=620")
	if err != nil {
		return failure(wire.Unsupported, "private terminals are not allowed: %v", err)
	}
	return errors.Join(r.attach(pts, "/dev/pts", true), r.link("/dev/ptmx", "pts/ptmx"), r.link("/dev/fd", "/proc/self/fd"),
		r.link("/dev/stdin", "fd/0"), r.link("/dev/stdout", "fd/1"), r.link("/dev/stderr", "fd/2"))
}

// attach mounts tree at target, and takes over its descriptor.
func (r *renderer) attach(tree int, target string, create bool) error {
	err := r.place(tree, target, create)
	if target == "/" {
		r.root = tree
	} else {
		_ = unix.Close(tree)
	}
	return err
}

func (r *renderer) place(tree int, target string, create bool) error {
	point, err := r.open(target)
	if create && errors.Is(err, fs.ErrNotExist) {
		var st unix.Stat_t
		if err := unix.Fstat(tree, &st); err != nil {
			return err
		}
		point, err = r.create(target, st.Mode&unix.S_IFMT == unix.S_IFDIR)
	}
	if err != nil {
		return err
	}
	defer unix.Close(point)
	return unix.MoveMount(tree, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

func (r *renderer) open(path string) (int, error) {
	return unix.Openat2(r.root, "."+path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// inParent calls do with the directory that holds path, which it makes if need be.
func (r *renderer) inParent(path string, do func(dir int, name string) error) error {
	dir, err := r.open(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		dir, err = r.create(filepath.Dir(path), true)
	}
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return do(dir, filepath.Base(path))
}

func (r *renderer) create(path string, isDir bool) (int, error) {
	err := r.inParent(path, func(dir int, name string) error {
		if isDir {
			return unix.Mkdirat(dir, name, 0o755)
		}
		return unix.Mknodat(dir, name, unix.S_IFREG|0o444, 0)
	})
	if err != nil {
		return -1, err
	}
	return r.open(path)
}

func (r *renderer) link(path, text string) error {
	return r.inParent(path, func(dir int, name string) error { return unix.Symlinkat(text, dir, name) })
}

// cloneAt returns a detached copy of the mounts at path.
func cloneAt(path string, attr uint64) (int, error) {
	source, err := mounts.OpenExact(path)
	if err != nil {
		return -1, err
	}
	defer unix.Close(source)
	tree, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return -1, err
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attr}); err != nil {
		_ = unix.Close(tree)
		return -1, err
	}
	return tree, nil
}

// newFilesystem returns a detached mount. Each option is a flag or a key=value.
func newFilesystem(kind string, attr int, options ...string) (int, error) {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(context)
	for _, option := range options {
		if key, value, ok := strings.Cut(option, "="); ok {
			err = unix.FsconfigSetString(context, key, value)
		} else {
			err = unix.FsconfigSetFlag(context, key)
		}
		if err != nil {
			return -1, fmt.Errorf("%s option %s: %w", kind, option, err)
		}
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return -1, err
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attr)
}

// cover adds protections to the sandbox that the calling thread is in.
func cover(covers mounts.Plan) error {
	root, err := mounts.OpenExact("/")
	if err != nil {
		return err
	}
	defer unix.Close(root)
	r := renderer{root: root}
	for _, m := range covers {
		if err := r.coverOne(m); err != nil {
			return fmt.Errorf("cover %s: %w", m.Target, err)
		}
	}
	return nil
}
