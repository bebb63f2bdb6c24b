package guard

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/git"
	"bulkhead/internal/guard/held"
	"bulkhead/policy"
)

// This file brings one private config into agreement with the host's file and the held settings.

// errLater means that a config is in use, and that the next look will try again.
var errLater = errors.New("later")

// syncConfig brings the host's file, the copy and the held settings in line.
func (g *Guard) syncConfig(c *privateConfig) error {
	stamps := g.stampsOf(c)
	state := g.readConfigState(c)
	if !state.host.Exists() {
		return nil
	}
	if !state.agrees() {
		err := g.lockStore()
		if err == nil {
			err = g.reconcile(c)
		}
		if errors.Is(err, errLater) {
			return nil
		}
		return err // the next look takes the new stamps
	}
	if !state.host.Recent && !state.mine.Recent {
		c.seen = stamps
	}
	return nil
}

// configState is everything that bears on one private config.
type configState struct {
	host, mine held.File
	notes      configNotes
	hostsOwn   []git.Setting // with their logins
	view       []git.Setting // without
	viewText   string
	overrides  []git.Change
}

func (g *Guard) readConfigState(c *privateConfig) configState {
	s := configState{mine: held.Look(c.copy), notes: readNotes[configNotes](c.notes)}
	s.setHost(held.Look(c.host))
	if item, ok := g.store.Get(c.host); ok && g.setup.Policy.Access == policy.ReadWrite {
		s.overrides = item.Settings
	}
	return s
}

func (s *configState) setHost(host held.File) {
	s.host, s.viewText = host, host.Text
	s.hostsOwn, _ = git.Parse(host.Text)
	s.view = git.WithoutLogins(s.hostsOwn)
	if (git.Config{Text: host.Text, Settings: s.hostsOwn}).HoldsLogin() {
		s.viewText = git.Format(s.view) // without comments, which may hold an old login
	}
}

func (s *configState) agrees() bool {
	unchanged := s.mine.Text == string(s.notes.Copy) && s.viewText == string(s.notes.View)
	return unchanged && s.copyMeans(git.Edit(s.viewText, s.overrides))
}

// copyMeans reports whether the copy has the settings of text, however they are laid out.
func (s *configState) copyMeans(text string) bool {
	mine, unreadable := git.Parse(s.mine.Text)
	wanted, _ := git.Parse(text)
	isFile := s.mine.Exists() && s.mine.Mode.IsRegular() && !s.mine.Unread
	return isFile && (s.mine.Text == text || unreadable == nil && len(git.Diff(mine, wanted)) == 0)
}

// withGitLock calls do while holding the lock that git takes to change a config. It does not wait, since the git that
// holds the lock may be paused.
func withGitLock(config string, do func() error) error {
	const abandonedAfter = 10 * time.Second
	return held.InParent(config, func(dir int, name string) error {
		lock := name + ".lock"
		if stamp := held.StampAt(config + ".lock"); stamp != (held.Stamp{}) && time.Since(time.Unix(0, stamp.Changed)) > abandonedAfter {
			_ = unix.Unlinkat(dir, lock, 0)
		}
		if err := unix.Mknodat(dir, lock, unix.S_IFREG|0o600, 0); errors.Is(err, unix.EEXIST) {
			return errLater
		} else if err != nil {
			return err
		}
		return errors.Join(do(), unix.Unlinkat(dir, lock, 0))
	})
}

// reconcile holds git's lock on the copy only to replace it. Git does not wait for a lock, so a command that changes one
// setting after another would fail if the guard took it merely to read them. Git replaces the copy in one step, which makes
// reading safe without.
func (g *Guard) reconcile(c *privateConfig) error {
	s := g.readConfigState(c)
	plan, err := g.planConfig(c, s)
	if err != nil {
		return err
	}
	if !plan.replacesCopy {
		return g.carryOut(c, s, plan)
	}
	return withGitLock(c.copy, func() error {
		s = g.readConfigState(c)
		if plan, err = g.planConfig(c, s); err != nil {
			return err
		}
		return g.carryOut(c, s, plan)
	})
}

// configPlan is what brings a configState into agreement.
type configPlan struct {
	// host is the host's file with the commands' plain changes, and view what commands may see of it.
	host held.File
	view string
	// overrides stay private. fresh names those that are new.
	overrides []git.Change
	fresh     []string
	// copy is the copy's text afterwards.
	copy         string
	replacesCopy bool
}

