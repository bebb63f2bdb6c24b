package undo

import (
	"context"
	"fmt"
	"path"
	"slices"
	"time"
)

// preparedFor is how long Prepare's checkpoint stands for the first job's. What a person changes meanwhile is the job's.
const preparedFor = 250 * time.Millisecond

// Prepare takes the first job's checkpoint ahead of Begin, so that its sandbox can open at the same time.
func (s *Store) Prepare(ctx context.Context) error {
	if err := s.acquire(ctx); err != nil {
		return err
	}
	defer s.release()
	err := s.catchUp(ctx)
	if err == nil {
		s.prepared = time.Now()
	}
	return err
}

// catchUp takes a checkpoint unless it would find nothing. The caller has the turn.
func (s *Store) catchUp(ctx context.Context) error {
	waiting := slices.ContainsFunc(s.running, func(job record) bool { return job.ended })
	if !waiting && !s.wantsSecondLook() && s.upToDate() && s.attached() {
		return nil
	}
	return s.locked(ctx, func() error {
		_, err := s.checkpoint(ctx, checkpointOptions{})
		return err
	})
}

// Begin takes the checkpoint before a job, which must not start until it returns. Unless it fails, End must follow.
// lacking is how many files are not kept for want of room.
func (s *Store) Begin(ctx context.Context, job Job) (lacking int, err error) {
	if err := s.acquire(ctx); err != nil {
		return 0, err
	}
	defer s.release()
	// With a watcher the second look costs nothing, and a server's first job may come just after another process's.
	if s.hasRun || s.options.Watcher != nil || time.Since(s.prepared) > preparedFor {
		err = s.catchUp(ctx)
	}
	s.hasRun = true
	if err != nil {
		return 0, err
	}
	return int(s.index.lacking), s.begin(job)
}

func (s *Store) begin(job Job) error {
	job.Started = time.Now()
	s.running = append(s.running, record{Job: job, From: s.index.step})
	err := s.saveRunning()
	if err != nil {
		s.running = s.running[:len(s.running)-1]
	}
	return err
}

// End takes the checkpoint after a job, and returns what it found removed. If it fails,
// the next checkpoint that succeeds ends the job.
func (s *Store) End(ctx context.Context, id string) (Losses, error) {
	s.turn <- struct{}{} // whatever becomes of ctx, the job must be marked as ended
	defer s.release()
	return s.end(ctx, func(job *record) bool { return job.ID == id || job.Parent == id })
}

func (s *Store) end(ctx context.Context, ends func(*record) bool) (losses Losses, err error) {
	anyEnded, anySteps := false, false
	for i := range s.running {
		if job := &s.running[i]; job.ended || ends(job) {
			job.ended, anyEnded = true, true
			anySteps = anySteps || job.From < s.index.step
		}
	}
	if !anyEnded {
		return losses, nil
	}
	if !anySteps && s.upToDate() {
		s.dropEnded()
		return losses, nil
	}
	err = s.locked(ctx, func() error {
		step, err := s.checkpoint(ctx, checkpointOptions{afterJob: true})
		losses = Losses{Deleted: countDeleted(step), Unkept: removedUnkept(step)}
		return err
	})
	return losses, err
}

// countDeleted leaves out what was only moved, and git's housekeeping in a repository that is still there.
func countDeleted(step []change) (deleted int) {
	arrived, repositoryGone := map[digest]bool{}, map[string]bool{}
	for i := range step {
		if c := &step[i]; c.new.stored() && !c.old.exists() {
			arrived[c.new.sum] = true
		} else if !c.new.exists() && path.Base(c.path) == "HEAD" {
			repositoryGone[path.Dir(c.path)] = true
		}
	}
	for i := range step {
		c := &step[i]
		gitDir := gitDirOf(c.path)
		if c.old.stored() && !c.new.exists() && !arrived[c.old.sum] && (gitDir == "" || repositoryGone[gitDir]) {
			deleted++
		}
	}
	return deleted
}

// removedUnkept lists the paths that have lost something which was not kept. What was only moved is not among them. A new file
// often gets the number of one just removed, so that alone shows no move.
func removedUnkept(step []change) (paths []string) {
	arrived := map[uint64]*entry{}
	for i := range step {
		arrived[step[i].new.ino] = &step[i].new
	}
	for i := range step {
		c := &step[i]
		if moved := arrived[c.old.ino]; c.losesUnkept() && (moved == nil || moved == &c.new || !moved.sameInode(&c.old)) {
			paths = append(paths, c.path)
		}
	}
	return paths
}

// Split takes a checkpoint in the midst of a running job. What changes from then until the next Split, or the job's end, is
// a part of the job that is listed under label and can be undone alone.
//
// An empty label says that the job is at rest, as an agent is between its calls. What changes then is not the job's, and
// nor is what changed before its first part.
func (s *Store) Split(ctx context.Context, parent, label string) error {
	if err := s.acquire(ctx); err != nil {
		return err
	}
	defer s.release()
	at := slices.IndexFunc(s.running, func(job record) bool { return job.ID == parent && !job.ended })
	if at < 0 {
		return fmt.Errorf("job %.64q is not running here with checkpoints", parent)
	}
	whole := s.running[at]
	s.running[at].parts++
	if whole.parts == 0 {
		s.running = append(s.running, record{Job: whole.part(0, ""), From: whole.From})
	}
	if _, err := s.end(ctx, func(job *record) bool { return job.Parent == parent }); err != nil {
		return err
	}
	if err := s.catchUp(ctx); err != nil {
		return err
	}
	return s.begin(whole.part(whole.parts+1, label))
}

func (j Job) part(number int, label string) Job {
	part := Job{ID: fmt.Sprintf("%s.%d", j.ID, number), Command: label, Origin: j.Origin, Started: j.Started, Parent: j.ID}
	if label == "" {
		part.Origin = Between
	}
	return part
}
