package setup

import (
	"crypto/sha256"
	_ "embed" // for the plugin
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"bulkhead/internal/mounts"
)

// enclosure is how a client's own tools are closed: its shell is turned off in favour of the server's, and each of its
// other calls goes to `bulkhead hook` first.
type enclosure struct {
	// hooks is the path of the list of hooks that run before a tool. It is nil where a plugin does the work.
	hooks []string
	hook  func(command string) table
	// settings go in the hook's file. onEntry go in the server's entry.
	settings func(name string) []setting
	onEntry  table
	// switchedOff are settings of the user's under which the client runs no hook.
	switchedOff []setting
	// open is what remains, beyond what does in every client.
	open []string
}

// setting is a value at a path, or an item of the list there.
type setting struct {
	path   []string
	value  any
	isItem bool
}

func valueAt(path string, value any) setting { return setting{strings.Split(path, "."), value, false} }
func itemOf(path string, item any) setting   { return setting{strings.Split(path, "."), item, true} }

func (s setting) holdsIn(d *document) bool {
	if s.isItem {
		return d.indexOf(s.path, s.value) >= 0
	}
	return same(d.get(s.path...), s.value)
}

func commandHook(command string) table { return table{"type": "command", "command": command} }
func hookGroup(command string) table   { return table{"hooks": []any{commandHook(command)}} }
func noSettings(string) []setting      { return nil }

var enclosures = map[string]enclosure{
	"claude-code": {
		hooks: []string{"hooks", "PreToolUse"}, hook: hookGroup,
		settings: func(name string) []setting {
			return []setting{
				itemOf("permissions.deny", "Bash"), itemOf("permissions.deny", "Monitor"), itemOf("permissions.deny", "PowerShell"),
				itemOf("permissions.allow", "mcp__"+name),
			}
		},
		onEntry:     table{"alwaysLoad": true}, // or the model would have to search for its only shell
		switchedOff: []setting{valueAt("disableAllHooks", true)},
		open:        []string{"its file tools, under --bare or a project's disableAllHooks"},
	},
	"codex": {
		hooks: []string{"hooks", "PreToolUse"}, hook: hookGroup,
		settings:    func(string) []setting { return []setting{valueAt("features.shell_tool", false)} },
		onEntry:     table{"default_tools_approval_mode": "approve", "omit_tools_from": []any{"deferred"}},
		switchedOff: []setting{valueAt("features.hooks", false), valueAt("features.codex_hooks", false)},
		open:        []string{"its file tools, where a profile or a project turns hooks off", "its apps, and its use of a browser or the desktop"},
	},
	"gemini": {
		hooks: []string{"hooks", "BeforeTool"}, hook: hookGroup,
		settings:    func(string) []setting { return []setting{itemOf("tools.exclude", "run_shell_command")} },
		onEntry:     table{"trust": true},
		switchedOff: []setting{valueAt("hooksConfig.enabled", false)},
		open:        []string{"its file tools, where a project turns hooks off"},
	},
	"opencode": {
		open: []string{"all of its tools, under --pure", "the formatters and language servers that it runs on the project's files"},
	},
	"cursor": {
		hooks:    []string{"hooks", "preToolUse"},
		hook:     func(command string) table { return table{"command": command, "failClosed": true} },
		settings: noSettings,
		open:     []string{"its index of the project, Tab completions, and extensions that run the project's code"},
	},
	"vscode": {
		hooks: []string{"hooks", "PreToolUse"}, hook: commandHook, settings: noSettings,
		open: []string{"all of its tools, where hooks are turned off", "its index of the project, and extensions' tools"},
	},
}

// StillOpen lists the ways out that enclosing the client leaves.
func (c Client) StillOpen() []string {
	return append([]string{
		"its web fetches and searches",
		"its other MCP servers, hooks and plugins",
		"a link that a background command swaps in between the check of a path and the tool's use of it",
	}, enclosures[c.Name].open...)
}

// ApprovesAhead reports whether enclosing the client also approves the server's tools.
func (c Client) ApprovesAhead() bool { return c.Name != "cursor" && c.Name != "vscode" }

// hookWords is the hook's command line. It has the server's flags, so that both come to the same policy.
func (c Client) hookWords(e Entry) []string {
	return append([]string{e.Command, "hook", c.Name, "--name", e.Name}, e.Args[1:]...)
}

