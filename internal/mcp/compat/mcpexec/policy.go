package mcpexec

import (
	"cmp"
	"os"
	"slices"
	"time"

	"bulkhead/internal/config"
	"bulkhead/policy"
	"bulkhead/profiles"
)

// Settings say less than a policy does. So each function here that applies them takes the settings that describe its
// base as well, and touches only what differs between the two.

const (
	megabyte = 1 << 20
	day      = 24 * time.Hour
)

// securityOf describes a policy.
func securityOf(p policy.Policy) security {
	megabytes := func(size policy.Size) int64 { return (int64(size) + megabyte - 1) / megabyte }
	s := security{Level: p.Rules.Level, ConfirmDangerous: p.Rules.Confirm, AllowedDirectories: union(p.Rules.Dirs), BlockedCommands: union(p.Rules.Block),
		ResourceLimits: resourceLimits{megabytes(p.Limits.Memory), megabytes(p.Limits.FileSize), p.Limits.Pids},
		Sandboxing:     sandboxing{Enabled: !p.Unconfined, NetworkAccess: p.Unconfined || p.Net.Open || p.Net.Bridged(), FileSystemAccess: "full"}}
	if p.Access == policy.ReadOnly {
		s.Sandboxing.FileSystemAccess = "read-only"
	}
	return s
}

// settle removes a contradiction: the host has the network and every file. Whichever side has just changed wins.
func (s *sandboxing) settle(was sandboxing) {
	if s.Enabled {
		return
	}
	if was.Enabled {
		s.NetworkAccess = s.NetworkAccess || !was.NetworkAccess
		if s.FileSystemAccess == was.FileSystemAccess {
			s.FileSystemAccess = "full"
		}
	}
	s.Enabled = !s.NetworkAccess || s.FileSystemAccess != "full"
}

// fitPolicy returns base, which was describes, changed to be what want describes.
func fitPolicy(base policy.Policy, workspace string, was, want security) (p policy.Policy, err error) {
	if p, err = confine(base, want.Sandboxing.Enabled); err != nil {
		return p, err
	}
	p.Rules.Level, p.Rules.Confirm = want.Level, want.ConfirmDangerous
	if !slices.Equal(was.BlockedCommands, want.BlockedCommands) {
		p.Rules.Block = want.BlockedCommands
	}
	if !slices.Equal(was.AllowedDirectories, want.AllowedDirectories) {
		p.Rules.Dirs = want.AllowedDirectories
	}
	if !p.Unconfined {
		granted := was.AllowedDirectories
		if base.Unconfined {
			granted = nil
		}
		grantDirectories(&p, workspace, granted, want.AllowedDirectories)
		fitAccess(&p, want)
		if !want.Sandboxing.NetworkAccess {
			p.Net = policy.Net{}
		} else if !was.Sandboxing.NetworkAccess || base.Unconfined {
			p.Net.Open = true
		}
	}
	fitLimits(&p, was.ResourceLimits, want.ResourceLimits)
	return p, nil
}

// confine moves a policy into the default sandbox or out to the host, if it is not there yet.
func confine(p policy.Policy, sandboxed bool) (policy.Policy, error) {
	if p = p.Clone(); p.Unconfined != sandboxed {
		return p, nil
	}
	other, err := profiles.Builtin(map[bool]string{true: profiles.Default, false: "host"}[sandboxed])
	if err != nil {
		return p, err
	}
	if sandboxed {
		return p.Narrow(other)
	}
	other.Workspace, other.Env, other.Rules, other.Evaluator, other.Limits, other.Timeout = p.Workspace, p.Env, p.Rules, p.Evaluator, p.Limits, p.Timeout
	other.Need(slices.DeleteFunc(p.Limits.Guarantees(), func(g policy.Guarantee) bool { return !slices.Contains(p.Require, g) })...)
	return other, nil
}

