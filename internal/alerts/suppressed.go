package alerts

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"bulkhead/internal/audit"
	"bulkhead/internal/audit/flock"
)

// The throttle remembers this many of each rule's suppressed matches, and this much of their commands.
const (
	keptMatches = 20
	keptCommand = 200
)

// SuppressedMatch is a match that raised no alert of its own.
type SuppressedMatch struct {
	Time    time.Time `json:"time"`
	Command string    `json:"command"`
}

// Suppression is what a rule has matched since its last alert.
type Suppression struct {
	RuleName string            `json:"rule_name"`
	Severity Severity          `json:"severity"`
	Count    int               `json:"count"`
	Latest   []SuppressedMatch `json:"latest"` // oldest first
}

func (t *throttle) remember(found match, now time.Time) {
	if t.Latest == nil {
		t.Latest = map[string][]SuppressedMatch{}
	}
	latest := t.Latest[found.rule.id]
	latest = latest[max(0, len(latest)+1-keptMatches):]
	t.Latest[found.rule.id] = append(latest, SuppressedMatch{Time: now, Command: audit.Clip(found.event.Command, keptCommand)})
}

// Suppressions returns the matches that no alert tells of yet, gravest rule first.
func (m *Monitor) Suppressions() ([]Suppression, error) {
	list := []Suppression{}
	file, err := os.Open(filepath.Join(m.dir, throttleName))
	if errors.Is(err, fs.ErrNotExist) {
		return list, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	var t throttle
	err = flock.Do(file, func() error {
		_ = json.NewDecoder(file).Decode(&t) // an empty or damaged throttle starts afresh
		return nil
	})
	for _, r := range rules {
		if count := t.Suppressed[r.id]; count > 0 {
			list = append(list, Suppression{RuleName: r.name, Severity: r.severity, Count: count, Latest: t.Latest[r.id]})
		}
	}
	return list, err
}
