package setup

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// Standing says whether a client is enclosed, as far as the user's own settings tell.
type Standing struct {
	Name     string `json:"name"`
	Enclosed bool   `json:"enclosed"`
	Reason   string `json:"reason,omitempty"`
	Fix      string `json:"fix,omitempty"`
	// Entry is the server that it has, if any.
	Entry Entry `json:"-"`
}

// Installed reports whether the client's program is on PATH, or the user has settings for it.
func (c Client) Installed() bool {
	_, missing := exec.LookPath(c.Program)
	_, err := os.Stat(c.Path)
	return missing == nil || err == nil
}

// Standing reads the client's files.
func (c Client) Standing() Standing {
	standing := Standing{Name: c.Name, Fix: "bulkhead setup " + c.Name}
	s, err := c.open(newLedger(), readFile)
	if err != nil {
		return Standing{Name: c.Name, Reason: err.Error()}
	}
	name := s.closedFor()
	entry, found := c.entryIn(s.servers.document, name)
	if name != "" && name != DefaultName {
		standing.Fix += " --name " + name
	}
	switch {
	case !found && len(c.ownEntries(s.servers.document)) == 0:
		standing.Reason = "it does not have Bulkhead's tools"
	case s.hooks == nil:
		standing.Reason, standing.Fix = "it has Bulkhead's tools, and no settings that close its own", ""
	case !found:
		standing.Reason = "it has Bulkhead's tools, but its own shell and file tools are open"
	default:
		standing.Entry = entry
		standing.Reason = s.flaw(entry)
		if _, err := exec.LookPath(entry.Command); err != nil {
			standing.Reason = entry.Command + " is missing, so the client has no working tools"
		} else if off := s.switchedOff(); off != "" {
			standing.Reason = "its hooks are turned off, so its file tools are open"
			standing.Fix = fmt.Sprintf("remove %s from %s", off, c.HookPath)
		}
	}
	if standing.Reason == "" {
		standing.Enclosed, standing.Fix = true, ""
	}
	return standing
}

// Entry returns the client's entry of this name, if it has one.
func (c Client) Entry(name string) (Entry, bool) {
	s, err := c.open(newLedger(), readFile)
	if err != nil {
		return Entry{}, false
	}
	return c.entryIn(s.servers.document, name)
}

// flaw says how the files differ from what enclosing for this entry writes. It is empty if they do not.
func (s *session) flaw(e Entry) string {
	const stale = "its hook is missing, or has other flags than its server"
	if s.argv {
		if s.hooks.text != s.plugin(e) {
			return stale
		}
		return ""
	}
	plan, d := enclosures[s.Name], s.hooks.document
	command := s.hookCommand(e)
	index := d.indexOf(plan.hooks, plan.hook(command))
	if index < 0 {
		return stale
	}
	for _, trust := range s.codexTrust(command, index) {
		if !trust.holdsIn(d) || d.get(append(slices.Clone(trust.path[:3]), "enabled")...) == false {
			return "Codex has its hook as disabled or not trusted"
		}
	}
	return cmp.Or(lacking(d, plan.settings(e.Name)), lacking(s.servers.document, s.entrySettings(e.Name)))
}

func lacking(d *document, settings []setting) string {
	for _, s := range settings {
		if !s.holdsIn(d) {
			return fmt.Sprintf("its %s lacks %s", strings.Join(s.path, "."), literal(s.value))
		}
	}
	return ""
}

// switchedOff names the setting that keeps the client from running hooks, if the user has one.
func (s *session) switchedOff() string {
	for _, off := range enclosures[s.Name].switchedOff {
		if off.holdsIn(s.hooks.document) {
			return strings.Join(off.path, ".")
		}
	}
	return ""
}