// grantDirectories makes the sandbox follow the list of allowed directories. /tmp is never granted: each sandbox has its own.
func grantDirectories(p *policy.Policy, workspace string, was, want []string) {
	revoked := func(grant string) bool {
		return len(want) > 0 && slices.Contains(was, grant) &&
			!slices.ContainsFunc(want, func(dir string) bool { return policy.Beneath(dir, grant) || policy.Beneath(grant, dir) })
	}
	p.Write, p.Read = slices.DeleteFunc(p.Write, revoked), slices.DeleteFunc(p.Read, revoked)
	for _, dir := range want {
		switch {
		case slices.Contains(was, dir), dir == "/tmp", !isDirectory(dir), policy.Beneath(dir, workspace), policy.BeneathAny(dir, p.Write):
		case p.Access == policy.ReadWrite:
			p.Write = append(p.Write, dir)
		case !policy.BeneathAny(dir, p.Read):
			p.Read = append(p.Read, dir)
		}
	}
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// fitAccess applies fileSystemAccess: "full" is all that the profile and flags grant, and "restricted" keeps writing to
// the workspace and the allowed directories.
func fitAccess(p *policy.Policy, want security) {
	access := want.Sandboxing.FileSystemAccess
	if readOnly := access == "read-only"; readOnly && p.Access != policy.ReadOnly {
		if p.Access = policy.ReadOnly; p.Profile == profiles.Default {
			p.Profile = "readonly"
		}
	} else if !readOnly && p.Access == policy.ReadOnly {
		if p.Access = policy.ReadWrite; p.Profile == "readonly" {
			p.Profile = profiles.Default
		}
	}
	p.Write = slices.DeleteFunc(p.Write, func(path string) bool {
		demoted := access == "read-only" || (access == "restricted" && !policy.BeneathAny(path, want.AllowedDirectories))
		if demoted {
			p.Read = append(p.Read, path)
		}
		return demoted
	})
}

// fitLimits requires each limit that it tightens, since somebody has asked for that one.
func fitLimits(p *policy.Policy, was, want resourceLimits) {
	before := p.Limits
	if want.MaxMemoryUsage != was.MaxMemoryUsage {
		p.Limits.Memory = policy.Size(want.MaxMemoryUsage * megabyte)
	}
	if want.MaxFileSize != was.MaxFileSize {
		p.Limits.FileSize = policy.Size(want.MaxFileSize * megabyte)
	}
	if want.MaxProcesses != was.MaxProcesses {
		p.Limits.Pids = tasksFor(want.MaxProcesses)
	}
	if tighter(before.Memory, p.Limits.Memory) != before.Memory {
		p.Need(policy.Memory)
	}
	if tighter(before.Pids, p.Limits.Pids) != before.Pids {
		p.Need(policy.Pids)
	}
	p.Require = slices.DeleteFunc(p.Require, func(g policy.Guarantee) bool {
		return (g == policy.Memory && before.Memory != 0 && p.Limits.Memory == 0) || (g == policy.Pids && before.Pids != 0 && p.Limits.Pids == 0)
	})
}

// tighter picks the lower of two limits, where zero means none.
func tighter[T ~int64](a, b T) T {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// union joins lists without repeats. It is never nil, so that JSON shows a list.
func union(lists ...[]string) []string {
	joined, seen := []string{}, map[string]bool{}
	for _, item := range slices.Concat(lists...) {
		if !seen[item] {
			joined, seen[item] = append(joined, item), true
		}
	}
	return joined
}

// auditOf describes the settings of config.toml. A log that is kept for ever does keep its records for the usual 30 days.
func auditOf(a config.Audit, alerts config.Alerts) auditSettings {
	days := func(d, otherwise time.Duration) int64 { return int64((cmp.Or(d, otherwise) + day - 1) / day) }
	s := auditSettings{Enabled: a.On(), LogLevel: cmp.Or(a.Level, "debug"), Retention: days(a.Retention.Duration, 30*day),
		MaxOutput: max(0, a.OutputLimit()), MaxInMemory: 1000, RedactPatterns: append([]string{}, a.Redact...),
		Monitoring: monitoring{Enabled: alerts.On(), AlertRetention: days(alerts.Retention.Duration, 7*day), MaxAlertsPerHour: cmp.Or(alerts.MaxPerHour, 100)}}
	s.Monitoring.Desktop.Enabled = true
	return s
}

// fitAudit is fitPolicy for the audit log and alerts.
func fitAudit(a config.Audit, alerts config.Alerts, was, want auditSettings) (config.Audit, config.Alerts) {
	a.Enabled, a.MaxOutput, a.Redact = &want.Enabled, &want.MaxOutput, want.RedactPatterns
	switch a.Level = want.LogLevel; a.Level {
	case "notice":
		a.Level = "info"
	case "warning":
		a.Level = "warn"
	case "critical", "alert", "emergency":
		a.Level = "error"
	}
	if forEver := a.Retention.Duration == 0; want.Retention < was.Retention || (want.Retention > was.Retention && !forEver) {
		a.Retention.Duration = time.Duration(want.Retention) * day
	}
	m := want.Monitoring
	alerts.Enabled, alerts.Desktop, alerts.MaxPerHour, alerts.Webhook = &m.Enabled, m.Desktop.Enabled, m.MaxAlertsPerHour, cmp.Or(m.WebhookURL, alerts.Webhook)
	if m.AlertRetention != was.Monitoring.AlertRetention {
		alerts.Retention.Duration = time.Duration(m.AlertRetention) * day
	}
	return a, alerts
}
