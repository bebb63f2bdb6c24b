package undo

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/git"
	"bulkhead/internal/mounts"
)

// ignoreRule is one line of an ignore file, as gitignore(5) describes it.
type ignoreRule struct {
	// parts match the components of an absolute path. A part ** stands for any number of them.
	parts    []string
	negated  bool
	onlyDirs bool
}

// parseIgnore reads the text of an ignore file whose rules apply below dir, an absolute path.
func parseIgnore(text, dir string) (rules []ignoreRule) {
	var base []string
	for _, name := range components(dir) {
		base = append(base, mounts.Quote(name))
	}
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		for strings.HasSuffix(line, " ") && !strings.HasSuffix(line, `\ `) {
			line = line[:len(line)-1]
		}
		if strings.HasPrefix(line, "#") {
			continue
		}
		var rule ignoreRule
		line, rule.negated = strings.CutPrefix(line, "!")
		line, rule.onlyDirs = strings.CutSuffix(line, "/")
		if line == "" {
			continue
		}
		if !strings.Contains(line, "/") {
			line = "**/" + line
		}
		if strings.HasSuffix(line, "/**") { // what is inside, and not the directory itself
			line += "/*"
		}
		rule.parts = slices.Concat(base, components(strings.ReplaceAll(line, "[!", "[^")))
		rules = append(rules, rule)
	}
	return rules
}

func components(p string) []string {
	return strings.FieldsFunc(p, func(r rune) bool { return r == '/' })
}

// matches goes back only to the latest **, so that no pattern takes more than quadratic time.
func (r ignoreRule) matches(names []string) bool {
	star, resume := -1, 0
	part := 0
	for name := 0; name < len(names); {
		switch {
		case part < len(r.parts) && r.parts[part] == "**":
			star, resume = part, name
			part++
		case part < len(r.parts) && matchName(r.parts[part], names[name]):
			part++
			name++
		case star >= 0:
			resume++
			part, name = star+1, resume
		default:
			return false
		}
	}
	return part == len(r.parts)
}

func matchName(pattern, name string) bool {
	ok, _ := path.Match(pattern, name) // a malformed pattern ignores nothing, so more is kept
	return ok
}

// ignoredBy says whether the last rule that matches an absolute path ignores it.
func ignoredBy(rules []ignoreRule, absolute string, isDir bool) bool {
	names := components(absolute)
	for _, rule := range slices.Backward(rules) {
		// The last part alone rules out most, for much less work.
		if (isDir || !rule.onlyDirs) && matchName(rule.parts[len(rule.parts)-1], names[len(names)-1]) && rule.matches(names) {
			return !rule.negated
		}
	}
	return false
}

// ignorer says what git would ignore. It reads each ignore file once, so one serves a single checkpoint.
type ignorer struct {
	workspace *workspace
	rules     map[string][]ignoreRule // all that apply in a directory, the weakest first
}

func isIgnoreFile(p string) bool {
	return path.Base(p) == ".gitignore" || strings.HasSuffix("/"+p, "/.git/info/exclude")
}

func (i *ignorer) ignores(p string, isDir bool) bool {
	return gitDirOf(p) == "" && ignoredBy(i.rulesIn(path.Dir(p)), filepath.Join(i.workspace.dir, p), isDir)
}

func (i *ignorer) rulesIn(dir string) []ignoreRule {
	rules, known := i.rules[dir]
	if known {
		return rules
	}
	absolute := filepath.Join(i.workspace.dir, dir)
	if _, err := i.workspace.stat(join(dir, ".git")); err == nil { // a repository goes by its own rules alone
		rules = parseIgnore(i.workspace.readSmall(join(dir, ".git/info/exclude")), absolute)
	} else if dir == "." {
		rules = rulesAbove(absolute)
	} else {
		rules = i.rulesIn(path.Dir(dir))
	}
	if own := parseIgnore(i.workspace.readSmall(join(dir, ".gitignore")), absolute); len(own) > 0 {
		rules = slices.Concat(rules, own)
	}
	if i.rules == nil {
		i.rules = map[string][]ignoreRule{}
	}
	i.rules[dir] = rules
	return rules
}

// rulesAbove returns the rules of a repository of which the workspace is a subdirectory. If they ignore the workspace
// itself, as a repository of dotfiles may, they say nothing of what matters in it.
func rulesAbove(workspace string) (rules []ignoreRule) {
	repository, found := git.Discover(workspace, nil)
	if !found {
		return nil
	}
	below, _ := strings.CutPrefix(workspace, repository.Tree)
	dir := repository.Tree
	for _, name := range components(below) {
		text, _ := git.ReadFile(filepath.Join(dir, ".gitignore")) // most directories have none
		rules = append(rules, parseIgnore(text, dir)...)
		dir = filepath.Join(dir, name)
		if ignoredBy(rules, dir, true) {
			return nil
		}
	}
	return rules
}
