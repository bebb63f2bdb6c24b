package guard

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/changes"
	"bulkhead/internal/guard/held"
)

// report gathers what one look found, so that each kind of thing takes one line of the result. Its paths are absolute.
type report struct {
	repaired []string            // moved out of the workspace, and held
	private  []string            // changed in a private directory, and held
	settings map[string][]string // the keys that were set in the private copy of each config, and held
	named    []string            // left in place, for the host to run when it is asked to
	removed  []string
	staged   []string // held back, though git's index has the held version
	unstaged []string // such until now
	others   []Event
	// rewritten holds the files that the guard has replaced itself, whose lapse is no news.
	rewritten map[string]bool
}

func (r *report) add(event Event) { r.others = append(r.others, event) }

func (r *report) say(format string, args ...any) { r.add(Event{Text: fmt.Sprintf(format, args...)}) }

func (r *report) events(store held.Store) (events []Event) {
	relative := func(paths []string) (names []string) {
		for _, path := range paths {
			names = append(names, store.Relative(path))
		}
		return slices.Compact(slices.Sorted(slices.Values(names)))
	}
	if paths := relative(r.repaired); paths != nil {
		text := fmt.Sprintf("held back, since the host would obey it unasked: %s; %s", changes.Listed(paths), toLand(paths))
		events = append(events, Event{Text: text, Repaired: paths})
	}
	if paths := relative(r.private); paths != nil {
		text := fmt.Sprintf("changed in the sandbox only, since the host would obey it unasked: %s; %s", changes.Listed(paths), toLand(paths))
		events = append(events, Event{Text: text})
	}
	for path, keys := range r.settings {
		text := fmt.Sprintf("set in the sandbox only, since it is not known to be a plain git setting that runs no program: %s; %s",
			changes.Listed(keys), toLand(relative([]string{path})))
		events = append(events, Event{Text: text})
	}
	if paths := relative(r.named); paths != nil {
		events = append(events, Event{Text: "changed, and run outside the sandbox when you next ask for that: " + changes.Listed(paths)})
	}
	if paths := relative(r.removed); paths != nil {
		events = append(events, Event{Text: "protected settings were removed: " + changes.Listed(paths)})
	}
	if paths := relative(r.staged); paths != nil {
		events = append(events, Event{Text: "git takes the host's version for an edit, which `git add` or `commit -a` would commit, " +
			"until the held one is applied: " + changes.Listed(paths)})
	}
	if paths := relative(r.unstaged); paths != nil {
		events = append(events, Event{Text: "git no longer has the held version, so a commit has reverted it or a checkout has made it stale: " +
			changes.Listed(paths)})
	}
	return append(events, r.others...)
}

// toLand spells out the command. A sandbox chose the names, so one that a shell would read as more than a name is left out.
func toLand(paths []string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/"
	const longest = 100
	arguments := paths
	if len(paths) > 2 {
		arguments = nil
		for _, path := range paths {
			if dir := filepath.Dir(path); dir != "." {
				path = dir
			}
			arguments = append(arguments, path)
		}
		arguments = slices.Compact(arguments)
	}
	text := strings.Join(arguments, " ")
	odd := func(path string) bool { return strings.Trim(path, plain) != "" || strings.HasPrefix(path, "-") }
	if len(text) > longest || slices.ContainsFunc(arguments, odd) {
		text = "PATH"
	}
	return "read it with `bulkhead changes diff`, and land it with `bulkhead changes apply " + text + "`"
}
