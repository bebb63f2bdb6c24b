// Package record writes down what happens to a job: in the audit log, in the alerts that come of it, and in history.
//
// Start with Entry, in entry.go, which follows one command from its start to its end. Log is the audit log with its
// alerts, and History the jobs of one workspace with their output.
package record

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/google/uuid"

	"bulkhead/backends"
	"bulkhead/internal/alerts"
	"bulkhead/internal/audit"
	"bulkhead/internal/config"
	"bulkhead/internal/platform"
)

// LogOptions say where a Log is kept, and whose it is.
type LogOptions struct {
	// Dir holds the alerts, and the audit log too unless AuditDir is set.
	Dir      string
	AuditDir string
	// User is who sent the commands. Empty means the user that Bulkhead runs as.
	User      string
	Workspace string
	// Secrets are values that no record may hold.
	Secrets []string
	Audit   config.Audit
	// MakeRoom, if set, is called when the disk is full, and reports whether it freed anything.
	MakeRoom func() bool
	Alerts   config.Alerts
}

// Log is the audit log, and the alerts that come of it. It is safe for concurrent use.
type Log struct {
	options  LogOptions
	serverID string
	alerts   *alerts.Monitor

	mu       sync.RWMutex
	file     *audit.Log // nil when auditing is off
	auditing config.Audit
	alerting config.Alerts

	backlog backlog
}

// OpenLog opens the audit log and the alerts. The caller closes the result.
func OpenLog(options LogOptions) (*Log, error) {
	options.AuditDir = cmp.Or(options.AuditDir, filepath.Join(options.Dir, "audit"))
	options.User = cmp.Or(options.User, currentUser())
	monitor, err := alerts.Open(filepath.Join(options.Dir, "alerts"), alertOptions(options.Alerts))
	if err != nil {
		return nil, err
	}
	l := &Log{options: options, serverID: uuid.NewString(), alerts: monitor, alerting: options.Alerts}
	if err := l.SetAudit(options.Audit); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func currentUser() string {
	name := cmp.Or(os.Getenv("USER"), os.Getenv("LOGNAME"))
	if platform.Windows {
		name = cmp.Or(name, os.Getenv("USERNAME"))
	}
	return cmp.Or(name, "uid "+strconv.Itoa(os.Getuid()))
}

func alertOptions(a config.Alerts) alerts.Options {
	return alerts.Options{
		Off: !a.On(), Webhook: a.Webhook, Desktop: a.Desktop, MaxPerHour: a.MaxPerHour,
		Retention: a.Retention.Duration, Logger: slog.Default(),
	}
}

// CheckAlerts returns what SetAlerts would find wrong with the settings.
func CheckAlerts(settings config.Alerts) error { return alertOptions(settings).Check() }

// Dir returns the directory of the audit log.
func (l *Log) Dir() string { return l.options.AuditDir }

// User returns who the records say sent the commands.
func (l *Log) User() string { return l.options.User }

// ServerID returns the name under which the log has this process's records, in their "session" field.
func (l *Log) ServerID() string { return l.serverID }

// Alerts returns the alerts of every process that shares these records.
func (l *Log) Alerts() *alerts.Monitor { return l.alerts }

// Settings returns the settings as they stand now.
func (l *Log) Settings() (config.Audit, config.Alerts) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.auditing, l.alerting
}

// SetAudit changes what is recorded from now on.
func (l *Log) SetAudit(settings config.Audit) error {
	var file *audit.Log
	if settings.On() {
		var err error
		file, err = audit.Open(l.Dir(), audit.Options{
			Retention: settings.Retention.Duration, MaxOutput: settings.OutputLimit(), RedactKeys: settings.Redact,
			Observe: l.alerts.Observe, Secrets: l.options.Secrets,
		})
		if err != nil {
			return unrecordable(err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		_ = l.file.Close() // nothing is buffered
	}
	l.file = file
	l.auditing = settings
	return nil
}

// SetAlerts changes how alerts are raised from now on.
func (l *Log) SetAlerts(settings config.Alerts) error {
	if err := l.alerts.Configure(alertOptions(settings)); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.alerting = settings
	return nil
}

// Append adds a record. What could not be recorded must not be done. An exit has happened already, so on a full disk its
// record also waits for room.
func (l *Log) Append(record audit.Record) error {
	record.Session = l.serverID
	record.User = l.options.User
	record.Workspace = l.options.Workspace
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.file == nil || levelOf(record) < l.auditing.Threshold() {
		return nil
	}
	err := l.backlog.flush(l.write)
	if err == nil {
		err = l.write(record)
	}
	if err == nil {
		return nil
	}
	if platform.DiskFull(err) && record.Kind == audit.KindExit {
		l.backlog.add(record)
	}
	return unrecordable(err)
}

// write is called with mu held.
func (l *Log) write(record audit.Record) error {
	err := l.file.Append(record)
	for platform.DiskFull(err) && l.options.MakeRoom != nil && l.options.MakeRoom() {
		err = l.file.Append(record)
	}
	return err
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

func unrecordable(err error) error {
	const fix = "free some space, or set XDG_STATE_HOME to a place that you can write"
	return refusalWithCause{backends.Refuse("audit_failed", fix, "the audit log cannot be written: %v", err), err}
}

// refusalWithCause lets a caller tell a full disk from other failures.
type refusalWithCause struct {
	*backends.Refusal
	cause error
}

func (r refusalWithCause) Unwrap() []error { return []error{r.Refusal, r.cause} }

// Redact takes the secrets out of text, as the log would.
func (l *Log) Redact(text string) string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.file == nil {
		return audit.Redact(text)
	}
	return l.file.Redact(text)
}

// Close closes the log, and gives up on the alerts that are still being sent.
func (l *Log) Close() {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.file != nil {
		if err := l.backlog.flush(l.write); err != nil {
			slog.Error("the ends of some commands were never recorded", "error", err)
		}
		_ = l.file.Close() // nothing is buffered
	}
	_ = l.alerts.Close() // it counts what it abandons
}
