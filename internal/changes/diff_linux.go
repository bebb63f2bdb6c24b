package changes

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/internal/platform"
)

const (
	maxDiffFile  = 32 << 20
	maxDiffTotal = 256 << 20
)

// Diff writes the changes that List would return as a patch against the workspace, in the form that git apply takes.
// What such a patch cannot carry is named in lines before it that begin with "#", which git ignores.
func (a *Area) Diff(w io.Writer, paths ...string) error {
	chosen, err := choose(a.workspace, paths)
	if err != nil {
		return err
	}
	// The patch is spooled, so that a slow reader such as a pager holds no lock.
	spool, err := os.OpenFile(a.dir, unix.O_TMPFILE|os.O_RDWR, 0o600)
	if err == nil {
		defer spool.Close()
		err = a.writeDiff(spool, chosen)
	}
	if platform.DiskFull(err) {
		var memory bytes.Buffer
		if err := a.writeDiff(&memory, chosen); err != nil {
			return err
		}
		_, err = memory.WriteTo(w)
		return err
	}
	if err != nil {
		return err
	}
	if _, err := spool.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err = io.Copy(w, spool)
	return err
}

func (a *Area) writeDiff(w io.Writer, chosen selection) error {
	return a.withBooks(context.Background(), a.patience, func() error {
		list, err := a.list(chosen)
		if err != nil {
			return err
		}
		secret := a.secret()
		for i := range list {
			if c := &list[i]; c.host.hasContent() && secret(c.Path) { // a model may read the patch
				c.withheld = "hidden"
			} else if c.Conflict && c.host.hasContent() {
				if _, _, ok := a.sidesOfConflict(*c); !ok {
					c.withheld = "in conflict"
				}
			}
		}
		return writeChanges(w, list, func(c Change) (before, after []byte, err error) {
			if c.Conflict && c.host.hasContent() {
				before, after, _ = a.sidesOfConflict(c) // if a job has changed it just now, the patch is empty
				return before, after, nil
			}
			return a.readBoth(c)
		})
	})
}

// Version is one side of a Difference.
type Version struct {
	// Mode is the type and permissions as stat gives them, or zero if nothing is at the path.
	Mode uint32
	Size int64
	// Read returns a file's content or a link's target.
	Read func() ([]byte, error)
}

// Difference is one path of a patch.
type Difference struct {
	Path     string
	Old, New Version
	// Withheld, if set, is why the patch only names the path.
	Withheld string
}

// WritePatch writes differences from any source as Area.Diff does. Each directory must come just before its contents.
func WritePatch(w io.Writer, differences []Difference) error {
	var list []Change
	byPath := map[string]Difference{}
	for _, d := range differences {
		c := describe(d.Path, stamp{Mode: d.New.Mode, Size: d.New.Size}, stamp{Mode: d.Old.Mode, Size: d.Old.Size})
		c.withheld = d.Withheld
		list = append(list, c)
		byPath[d.Path] = d
	}
	return writeChanges(w, list, func(c Change) (before, after []byte, err error) {
		before, err1 := byPath[c.Path].Old.Read()
		after, err2 := byPath[c.Path].New.Read()
		return before, after, errors.Join(err1, err2)
	})
}

// reader returns the content of both sides of a change.
type reader func(Change) (before, after []byte, err error)

func writeChanges(w io.Writer, list []Change, read reader) error {
	out := bufio.NewWriter(w)
	for _, c := range writeNotes(out, list) {
		if err := writeChange(out, c, read); err != nil {
			return err
		}
	}
	return out.Flush()
}

func writeChange(out *bufio.Writer, c Change, read reader) error {
	before, after, err := read(c)
	if gone(err) {
		fmt.Fprintf(out, "# not in the patch, changed while being read: %s\n", Quote(c.Path))
		return nil
	} else if err != nil {
		return err
	}
	from, to := blob{gitMode(c.host), before}, blob{gitMode(c.upper), after}
	if c.host.format() == c.upper.format() {
		return writePatch(out, c.Path, from, to)
	}
	return errors.Join(writePatch(out, c.Path, from, blob{}), writePatch(out, c.Path, blob{}, to))
}

// writeNotes writes what a reviewer must know beyond the patch, and returns the changes that go into it.
func writeNotes(out io.Writer, list []Change) (patch []Change) {
	note := func(what, p string) { fmt.Fprintf(out, "# %s: %s\n", what, Quote(p)) }
	var repos []string
	inRepo := map[string]int{}
	budget := int64(maxDiffTotal)
	for i, c := range list {
		if c.Conflict {
			note("conflict, changed on the host too", c.Path)
		}
		if c.Protected != "" {
			note("apply holds back ("+c.Protected+")", c.Path)
		}
		if repo := gitOwned(c); repo != "" {
			if inRepo[repo]++; inRepo[repo] == 1 {
				repos = append(repos, repo)
			}
			continue
		}
		if modeIsLost(c) {
			note(fmt.Sprintf("not in the patch, mode %04o", c.upper.Mode&permBits), c.Path)
		}
		size := contentSize(c.host) + contentSize(c.upper)
		switch {
		case c.withheld != "":
			note(fmt.Sprintf("not in the patch, %s and %s", c.Kind, c.withheld), c.Path)
		case max(contentSize(c.host), contentSize(c.upper)) > maxDiffFile:
			note(fmt.Sprintf("not in the patch, %s and over %d MiB", c.Kind, maxDiffFile>>20), c.Path)
		case size > budget:
			note(fmt.Sprintf("not in the patch, %s and past its %d MiB in all", c.Kind, maxDiffTotal>>20), c.Path)
		case c.host.hasContent() || c.upper.hasContent():
			patch, budget = append(patch, c), budget-size
		case !c.Dir:
			note(fmt.Sprintf("not in the patch, %s special file", c.Kind), c.Path)
		case c.Kind != Modified && (i+1 == len(list) || !within(list[i+1].Path, c.Path)):
			note(fmt.Sprintf("not in the patch, %s empty directory", c.Kind), c.Path)
		}
	}
	for _, repo := range repos {
		note(fmt.Sprintf("not in the patch, %d changes to git's own files", inRepo[repo]), repo)
	}
	return patch
}

func contentSize(s stamp) int64 {
	if s.hasContent() {
		return s.Size
	}
	return 0
}

// modeIsLost says whether c sets permissions that a patch, which knows only 644 and 755, does not show.
func modeIsLost(c Change) bool {
	perm := c.upper.Mode & permBits
	switch {
	case c.upper.sameMode(c.host) || !c.upper.isDir() && !c.upper.isFile():
		return false
	case c.upper.format() == c.host.format() && gitMode(c.upper) == gitMode(c.host):
		return true
	}
	return perm != 0o755 && (perm != 0o644 || c.Dir)
}

// gitOwned returns the leading part of the path for which git apply refuses it: .git, or a name that Windows would
// take for that. It is empty if there is none.
func gitOwned(c Change) string {
	end := 0
	for part := range strings.SplitSeq(strings.ReplaceAll(c.Path, `\`, "/"), "/") {
		end += len(part) + 1
		part, _, _ = strings.Cut(strings.ToLower(part), ":")
		part = strings.TrimRight(part, ". ")
		if part == ".git" || part == "git~1" {
			return c.Path[:end-1]
		}
		if (c.upper.isLink() || c.host.isLink()) && (part == ".gitmodules" || strings.HasPrefix(part, "gitmod~")) {
			return c.Path[:end-1]
		}
	}
	return ""
}
