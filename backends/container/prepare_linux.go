package container

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"bulkhead/backends/launch"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/inside"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

var errNoMounts = errors.New("mounting is not allowed in a user namespace")

// prepare makes the bundle, in the keeper's own mount namespace.
func prepare(o order) error {
	err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	if err == nil {
		err = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNoMounts, err)
	}
	// Whatever is needed from the host is taken first, since some of it may lie under keeperDir.
	plan := o.Config.Plan
	trees := map[int]int{}
	for i, m := range plan {
		if hasSource(m) && m.Kind != mounts.Hide {
			if trees[i], err = inside.Detached(m); err != nil {
				return fmt.Errorf("mount %s: %w", m.Target, err)
			}
		}
	}
	var layer int
	if o.Image != "" {
		if layer, err = inside.Detached(mounts.Mount{Kind: mounts.Bind, Source: mounts.RealPath(o.Image)}); err != nil {
			return fmt.Errorf("mount the image: %w", err)
		}
	}
	hostname, _ := os.Hostname() // a container can do without
	names := nameFiles(hostname, o.Config.OpenNet)

	// With /sys read-only no runtime can make or join a cgroup, whatever it makes of its flags.
	if err := seal("/sys"); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) { // those: not mounted
		return fmt.Errorf("make /sys read-only: %w", err)
	}
	if err := unix.Mount("tmpfs", keeperDir, "tmpfs", unix.MS_NOSUID, "mode=755"); err != nil {
		return fmt.Errorf("%w: %w", errNoMounts, err)
	}
	if err := errors.Join(os.MkdirAll(rootDir, 0o755), os.Mkdir(filepath.Dir(sourceOf(0)), 0o755)); err != nil {
		return err
	}
	if o.Image != "" {
		if err := mountImage(layer, plan, names); err != nil {
			return err
		}
	}
	if err := furnish(plan); err != nil {
		return err
	}
	for i, m := range plan {
		switch tree, taken := trees[i]; {
		case buried(plan, i) && m.Writable && taken:
			err = bury(tree, m)
		case taken:
			err = attach(tree, sourceOf(i), m.Dir)
		case m.Kind == mounts.Hide:
			err = mask(sourceOf(i), m.Dir)
		}
		if err != nil {
			return fmt.Errorf("mount %s: %w", m.Target, err)
		}
	}
	config, err := json.Marshal(bundle(o.Runtime, o.Config, hostname))
	if err != nil {
		return err
	}
	return os.WriteFile(bundleDir+"/config.json", config, 0o600)
}

func seal(path string) error {
	return unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

// blank makes an empty directory, or a file that only a capability opens.
func blank(path string, dir bool) error {
	if dir {
		return os.Mkdir(path, 0o555)
	}
	return os.WriteFile(path, nil, 0)
}

func attach(tree int, path string, dir bool) error {
	defer unix.Close(tree)
	if err := blank(path, dir); err != nil {
		return err
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// bury mounts a pin, or the bind that holds it, in the root. The runtime takes it along, and mounts over it.
func bury(tree int, m mounts.Mount) error {
	defer unix.Close(tree)
	if !m.Dir {
		return nil // a file holds no pin
	}
	if m.Kind != mounts.Pin {
		root, err := os.OpenRoot(rootDir)
		if err != nil {
			return err
		}
		if err := errors.Join(root.MkdirAll("."+m.Target, 0o755), root.Close()); err != nil {
			return err
		}
	}
	point, err := mounts.OpenExact(rootDir + m.Target)
	if err != nil {
		return &wire.Failure{Code: wire.Changed, Message: "it changed while the sandbox was opening"}
	}
	defer unix.Close(point)
	return unix.MoveMount(tree, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

func mask(path string, dir bool) error {
	err := blank(path, dir)
	if err == nil {
		err = unix.Mount(path, path, "", unix.MS_BIND, "")
	}
	if err == nil {
		err = seal(path)
	}
	return err
}

// nameFiles are what Docker would put in an image, without which not even localhost resolves.
func nameFiles(hostname string, openNet bool) map[string][]byte {
	files := map[string][]byte{"etc/hosts": []byte("127.0.0.1 localhost " + hostname + "\n::1 localhost\n")}
	for _, name := range []string{"etc/hosts", "etc/resolv.conf"} {
		if text, err := os.ReadFile("/" + name); openNet && err == nil {
			files[name] = text
		}
	}
	return files
}

// mountImage puts a layer in memory over the image, to take mount points. The cached copy is shared, and never changes.
func mountImage(layer int, plan mounts.Plan, files map[string][]byte) error {
	overlay := mounts.Mount{Kind: mounts.Overlay, Source: keeperDir + "/image", Upper: keeperDir + "/upper", Work: keeperDir + "/work"}
	if err := errors.Join(attach(layer, overlay.Source, true), os.Mkdir(overlay.Upper, 0o755), os.Mkdir(overlay.Work, 0o755), os.Remove(rootDir)); err != nil {
		return err
	}
	tree, err := inside.Detached(overlay)
	if err == nil {
		err = attach(tree, rootDir, true)
	}
	if err != nil {
		return fmt.Errorf("mount the image: %w", err)
	}
	// A runtime would follow the image's link, and mount somewhere that the plan does not name.
	for i, m := range plan {
		covered := slices.ContainsFunc(plan[:i], func(outer mounts.Mount) bool { return policy.Beneath(m.Target, outer.Target) })
		if fd, err := mounts.OpenExact(rootDir + m.Target); err == nil {
			_ = unix.Close(fd)
		} else if !covered && m.Kind != mounts.Link && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the image has a link or a file on the way to %s, so nothing can be mounted there; use another path or another image", m.Target)
		}
	}
	root, err := os.OpenRoot(rootDir)
	if err != nil {
		return err
	}
	defer root.Close()
	_ = root.Mkdir("etc", 0o755) // an image with something else there goes without these files
	for name, text := range files {
		_ = root.Remove(name)
		_ = root.WriteFile(name, text, 0o644)
	}
	return nil
}

// furnish gives the root what a bundle has no words for: the plan's links, and the init. That is a copy, so that it is
// this very binary even if its file has been replaced, and so that the container holds no way to that file.
func furnish(plan mounts.Plan) error {
	root, err := os.OpenRoot(rootDir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, m := range plan {
		if m.Kind != mounts.Link {
			continue
		}
		if err = root.MkdirAll("."+filepath.Dir(m.Target), 0o755); err == nil {
			err = root.Symlink(m.Source, "."+m.Target)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) { // what the image has there stays
			return fmt.Errorf("link %s: %w", m.Target, err)
		}
	}
	self, err := os.Open(launch.Self)
	if err != nil {
		return err
	}
	defer self.Close()
	if err := root.RemoveAll("." + initPath); err != nil {
		return err
	}
	copied, err := root.OpenFile("."+initPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, self)
	return errors.Join(err, copied.Close())
}
