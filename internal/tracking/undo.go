package tracking

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/changes"
	"bulkhead/internal/undo"
)

// Selection names jobs by what they changed. The zero value means the last job that changed anything.
type Selection struct {
	// Job is an id, or enough of its start to be unique. Since adds all later jobs.
	Job   string
	Since bool
	// Paths, absolute or relative to the workspace, narrow it to what lies at or below them.
	Paths []string
}

// Undo takes back jobs for a person; via says how they asked. With force it overwrites what has changed since.
// A conflict is a refusal with the code "conflict".
func (t *Tracker) Undo(ctx context.Context, via string, selection Selection, force bool) (undo.Result, error) {
	chosen, err := t.resolve(selection)
	if err != nil {
		return undo.Result{}, err
	}
	chosen.Force = force
	return t.undo(ctx, via, undo.Request{Selection: chosen, Origin: undo.Person, Hold: t.newGate(chosen.Paths).holdForPerson})
}

// UndoForModel takes back jobs that a server ran. It can change only what a command could, and overrides no conflict.
func (t *Tracker) UndoForModel(ctx context.Context, selection Selection) (undo.Result, error) {
	if !t.config.Writable() {
		return undo.Result{}, backends.Refuse("nothing_to_undo", "a person can run `bulkhead undo`, or `bulkhead changes discard` for held changes",
			"commands do not write to the workspace itself under this profile")
	}
	chosen, err := t.resolve(selection)
	if err != nil {
		return undo.Result{}, err
	}
	chosen.Only = undo.Server
	return t.undo(ctx, "model", undo.Request{Selection: chosen, Origin: undo.Server, Hold: t.newGate(nil).holdForModel})
}

func (t *Tracker) undo(ctx context.Context, via string, request undo.Request) (result undo.Result, err error) {
	store, err := t.checkpoints()
	if err != nil {
		return result, err
	}
	var id [6]byte
	_, _ = rand.Read(id[:]) // never fails
	request.ID = hex.EncodeToString(id[:])
	details := map[string]any{"kind": "undo", "via": via, "job": request.Job, "since": request.Since, "paths": request.Paths, "force": request.Force}
	err = t.audited(audit.Record{Kind: audit.KindApproval, JobID: request.ID, Command: "undo", Details: details}, func() error {
		result, err = store.Undo(ctx, request)
		if errors.Is(err, undo.ErrUnknownJob) && request.Since {
			// A job that changed nothing has no place in the checkpoints, but its start can still be one.
			if started, unknown := t.config.FindJob(request.Job); unknown == nil {
				request.Job, request.After = "", started
				result, err = store.Undo(ctx, request)
			}
		}
		if err != nil {
			return err
		}
		return t.undoHeldDeletions(result, request.Paths)
	})
	return result, t.explain(err, request.Origin)
}

// undoHeldDeletions brings back what the jobs deleted from the sandbox's copy of a directory such as .vscode. No checkpoint
// sees that, since the host's directory kept its files, but the next `git commit -a` inside would.
func (t *Tracker) undoHeldDeletions(result undo.Result, paths []string) (err error) {
	for i, job := range result.Jobs {
		err = errors.Join(err, t.held().DiscardDeletions(job.Started, result.Ended[i], paths...))
	}
	return err
}

// explain gives the store's errors a code and a fix.
func (t *Tracker) explain(err error, asker undo.Origin) error {
	const list = "`bulkhead undo --list` shows the jobs that changed something"
	_, isConflict := errors.AsType[*undo.ConflictError](err)
	switch {
	case isConflict && asker == undo.Server:
		return backends.Refuse("conflict", "undo the later jobs too with since, name other paths, or ask the user to run `bulkhead undo --force`", "%v", err)
	case isConflict:
		return backends.Refuse("conflict", "name other paths, or use --force, which keeps the version that it overwrites", "%v", err)
	case errors.Is(err, undo.ErrRunning):
		return backends.Refuse("job_running", "stop it first, or name a job; "+list, "%v", err)
	case errors.Is(err, undo.ErrUntouched):
		return backends.Refuse("nothing_to_undo", list, "%v", err)
	case !errors.Is(err, undo.ErrNothing) && !errors.Is(err, undo.ErrUnknownJob):
		return err
	case !t.config.Starting.Undo:
		return backends.Refuse("nothing_to_undo", "this profile takes no checkpoints; set undo = true in it", "%v", err)
	case errors.Is(err, undo.ErrUnknownJob):
		return backends.Refuse("unknown_job", list, "%v", err)
	}
	return backends.Refuse("nothing_to_undo", list, "%v", err)
}

