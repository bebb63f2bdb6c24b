package undo

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"bulkhead/internal/changes"
)

// Undo takes back what a selection of jobs changed. If a path has changed again since, it changes nothing and returns a
// *ConflictError.
//
// Whatever it replaces or removes is in the store first, and each file lands by a rename. After an interruption, the same
// request finishes the work.
func (s *Store) Undo(ctx context.Context, request Request) (result Result, err error) {
	err = s.reading(ctx, func() error {
		p, err := s.planUndo(ctx, request.Selection)
		if err != nil {
			return err
		}
		for _, job := range p.span.jobs {
			result.Jobs = append(result.Jobs, job.Job)
			result.Ended = append(result.Ended, job.Started.Add(job.Took))
		}
		result.Notes = p.span.notes(s.index.forgotten)
		if len(p.actions) > 0 {
			result.Changes, err = s.carryOut(ctx, p, request)
		}
		if len(result.Changes) > 0 {
			result.ID = request.ID
		}
		slices.SortFunc(p.left, func(a, b Left) int { return comparePaths(a.Path, b.Path) })
		for _, left := range p.left {
			result.Left = append(result.Left, Left{Path: s.shown(left.Path), Reason: left.Reason})
		}
		return err
	})
	if conflict, ok := errors.AsType[*ConflictError](err); ok {
		for i, p := range conflict.Paths {
			conflict.Paths[i] = s.shown(p)
		}
	}
	return result, err
}

// reading calls f under the lock, with history up to date.
func (s *Store) reading(ctx context.Context, f func() error) error {
	if !s.Exists() {
		return ErrNothing
	}
	if err := s.acquire(ctx); err != nil {
		return err
	}
	defer s.release()
	return s.locked(ctx, func() error {
		// Nothing skipped is reconsidered, since the job that deleted an ignore file may be about to be undone.
		if _, err := s.checkpoint(ctx, checkpointOptions{afterJob: true}); err != nil {
			return fmt.Errorf("take a checkpoint of the workspace as it is now: %w", err)
		}
		return f()
	})
}

func (s *Store) planUndo(ctx context.Context, selection Selection) (*plan, error) {
	sp, err := s.readSpan(selection)
	if err != nil {
		return nil, err
	}
	// What the undo would destroy may have been too large to keep, or ignored. It is kept now, and the plan made again.
	for firstTry := true; ; firstTry = false {
		p := &plan{span: sp, index: &s.index, limits: s.options.Limits, equivalent: s.equivalent}
		p.make()
		if len(p.conflicts) > 0 {
			return nil, &ConflictError{Paths: p.conflicts}
		}
		unkept := p.unkept()
		if len(unkept) == 0 || !firstTry {
			for _, path := range unkept {
				p.leave(path, "it could not be kept, so it stays: "+p.why(p.actions[path].now.skipped))
			}
			return p, nil
		}
		if _, err := s.checkpoint(ctx, checkpointOptions{afterJob: true, force: unkept}); err != nil {
			return nil, fmt.Errorf("keep what the undo would remove: %w", err)
		}
	}
}

// carryOut runs a plan as a job of its own.
func (s *Store) carryOut(ctx context.Context, p *plan, request Request) ([]changes.Change, error) {
	workspace, err := s.openWorkspace()
	if err != nil {
		return nil, err
	}
	if err = s.sync(); err == nil {
		err = s.begin(Job{ID: request.ID, Command: p.span.describe(s.shown), Origin: request.Origin, Undoes: &p.span.selection})
	}
	if err != nil {
		workspace.close()
		return nil, err
	}
	r := restorer{
		plan: p, workspace: workspace, content: &s.content, hold: request.Hold, shown: s.shown, undoubted: s.undoubted, temporary: temporaryName(request.ID),
		opened: map[string]bool{}, restored: map[string]entry{},
	}
	err = r.run(ctx)
	workspace.close()

	job := &s.running[len(s.running)-1]
	job.ended, job.Interrupted = true, err != nil
	_, failed := s.checkpoint(context.WithoutCancel(ctx), checkpointOptions{afterJob: true, restored: r.restored})
	if failed != nil {
		err = errors.Join(err, fmt.Errorf("record the undo: %w", failed))
	}
	slices.SortFunc(r.done, func(a, b changes.Change) int { return comparePaths(a.Path, b.Path) })
	return s.shownChanges(r.done), err
}

func (s *Store) undoubted(shown string) bool {
	now := s.index.at(s.ownPaths([]string{shown})[0])
	return now.stored() && !now.doubtful
}

func temporaryName(undoID string) string { return ".bulkhead-undo-" + undoID }

func temporaryNames(jobs []record) (names []string) {
	for _, job := range jobs {
		if job.Undoes != nil {
			names = append(names, temporaryName(job.ID))
		}
	}
	return names
}
