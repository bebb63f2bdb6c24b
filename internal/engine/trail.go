package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"github.com/google/uuid"

	"bulkhead/backends"
	"bulkhead/internal/alerts"
	"bulkhead/internal/audit"
	"bulkhead/internal/config"
	"bulkhead/internal/jobs"
)

// trail is the audit log, and the alerts that come of it.
type trail struct {
	session string // names this engine in the log
	alerts  *alerts.Monitor

	mu        sync.RWMutex
	log       *audit.Log // nil when auditing is off
	maxOutput int
	auditing  config.Audit // these two as they stand now
	alerting  config.Alerts
}

// AuditDir returns the directory of the audit log.
func (e *Engine) AuditDir() string {
	return cmp.Or(e.config.AuditDir, filepath.Join(e.config.Records, "audit"))
}

// Session returns the name under which the audit log has this engine's records.
func (e *Engine) Session() string { return e.trail.session }

// Alerts returns the alerts of every process that shares these records.
func (e *Engine) Alerts() *alerts.Monitor { return e.trail.alerts }

func (e *Engine) openTrail() (err error) {
	e.trail.session, e.trail.alerting = uuid.NewString(), e.config.Settings.Alerts
	e.config.User = cmp.Or(e.config.User, os.Getenv("USER"), os.Getenv("LOGNAME"), windowsUser(), "uid "+strconv.Itoa(os.Getuid()))
	if e.trail.alerts, err = alerts.Open(filepath.Join(e.config.Records, "alerts"), alertOptions(e.config.Settings.Alerts)); err != nil {
		return err
	}
	return e.setAudit(e.config.Settings.Audit)
}

func alertOptions(a config.Alerts) alerts.Options {
	return alerts.Options{Off: !a.On(), Webhook: a.Webhook, Desktop: a.Desktop, MaxPerHour: a.MaxPerHour, Retention: a.Retention.Duration, Logger: slog.Default()}
}

func (e *Engine) setAudit(settings config.Audit) error {
	options := audit.Options{Retention: settings.Retention.Duration, MaxOutput: settings.OutputLimit(), RedactKeys: settings.Redact, Observe: e.trail.alerts.Observe,
		Secrets: audit.SecretsUnder(e.config.Policy)}
	var log *audit.Log
	if settings.On() {
		var err error
		if log, err = audit.Open(e.AuditDir(), options); err != nil {
			return unrecordable(err)
		}
	}
	t := &e.trail
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.log != nil {
		_ = t.log.Close() // nothing is buffered
	}
	t.log, t.maxOutput, t.auditing = log, options.MaxOutput, settings
	return nil
}

func unrecordable(err error) error {
	return refuse("audit_failed", "free some space, or set XDG_STATE_HOME to a place that you can write", "the audit log cannot be written: %v", err)
}

func (t *trail) close() {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.log != nil {
		_ = t.log.Close()
	}
	_ = t.alerts.Close() // it counts what it abandons
}

func (t *trail) redact(text string) string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.log == nil {
		return audit.Redact(text)
	}
	return t.log.Redact(text)
}

// Audit appends a record. What could not be recorded must not be done.
func (e *Engine) Audit(record audit.Record) error {
	record.Session, record.User, record.Workspace = e.trail.session, e.config.User, e.Workspace()
	e.trail.mu.RLock()
	defer e.trail.mu.RUnlock()
	if e.trail.log == nil || levelOf(record) < e.trail.auditing.Threshold() {
		return nil
	}
	if err := e.trail.log.Append(record); err != nil {
		return unrecordable(err)
	}
	return nil
}

// levelOf is the place in config.AuditLevels of the last level that keeps the record.
func levelOf(record audit.Record) int {
	switch {
	case record.Kind == audit.KindInput:
		return 0
	case record.Risk == audit.RiskHigh: // alerts come from these
		return 3
	case record.Kind == audit.KindStart, record.Succeeded():
		return 1
	case record.Kind == audit.KindExit:
		return 2
	}
	return 3
}

func (r *run) record(kind audit.Kind, receipt backends.Receipt) audit.Record {
	return audit.Record{Kind: kind, JobID: receipt.ID, Command: receipt.Command, Dir: receipt.Cwd, Purpose: r.Purpose, Category: r.Labels["category"],
		Risk: string(r.risk.Risk), Privileged: r.risk.Privileged, Destructive: r.risk.Destructive, Network: r.risk.Network, ModifiesFiles: r.risk.ModifiesFiles,
		Backend: receipt.Backend, Profile: receipt.Profile, PolicyDigest: receipt.PolicyDigest, Secrets: r.secrets()}
}

func (r *run) secrets() []string { return audit.SecretsOf(append(flatten(r.state.env), r.Env...)) }

func (e *Engine) recordStart(r *run) error {
	record := r.record(audit.KindStart, r.receipt)
	record.Details = map[string]any{"missing": r.receipt.MissingNames()} // in case no end is ever recorded
	if err := e.Audit(record); err != nil {
		return err
	}
	r.input.secrets = record.Secrets
	text := r.stdinText()
	r.input.given.Store(text != "")
	return e.recordLine(r, audit.Line{Text: []byte(text)}, false)
}

// recordEnd records an exit or a refusal. Either has happened by now, so a failure can only be told.
func (e *Engine) recordEnd(r *run, receipt backends.Receipt) {
	o := receipt.Outcome
	record := r.record(audit.KindExit, receipt)
	record.ExitCode, record.Signal, record.Reason, record.DurationMS = o.ExitCode, o.Signal, o.Reason, receipt.Ended.Sub(receipt.Started).Milliseconds()
	record.HostsReached, record.HostsRefused = receipt.HostsReached, receipt.HostsRefused
	record.Stdout, record.Unseen[0] = r.captured[0].ends()
	record.Stderr, record.Unseen[1] = r.captured[1].ends()
	if o.Refusal != nil {
		record.Kind, record.Reason = audit.KindRefusal, o.Refusal.Code+": "+o.Refusal.Message
	}
	record.Receipt, _ = json.Marshal(receipt) // plain data
	if err := cmp.Or(e.endInput(r), e.Audit(record)); err != nil && (o.Refusal == nil || !errors.Is(err, o.Refusal)) {
		slog.Error("the end of a command could not be recorded", "job", receipt.ID, "error", err)
	}
}

// Signal interrupts a job's foreground process group, or with SIGTERM or SIGKILL ends its whole tree. A log that cannot be
// written never keeps a job from being stopped.
func (e *Engine) Signal(job *jobs.Job, sig syscall.Signal) {
	if err := e.Audit(audit.Record{Kind: audit.KindInput, JobID: job.ID, Signal: signalName(int(sig))}); err != nil {
		slog.Error("a signal could not be recorded", "job", job.ID, "error", err)
	}
	switch sig {
	case syscall.SIGTERM:
		job.Stop(jobs.Killed, jobs.Grace)
	case syscall.SIGKILL:
		job.Stop(jobs.Killed, 0)
	default:
		job.Signal(sig)
	}
}
