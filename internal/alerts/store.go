package alerts

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/audit"
	"bulkhead/internal/audit/flock"
)

// Each alert is a file, <id>.json, put in place by rename. An id holds its time, so ordering and
// expiry read no file. The throttle is a small file of its own and the lock for all changes, so
// a match that is in its cooldown costs the same however many alerts there are.
const (
	version      = 1
	throttleName = "throttle"
)

var errNewer = errors.New("its format is newer than this program: upgrade Bulkhead")

func newID(at time.Time) string {
	return fmt.Sprintf("alert_%013d_%s", at.UnixMilli(), strings.ToLower(rand.Text()[:9]))
}

// timeOf also vets an id from outside before it becomes a file name.
func timeOf(id string) (time.Time, bool) {
	parts := strings.Split(id, "_")
	if len(parts) != 3 || parts[0] != "alert" || len(parts[1]) != 13 || len(parts[2]) != 9 || strings.ContainsAny(id, "/\\\x00") {
		return time.Time{}, false
	}
	ms, err := strconv.ParseInt(parts[1], 10, 64)
	return time.UnixMilli(ms), err == nil
}

func (m *Monitor) path(id string) string { return filepath.Join(m.dir, id+".json") }

func (m *Monitor) locked(fn func(throttleFile *os.File) error) error {
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(filepath.Join(m.dir, throttleName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	return flock.Do(f, func() error { return fn(f) })
}

// raise returns the alert for a match, or nil if it is held back.
func (m *Monitor) raise(found match) (alert *Alert, err error) {
	opts := m.options()
	err = m.locked(func(f *os.File) error {
		var t throttle
		// An empty or damaged throttle starts afresh: at worst an alert comes early.
		_ = json.NewDecoder(f).Decode(&t)
		if t.Version > version {
			return fmt.Errorf("%s: %w", f.Name(), errNewer)
		}
		t.Version = version
		now := m.now().UTC()
		suppressed, ok := t.admit(found.rule, now, opts.MaxPerHour)
		var stored error
		if ok {
			alert = newAlert(found, now, suppressed)
			alert.SuppressedLatest = t.Latest[found.rule.id]
			delete(t.Latest, found.rule.id)
			stored = errors.Join(m.expire(now.Add(-opts.Retention)), m.write(alert))
		} else {
			t.remember(found, now)
		}
		doc, err := json.Marshal(t)
		if err != nil {
			return err
		}
		if _, err = f.WriteAt(doc, 0); err == nil {
			err = f.Truncate(int64(len(doc)))
		}
		return errors.Join(stored, err)
	})
	return alert, err
}

func newAlert(found match, now time.Time, suppressed int) *Alert {
	return &Alert{
		Version: version, ID: newID(now), RuleID: found.rule.id, RuleName: found.rule.name, Severity: found.rule.severity,
		Message: found.rule.name + ": " + found.event.Command, Time: now, Record: found.event, Suppressed: suppressed,
	}
}

func (m *Monitor) write(a *Alert) error {
	doc, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return atomicfile.Write(m.path(a.ID), doc, 0o600)
}

func (m *Monitor) read(id string) (*Alert, error) {
	doc, err := os.ReadFile(m.path(id))
	if err != nil {
		return nil, err
	}
	var a Alert
	err = json.Unmarshal(doc, &a)
	if a.Version > version {
		err = errNewer
	} else if err == nil && a.ID != id {
		err = errors.New("it holds another alert")
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", m.path(id), err)
	}
	return &a, nil
}

// ids returns the stored alerts from before cutoff and the others, oldest first.
func (m *Monitor) ids(cutoff time.Time) (expired, live []string, err error) {
	entries, err := os.ReadDir(m.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	for _, e := range entries {
		id := strings.TrimSuffix(e.Name(), ".json")
		if at, ok := timeOf(id); ok && at.Before(cutoff) {
			expired = append(expired, id)
		} else if ok {
			live = append(live, id)
		}
	}
	return expired, live, nil
}

func (m *Monitor) expire(cutoff time.Time) error {
	expired, _, err := m.ids(cutoff)
	for _, id := range expired {
		err = errors.Join(err, os.Remove(m.path(id)))
	}
	return err
}

// Filter selects alerts. A field left zero selects all.
type Filter struct {
	Severity     Severity
	Acknowledged *bool
	Limit        int
}

// List returns the alerts of all processes that f selects, newest first.
func (m *Monitor) List(f Filter) ([]Alert, error) {
	if !slices.Contains([]Severity{"", Low, Medium, High, Critical}, f.Severity) {
		return nil, fmt.Errorf("unknown severity %q: use low, medium, high or critical", f.Severity)
	}
	opts := m.options()
	_, ids, err := m.ids(m.now().Add(-opts.Retention))
	if err != nil {
		return nil, fmt.Errorf("list alerts: %w", err)
	}
	alerts := []Alert{}
	for _, id := range slices.Backward(ids) {
		a, err := m.read(id)
		switch {
		case errors.Is(err, errNewer):
			return nil, err
		case errors.Is(err, fs.ErrNotExist): // it expired just now
		case err != nil:
			opts.Logger.Warn("passing over a damaged alert", "error", err)
		case (f.Severity == "" || a.Severity == f.Severity) && (f.Acknowledged == nil || a.Acknowledged == *f.Acknowledged):
			if alerts = append(alerts, *a); len(alerts) == f.Limit {
				return alerts, nil
			}
		}
	}
	return alerts, nil
}

// Acknowledge marks an alert as seen. It returns false if the alert is unknown or already marked.
func (m *Monitor) Acknowledge(id, by string) (done bool, err error) {
	if _, ok := timeOf(id); !ok {
		return false, nil
	}
	err = m.locked(func(*os.File) error {
		a, err := m.read(id)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil || a.Acknowledged {
			return err
		}
		a.Acknowledged, a.AcknowledgedBy, a.AcknowledgedAt = true, audit.Clip(by, 256), m.now().UTC()
		err = m.write(a)
		done = err == nil
		return err
	})
	return done, err
}
