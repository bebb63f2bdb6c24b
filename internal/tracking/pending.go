package tracking

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/audit"
	"bulkhead/internal/changes"
	"bulkhead/internal/mounts"
	"bulkhead/internal/platform"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// Area returns the place where the workspace's pending changes are kept.
func (t *Tracker) Area() (*changes.Area, error) {
	if t.config.Unusable != nil {
		return nil, t.config.Unusable
	}
	if err := launch.CheckPlatform(policy.Policy{Profile: "review"}); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.area != nil && t.area.Gone() {
		_ = t.area.Close() // there is nothing left to record its last changes in
		t.area = nil
	}
	if t.area == nil {
		area, err := changes.Open(t.config.Dirs.State, t.config.Starting.Workspace)
		if err != nil {
			const fix = "set XDG_STATE_HOME to a place outside the workspace, on a filesystem such as ext4"
			return nil, backends.Refuse("review_unavailable", fix, "changes cannot be held: %v", err)
		}
		t.area = area
	}
	return t.area, nil
}

// Lease reserves the pending changes for a command that writes to them. Commands of one holder share them.
func (t *Tracker) Lease(ctx context.Context, holder any) (*changes.Area, *changes.Lease, error) {
	area, err := t.Area()
	if err != nil {
		return nil, nil, err
	}
	lease, err := area.BeginAs(ctx, t.Watcher(), holder)
	if errors.Is(err, changes.ErrBusy) {
		err = backends.Refuse("changes_busy", "wait for it or stop it, then try again",
			"the workspace's pending changes are in use by a command of another process or profile")
	}
	return area, lease, err
}

// Pending lists what is held at or below paths, with what Apply would hold back marked.
func (t *Tracker) Pending(paths ...string) (list []changes.Change, err error) {
	area, rest, err := t.inReview(paths)
	if err == nil && area != nil {
		list, err = area.List(rest...)
		changes.Protect(list, t.protected(area))
	}
	if err != nil {
		return nil, err
	}
	heldBack, err := t.held().List(paths...)
	return append(list, heldBack...), err
}

// Apply lands pending changes in the workspace. Only a person may ask for it; via says how they did.
func (t *Tracker) Apply(via string, paths ...string) (result changes.Result, err error) {
	err = t.settle("apply", via, paths, func(area *changes.Area, rest []string) error {
		if area != nil {
			if result, err = area.Apply(changes.Options{Paths: rest, Protected: t.protected(area)}); err != nil {
				return err
			}
		}
		more, err := t.held().Apply(paths...)
		result.Applied = append(result.Applied, more.Applied...)
		result.Held = append(result.Held, more.Held...)
		return err
	})
	return result, err
}

// Discard drops pending changes. Only a person may ask for it; via says how they did.
func (t *Tracker) Discard(via string, paths ...string) error {
	return t.settle("discard", via, paths, func(area *changes.Area, rest []string) error {
		if area != nil {
			if err := area.Discard(rest...); err != nil {
				return err
			}
		}
		return t.held().Discard(paths...)
	})
}

// Merge resolves conflicts among the pending changes so that neither side is lost, and lands nothing. Only a person may
// ask for it; via says how they did.
func (t *Tracker) Merge(via string, paths ...string) (results []changes.Merged, err error) {
	err = t.settle("merge", via, paths, func(area *changes.Area, rest []string) error {
		if area != nil {
			if results, err = area.Merge(changes.Options{Paths: rest, Protected: t.protected(area)}); err != nil {
				return err
			}
		}
		heldBack, err := t.held().List(paths...)
		for _, change := range heldBack {
			if change.Conflict {
				const note = "not merged, since it is a protected path; make the change by hand, and discard it"
				results = append(results, changes.Merged{Path: change.Path, Note: note, Unresolved: true})
			}
		}
		return err
	})
	return results, err
}

// settle gives do what inReview returns.
func (t *Tracker) settle(action, via string, paths []string, do func(*changes.Area, []string) error) error {
	area, rest, err := t.inReview(paths)
	if err != nil {
		return err
	}
	details := map[string]any{"kind": "changes", "via": via, "paths": paths}
	decision := audit.Record{Kind: audit.KindApproval, Command: "changes " + action, Details: details}
	return t.audited(decision, func() error { return do(area, rest) })
}

// audited records a decision, and carries it out. On a full disk the order is the reverse, since the decision may be what
// makes room.
func (t *Tracker) audited(decision audit.Record, do func() error) error {
	err := t.config.Audit(decision)
	if err == nil {
		return t.auditFailure(decision, do())
	}
	if !platform.DiskFull(err) {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	if err := t.config.Audit(decision); err != nil {
		slog.Warn("the audit log has no record of `"+decision.Command+"`", "error", err)
	}
	return nil
}

// auditFailure records that a decision which is already in the log could not be carried out. It returns failure.
func (t *Tracker) auditFailure(decision audit.Record, failure error) error {
	if failure == nil {
		return nil
	}
	decision.Reason = failure.Error()
	decision.Details = maps.Clone(decision.Details)
	decision.Details["failed"] = true
	if err := t.config.Audit(decision); err != nil {
		slog.Warn("the audit log does not say that `"+decision.Command+"` failed", "error", err)
	}
	return failure
}

// protected tells which paths in the workspace must not land: the policy's protections, and those of the profiles that
// held changes, since `changes apply` need not be given the same one.
func (t *Tracker) protected(area *changes.Area) func(rel string) bool {
	p := t.config.Current()
	p.Access = policy.Review
	p.Unconfined = false
	rules := mounts.Rules(workspace.Resolve(p, t.config.Dirs).Policy)
	for _, pattern := range area.Remembered() {
		rules = append(rules, mounts.Rule{Pattern: pattern})
	}
	return func(rel string) bool {
		path := filepath.Join(p.Workspace, rel)
		return slices.ContainsFunc(rules, func(rule mounts.Rule) bool { return rule.Covers(path) })
	}
}
