package setup

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Entry is a server as a client lists it.
type Entry struct {
	Name, Command string
	Args          []string
	// KeepArgs leaves the arguments of an earlier entry as they are, since they may restrict it.
	KeepArgs bool
	// Variables are those that the server reads. Some clients pass only what the entry names.
	Variables []string
}

// Edit returns text with the entry added, or brought up to date. An entry's other settings stay.
func (c Client) Edit(text string, e Entry) (string, error) {
	d, err := parse(text, c.toml)
	if err != nil {
		return "", err
	}
	if err := c.putEntry(d, e); err != nil {
		return "", err
	}
	return d.String(), nil
}

func (c Client) putEntry(d *document, e Entry) error {
	servers := d.get(c.table)
	if _, ok := servers.(table); !ok && servers != nil {
		return fmt.Errorf("its %s is not a table of servers by name", c.table)
	}
	isNew := d.get(c.table, e.Name) == nil
	if !isNew && d.get(c.table, e.Name, "command") == nil {
		return fmt.Errorf("it has a server called %s that starts no command (--name chooses another name)", e.Name)
	}
	if earlier, found := c.entryIn(d, e.Name); found && e.KeepArgs {
		e.Args = earlier.Args
	}
	set := func(key string, value any) { d.set([]string{c.table, e.Name, key}, value) }
	if c.argv {
		set("type", "local")
		set("command", listOf(append([]string{e.Command}, e.Args...)))
		return d.err
	}
	if c.typed && isNew {
		set("type", "stdio")
	}
	set("command", e.Command)
	set("args", listOf(e.Args))
	c.passVariables(d, e)
	return d.err
}

// geminiWithholds matches the variables that Gemini CLI keeps from a server unless its entry names them.
const geminiWithholds = `(?i)TOKEN|SECRET|PASSW|KEY|AUTH|CRED|PRIVATE|CERT|^GIT_CONFIG_`

// passVariables names the variables that the client would drop. Without them the server could miss the user's own
// configuration, and run under a wider profile.
func (c Client) passVariables(d *document, e Entry) {
	switch c.Name {
	case "codex":
		path := []string{c.table, e.Name, "env_vars"}
		names := slices.Clone(d.list(path...))
		for _, name := range e.Variables {
			if !slices.Contains(names, any(name)) {
				names = append(names, name)
			}
		}
		if len(names) > 0 {
			d.set(path, names)
		}
	case "gemini":
		withheld := regexp.MustCompile(geminiWithholds)
		for _, name := range e.Variables {
			// It passes a variable that is not set as an empty one, which tools do not take for the same.
			if path := []string{c.table, e.Name, "env", name}; withheld.MatchString(name) && os.Getenv(name) != "" && d.get(path...) == nil {
				d.set(path, "${"+name+"}")
			}
		}
	}
}

// entryIn returns the entry of this name, if it runs a `serve`.
func (c Client) entryIn(d *document, name string) (Entry, bool) {
	words := d.list(c.table, name, "command")
	if !c.argv {
		words = append([]any{d.get(c.table, name, "command")}, d.list(c.table, name, "args")...)
	}
	if len(words) < 2 || words[1] != "serve" {
		return Entry{}, false
	}
	e := Entry{Name: name, Command: fmt.Sprint(words[0])}
	for _, word := range words[1:] {
		e.Args = append(e.Args, fmt.Sprint(word))
	}
	return e, true
}

// ownEntries returns the entries that start Bulkhead, whatever they are called.
func (c Client) ownEntries(d *document) (entries []Entry) {
	servers, _ := d.get(c.table).(table)
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		if e, found := c.entryIn(d, name); found && (name == DefaultName || strings.HasPrefix(filepath.Base(e.Command), "bulkhead")) {
			entries = append(entries, e)
		}
	}
	return entries
}

// DefaultName is what the server is called unless the user says otherwise.
const DefaultName = "bulkhead"

func listOf(words []string) (list []any) {
	for _, word := range words {
		list = append(list, word)
	}
	return list
}
