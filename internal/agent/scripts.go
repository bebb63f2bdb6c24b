package agent

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"bulkhead/internal/audit"
	"bulkhead/internal/hookscripts"
	"bulkhead/internal/mask"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// This file deals with the user's own scripts. A client passes over a hook that cannot start, so those that the settings name
// are brought in. People also keep tokens in and beside their scripts, and those stay out.

// expandInCommands writes a variable's value into the command lines of the settings, for one that is not set inside.
func expandInCommands(settings tree, variable, value string) {
	replacer := strings.NewReplacer("${"+variable+"}", value, "$"+variable, value)
	for _, table := range hookscripts.Tables(map[string]any(settings)) {
		table["command"] = replacer.Replace(tree(table).text("command"))
	}
}

// hostShell is where the client would run its hooks on the host.
func (p *preparation) hostShell() hookscripts.Shell {
	return hookscripts.Shell{Home: p.dirs.Home, Project: p.startingDir(), Getenv: func(name string) string { return p.env[name] }}
}

// grantScript lets commands read a script that the user's own settings name.
func (p *preparation) grantScript(path string) {
	found, isDir := p.home.look(path)
	if found == "" || isDir || policy.BeneathAny(found, p.home.writable) || slices.Contains(p.letIn, found) {
		return
	}
	if slices.Contains(filepath.SplitList(os.Getenv("PATH")), filepath.Dir(path)) { // it is granted with the user's programs
		return
	}
	if p.home.holdsLogin(found) {
		p.warnings = append(p.warnings, fmt.Sprintf("%s will not run, since it seems to hold a login; move that to a variable, or let it in with --read %[1]s", path))
		return
	}
	if policy.BeneathAny(path, slices.Collect(maps.Values(p.policy.Lent))) {
		return
	}
	p.policy.Read = append(p.policy.Read, path)
	// Without user namespaces, ~ is not where that grant is.
	if name, err := filepath.Rel(p.dirs.Home, path); err == nil && filepath.IsLocal(name) && p.home.hasNoLinkTo(name) {
		p.home.copyInstructions(filepath.Dir(name), filepath.Dir(path), mounts.Quote(filepath.Base(path)))
	}
}

// withholdHelper keeps out the files that a command for a key names. Often the key is all that they hold.
func (p *preparation) withholdHelper(words ...string) {
	for _, word := range words {
		if !filepath.IsAbs(word) {
			continue
		}
		if found, isDir := p.home.look(word); found != "" && !isDir {
			p.home.withheld = append(p.home.withheld, found)
		}
	}
}

// hideLoginsIn hides the files with logins near the top of a directory that is lent: a skill's .env, or a hook with a token.
func (p *preparation) hideLoginsIn(dir string) {
	var dotenv mask.Dotenv
	var found []string
	entries, _ := os.ReadDir(dir) // what cannot be listed cannot be lent
	for _, entry := range entries {
		path := mounts.RealPath(filepath.Join(dir, entry.Name())) // a skill may be a link
		if entry.Name() != "node_modules" && !strings.HasPrefix(entry.Name(), ".") {
			dotenv.Search(path, 1)
		}
		if mask.IsDotenv(entry.Name()) || (isScript(path) && p.home.holdsLogin(path)) {
			found = append(found, path)
		}
	}
	for _, path := range p.home.withheld {
		if policy.Beneath(path, mounts.RealPath(dir)) {
			found = append(found, path)
		}
	}
	for _, path := range append(found, dotenv.Paths()...) {
		if !slices.Contains(p.letIn, path) && !policy.BeneathAny(path, p.home.writable) {
			p.policy.Hidden = append(p.policy.Hidden, mounts.Quote(path))
		}
	}
}

// isScript goes by the name. Instructions are not looked into, since the client sends them to the model anyway.
func isScript(path string) bool {
	return slices.Contains([]string{"", ".sh", ".py", ".js", ".mjs", ".cjs", ".ts"}, filepath.Ext(path))
}

// holdsLogin reports whether a script on the host, given by its real path, must stay there.
func (h *home) holdsLogin(path string) bool {
	const largestScript = 256 << 10 // a larger file is a program or a bundle, which has all kinds of words in it
	if slices.Contains(h.withheld, path) {
		return true
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > largestScript {
		return false
	}
	text, _ := os.ReadFile(path) // nor could a command read it
	return hasToken(string(text))
}

// hasToken wants both a word that looks random and a label or shape that makes it a secret. Scripts have plenty of either.
func hasToken(text string) bool {
	isBreak := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '_' }
	for line := range strings.Lines(text) {
		for word := range strings.FieldsFuncSeq(line, isBreak) {
			if len(word) >= shortestLogin && mask.LooksLikeToken(word) && !strings.Contains(audit.Redact(line), word) {
				return true
			}
		}
	}
	return false
}