func (t *Tracker) resolve(selection Selection) (undo.Selection, error) {
	root := t.config.Starting.Workspace
	chosen := undo.Selection{Job: selection.Job, Since: selection.Since}
	for _, given := range selection.Paths {
		rel, err := filepath.Rel(root, t.config.Dirs.Path(given, root))
		if err != nil || given == "" || !filepath.IsLocal(rel) && !t.inKeptRepository(rel) {
			return chosen, backends.Refuse("bad_argument", "name one below "+root, "%.200q is not a path in the workspace", given)
		}
		chosen.Paths = append(chosen.Paths, filepath.ToSlash(rel))
	}
	return chosen, nil
}

func (t *Tracker) inKeptRepository(rel string) bool {
	store, err := t.checkpoints()
	return err == nil && store.InRepository(rel)
}

// Undoable returns the latest jobs that changed something, newest first, and how many there are in all.
func (t *Tracker) Undoable(ctx context.Context, limit int) ([]undo.Listed, int, error) {
	store, err := t.checkpoints()
	if err != nil {
		return nil, 0, err
	}
	return store.List(ctx, limit)
}

// KnowsJob reports whether the checkpoints hold changes by a job whose id starts so.
func (t *Tracker) KnowsJob(ctx context.Context, start string) bool {
	store, err := t.checkpoints()
	return err == nil && store.Knows(ctx, start)
}

// JobChanges lists what some jobs changed, by the checkpoints. Hidden paths are left out.
func (t *Tracker) JobChanges(ctx context.Context, selection Selection) (list []changes.Change, err error) {
	err = t.show(selection, func(store *undo.Store, chosen undo.Selection) error {
		listed, err := store.Changes(ctx, chosen)
		hidden := t.newGate(nil).hidden
		list = slices.DeleteFunc(listed.Changes, func(c changes.Change) bool { return hidden(c.Path) })
		return err
	})
	return list, err
}

// ExactJobDiff writes what some jobs changed as a patch, which holds nothing that a command could not read. With no job, it is
// what all jobs have changed since the tracker was made. It writes nothing for a job of this server's that changed nothing.
func (t *Tracker) ExactJobDiff(ctx context.Context, w io.Writer, selection Selection) error {
	return t.show(selection, func(store *undo.Store, chosen undo.Selection) error {
		return store.Diff(ctx, w, chosen, t.newGate(nil).hidden)
	})
}

func (t *Tracker) show(selection Selection, do func(*undo.Store, undo.Selection) error) error {
	store, err := t.checkpoints()
	if err != nil {
		return err
	}
	chosen, err := t.resolve(selection)
	if err != nil {
		return err
	}
	if chosen.Job == "" {
		chosen.After = t.made
	}
	err = do(store, chosen)
	if !errors.Is(err, undo.ErrUnknownJob) && !errors.Is(err, undo.ErrNothing) {
		return err
	}
	if t.config.Writable() && !t.config.Starting.Undo {
		return backends.Refuse("no_diff", "set undo = true in the profile; or ask for the list, or run git diff",
			"this profile takes no checkpoints, so the old contents are not kept")
	}
	if _, ranHere := t.spanOf(chosen.Job); ranHere {
		return nil
	}
	return t.explain(fmt.Errorf("%w: %.64q", undo.ErrUnknownJob, chosen.Job), undo.Person)
}