func (g *Guard) planConfig(c *privateConfig, s configState) (configPlan, error) {
	if e, known := g.ledger[c.host]; known && !e.Same(s.host) {
		return configPlan{}, errLater // it has not been vetted yet
	}
	var plan configPlan
	var merges []git.Change
	if g.setup.Policy.Access == policy.ReadWrite {
		j := g.judge()
		merges, plan.overrides, plan.fresh = s.split(func(setting git.Setting) bool { return j.Plain(filepath.Dir(c.host), setting) })
	}
	hostChanged := s.viewText != string(s.notes.View)
	if len(merges) > 0 {
		if !g.mayMerge && c.attached {
			return configPlan{}, errLater
		}
		s.setHost(held.NewFile(s.host.Mode, git.Edit(s.host.Text, s.withLogins(merges))))
	}
	plan.host, plan.view = s.host, s.viewText
	plan.copy = git.Edit(s.viewText, plan.overrides)
	if !hostChanged && s.copyMeans(plan.copy) {
		plan.copy = s.mine.Text
	}
	plan.replacesCopy = !s.mine.Same(held.NewFile(0, plan.copy))
	return plan, nil
}

func (g *Guard) carryOut(c *privateConfig, s configState, plan configPlan) error {
	if plan.host.Text != s.host.Text {
		if err := g.saveMerged(c, s.host, plan.host); err != nil {
			return err
		}
	}
	if err := g.holdSettings(c, s.overrides, plan.overrides, plan.fresh); err != nil {
		return err
	}
	if plan.replacesCopy {
		if _, err := swap(c.copy, held.NewFile(0o600, plan.copy)); err != nil {
			return err
		}
	}
	return writeNotes(c.notes, configNotes{Version: notesVersion, View: []byte(plan.view), Copy: []byte(plan.copy)})
}

// split sorts what commands have changed in the copy into what goes to the host, and what stays private. fresh names the
// private keys that are new. Where the host has changed a key too, the host's value stands.
func (s *configState) split(plain func(git.Setting) bool) (merges, overrides []git.Change, fresh []string) {
	given, _ := git.Parse(string(s.notes.Copy))
	lastView, _ := git.Parse(string(s.notes.View))
	mine, unreadable := git.Parse(s.mine.Text)
	view, hosts := git.ByKey(s.view), git.ByKey(s.hostsOwn)
	hostChanged := map[string]bool{}
	for _, change := range git.Diff(lastView, s.view) {
		hostChanged[change.Key] = s.notes.Version != 0
	}
	var changes []git.Change
	// A copy that has been emptied or broken says nothing about what the repository should be.
	if s.notes.Version != 0 && unreadable == nil && s.mine.Mode.IsRegular() && len(mine) > 0 {
		changes = git.Spell(git.Diff(given, mine), s.mine.Text)
	}
	isNew := map[string]bool{}
	for _, change := range changes {
		isNew[change.Key] = true
	}
	for _, change := range override(s.overrides, changes) {
		active := slices.ContainsFunc(slices.Concat(change.Settings, hosts[change.Key]), func(s git.Setting) bool { return !plain(s) })
		switch {
		case hostChanged[change.Key] || slices.Equal(change.Settings, view[change.Key]):
		case !active && isNew[change.Key]:
			merges = append(merges, change)
		default:
			overrides = append(overrides, change)
			if isNew[change.Key] {
				fresh = append(fresh, change.Spelt())
			}
		}
	}
	return merges, overrides, fresh
}

// withLogins gives an address that a command has only moved, as `git remote rename` does, its login back.
func (s *configState) withLogins(changes []git.Change) []git.Change {
	withLogin := map[string]string{}
	for _, setting := range s.hostsOwn {
		if clean, kept := git.WithoutLogin(setting); kept && clean.Value != setting.Value {
			withLogin[clean.Value] = setting.Value
		}
	}
	for _, change := range changes {
		for i, setting := range change.Settings {
			if original, had := withLogin[setting.Value]; had && setting.IsAddress() {
				change.Settings[i].Value = original
			}
		}
	}
	return changes
}

// saveMerged replaces the host's config, unless it has changed since it was read.
func (g *Guard) saveMerged(c *privateConfig, read, merged held.File) error {
	err := g.store.EditConfig(c.host, func(host held.File) (string, error) {
		if !host.Same(read) {
			return "", errLater
		}
		return merged.Text, nil
	})
	if err != nil {
		return fmt.Errorf("save the settings: %w", err)
	}
	g.noteRewritten(c.host, merged)
	return nil
}

func (g *Guard) holdSettings(c *privateConfig, before, now []git.Change, fresh []string) error {
	switch {
	case len(fresh) == 0 && len(before) == len(now):
		return nil
	case len(now) == 0:
		return g.store.Drop(c.host)
	}
	if len(fresh) > 0 {
		if g.report.settings == nil {
			g.report.settings = map[string][]string{}
		}
		g.report.settings[c.host] = fresh
	}
	return g.hold(held.Item{Path: c.host, Reason: "git settings that may run programs", Settings: now}, "")
}
