package held

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/changes"
	"bulkhead/internal/git"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// This file is what a person does with held changes. Paths are absolute or relative to the workspace, and each stands for
// everything below it. With none, a call is about everything.

func (s Store) absolute(paths []string) (resolved []string) {
	for _, path := range paths {
		if !filepath.IsAbs(path) {
			path = filepath.Join(s.workspace, path)
		}
		resolved = append(resolved, filepath.Join(mounts.RealPath(filepath.Dir(path)), filepath.Base(path)))
	}
	return resolved
}

func (s Store) choose(paths []string) ([]Item, error) {
	all, err := s.items()
	paths = s.absolute(paths)
	return slices.DeleteFunc(all, func(item Item) bool { return len(paths) > 0 && !policy.BeneathAny(item.Path, paths) }), err
}

func (s Store) change(item Item, host File) changes.Change {
	c := changes.Change{Path: s.Relative(item.Path), Kind: changes.Modified, OldMode: host.Mode, NewMode: item.File.Mode,
		Protected: item.Reason + "; name it to apply it"}
	switch {
	case item.Settings != nil:
		c.NewMode = host.Mode
		return c
	case !item.File.Exists():
		c.Kind = changes.Deleted
	case !host.Exists():
		c.Kind = changes.Created
	}
	c.Conflict = host.Digest() != item.Base && !host.Same(item.File)
	return c
}

// List returns the held changes at or below paths.
func (s Store) List(paths ...string) (list []changes.Change, err error) {
	items, err := s.choose(paths)
	for _, item := range items {
		list = append(list, s.change(item, Look(item.Path)))
	}
	return list, err
}

// Diff writes them as a patch. A git config is shown without its logins.
func (s Store) Diff(w io.Writer, paths ...string) error {
	items, err := s.choose(paths)
	for _, item := range items {
		from, to := Look(item.Path), item.File
		change := s.change(item, from)
		if item.Settings != nil {
			settings, _ := git.Parse(from.Text)
			from.Text = git.Format(git.WithoutLogins(settings))
			to = NewFile(from.Mode, git.Edit(from.Text, item.Settings))
		}
		if change.Conflict {
			fmt.Fprintf(w, "# conflict, changed on the host too: %s\n", changes.Quote(change.Path))
		}
		fmt.Fprintf(w, "# apply holds back (%s): %s\n", change.Protected, changes.Quote(change.Path))
		if err := changes.WriteFilePatch(w, change.Path, from.side(), to.side()); err != nil {
			return err
		}
	}
	return err
}

func (f File) side() changes.Version {
	side := changes.Version{Size: int64(len(f.Text)), Read: func() ([]byte, error) { return []byte(f.Text), nil }}
	switch {
	case f.Mode&fs.ModeSymlink != 0:
		side.Mode = unix.S_IFLNK | 0o777
	case f.Exists() && f.Mode.IsRegular():
		side.Mode = unix.S_IFREG | uint32(f.Mode.Perm())
	}
	return side
}

// Apply lands the held changes that paths name. The workspace as a whole names none: a person who applies a review's
// changes must not land these unread. If any conflicts with the host's copy, none lands.
func (s Store) Apply(paths ...string) (result changes.Result, err error) {
	if s.Stamp() == (Stamp{}) {
		return result, nil
	}
	unlock, err := s.Lock()
	if err != nil {
		return result, err
	}
	defer unlock()
	items, err := s.choose(paths)
	if err != nil {
		return result, err
	}
	named := slices.DeleteFunc(s.absolute(paths), func(path string) bool { return policy.Beneath(s.workspace, path) })
	var landing []Item
	var conflicts []string
	for _, item := range items {
		switch change := s.change(item, Look(item.Path)); {
		case !policy.BeneathAny(item.Path, named):
			result.Held = append(result.Held, change)
		case change.Conflict:
			conflicts = append(conflicts, change.Path)
		default:
			landing = append(landing, item)
		}
	}
	if len(conflicts) > 0 {
		return changes.Result{}, &changes.ConflictError{Paths: conflicts}
	}
	for _, item := range landing {
		change := s.change(item, Look(item.Path))
		if err := s.land(item); err != nil {
			return result, fmt.Errorf("apply %s: %w", changes.Quote(change.Path), err)
		}
		change.Protected = ""
		result.Applied = append(result.Applied, change)
	}
	return result, nil
}

func (s Store) land(item Item) error {
	var err error
	switch {
	case item.Settings != nil:
		err = s.EditConfig(item.Path, func(host File) (string, error) { return git.Edit(host.Text, item.Settings), nil })
	case item.File.Mode&fs.ModeIrregular != 0:
		err = errors.New("it is neither a file nor a link; discard it")
	case item.File.Exists():
		if err = MakeParents(item.Path); err == nil {
			s.Vouch(item.Path, item.File)
			_, err = Swap(item.Path, item.File)
		}
	case Look(item.Path).Exists():
		_, err = Swap(item.Path, File{})
	}
	if err != nil {
		return err
	}
	return s.Drop(item.Path)
}

// EditConfig replaces a git config with what edit makes of it. It holds git's own lock meanwhile, so no change that git
// makes on the host is lost.
func (s Store) EditConfig(path string, edit func(host File) (text string, err error)) error {
	const patience = 500 * time.Millisecond
	return InParent(path, func(dir int, name string) error {
		lock := name + ".lock"
		for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
			err := unix.Mknodat(dir, lock, unix.S_IFREG|0o600, 0)
			if err == nil {
				break
			}
			if !errors.Is(err, unix.EEXIST) || time.Now().After(deadline) {
				return fmt.Errorf("create %s.lock: %w; if no git is running, remove that file", path, err)
			}
		}
		defer unix.Unlinkat(dir, lock, 0) //nolint:errcheck // git tells a person of a lock that is left
		host := lookAt(dir, name)
		if host.Exists() && (host.Unread || !host.Mode.IsRegular()) {
			return fmt.Errorf("%s is not a readable file", path)
		}
		text, err := edit(host)
		if err != nil {
			return err
		}
		edited := NewFile(0o644, text)
		if host.Exists() {
			edited.Mode = host.Mode
		}
		s.Vouch(path, edited)
		_, err = swapAt(dir, name, edited)
		return err
	})
}

// Discard drops the held changes at or below paths.
func (s Store) Discard(paths ...string) error {
	if s.Stamp() == (Stamp{}) {
		return nil
	}
	unlock, err := s.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	items, err := s.choose(paths)
	for _, item := range items {
		err = errors.Join(err, s.Drop(item.Path))
	}
	return err
}

// DiscardDeletions drops the deletions at or below paths that were held between two times. That loses nothing.
func (s Store) DiscardDeletions(from, to time.Time, paths ...string) error {
	if s.Stamp() == (Stamp{}) {
		return nil
	}
	unlock, err := s.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	const fileClockLag = 10 * time.Millisecond
	items, err := s.choose(paths)
	for _, item := range items {
		record, missing := os.Stat(s.itemPath(item.Path) + ".json")
		if missing != nil || item.File.Exists() || item.Settings != nil {
			continue
		}
		if when := record.ModTime(); when.After(from.Add(-fileClockLag)) && !when.After(to) {
			err = errors.Join(err, s.Drop(item.Path))
		}
	}
	return err
}
