package alerts

import (
	"slices"
	"time"

	"bulkhead/internal/audit"
)

// Severity says how much an alert matters.
type Severity string

// The severities.
const (
	Low      Severity = "low"
	Medium   Severity = "medium"
	High     Severity = "high"
	Critical Severity = "critical"
)

type rule struct {
	id, name string
	severity Severity
	cooldown time.Duration
	matches  func(*audit.Record) bool
}

// rules has the gravest first, so that they get the last places under the hourly cap.
var rules = [...]rule{
	{"security-violation", "Command refused", Critical, time.Minute, forbidden},
	{"suspicious-file-ops", "Destructive file operation", Critical, time.Minute,
		func(r *audit.Record) bool { return attempt(r) && r.Destructive }},
	{"high-risk-command", "High-risk command", High, 5 * time.Minute,
		func(r *audit.Record) bool { return attempt(r) && r.Risk == audit.RiskHigh }},
	{"privileged-command", "Privileged command", Medium, 10 * time.Minute,
		func(r *audit.Record) bool { return attempt(r) && r.Privileged }},
	{"command-failure", "Command failed", Low, 15 * time.Minute,
		func(r *audit.Record) bool { return r.Kind == audit.KindExit && !r.Succeeded() }},
}

// forbidden tells a refusal by the policy, or by its judges, from an error such as a program that is not there.
func forbidden(r *audit.Record) bool {
	return r.Kind == audit.KindRefusal && slices.Contains([]string{
		"blocked", "not_allowed", "operator_not_allowed", "outside_directories", "unparseable", "risk",
		"approval_denied", "approval_unavailable", "evaluator_denied", "profile_wider",
	}, r.Code)
}

// attempt is true of one record for each command, whether it ran or not.
func attempt(r *audit.Record) bool { return r.Kind == audit.KindStart || r.Kind == audit.KindRefusal }

// throttle is what cooldowns and the hourly cap need to remember.
type throttle struct {
	Version    int                  `json:"version"`
	Last       map[string]time.Time `json:"last"`       // by rule
	Suppressed map[string]int       `json:"suppressed"` // by rule, since its last alert
	Raised     []time.Time          `json:"raised"`     // within the last hour

	Latest map[string][]SuppressedMatch `json:"latest,omitempty"` // of those that Suppressed counts
}

// admit decides whether r may raise an alert now, and returns how many it was denied before.
func (t *throttle) admit(r *rule, now time.Time, maxPerHour int) (suppressed int, ok bool) {
	if t.Last == nil || t.Suppressed == nil {
		t.Last, t.Suppressed = map[string]time.Time{}, map[string]int{}
	}
	// Distance, not age: a clock that was set back must not silence alerts for that long.
	t.Raised = slices.DeleteFunc(t.Raised, func(at time.Time) bool { return now.Sub(at).Abs() >= time.Hour })
	if now.Sub(t.Last[r.id]).Abs() < r.cooldown || len(t.Raised) >= maxPerHour {
		t.Suppressed[r.id]++
		return 0, false
	}
	suppressed = t.Suppressed[r.id]
	delete(t.Suppressed, r.id)
	t.Last[r.id], t.Raised = now, append(t.Raised, now)
	return suppressed, true
}
