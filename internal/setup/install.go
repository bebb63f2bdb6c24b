package setup

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// session is a client's files, read and not yet written.
type session struct {
	Client
	ledger *ledger
	// servers and hooks may be the same file. hooks is nil for a client that has none.
	servers, hooks *file
	// npmrc is beside opencode's settings, and nil for other clients.
	npmrc *file
}

// open reads the client's files with read.
func (c Client) open(l *ledger, read func(path string) (*file, error)) (s *session, err error) {
	s = &session{Client: c, ledger: l}
	if s.servers, err = read(c.Path); err == nil {
		err = s.servers.parse(c.toml)
	}
	switch {
	case err != nil || c.HookPath == "":
	case c.HookPath == c.Path:
		s.hooks = s.servers
	default:
		if s.hooks, err = read(c.HookPath); err == nil && !c.argv {
			err = s.hooks.parse(false)
		}
	}
	if err == nil && c.argv && s.hooks != nil {
		s.npmrc, err = read(filepath.Join(filepath.Dir(c.Path), ".npmrc"))
	}
	return s, err
}

func (c Client) load(state string) (*session, error) {
	l, err := loadLedger(c.ledgerPath(state))
	if err != nil {
		return nil, err
	}
	return c.open(l, readFile)
}

func (s *session) files() []*file {
	return slices.DeleteFunc(slices.Compact([]*file{s.servers, s.hooks, s.npmrc}), func(f *file) bool { return f == nil })
}

// Install adds the entry, and with enclose closes the client's own tools. Without it, they are opened again if they were
// closed for this entry. state is Bulkhead's state directory.
func (c Client) Install(state string, e Entry, enclose bool) ([]Outcome, error) {
	s, err := c.load(state)
	if err != nil {
		return nil, err
	}
	if err := s.install(e, enclose); err != nil {
		return nil, err
	}
	if err := s.checkWritable(); err != nil {
		return nil, err
	}
	if err := s.ledger.save(c.ledgerPath(state)); err != nil {
		return nil, fmt.Errorf("cannot note what setup adds: %w", err)
	}
	return writeAll(s.files())
}

// Print returns what Install would write to files that do not exist: the server's, and the hook's if that is another.
func (c Client) Print(e Entry, enclose bool) (servers, hooks string, err error) {
	s, err := c.open(newLedger(), func(path string) (*file, error) { return &file{path: path, document: new(document)}, nil })
	if err == nil {
		err = s.install(e, enclose)
	}
	if err != nil {
		return "", "", err
	}
	if len(s.files()) > 1 {
		hooks = s.hooks.text
	}
	return s.servers.text, hooks, nil
}

func (s *session) install(e Entry, enclose bool) error {
	for _, f := range s.files() {
		s.ledger.noteOnce(f.path, f.exists)
	}
	s.ledger.notePath(s.servers.document, []string{s.table})
	if err := s.putEntry(s.servers.document, e); err != nil {
		return s.servers.failure(err)
	}
	e, _ = s.entryIn(s.servers.document, e.Name) // with the arguments that it has kept
	switch closedFor := s.closedFor(); {
	case enclose && s.flaw(e) != "":
		s.reopen()
		s.enclose(e)
	case !enclose && closedFor == e.Name:
		s.reopen()
	}
	return s.failure()
}

// Remove takes back the entry of this name, and what was closed for it.
func (c Client) Remove(state, name string) ([]Outcome, error) {
	s, err := c.load(state)
	if err != nil {
		return nil, err
	}
	if s.closedFor() == name {
		s.reopen()
	}
	if _, found := c.entryIn(s.servers.document, name); found {
		s.ledger.remove(s.servers.document, []string{c.table, name})
	}
	if err := s.failure(); err != nil {
		return nil, err
	}
	if err := s.checkWritable(); err != nil {
		return nil, err
	}
	outcomes, err := writeAll(s.files())
	if err != nil || len(outcomes) == 0 {
		return outcomes, err
	}
	if len(c.ownEntries(s.servers.document)) > 0 {
		return outcomes, s.ledger.save(c.ledgerPath(state))
	}
	_ = os.Remove(c.ledgerPath(state)) // an older release kept none
	return outcomes, nil
}

