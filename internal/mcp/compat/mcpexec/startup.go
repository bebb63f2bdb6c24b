package mcpexec

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"bulkhead/internal/audit"
	"bulkhead/internal/engine"
	"bulkhead/internal/mounts"
	"bulkhead/internal/tomlfile"
	"bulkhead/internal/web"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// Profile implements mcp.ProfileSelector. A restriction that only a sandbox can enforce keeps the sandbox.
func (*Set) Profile() (profile, setting string) {
	if variable("SANDBOXING_ENABLED") == "false" && variable("NETWORK_ACCESS") != "false" && cmp.Or(variable("FILESYSTEM_ACCESS"), "full") == "full" {
		return "host", prefix + "SANDBOXING_ENABLED=false"
	}
	return "", ""
}

// Configure implements mcp.Set.
func (set *Set) Configure(c *engine.Config) error {
	s, operator, records := defaults(), securityOf(c.Policy), auditOf(c.Settings.Audit, c.Settings.Alerts)
	s.Security.Sandboxing, s.Logging.Audit = operator.Sandboxing, records
	if err := s.readVariables(); err != nil {
		return err
	}
	if !s.Viewer.EnableAuth && !isLoopback(s.Viewer.Host) {
		return fmt.Errorf("%sTERMINAL_VIEWER_HOST is %q, which other machines can reach; use 127.0.0.1, or set %[1]sTERMINAL_VIEWER_ENABLE_AUTH=true", prefix, s.Viewer.Host)
	}
	s.Viewer.EnableAuth, s.Viewer.AuthToken = true, cmp.Or(s.Viewer.AuthToken, web.NewToken())
	if variable("MAX_COLLECTED_BYTES") == "" && s.Output.MaxLength > 0 {
		s.Output.MaxCollected = max(s.Output.MaxCollected, 4*s.Output.MaxLength)
	}
	set.operator = c.Policy.Rules
	if err := configurePolicy(c, operator, &s.Security); err != nil {
		return err
	}
	configureAudit(c, records, &s.Logging.Audit)

	// Where config.toml is silent, the engine's own bounds make room for these.
	jobs := &c.Settings.Jobs
	jobs.MaxRunning = cmp.Or(jobs.MaxRunning, engine.DefaultMaxJobs+s.Sessions.Max)
	if idle := millis(max(s.Sessions.Timeout, s.Viewer.Timeout, s.Security.Timeout)); jobs.IdleTimeout == nil && idle > engine.DefaultIdle {
		jobs.IdleTimeout = &tomlfile.Duration{Duration: idle}
	}
	set.startup = s
	return nil
}

// configurePolicy adds the variables to the operator's profile and flags, whose restrictions all stay.
func configurePolicy(c *engine.Config, operator security, s *security) (err error) {
	cwd, _ := os.Getwd() // without one there is no workspace either, and the engine says so
	for i, dir := range s.AllowedDirectories {
		if dir == "cwd" && !isDirectory(dir) { // the original's README writes the default as "cwd,/tmp"
			dir = cwd
		}
		s.AllowedDirectories[i] = mounts.RealPath(c.Dirs.Path(dir, cwd))
	}
	root, err := workspace.Find(c.Policy.Workspace, c.Policy.Unconfined, c.Dirs)
	if c.Policy.Workspace == "" && (err != nil || !policy.BeneathAny(root, s.AllowedDirectories)) {
		if i := slices.IndexFunc(s.AllowedDirectories, func(dir string) bool { return dir != "/tmp" && isDirectory(dir) }); i >= 0 {
			root, c.Policy.Workspace = s.AllowedDirectories[i], s.AllowedDirectories[i]
		}
	}
	s.AllowedDirectories, s.BlockedCommands = union(operator.AllowedDirectories, s.AllowedDirectories), union(operator.BlockedCommands, s.BlockedCommands)
	s.ConfirmDangerous = s.ConfirmDangerous || operator.ConfirmDangerous
	if levels := []string{"permissive", "moderate", "strict"}; slices.Index(levels, operator.Level) > slices.Index(levels, s.Level) {
		s.Level = operator.Level
	}
	asked := &s.Sandboxing
	asked.Enabled = asked.Enabled || operator.Sandboxing.Enabled
	asked.settle(sandboxing{})
	if operator.Sandboxing.FileSystemAccess == "read-only" {
		asked.FileSystemAccess = "read-only"
	}

	startingLimits(&c.Policy.Limits, &s.ResourceLimits, operator.ResourceLimits)
	operator.ResourceLimits = s.ResourceLimits // which leaves fitPolicy none to require
	c.Policy, err = fitPolicy(c.Policy, root, operator, *s)
	return err
}

// enterAllowedDirectory moves the shell to an allowed directory if it is in none, where every command would be refused.
func (s *server) enterAllowedDirectory() {
	allowed := s.startup.Security.AllowedDirectories
	current := s.currentDir()
	first := slices.IndexFunc(allowed, isDirectory)
	if first >= 0 && !policy.BeneathAny(current, allowed) && !policy.BeneathAny(s.engine.Workspace(), allowed) {
		s.engine.Shell().Chdir(allowed[first])
	}
}

func configureAudit(c *engine.Config, operator auditSettings, s *auditSettings) {
	s.RedactPatterns = slices.DeleteFunc(union(operator.RedactPatterns, s.RedactPatterns), func(pattern string) bool {
		err := audit.CheckPatterns([]string{pattern})
		if err != nil && !slices.Contains(operator.RedactPatterns, pattern) {
			slog.Warn("a pattern in "+prefix+"AUDIT_REDACT_PATTERNS is skipped", "error", err)
			return true
		}
		return false
	})
	c.Settings.Audit, c.Settings.Alerts = fitAudit(c.Settings.Audit, c.Settings.Alerts, operator, *s)
	if variable("AUDIT_RETENTION") != "" {
		c.Settings.Audit.Retention.Duration = time.Duration(s.Retention) * day
	}
	// The log is a directory of its own, with its key in it, and commands cannot see it.
	cwd, _ := os.Getwd()
	switch {
	case s.LogFile != "":
		c.AuditDir = c.Dirs.Path(s.LogFile, cwd) + ".d"
	case s.LogDirectory != "":
		c.AuditDir = filepath.Join(c.Dirs.Path(s.LogDirectory, cwd), "bulkhead-audit")
	default:
		return
	}
	c.AuditDir = mounts.RealPath(c.AuditDir)
	root, _ := workspace.Find(c.Policy.Workspace, c.Policy.Unconfined, c.Dirs)
	if !c.Policy.Unconfined && policy.BeneathAny(c.AuditDir, slices.Concat([]string{root}, c.Policy.Write, c.Policy.Read)) {
		c.Policy.Need(policy.ProtectedPaths)
	}
}
