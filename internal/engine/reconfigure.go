package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/authorize"
	"bulkhead/internal/config"
	"bulkhead/internal/record"
	"bulkhead/policy"
)

// Change is a change of configuration while the engine runs. A nil field stays as it is.
type Change struct {
	// Summary says exactly what changes, for a person and for the audit log.
	Summary string
	Policy  *policy.Policy
	Audit   *config.Audit
	Alerts  *config.Alerts
	// Weakens names whatever else the change weakens that only the caller knows of, such as a listener's authentication.
	Weakens []string
	Caller  authorize.Caller
}

// Reconfigure records a change and makes it. Going beyond what the operator started with takes a person's approval.
// Running jobs keep the sandbox that they have.
func (e *Engine) Reconfigure(ctx context.Context, c Change) error {
	// A bad setting is found before anyone is asked about it, or it is recorded as made.
	fresh, err := e.checkChange(c)
	if err != nil {
		return backends.Refuse("bad_argument", "correct the setting", "%v", err)
	}
	if err := e.approveChange(ctx, c); err != nil {
		return err
	}
	if c.Alerts != nil {
		if err := e.Log.SetAlerts(*c.Alerts); err != nil {
			return err
		}
	}
	if c.Audit != nil {
		if err := e.Log.SetAudit(*c.Audit); err != nil {
			return err
		}
	}
	if fresh != nil {
		e.changing.Lock()
		defer e.changing.Unlock()
		e.profiles.replace(fresh)
	}
	return nil
}

// checkChange returns the profile of the new policy, or nil if the policy stays as it is.
func (e *Engine) checkChange(c Change) (fresh *profile, err error) {
	if c.Audit != nil {
		err = audit.CheckPatterns(c.Audit.Redact)
	}
	if c.Alerts != nil {
		err = errors.Join(err, record.CheckAlerts(*c.Alerts))
	}
	if err != nil || c.Policy == nil || c.Policy.Digest() == e.Policy().Digest() {
		return nil, err
	}
	return e.profiles.build(c.Policy.Clone())
}

// approveChange asks a person if the change needs that, and records the result.
func (e *Engine) approveChange(ctx context.Context, c Change) error {
	entry := audit.Record{Kind: audit.KindConfig, Command: c.Summary}
	loosened := e.loosenedBy(c)
	if len(loosened) == 0 {
		return e.Log.Append(entry)
	}
	grant, err := e.Questions.Approve(ctx, authorize.Asking{Ask: c.Caller.Ask, Request: authorize.Request{
		Kind: authorize.KindConfiguration, Subject: c.Summary, Dir: e.Workspace(), PolicyDigest: e.Policy().Digest(),
		Reason: "it loosens what the operator set: " + strings.Join(loosened, ", "),
	}})
	if _, suspended := errors.AsType[*authorize.Suspended](err); suspended {
		return err
	}
	entry.Details = map[string]any{"approval": grant.Approval}
	if err != nil {
		entry.Reason = err.Error()
		entry.Details = map[string]any{"refused": true}
	}
	return cmp.Or(e.Log.Append(entry), err)
}

// loosenedBy names what a change would make weaker than both the operator's settings and the current ones. What a person
// has approved already is no reason to ask again.
func (e *Engine) loosenedBy(c Change) []string {
	loosened := slices.Clone(c.Weakens)
	if c.Policy != nil {
		beyondCurrent := c.Policy.Exceeds(e.Policy())
		for _, what := range c.Policy.Exceeds(e.config.Policy) {
			if slices.Contains(beyondCurrent, what) {
				loosened = append(loosened, what)
			}
		}
	}
	auditing, alerting := e.Log.Settings()
	if c.Audit != nil && c.Audit.Weaker(e.config.Settings.Audit) && c.Audit.Weaker(auditing) {
		loosened = append(loosened, "the audit log")
	}
	if c.Alerts != nil && c.Alerts.Weaker(e.config.Settings.Alerts) && c.Alerts.Weaker(alerting) {
		loosened = append(loosened, "alerts")
	}
	return loosened
}
