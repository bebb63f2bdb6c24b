package agent

import (
	"fmt"
	"slices"
	"strings"

	"bulkhead/internal/agent/relay"
	"bulkhead/internal/shell"
)

// This file fits our hooks in beside the user's.

// hookCommand is the command line of the hook for an event.
func (p *preparation) hookCommand(event string) string {
	return shell.Join([]string{p.self, relay.Arg, event})
}

// addHooks adds a hook for each event, by the client's name for it, and takes out those of an earlier start. It returns the
// position of each in its list.
func (p *preparation) addHooks(settings tree, events map[string]string, timeout int) (positions map[string]int) {
	positions = map[string]int{}
	hooks := settings.make("hooks")
	for name, event := range events {
		groups := slices.DeleteFunc(hooks.list(name), func(group any) bool { return strings.Contains(fmt.Sprint(group), " "+relay.Arg+" ") })
		positions[name] = len(groups)
		hook := map[string]any{"type": "command", "command": p.hookCommand(event), "timeout": timeout}
		hooks[name] = append(groups, map[string]any{"hooks": []any{hook}})
	}
	return positions
}

// hookSeconds is how long a client waits for a hook, which may be asking a person.
const hookSeconds = 600

// fitHooks provides for the hooks in the user's settings and in these files of the project's. It comes after lend.
// afterCall is the client's name for the event that follows a call. A hook on that is often a formatter, and it runs at the
// same time as ours.
func (p *preparation) fitHooks(users settingsFile, afterCall string, projectFiles ...string) {
	for _, path := range p.hostShell().Scripts(users.stated()) {
		p.grantScript(path)
	}
	all := []tree{users.tree}
	for _, name := range projectFiles {
		all = append(all, p.readProjectSettings(name))
	}
	for _, settings := range all {
		if len(settings.at("hooks").list(afterCall)) > 0 {
			p.hasHooksAfterCalls = true
		}
	}
}
