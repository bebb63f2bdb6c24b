package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/credentials"
	"bulkhead/internal/denials"
	"bulkhead/internal/setup"
	"bulkhead/internal/workspace/logins"
)

// settingsFile is one of the client's files of settings, as the host has it.
type settingsFile struct {
	tree
	path   string
	format format
	// trusted means that no sandbox can have written it. Only then may it say where a login goes, or name a program for the host.
	trusted bool
}

// readSettings reads a file of the host's, less what `bulkhead setup` has added: sandboxes do not nest.
func (p *preparation) readSettings(path string) (settingsFile, error) {
	return p.readPart(path, func(text string) string { return text })
}

// readPart is readSettings for the part of a file that narrow leaves.
func (p *preparation) readPart(path string, narrow func(text string) string) (settingsFile, error) {
	file := settingsFile{path: path, format: formatOf(path)}
	text, trusted, err := p.home.readHost(path)
	if err != nil {
		return file, err
	}
	if text = narrow(text); strings.Contains(text, "bulkhead") {
		text = setup.Without(p.client.setupAs, filepath.Base(path), text)
	}
	file.trusted = trusted
	if file.tree, err = file.format.parse(text); err != nil { // the parser's error could quote a login
		return file, fmt.Errorf("%s is not well formed, so its logins cannot be taken out; mend it, as %s on the host will ask too", path, p.client.name)
	}
	return file, nil
}

// readProjectSettings reads a file in the workspace, which commands may have written.
func (p *preparation) readProjectSettings(name string) tree {
	root, err := os.OpenRoot(p.policy.Workspace)
	if err != nil {
		return nil
	}
	defer root.Close()
	settings, _ := formatOf(name).parse(readIn(root, name)) // the client will say what is wrong with it
	return settings
}

// stated returns the settings if they are the user's word, and otherwise none.
func (f settingsFile) stated() tree {
	if !f.trusted {
		return nil
	}
	return f.tree
}

// carry takes the remaining logins out of a file, and merges it into the copy with this name.
func (p *preparation) carry(name string, file settingsFile, finish func(tree)) {
	p.screen(file.tree, scope{owner: file.path, trusted: file.trusted})
	p.home.mergeSettings(name, file.format, file.tree, finish)
}

// carryPlain carries files that need no change of ours, if the host has them.
func (p *preparation) carryPlain(place, dir string, names ...string) error {
	for _, name := range names {
		file, err := p.readSettings(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		p.carry(filepath.Join(place, name), file, nil)
	}
	return nil
}

// scope is where in a file a setting stands.
type scope struct {
	owner   string // for messages
	trusted bool
	// inVariables means that keys are names of variables or headers, and inCommands that text may be a command line.
	inVariables, inCommands bool
}

var (
	variableTables = []string{"env", "environment", "headers", "http_headers", "query_params", "set"}
	commandKeys    = []string{"hooks", "permissions", "allowedTools", "statusLine", "notify", "command", "args", "url", "httpUrl"}
	loginKey       = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)(api_?key|token|secret|password)$`) })
	// reference matches what names a value and is none: ${NAME}, {env:NAME} or {file:PATH}, perhaps after a scheme.
	reference = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:\w+ )?(?:\$\{?(\w+)\}?|\{env:(\w+)\}|\{file:([^}]+)\})$`)
	})
)

// screen takes the logins out of a table.
func (p *preparation) screen(table tree, in scope) {
	for _, key := range table.keys() {
		inner := in
		inner.inCommands = in.inCommands || slices.Contains(commandKeys, key)
		switch value := table[key].(type) {
		case string:
			if table[key] = p.screenText(key, value, inner); table[key] == "" && value != "" {
				delete(table, key)
			}
		case map[string]any:
			inner.inVariables = slices.Contains(variableTables, key)
			p.screen(value, inner)
		case []any:
			p.screenList(key, value, inner)
		}
	}
}

func (p *preparation) screenList(key string, list []any, in scope) {
	name := key
	for i, item := range list {
		switch value := item.(type) {
		case map[string]any:
			p.screen(value, in)
		case string:
			list[i] = p.screenText(name, value, in)
			if name = key; strings.HasPrefix(value, "--") { // the next item may be its value
				name = strings.ReplaceAll(value, "api-key", "api_key")
			}
		}
	}
}

// screenText returns what may stand in the sandbox for one value.
func (p *preparation) screenText(key, value string, in scope) string {
	var safe string
	switch {
	case value == "" || reference().MatchString(value) || strings.Contains(value, credentials.PlaceholderPrefix):
		return value
	case in.inVariables:
		safe = withoutLogin(key, value)
	case loginKey().MatchString(key):
	case in.inCommands:
		safe = audit.Redact(value)
	default:
		return value
	}
	if safe == value {
		return value
	}
	if in.inVariables && in.trusted && p.hasCredential(key) {
		return p.offerValue(key, value)
	}
	denial := backends.Denial{Kind: "login", Target: key, Rule: in.owner + " has a login there, which was withheld", Confidence: denials.Confirmed}
	if in.inVariables && !strings.Contains(key, "-") {
		denial.Fix = "--credential HOST=" + key
	}
	p.needs = append(p.needs, denial)
	return safe
}

// withoutLogin returns a variable's value less any login.
func withoutLogin(name, value string) string {
	if _, err := strconv.Atoi(value); err == nil && (strings.Contains(name, "TOKENS") || strings.HasSuffix(name, "_MS")) {
		return value // a count, such as MAX_THINKING_TOKENS
	}
	safe, _ := logins.StripVariable(name, value)
	return safe
}
