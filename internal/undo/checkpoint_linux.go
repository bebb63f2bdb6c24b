package undo

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path"
	"slices"
	"time"

	"bulkhead/internal/git"
)

const (
	// syncFrom is the size of the smallest checkpoint that waits for the disk.
	syncFrom = 16 << 20
	// retryEvery spaces the tries at what is too large to keep, each of which looks through the whole index.
	retryEvery = time.Minute
)

// checkpointOptions say what one checkpoint is for.
type checkpointOptions struct {
	// afterJob says that a job has just ended.
	afterJob bool
	// force names skipped paths that are to be kept after all, because an undo is about to remove them.
	force []string
	// restored holds the versions that an undo has just put in place.
	restored map[string]entry
}

// upToDate says whether a checkpoint would find nothing. It is all that most commands pay.
func (s *Store) upToDate() bool {
	if s.options.Watcher == nil || s.indexFile == nil || s.slot == nil {
		return false
	}
	touched, _ := s.touched()
	// An unwatched directory is no concern if it lies in an ignored one.
	unwatched := slices.ContainsFunc(touched.Unwatched, func(dir string) bool {
		n, _ := s.index.nearest(dir)
		return n.skipped != ignoredDirectory
	})
	return len(touched.Paths) == 0 && !unwatched
}

// wantsSecondLook says whether something that is skipped might now be kept.
func (s *Store) wantsSecondLook() bool {
	return s.index.rulesChanged != 0 || s.index.lacking > 0 && time.Now().After(s.retryAt)
}

// checkpoint brings the index up to date, adds the difference to history, and records the jobs that have ended. The caller
// holds the lock. It returns the changes.
func (s *Store) checkpoint(ctx context.Context, options checkpointOptions) (step []change, err error) {
	if s.tooLarge && time.Now().Before(s.retryAt) {
		return nil, errTooMany
	}
	step, err = s.takeCheckpoint(ctx, options)
	if s.tooLarge = errors.Is(err, errTooMany); s.tooLarge {
		s.retryAt = time.Now().Add(10 * retryEvery)
	}
	if err != nil {
		s.forget()
		_ = s.load() // which gives back the disk that was taken; the next use tries again
	}
	return step, err
}

func (s *Store) takeCheckpoint(ctx context.Context, options checkpointOptions) ([]change, error) {
	if err := s.noteRepository(); err != nil {
		return nil, err
	}
	workspace, err := s.openWorkspace()
	if err != nil {
		return nil, err
	}
	defer workspace.close()
	others := readSlots(s.dir, s.slot)
	interrupted := interruptedJobs(others)
	if len(interrupted) > 0 {
		s.mark = marks{}
	}

	found := &scan{
		ctx: ctx, options: &s.options, index: &s.index, workspace: workspace, ignorer: ignorer{workspace: workspace},
		seen: map[string]bool{}, leftovers: temporaryNames(interrupted),
	}
	before := s.index.ledger
	mark := s.look(found, options)
	if found.err != nil {
		return nil, found.err
	}
	copying := capture{scan: found, content: &s.content, doubtful: s.hasRun || len(others) > 0, restored: options.restored}
	if copying.room, err = s.makeRoom(found); err != nil {
		return nil, err
	}
	if len(found.wanted) > 0 {
		if err := copying.run(); err != nil {
			return nil, err
		}
	}
	workspace.returnLoans(func(p string, now entry) {
		if n := s.index.find(p); n != nil && n.ino == now.ino {
			n.ctime, n.racy = now.ctime, false // or our own change of mode would bring us back for ever
		}
	})

	edits, step := s.sortOut(found.edits)
	step = s.withoutNeighbours(workspace, step)
	if err := s.record(step, interrupted); err != nil {
		return nil, err
	}
	if s.content.end-before.contentEnd >= syncFrom {
		if err := s.content.file.Sync(); err != nil {
			return nil, err
		}
	}
	if len(edits) > 0 || s.index.ledger != before {
		if err := s.commit(edits); err != nil {
			return nil, err
		}
	}
	s.mark = mark
	s.dropEnded()
	for _, other := range others {
		if !other.alive {
			_ = os.Remove(other.path) // history ignores a job that is recorded twice
		}
	}
	return step, nil
}

