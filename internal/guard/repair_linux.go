package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/git"
	"bulkhead/internal/guard/held"
	"bulkhead/internal/guard/judge"
)

// repair stops the sandbox's processes, vets, replaces files with new inodes, mounts again, and lets the processes go on.
func (g *Guard) repair(when moment) {
	const tries = 3
	if when == closing || g.idle {
		g.mend(when)
		return
	}
	for range tries {
		if g.sandbox.Init.Pause() != nil { // the sandbox is ending, and Close follows
			g.mend(when)
			return
		}
		mounted := g.mend(when)
		undisturbed, err := g.sandbox.Init.Resume()
		if err != nil || undisturbed || len(mounted) == 0 {
			return
		}
		for _, found := range mounted {
			g.unseal(found)
		}
	}
	g.report.add(Event{Fatal: true, Text: "a process would not stay stopped while a protected path was restored, so the sandbox was closed"})
}

// mend runs while no command does. It returns the gaps that it has mounted over.
func (g *Guard) mend(when moment) []gap {
	g.report.rewritten = nil
	gaps := g.gaps(when)
	found := g.find()
	for _, lapse := range gaps {
		if now, changed := found[lapse.Real]; changed && g.hostReplaced(lapse, now) {
			delete(g.suspects, lapse.Real)
			g.acceptFromHost(findings{lapse.Real: now})
			delete(found, lapse.Real)
		}
	}
	due := g.sort(found, gaps, when)
	// Deeper paths go first, so that a file can return where a command has made a directory.
	for _, path := range slices.Backward(due) {
		g.repairFile(path, found[path])
	}
	g.mergeSettings()

	// The repairs have made gaps of their own. A command may hold a descriptor of any file that it could open, and with
	// a new inode that writes to nothing.
	g.covers.matches = nil
	renewed := map[string]bool{}
	for _, open := range g.gaps(when) {
		now := held.Look(open.Real)
		if g.judged(open.Match) && g.readByHost(g.judge(), open.Real, now) {
			renewed[open.Real] = g.rewritten(open.Real) || g.repairFile(open.Real, now)
		}
	}
	gaps = g.gaps(when)
	for _, open := range gaps {
		// A directory cannot be renewed, so what is in it stays in the ledger.
		g.mount(open, renewed[open.Real] || open.Hidden)
	}
	return gaps
}

// rewritten reports whether the guard has itself put a new file at path since the sandbox was paused.
func (g *Guard) rewritten(path string) bool { return g.report.rewritten[path] }

// repairFile holds what the judge objects to in a file, and puts the rest in its place as a new inode. It reports whether
// that succeeded.
func (g *Guard) repairFile(path string, seen held.File) bool {
	j := g.judge()
	if head := g.armingFile(j, path, seen); head != "" {
		delete(g.suspects, path)
		path, seen = head, held.Look(head)
		g.condemned[head] = "makes a repository of a directory with hooks or settings that can run programs"
	}
	final, err := g.replace(j, path, seen)
	if err != nil {
		g.suspects[path] = time.Now()
		text := fmt.Sprintf("the host would obey %s, and it could not be repaired (%v); check it before you use git or an editor there", path, err)
		g.report.add(Event{Fatal: true, Lapse: true, Text: text})
		return false
	}
	g.noteRewritten(path, final)
	g.removeEmptied(j, path)
	return true
}

func (g *Guard) noteRewritten(path string, file held.File) {
	if g.report.rewritten == nil {
		g.report.rewritten = map[string]bool{}
	}
	g.report.rewritten[path] = true
	file.Recent = true // so that the next look takes its stamp
	g.enter(g.judge(), path, file)
}

// armingFile returns the HEAD that a command has put in a directory of the host's, if that is what makes an older file
// dangerous. The file, such as a source file in a directory called hooks, then stays where it is.
func (g *Guard) armingFile(j *judge.Judge, path string, file held.File) string {
	kind, _ := j.Kind(path, file.Mode)
	if _, known := g.ledger[path]; known || kind != judge.Hook && kind != judge.Config || file.Stamp.Changed >= g.openedOnDisk {
		return ""
	}
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if j.IsGitDir(dir) {
			if filepath.Base(dir) == ".git" {
				break
			}
			return filepath.Join(dir, "HEAD")
		}
	}
	return ""
}

