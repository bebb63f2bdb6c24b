package cli

import (
	"context"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"time"

	"bulkhead/internal/changes"
	"bulkhead/internal/config"
	"bulkhead/internal/engine"
	"bulkhead/internal/mounts"
	"bulkhead/internal/tracking"
	"bulkhead/internal/undo"
	"bulkhead/policy"
)

// A command that is started in a subdirectory has that as its workspace, with checkpoints of its own. So one project can
// have several workspaces, and this file finds the one that a person means.

// asked is what a person wants of the checkpoints.
type asked struct {
	// job is a word that may be a job's id. paths are as they were typed.
	job   string
	paths []string
	// list takes the nearest workspace. Both it and since name the others, which they leave out.
	list, since bool
}

// checkpointed returns the engine of the workspace that is set. Otherwise it is that of the project's workspace which knows
// the job, or else the one whose last change to the paths is the latest. typedIn is then the directory that paths start from.
func checkpointed(ctx context.Context, flags *policyFlags, what asked) (e *engine.Engine, typedIn string, err error) {
	c, err := flags.config()
	if err != nil {
		return nil, "", err
	}
	if c.Policy.Workspace == "" {
		cwd, _ := os.Getwd()
		typedIn = mounts.RealPath(cwd)
		c.Policy.Workspace = what.chooseWorkspace(ctx, c.Dirs, typedIn)
		if c.Policy.Workspace != "" && c.Policy.Workspace != typedIn {
			say("the workspace is %s", c.Policy.Workspace)
		}
	}
	c.OneShot = true
	if e, err = engine.New(c); err == nil {
		showCheckpointProgress(e)
	}
	return e, typedIn, err
}

// chooseWorkspace returns "" if the project has no checkpoints.
func (what asked) chooseWorkspace(ctx context.Context, dirs config.Dirs, cwd string) string {
	candidates := workspacesAround(tracking.CheckpointsDir(dirs.State), cwd)
	if len(candidates) == 0 {
		return ""
	}
	chosen := candidates[0]
	if len(candidates) > 1 && !what.list {
		chosen = what.bestOf(ctx, dirs, cwd, candidates)
	}
	others := slices.DeleteFunc(candidates, func(other string) bool { return other == chosen })
	if len(others) > 0 && (what.list || what.since) {
		say("commands also ran in %s, and are left out here; give that as --workspace", changes.Listed(others))
	}
	return chosen
}

func (what asked) bestOf(ctx context.Context, dirs config.Dirs, cwd string, candidates []string) string {
	chosen := candidates[0]
	var latest time.Time
	for _, workspace := range candidates {
		store, err := undo.Open(undo.Options{Dir: tracking.CheckpointsDir(dirs.State), Workspace: workspace})
		if err != nil {
			continue
		}
		defer store.Close()
		if what.job != "" && store.Knows(ctx, what.job) {
			return workspace
		}
		if relative := relativeTo(workspace, dirs, cwd, what.paths); len(relative) > 0 || len(what.paths) == 0 {
			if changed := store.LastChange(ctx, relative); changed.After(latest) {
				chosen, latest = workspace, changed
			}
		}
	}
	return chosen
}

// workspacesAround lists the project's workspaces that have checkpoints: first those that hold cwd, from the nearest on, and then
// those below it.
func workspacesAround(stores, cwd string) (found []string) {
	var all []string
	for _, kept := range undo.Stores(stores) {
		if _, err := os.Stat(kept.Workspace); err == nil {
			all = append(all, kept.Workspace)
		}
	}
	inRepository := false
	for dir := range upToProject(cwd) {
		if slices.Contains(all, dir) {
			found = append(found, dir)
		}
		inRepository = startsRepository(dir)
	}
	if len(found) == 0 && !inRepository { // what lies below is other projects
		return nil
	}
	for _, workspace := range all {
		if workspace != cwd && policy.Beneath(workspace, cwd) && slices.Contains(slices.Collect(upToProject(workspace)), cwd) {
			found = append(found, workspace)
		}
	}
	return found
}

// upToProject yields dir and the directories above it. It ends at a repository, above which another project begins.
func upToProject(dir string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for at := dir; at != filepath.Dir(at) && yield(at) && !startsRepository(at); {
			at = filepath.Dir(at)
		}
	}
}

func startsRepository(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil
}

// relativeTo takes paths as a person typed them in cwd, and returns the parts of a workspace that they cover.
func relativeTo(workspace string, dirs config.Dirs, cwd string, paths []string) (relative []string) {
	for _, path := range paths {
		if name, err := filepath.Rel(workspace, narrowTo(workspace, dirs.Path(path, cwd))); err == nil && filepath.IsLocal(name) {
			relative = append(relative, name)
		}
	}
	return relative
}

// narrowTo lets a directory above the workspace stand for all of it.
func narrowTo(workspace, path string) string {
	if policy.Beneath(workspace, path) {
		return workspace
	}
	return path
}