func interruptedJobs(slots []slot) (jobs []record) {
	for _, slot := range slots {
		if !slot.alive {
			jobs = append(jobs, slot.jobs...)
		}
	}
	return jobs
}

// look has the scan visit whatever may have changed, and returns the moment up to which that is so.
func (s *Store) look(found *scan, options checkpointOptions) marks {
	touched, now := s.touched()
	if !s.index.root.exists() {
		found.update([]string{"."}, visit{quiet: true})
		return now
	}
	if s.keepsRepository() && s.index.find(outside) == nil {
		found.update([]string{outside}, visit{quiet: true})
	}
	found.update(options.force, visit{quiet: true, forced: true})
	if !options.afterJob && s.wantsSecondLook() {
		var skipped []string
		s.index.root.each(".", func(p string, n *node) {
			if n.skipped == noRoom || n.skipped == ignoredDirectory {
				skipped = append(skipped, p)
			}
		})
		found.update(skipped, visit{reconsider: true})
		s.index.rulesChanged = 0
		s.retryAt = time.Now().Add(retryEvery)
	}
	everything := slices.Contains(touched.Unwatched, ".")
	stale := survey(found.workspace, &s.index, touched.Unwatched)
	found.watched = !everything
	found.update(append(stale, touched.Paths...), visit{})
	if !everything && found.changedLinkedFile() { // the watcher names only the link that a write went through
		found.update(survey(found.workspace, &s.index, []string{"."}), visit{})
	}
	return now
}

// sortOut returns a scan's edits as the index stores them, and those among them that are changes to the workspace.
func (s *Store) sortOut(scanned []edit) (edits, step []change) {
	recount := s.index.lacking > 0
	for _, edit := range scanned {
		c := change{path: edit.path, old: edit.old}
		if edit.node != nil {
			c.new = edit.node.entry
		}
		if c.old == c.new {
			continue
		}
		edits = append(edits, c)
		recount = recount || c.new.skipped == noRoom
		if !edit.quiet && (c.losesUnkept() || !s.equivalent(c.path, &c.old, &c.new)) {
			step = append(step, c)
			if isIgnoreFile(c.path) || path.Base(c.path) == ".git" {
				s.index.rulesChanged = 1
			}
		}
	}
	if recount {
		s.index.lacking = 0
		s.index.root.each(".", func(_ string, n *node) { s.index.lacking += int64(bit(n.skipped == noRoom)) })
	}
	return edits, step
}

// equivalent is sameVersion, but also overlooks the file times that `git status` refreshes in git's index. Editors run that
// all the time, and it must neither count as the last change nor be a conflict.
func (s *Store) equivalent(p string, a, b *entry) bool {
	const largestIndex = 256 << 20
	if sameVersion(a, b) {
		return true
	}
	if !isGitIndex(p) || a.format() != b.format() || !a.stored() || !b.stored() || max(a.size, b.size) > largestIndex {
		return false
	}
	first, err1 := s.content.read(a)
	second, err2 := s.content.read(b)
	return err1 == nil && err2 == nil && git.SameStaging(first, second)
}

// record adds a step to history, and after it each job that has ended and has steps.
func (s *Store) record(step []change, interrupted []record) error {
	x := &s.index
	if len(step) > 0 {
		x.step = max(x.step+1, time.Now().UnixMicro())
		if x.oldest == 0 {
			x.oldest = x.step
		}
		if err := s.appendHistory(encodeStep(x.step, step)); err != nil {
			return err
		}
	}
	for i := range interrupted {
		interrupted[i].Interrupted, interrupted[i].ended = true, true
	}
	for _, job := range slices.Concat(interrupted, s.running) {
		if !job.ended || job.From >= x.step {
			continue
		}
		job.To, job.Took = x.step, time.Since(job.Started)
		data, _ := json.Marshal(job) // plain data
		if err := s.appendHistory(finishFrame(append(startFrame(jobFrame, len(data)), data...))); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) dropEnded() {
	before := len(s.running)
	s.running = slices.DeleteFunc(s.running, func(job record) bool { return job.ended })
	if len(s.running) < before {
		_ = s.saveRunning() // it overwrites what is there, which needs no room
	}
}
