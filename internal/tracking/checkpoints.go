package tracking

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/changes"
	"bulkhead/internal/git"
	"bulkhead/internal/mounts"
	"bulkhead/internal/platform"
	"bulkhead/internal/undo"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// manyFiles is how many deletions make a result say how to get them back.
const manyFiles = 10

// CheckpointsDir is where the checkpoints of all workspaces are, below a directory of records.
func CheckpointsDir(records string) string { return filepath.Join(records, "checkpoints") }

// checkpoints returns the workspace's store, which opens no file until it is used.
func (t *Tracker) checkpoints() (*undo.Store, error) {
	t.opening.Do(func() {
		c := t.config
		if t.noStore = c.Unusable; t.noStore != nil {
			return
		}
		excluded := []string{mounts.RealPath(c.Dirs.State), mounts.RealPath(c.Dirs.Cache)}
		for _, credential := range c.Starting.Net.Credentials {
			if credential.File != "" { // it is hidden from commands, so none can destroy it
				excluded = append(excluded, mounts.RealPath(c.Dirs.Path(credential.File, c.Starting.Workspace)))
			}
		}
		t.store, t.noStore = undo.Open(undo.Options{
			Dir: CheckpointsDir(mounts.RealPath(c.Records)), Workspace: c.Starting.Workspace, Limits: c.Limits,
			Exclude: excluded, Watcher: t.Watcher(),
			Repository: t.outsideRepository(),
			Progress: func(done, total int64) {
				if show := t.progress.Load(); show != nil {
					(*show)(done, total)
				}
			},
		})
	})
	return t.store, t.noStore
}

// outsideRepository returns the workspace's repository if that lies outside it, and commands can write it.
func (t *Tracker) outsideRepository() undo.Repository {
	p := t.config.Starting
	if r, found := git.Discover(p.Workspace, nil); !found || policy.Beneath(r.Common, p.Workspace) {
		return undo.Repository{} // most workspaces are spared the rest
	}
	setup := workspace.Resolve(p, t.config.Dirs)
	r := setup.Protection.Repository
	granted := slices.ContainsFunc(setup.Policy.Write, func(path string) bool { return policy.Beneath(r.Common, mounts.RealPath(path)) })
	if !granted || !r.Exists() || policy.Beneath(p.Workspace, r.Common) {
		return undo.Repository{}
	}
	return undo.Repository{Common: r.Common, GitDir: r.GitDir}
}

// ShowProgress has a function told how far each checkpoint has come in copying files.
func (t *Tracker) ShowProgress(show func(doneBytes, totalBytes int64)) { t.progress.Store(&show) }

// WritesDirectly reports whether commands under a policy, whose paths are absolute, can change the workspace itself.
func WritesDirectly(p policy.Policy) bool {
	return p.Access == policy.ReadWrite || slices.ContainsFunc(p.Write, func(path string) bool {
		return policy.Beneath(path, p.Workspace) || policy.Beneath(p.Workspace, path)
	})
}

// PrepareCheckpoint starts on the checkpoint of a command whose sandbox has yet to open. Checkpoint reports any failure.
func (t *Tracker) PrepareCheckpoint(ctx context.Context) {
	if store, err := t.checkpoints(); err == nil {
		t.preparing.Go(func() { _ = store.Prepare(ctx) })
	}
}

// Checkpoint keeps the workspace as it is before a job, which JobEnded must follow. command holds no secret. If not all
// can be kept, the job may still run: the log says so at once, and the result is a notice to that effect.
func (t *Tracker) Checkpoint(ctx context.Context, id, command string) (notice string) {
	job := undo.Job{ID: id, Command: command, Origin: undo.Server}
	if t.config.OneShot {
		job.Origin = undo.Run
		t.preparing.Wait()
	}
	store, err := t.checkpoints()
	var lacking int
	if err == nil {
		lacking, err = store.Begin(ctx, job)
	}
	for platform.DiskFull(err) && t.config.MakeRoom() {
		lacking, err = store.Begin(ctx, job)
	}
	switch {
	case ctx.Err() != nil:
		return ""
	case err != nil:
		notice = fmt.Sprintf("no checkpoint could be taken, so this command cannot be undone: %v", err)
	case lacking > 0:
		notice = fmt.Sprintf("the checkpoint has no room for %d files, which undo cannot bring back; "+
			"free some disk, have git ignore their directory, or raise max_size under [undo] in config.toml", lacking)
	default:
		return ""
	}
	slog.Warn(notice)
	if t.config.OneShot { // the person has just read it
		return ""
	}
	return notice
}

// SplitJob is [undo.Store.Split]. label must hold no secret.
func (t *Tracker) SplitJob(ctx context.Context, jobID, label string) error {
	store, err := t.checkpoints()
	if err != nil {
		return err
	}
	return store.Split(ctx, jobID, label)
}

// endCheckpoint takes the checkpoint after a job, if one was taken before it, and returns a notice or "".
func (t *Tracker) endCheckpoint(id string) (notice string) {
	if !t.config.Starting.Undo {
		return ""
	}
	store, err := t.checkpoints()
	if err != nil {
		return ""
	}
	losses, err := store.End(context.Background(), id)
	for platform.DiskFull(err) && t.config.MakeRoom() {
		losses, err = store.End(context.Background(), id)
	}
	if err != nil {
		return fmt.Sprintf("what this command changed is not recorded yet, so later edits may be undone with it: %v", err)
	}
	var parts []string
	if losses.Deleted >= manyFiles {
		parts = append(parts, fmt.Sprintf("this command deleted %d files; `bulkhead undo %s` brings them back", losses.Deleted, id))
	}
	if len(losses.Unkept) > 0 {
		parts = append(parts, "removed in whole or in part, and too large or ignored by git, so undo cannot bring it back: "+changes.Listed(losses.Unkept))
	}
	return strings.Join(parts, "; ")
}