func (s *session) failure() error {
	for _, f := range s.files() {
		if f.err != nil {
			return f.failure(f.err)
		}
	}
	return nil
}

// checkWritable comes before any file is written, so that a client is not left half set up. It also marks for removal
// the files that setup made and has emptied.
func (s *session) checkWritable() error {
	for _, f := range s.files() {
		existed, noted := s.ledger.Existed[f.path]
		bare := strings.Join(strings.Fields(f.text), "")
		isEmpty := bare == "" || bare == "{}" || (s.Name == "cursor" && bare == `{"version":1}`)
		f.unwanted = isEmpty && f.changed() && ((noted && !existed) || f.format == nil)
		if err := f.checkWritable(); err != nil {
			return f.failure(err)
		}
	}
	return nil
}

// closedFor returns the name of the server for which the client's tools are closed, or "".
func (s *session) closedFor() (name string) {
	switch {
	case s.hooks == nil:
		return ""
	case s.argv:
		if match := ownHook().FindStringSubmatch(s.hooks.text); match != nil {
			name = match[1]
		}
	default:
		_, name = s.hookIn(s.hooks.document)
	}
	return cmp.Or(name, s.ledger.Encloses)
}

func (s *session) entrySettings(name string) (settings []setting) {
	onEntry := enclosures[s.Name].onEntry
	for _, key := range slices.Sorted(maps.Keys(onEntry)) {
		settings = append(settings, setting{path: []string{s.table, name, key}, value: onEntry[key]})
	}
	return settings
}

func (s *session) enclose(e Entry) {
	s.ledger.Encloses = e.Name
	if s.argv {
		if s.hooks.text != "" {
			s.hooks.err = errors.New("it is not a plugin that setup wrote")
		}
		s.hooks.text = s.plugin(e)
		if !s.npmrc.exists || s.npmrc.old == noRetries {
			s.npmrc.text = noRetries
		}
		return
	}
	for _, setting := range s.entrySettings(e.Name) {
		s.ledger.put(s.servers.document, setting)
	}
	plan, d := enclosures[s.Name], s.hooks.document
	if s.Name == "cursor" && d.get("version") == nil { // it ignores a file without one
		d.set([]string{"version"}, 1)
	}
	for _, setting := range plan.settings(e.Name) {
		s.ledger.put(d, setting)
	}
	command := s.hookCommand(e)
	index := len(d.list(plan.hooks...))
	s.ledger.put(d, setting{plan.hooks, plan.hook(command), true})
	for _, trust := range s.codexTrust(command, index) {
		d.remove(trust.path[:len(trust.path)-1]) // of a hook that was once in this place, and that may have been disabled
		s.ledger.put(d, trust)
	}
}

func (s *session) reopen() {
	name := s.closedFor()
	s.ledger.Encloses = ""
	switch {
	case name == "":
	case s.argv:
		s.hooks.text = ""
		if s.npmrc.text == noRetries {
			s.npmrc.text = ""
		}
	default:
		s.openHooks(s.hooks.document, name, s.ledger)
		for _, setting := range s.entrySettings(name) {
			s.ledger.takeBack(s.servers.document, setting)
		}
	}
}

// openHooks takes the hook out of its file, with the settings that came with it.
func (c Client) openHooks(d *document, name string, l *ledger) {
	plan := enclosures[c.Name]
	if item, _ := c.hookIn(d); item != nil {
		trusted, _ := d.get("hooks", "state").(table)
		for _, place := range slices.Sorted(maps.Keys(trusted)) {
			if d.get("hooks", "state", place, "trusted_hash") == codexHash("pre_tool_use", commandOf(item)) {
				l.remove(d, []string{"hooks", "state", place})
			}
		}
		l.takeBack(d, setting{plan.hooks, item, true})
	}
	for _, setting := range slices.Backward(plan.settings(name)) {
		l.takeBack(d, setting)
	}
}
