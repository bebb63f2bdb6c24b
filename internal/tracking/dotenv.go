package tracking

import (
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"sync"

	"bulkhead/internal/git"
	"bulkhead/internal/mask"
	"bulkhead/internal/mounts"
	"bulkhead/internal/watch"
	"bulkhead/internal/workspace"
)

// searchLevels is how far below the workspace .env files are sought where the watcher cannot name them. It reaches
// apps/web/.env and one level more.
const searchLevels = 3

// dotenv follows the workspace's .env files.
type dotenv struct {
	mu       sync.Mutex
	files    *mask.Dotenv // nil until first needed
	mark     watch.Mark
	searched bool
	complete bool // the watcher has named every file
	latest   *mask.Set
}

// Secrets returns the secret-looking values of the workspace's .env files, or nil if the policy shows them.
// Call it before a command starts.
func (t *Tracker) Secrets() *mask.Set {
	return t.secrets(!t.config.OneShot)
}

// DotenvFiles lists the files that Secrets reads. ok is false if the policy has it read none.
func (t *Tracker) DotenvFiles() (paths []string, ok bool) {
	t.Secrets()
	t.dotenv.mu.Lock()
	defer t.dotenv.mu.Unlock()
	if t.dotenv.files == nil {
		return nil, false
	}
	return t.dotenv.files.Paths(), true
}

// secrets looks only at the workspace's own .env files unless it is thorough.
func (t *Tracker) secrets(thorough bool) *mask.Set {
	p := &t.config.Starting
	if p.ShowDotenv || t.config.Unusable != nil {
		return nil
	}
	d := &t.dotenv
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.files == nil {
		d.files = &mask.Dotenv{Skip: t.isHidden()}
		d.files.Note(p.Workspace, ".env", ".env.local")
	}
	if thorough && !d.searched {
		d.files.Search(p.Workspace, searchLevels)
		if tree := t.readableTreeAbove(); tree != "" {
			d.files.Search(tree, searchLevels)
		}
		d.searched = true
	}
	if watcher := t.Watcher(); watcher != nil {
		d.follow(watcher, p.Workspace)
	}
	t.mu.Lock()
	area := t.area
	t.mu.Unlock()
	if area != nil {
		d.files.Search(area.Upper(), searchLevels)
	}
	d.latest = d.files.Set()
	return d.latest
}

// readableTreeAbove returns the work tree of which the workspace is a subdirectory, if commands can read it, or else "".
func (t *Tracker) readableTreeAbove() string {
	p := t.config.Starting
	r, found := git.Discover(p.Workspace, nil)
	if !found || r.Tree == p.Workspace || !slices.Contains(workspace.Resolve(p, t.config.Dirs).Policy.Read, r.Tree) {
		return ""
	}
	return r.Tree
}

// SecretsMeanwhile is Secrets for while a command runs. It reads no file unless the watcher has seen one change.
func (t *Tracker) SecretsMeanwhile() *mask.Set {
	d := &t.dotenv
	d.mu.Lock()
	defer d.mu.Unlock()
	if watcher := t.Watcher(); d.files != nil && watcher != nil && d.follow(watcher, t.config.Starting.Workspace) {
		d.latest = d.files.Set()
	}
	return d.latest
}

// follow notes the .env files that the watcher knows of, and reports whether any may have changed.
func (d *dotenv) follow(watcher *watch.Tree, root string) (changed bool) {
	touched := watcher.Touched(d.mark)
	d.mark = touched.Now
	paths := slices.DeleteFunc(touched.Paths, func(name string) bool { return !mask.IsDotenv(path.Base(name)) })
	// Until its first walk has ended, the watcher calls the whole workspace unwatched.
	if walked := !slices.Contains(touched.Unwatched, "."); walked && !d.complete {
		all, _ := watcher.Find(func(name string, isDir bool) bool { return !isDir && mask.IsDotenv(name) })
		paths = append(paths, all...)
		d.complete = true
	}
	d.files.Note(root, paths...)
	return len(paths) > 0 || !d.complete
}

// isHidden returns a test for the files that commands cannot read. Those are left alone, or a command could test its
// guesses at them by watching for the mask.
func (t *Tracker) isHidden() func(file string) bool {
	rules := sync.OnceValue(func() []mounts.Rule { return mounts.Rules(workspace.Resolve(t.config.Starting, t.config.Dirs).Policy) })
	return func(file string) bool {
		if t.config.OneShot { // nothing shows a command what is masked
			return false
		}
		resolved := mounts.RealPath(file)
		return slices.ContainsFunc(rules(), func(rule mounts.Rule) bool { return rule.Hidden && (rule.Covers(file) || rule.Covers(resolved)) })
	}
}

// Masked writes the patch that write gives, with secrets masked, and names those. A last line then says so.
func (t *Tracker) Masked(out io.Writer, write func(io.Writer) error) (names []string, err error) {
	secrets := t.secrets(true)
	if !t.config.Starting.ShowDotenv {
		// The patch may hold values that no file has any more.
		learner := &mask.PatchReader{}
		if err := write(learner); err != nil {
			return nil, err
		}
		secrets = learner.Add(secrets)
	}
	names, err = secrets.Copy(out, write)
	if err == nil && len(names) > 0 {
		_, err = fmt.Fprintln(out, "#", mask.Notice)
	}
	return names, err
}

// Diff is ExactDiff with secrets masked.
func (t *Tracker) Diff(w io.Writer, paths ...string) error {
	_, err := t.Masked(w, func(w io.Writer) error { return t.ExactDiff(w, paths...) })
	return err
}

// JobDiff is ExactJobDiff with secrets masked.
func (t *Tracker) JobDiff(ctx context.Context, w io.Writer, selection Selection) error {
	_, err := t.Masked(w, func(w io.Writer) error { return t.ExactJobDiff(ctx, w, selection) })
	return err
}