// replace swaps the harmless part of a file in. A person may be saving the same file meanwhile, so it looks at what each
// swap has pushed out, and at what a git that held the lock writes afterwards. It returns the version that stands.
func (g *Guard) replace(j *judge.Judge, path string, seen held.File) (held.File, error) {
	const tries = 20
	wanted, onDisk := seen, seen // wanted has every edit so far, harmless or not
	var first held.File
	for try := range tries {
		safe := g.holdPart(j, path, wanted)
		if try > 0 && safe.Same(onDisk) {
			return safe, nil
		}
		if safe.Exists() {
			g.store.Vouch(path, safe)
		}
		displaced, err := swap(path, safe)
		if err != nil {
			return held.File{}, err
		}
		base := first
		if try == 0 {
			base, first = seen, safe
		}
		if displaced.Same(onDisk) || displaced.Unread && displaced.Stamp.ID == onDisk.Stamp.ID {
			awaitLock(path)
			displaced, base = held.Look(path), first
			if displaced.Same(safe) {
				return safe, nil
			}
			onDisk = displaced
		} else {
			onDisk = safe
		}
		wanted = g.combine(j, path, wanted, base, displaced)
	}
	return held.File{}, errors.New("it kept changing")
}

// swap also copes with a directory that has gone, and with an empty one that has taken the file's place.
func swap(path string, file held.File) (held.File, error) {
	displaced, err := held.Swap(path, file)
	if errors.Is(err, unix.EISDIR) && removeDirectory(path) == nil {
		return held.Swap(path, file)
	}
	if errors.Is(err, fs.ErrNotExist) && !file.Exists() {
		return held.File{}, nil
	}
	return displaced, err
}

func removeDirectory(path string) error {
	return held.InParent(path, func(dir int, name string) error { return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) })
}

// combine adds to wanted the edit that made later out of base.
func (g *Guard) combine(j *judge.Judge, path string, wanted, base, later held.File) held.File {
	if kind, _ := j.Kind(path, later.Mode); kind != judge.Config || !later.Exists() || later.Unread || wanted.Unread {
		return later
	}
	from, _ := git.Parse(base.Text)
	to, _ := git.Parse(later.Text)
	edits := git.Diff(from, to)
	all, _ := git.Parse(git.Edit(wanted.Text, edits))
	later.Text = git.Edit(later.Text, git.Diff(to, all))
	return later
}

// awaitLock waits for a git on the host that has read the old file, and is about to rename its copy into place.
func awaitLock(path string) {
	const patience = time.Second
	lock := held.StampAt(path + ".lock")
	for lock != (held.Stamp{}) && held.StampAt(path+".lock").ID == lock.ID && time.Since(time.Unix(0, lock.Changed)).Abs() < patience {
		time.Sleep(time.Millisecond)
	}
}

// holdPart puts what the judge objects to in the store, and returns the version that may stay.
func (g *Guard) holdPart(j *judge.Judge, path string, file held.File) held.File {
	verdict := g.verdict(j, path, file)
	if verdict.Action != judge.Hold {
		return file
	}
	safe := g.ledger[path].File
	if verdict.Partial {
		safe = held.NewFile(file.Mode, verdict.Safe)
	} else if safe.Unread || safe.Mode.IsDir() || safe.Same(file) {
		safe = held.File{}
	}
	item := held.Item{Path: path, Reason: verdict.Reason, File: file, Base: safe.Digest()}
	if verdict.Settings != nil && g.lockStore() == nil {
		earlier, _ := g.store.Get(path)
		item = held.Item{Path: path, Reason: verdict.Reason, Settings: override(earlier.Settings, verdict.Settings)}
	}
	// The host's safety comes first, so the file goes even if it cannot be kept.
	if err := g.hold(item, path); err != nil {
		g.report.add(Event{Repaired: []string{g.store.Relative(path)},
			Text: fmt.Sprintf("some files that the host would obey unasked were removed and could not be kept: %v", err)})
	} else {
		g.report.repaired = append(g.report.repaired, path)
	}
	return safe
}

// override returns changes with later ones in place of those for the same keys.
func override(changes, later []git.Change) []git.Change {
	replaced := map[string]bool{}
	for _, change := range later {
		replaced[change.Key] = true
	}
	kept := slices.DeleteFunc(slices.Clone(changes), func(change git.Change) bool { return replaced[change.Key] })
	return append(kept, later...)
}

// removeEmptied removes the new directories above path, as far as repairs have left them empty.
func (g *Guard) removeEmptied(j *judge.Judge, path string) {
	for dir := filepath.Dir(path); g.ledger[dir].newDirectory && removeDirectory(dir) == nil; dir = filepath.Dir(dir) {
		g.enter(j, dir, held.File{})
	}
}
