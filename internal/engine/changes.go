package engine

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"

	"bulkhead/internal/audit"
	"bulkhead/internal/changes"
	"bulkhead/internal/mounts"
	"bulkhead/internal/watch"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// tracking is what the engine knows of changes to the workspace: those held for review, and those seen to happen.
type tracking struct {
	mu      sync.Mutex
	area    *changes.Area
	watcher *watch.Tree
	blind   error // why there is no watcher
	first   watch.Mark
	spans   map[string]*span
	order   []string // of spans, oldest first
}

// span is when a job ran, by the watcher's record.
type span struct {
	from, to watch.Mark
	ended    bool
}

const keptSpans = 1024

func (t *tracking) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.area != nil {
		_ = t.area.Close() // what is pending stays
	}
	if t.watcher != nil {
		_ = t.watcher.Close()
	}
	t.blind = errClosed
}

// watcher returns the workspace's watcher, which it starts on first use, or nil.
func (e *Engine) watcher() *watch.Tree {
	t := &e.tracking
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.watcher != nil || t.blind != nil:
	case e.config.OneShot || e.config.Policy.Access == policy.ReadOnly:
		t.blind = errors.New("commands cannot change this workspace")
	case e.config.Policy.Unconfined && policy.Beneath(e.config.Dirs.Home, e.Workspace()):
		t.blind = errors.New("the workspace holds the whole home directory, which is too much to watch")
	default:
		if t.watcher, t.blind = watch.Open(e.Workspace()); t.blind == nil {
			t.first, t.spans = t.watcher.Mark(), map[string]*span{}
		}
	}
	return t.watcher
}

func (e *Engine) markStart(r *run) {
	w, t := e.watcher(), &e.tracking
	if w == nil {
		return
	}
	from := w.Mark()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.spans[r.receipt.ID] = &span{from: from}
	if t.order = append(t.order, r.receipt.ID); len(t.order) > keptSpans {
		delete(t.spans, t.order[0])
		t.order = t.order[1:]
	}
}

func (e *Engine) markEnd(r *run) {
	w, t := e.watcher(), &e.tracking
	if w == nil {
		return
	}
	to := w.Mark()
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.spans[r.receipt.ID]; s != nil {
		s.to, s.ended = to, true
	}
}

// Observed returns what changed in the real workspace while a job ran or, with no job, since the engine started.
func (e *Engine) Observed(jobID string) (changes.Observed, error) {
	if e.unusable != nil {
		return changes.Observed{}, e.unusable
	}
	w, t := e.watcher(), &e.tracking
	t.mu.Lock()
	found, known, blind := span{from: t.first}, jobID == "", t.blind
	if s := t.spans[jobID]; s != nil {
		found, known = *s, true
	}
	t.mu.Unlock()
	if !known {
		if _, err := e.Record(jobID); err != nil {
			return changes.Observed{}, err
		}
		blind = cmp.Or(blind, errors.New("this server has no record of the files that changed during that job"))
	}
	switch {
	case e.config.Policy.Access == policy.ReadOnly:
		return changes.Observed{}, nil
	case blind != nil:
		return changes.Observed{Incomplete: []string{blind.Error()}}, nil //nolint:nilerr // it is the answer
	case !found.ended:
		found.to = w.Mark()
	}
	return changes.Observe(w, found.from, found.to), nil
}

// Reviewing reports whether this engine holds any command's writes for review.
func (e *Engine) Reviewing() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.holds(e.policy.Profile) || e.lanes["review"] != nil
}

// Holds reports whether the writes of a command under this profile are held for review.
func (e *Engine) Holds(profile string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.holds(profile)
}

func (e *Engine) holds(profile string) bool {
	return profile == "review" || e.policy.Access == policy.Review || e.policy.Access == policy.ReadWrite && e.remoteOf(e.policy) != nil
}

// Area returns the workspace's pending changes.
func (e *Engine) Area() (*changes.Area, error) {
	if e.unusable != nil {
		return nil, e.unusable
	} else if err := CheckPlatform(policy.Policy{Profile: "review"}); err != nil {
		return nil, err
	}
	t := &e.tracking
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.area == nil {
		area, err := changes.Open(e.config.Dirs.State, e.Workspace())
		if err != nil {
			return nil, refuse("review_unavailable", "set XDG_STATE_HOME to a place outside the workspace, on a filesystem such as ext4", "changes cannot be held: %v", err)
		}
		t.area = area
	}
	return t.area, nil
}

func (e *Engine) lease(ctx context.Context, l *lane) (*changes.Area, *changes.Lease, error) {
	area, err := e.Area()
	if err != nil {
		return nil, nil, err
	}
	lease, err := area.BeginAs(ctx, e.watcher(), l)
	if errors.Is(err, changes.ErrBusy) {
		err = refuse("changes_busy", "wait for it or stop it, then try again", "the workspace's pending changes are in use by a command of another process or profile")
	}
	return area, lease, err
}

// PendingChanges lists what is held for review at or below paths, with what Apply would hold back marked.
func (e *Engine) PendingChanges(paths ...string) ([]changes.Change, error) {
	area, err := e.Area()
	if err != nil {
		return nil, err
	}
	list, err := area.List(paths...)
	changes.Protect(list, e.protected())
	return list, err
}

// Apply lands pending changes in the workspace. Only a person may ask for it; via says how they did.
func (e *Engine) Apply(via string, paths ...string) (changes.Result, error) {
	area, err := e.settling("apply", via, paths)
	if err != nil {
		return changes.Result{}, err
	}
	return area.Apply(changes.Options{Paths: paths, Protected: e.protected()})
}

// Discard drops pending changes. Only a person may ask for it; via says how they did.
func (e *Engine) Discard(via string, paths ...string) error {
	area, err := e.settling("discard", via, paths)
	if err != nil {
		return err
	}
	return area.Discard(paths...)
}

func (e *Engine) settling(action, via string, paths []string) (*changes.Area, error) {
	area, err := e.Area()
	if err != nil {
		return nil, err
	}
	return area, e.Audit(audit.Record{Kind: audit.KindApproval, Command: "changes " + action, Details: map[string]any{"kind": "changes", "via": via, "paths": paths}})
}

// protected tells which paths in the workspace must not land: the policy's protections, and those of the profiles that
// held changes, since `changes apply` need not be given the same one.
func (e *Engine) protected() func(rel string) bool {
	p := e.Policy()
	p.Access, p.Unconfined = policy.Review, false
	rules := mounts.Rules(workspace.Resolve(p, e.config.Dirs).Policy)
	if area, err := e.Area(); err == nil {
		for _, pattern := range area.Remembered() {
			rules = append(rules, mounts.Rule{Pattern: pattern})
		}
	}
	return func(rel string) bool {
		return slices.ContainsFunc(rules, func(rule mounts.Rule) bool { return rule.Covers(filepath.Join(e.Workspace(), rel)) })
	}
}
