package setup

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"bulkhead/internal/atomicfile"
)

// ledger remembers what the user had where setup wrote, so that only what setup added is taken back. A client's own
// files have no place for such a note. Without a ledger, all that setup would have added is taken to be its own.
type ledger struct {
	Version int `json:"version"`
	// Encloses names the server for which the client is enclosed, in case the user removes the hook by hand.
	Encloses string `json:"encloses,omitempty"`
	// Existed says, of each file, table and list that setup has added to, whether it was there before.
	Existed map[string]bool `json:"existed"`
	// Had holds the user's own values, by setting.
	Had map[string]any `json:"had"`
}

func newLedger() *ledger {
	return &ledger{Version: 1, Existed: map[string]bool{}, Had: map[string]any{}}
}

func (c Client) ledgerPath(state string) string {
	return filepath.Join(state, "setup", fmt.Sprintf("%s-%.8x.json", c.Name, sha256.Sum256([]byte(c.Path))))
}

func loadLedger(path string) (*ledger, error) {
	l := newLedger()
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	}
	if err == nil {
		err = json.Unmarshal(data, l)
	}
	if err == nil && (l.Existed == nil || l.Had == nil) {
		err = errors.New("it is incomplete")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read what an earlier setup noted in %s: %w; remove that file", path, err)
	}
	return l, nil
}

func (l *ledger) save(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(literal(l)), 0o600)
}

func keyOf(path []string) string { return literal(listOf(path)) }

func (s setting) key() string {
	if s.isItem {
		return keyOf(s.path) + meaning(s.value)
	}
	return keyOf(s.path)
}

// noteOnce keeps the first answer, since later on the thing may be there only because of setup.
func (l *ledger) noteOnce(key string, exists bool) {
	if _, noted := l.Existed[key]; !noted {
		l.Existed[key] = exists
	}
}

func (l *ledger) notePath(d *document, path []string) {
	for depth := range path {
		l.noteOnce(keyOf(path[:depth+1]), d.get(path[:depth+1]...) != nil)
	}
}

// put makes a setting that has been taken back, if it was ever made.
func (l *ledger) put(d *document, s setting) {
	l.notePath(d, s.path)
	if s.isItem {
		if s.holdsIn(d) {
			l.Had[s.key()] = s.value
		}
		d.addItem(s.path, s.value)
		return
	}
	if have := d.get(s.path...); have != nil {
		l.Had[s.key()] = have
	}
	d.set(s.path, s.value)
}

// takeBack undoes put, unless the user has changed the setting since.
func (l *ledger) takeBack(d *document, s setting) {
	earlier, had := l.Had[s.key()]
	delete(l.Had, s.key())
	switch {
	case !s.holdsIn(d), had && s.isItem:
	case had:
		d.set(s.path, earlier)
	case s.isItem:
		d.removeItem(s.path, s.value)
		l.prune(d, s.path)
	default:
		l.remove(d, s.path)
	}
}

func (l *ledger) remove(d *document, path []string) {
	d.remove(path)
	l.prune(d, path[:len(path)-1])
}

// prune removes the tables and lists along a path that setup made, and that are empty again.
func (l *ledger) prune(d *document, path []string) {
	for ; len(path) > 0 && !l.Existed[keyOf(path)]; path = path[:len(path)-1] {
		inner, isTable := d.get(path...).(table)
		items, isList := d.get(path...).([]any)
		if (isTable && len(inner) == 0) || (isList && len(items) == 0) {
			d.remove(path)
		}
	}
}
