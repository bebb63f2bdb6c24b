// Package alerts raises alerts from audit records, keeps them, and tells a webhook or the desktop.
//
// Alerts and cooldowns are kept in a directory, so all processes share them.
package alerts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/audit"
)

const (
	queueSize    = 256
	closeTimeout = time.Second
)

// Alert is one firing of a rule.
type Alert struct {
	Version  int         `json:"version"`
	ID       string      `json:"id"`
	RuleID   string      `json:"rule_id"`
	RuleName string      `json:"rule_name"`
	Severity Severity    `json:"severity"`
	Message  string      `json:"message"`
	Time     time.Time   `json:"time"`
	Record   audit.Event `json:"record"`
	// Suppressed counts the rule's matches that its cooldown or the hourly cap held back since
	// its last alert.
	Suppressed int `json:"suppressed,omitempty"`
	// SuppressedLatest are the last few of them, oldest first.
	SuppressedLatest []SuppressedMatch `json:"suppressed_latest,omitempty"`

	Acknowledged   bool      `json:"acknowledged"`
	AcknowledgedBy string    `json:"acknowledged_by,omitempty"`
	AcknowledgedAt time.Time `json:"acknowledged_at,omitzero"`
}

// Options configure a Monitor. The zero value keeps alerts and sends them nowhere.
type Options struct {
	Off        bool          // raise none
	Webhook    string        // an http or https URL to POST each alert to
	Desktop    bool          // show each alert through notify-send
	MaxPerHour int           // zero is 100
	Retention  time.Duration // zero is 7 days
	Logger     *slog.Logger  // gets failures to store or deliver; nil discards them
}

// Monitor applies the rules. It is safe for concurrent use.
//
// Observe feeds one goroutine that stores alerts, which feeds another that delivers them. So a
// slow disk delays no command, and a slow webhook delays no alert in the viewer.
type Monitor struct {
	dir        string
	now        func() time.Time
	notifyDirs []string
	dropped    atomic.Int64

	mu      sync.Mutex
	opts    Options
	closed  bool
	matches chan match // nil until the first match
	cancel  context.CancelFunc
	done    chan struct{}
}

type match struct {
	rule  *rule
	event audit.Event
}

// Open returns a Monitor that keeps its alerts in dir. It touches no file and starts nothing
// until a rule matches.
func Open(dir string, opts Options) (*Monitor, error) {
	m := &Monitor{
		dir: dir, now: time.Now,
		notifyDirs: []string{"/usr/bin", "/bin", "/run/current-system/sw/bin"},
	}
	if err := m.Configure(opts); err != nil {
		return nil, err
	}
	return m, nil
}

// Check says whether Configure would take the options.
func (opts Options) Check() error {
	if opts.MaxPerHour < 0 || opts.Retention < 0 {
		return errors.New("the alerts' max_per_hour and retention cannot be negative: leave them out for the defaults")
	}
	if opts.Webhook != "" {
		// The URL often holds a token, so no message repeats it.
		if u, err := url.Parse(opts.Webhook); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return errors.New("the alerts' webhook is not a URL that begins with http:// or https://")
		}
	}
	return nil
}

// Configure replaces the options.
func (m *Monitor) Configure(opts Options) error {
	if err := opts.Check(); err != nil {
		return err
	}
	opts.MaxPerHour = cmp.Or(opts.MaxPerHour, 100)
	opts.Retention = cmp.Or(opts.Retention, 7*24*time.Hour)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.opts = opts
	return nil
}

func (m *Monitor) options() Options {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.opts
}

// Observe applies the rules to a record that is already redacted. It never blocks, and fits
// audit.Options.Observe.
func (m *Monitor) Observe(r audit.Record) {
	if m.options().Off {
		return
	}
	for i := range rules {
		if rules[i].matches(&r) {
			m.enqueue(match{&rules[i], r.Event()})
		}
	}
}

func (m *Monitor) enqueue(found match) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		m.dropped.Add(1)
		return
	}
	if m.matches == nil {
		m.start()
	}
	select {
	case m.matches <- found:
	default:
		m.dropped.Add(1)
	}
}

func (m *Monitor) start() {
	ctx, cancel := context.WithCancel(context.Background())
	m.matches, m.done, m.cancel = make(chan match, queueSize), make(chan struct{}), cancel
	raised := make(chan Alert, queueSize)
	go func() {
		defer close(raised)
		for found := range m.matches {
			if ctx.Err() != nil {
				return
			}
			alert, err := m.raise(found)
			if err != nil {
				m.fail("cannot store an alert", err)
			}
			// One that could not be stored, on a full disk say, is still worth sending.
			if alert != nil {
				select {
				case raised <- *alert:
				default:
					m.dropped.Add(1)
				}
			}
		}
	}()
	go func() {
		defer close(m.done)
		for alert := range raised {
			m.deliver(ctx, alert)
		}
	}()
}

func (m *Monitor) fail(what string, err error) {
	m.dropped.Add(1)
	m.options().Logger.Warn(what, "error", err)
}

// Dropped counts what this process could not queue, store or deliver.
func (m *Monitor) Dropped() int64 { return m.dropped.Load() }

// Close waits up to a second for queued alerts to be stored and sent, and abandons the rest.
// List, Acknowledge and Watch still work afterwards.
func (m *Monitor) Close() error {
	m.mu.Lock()
	running := m.matches != nil && !m.closed
	m.closed = true
	m.mu.Unlock()
	if !running {
		return nil
	}
	close(m.matches)
	defer m.cancel()
	select {
	case <-m.done:
		return nil
	case <-time.After(closeTimeout):
		return fmt.Errorf("alerts were still being sent after %s, and were abandoned: check the webhook", closeTimeout)
	}
}