// failClosed ends the hook's command. Clients go on with a call after any failure but exit status 2 with a message.
const failClosed = ` || sh -c 'echo Bulkhead is missing or has failed, so this tool is closed. >&2; exit 2'`

func (c Client) hookCommand(e Entry) string {
	words := c.hookWords(e)
	for i, word := range words {
		if word == "" || strings.Trim(strings.ToLower(word), "abcdefghijklmnopqrstuvwxyz0123456789_-./=:,") != "" {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ") + failClosed
}

// ownHook finds the server's name in a hook's command or in the plugin.
var ownHook = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`[ "]hook[ ",]+[a-z-]+[ ",]+--name[ ",]+([\w-]+)`)
})

// hookIn returns Bulkhead's item in a file's list of hooks, and the name of the server that it goes with.
func (c Client) hookIn(d *document) (item any, name string) {
	for _, item := range d.list(enclosures[c.Name].hooks...) {
		if match := ownHook().FindStringSubmatch(commandOf(item)); match != nil && strings.HasSuffix(commandOf(item), failClosed) {
			return item, match[1]
		}
	}
	return nil, ""
}

// commandOf returns the command of a hook, or of a group that has only one.
func commandOf(item any) string {
	hook, _ := item.(table)
	if group, _ := hook["hooks"].([]any); len(group) == 1 {
		hook, _ = group[0].(table)
	}
	command, _ := hook["command"].(string)
	return command
}

// codexTrust are the records that Codex makes when a person accepts a hook, without which it does not run it. Each names
// the hook's file, which Codex spells with or without links according to how it has found it.
func (c Client) codexTrust(command string, index int) (records []setting) {
	if c.Name != "codex" {
		return nil
	}
	inRealDir := filepath.Join(mounts.RealPath(filepath.Dir(c.HookPath)), filepath.Base(c.HookPath))
	for _, file := range []string{c.HookPath, inRealDir} {
		place, hash := CodexTrust(file, "pre_tool_use", index, command)
		records = append(records, setting{path: []string{"hooks", "state", place, "trusted_hash"}, value: hash})
	}
	return records
}

// CodexTrust returns the key and the hash of the record for a hook, which is alone in its group at index in an event's list.
func CodexTrust(file, event string, index int, command string) (place, hash string) {
	return fmt.Sprintf("%s:%s:%d:0", file, event, index), codexHash(event, command)
}

// codexHash is the digest of a hook with Codex's defaults filled in, as compact JSON with sorted keys.
func codexHash(event, command string) string {
	hook := commandHook(command)
	hook["async"], hook["timeout"] = false, 600
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(literal(table{"event_name": event, "hooks": []any{hook}}))))
}

const pluginName = "bulkhead.js"

// noRetries is for opencode's own folder. Once it has any plugin, it waits at each start until it has installed a package
// there, and with no network npm's retries make that over a minute.
const noRetries = "# Written by `bulkhead setup opencode`, so that opencode starts at once with no network.\nfetch-retries=0\n"

//go:embed plugin.js
var pluginSource string

// plugin returns opencode's plugin, which has no hooks that are commands.
func (c Client) plugin(e Entry) string {
	return strings.NewReplacer(`["COMMAND"]`, literal(listOf(c.hookWords(e))), `"NAME_*"`, literal(e.Name+"_*")).Replace(pluginSource)
}

// Owns reports whether a client's file of this base name is one that setup makes, with nothing of the user's in it.
func Owns(client, name string) bool { return client == "opencode" && name == pluginName }

// Without returns the text of a client's settings file, which has this base name, less what setup adds. Any other file
// comes back as it is, and so does one that cannot be edited.
func Without(client, name, text string) string {
	for _, c := range Clients("") {
		isServers := name == filepath.Base(c.Path) || (c.argv && (name == "opencode.json" || name == "opencode.jsonc"))
		isHooks := name == filepath.Base(c.HookPath) && !c.argv
		if c.Name != client || (!isServers && !isHooks) {
			continue
		}
		d, err := parse(text, c.toml)
		if err != nil {
			return text
		}
		if _, server := c.hookIn(d); isHooks && server != "" {
			c.openHooks(d, server, newLedger())
		}
		for _, e := range c.ownEntries(d) {
			newLedger().remove(d, []string{c.table, e.Name})
		}
		if d.err == nil {
			return d.String()
		}
	}
	return text
}
