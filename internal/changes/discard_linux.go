package changes

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/internal/platform"
)

// Discard drops the pending changes at or below paths, or all of them. It changes no file in the workspace.
func (a *Area) Discard(paths ...string) error {
	chosen, err := choose(a.workspace, paths)
	if err != nil {
		return err
	}
	return a.alone(func() error {
		if err := a.checkExist(chosen); err != nil {
			return err
		}
		if slices.Contains(chosen, ".") {
			if chosen, err = a.upper.names("."); err != nil {
				return err
			}
		}
		if err := errors.Join(a.beginChange(), a.emptyTrash()); err != nil {
			return err
		}
		// Sorted, a directory goes before the chosen paths inside it.
		for _, p := range slices.Sorted(slices.Values(chosen)) {
			if err := errors.Join(a.discard(p), a.emptyTrash()); err != nil {
				return err
			}
		}
		return nil
	})
}

// trashPath is the name that an entry takes on its way out. Making a directory to hold it would need room on the disk.
func (a *Area) trashPath() string { return a.path("trash") }

// discard opens the way from the host to p, and then takes p out of the upper layer in one step.
func (a *Area) discard(p string) error {
	dir := "."
	for name := range strings.SplitSeq(path.Dir(p), "/") {
		dir = path.Join(dir, name)
		upper, host, err := a.both(dir)
		if err != nil || !upper.exists() {
			return err
		}
		if !upper.isDir() {
			if hidden, err := a.host.stat(p); err != nil || !hidden.exists() {
				return err
			}
			if !upper.isWhiteout() {
				return fmt.Errorf("%s cannot come back while a file replaces %s; discard that instead", Quote(p), Quote(dir))
			}
			if err := errors.Join(a.revive(dir, host), a.emptyTrash()); err != nil {
				return err
			}
		}
		if err := errors.Join(a.enterHost(dir), a.upper.allow(dir, 0o500), a.unfold(dir)); err != nil {
			return err
		}
	}
	if err := a.upper.allow(p, 0o700); err != nil {
		return err
	}
	return ignoreGone(a.upper.edit("discard", p, func(dir int, name string) error {
		return unix.Renameat(dir, name, unix.AT_FDCWD, a.trashPath())
	}))
}

// revive swaps the whiteout of a deleted directory for an empty opaque one, which still hides the contents.
func (a *Area) revive(p string, host stamp) error {
	empty := a.trashPath()
	if err := os.Mkdir(empty, 0o700); err != nil {
		return err
	}
	err := errors.Join(markOpaque(empty), unix.Chmod(empty, host.Mode&permBits|0o700), a.upper.promise(p, stamp{Mode: host.Mode}))
	if err != nil {
		return err
	}
	return a.upper.edit("bring back", p, func(dir int, name string) error {
		return unix.Renameat2(unix.AT_FDCWD, empty, dir, name, unix.RENAME_EXCHANGE)
	})
}

func (a *Area) emptyTrash() error { return platform.RemoveTree(a.trashPath()) }
