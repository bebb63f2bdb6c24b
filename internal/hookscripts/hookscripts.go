// Package hookscripts finds the scripts that an agent's hooks run, in settings of the shape that all such clients share.
package hookscripts

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// Shell is where the host would run a hook.
type Shell struct {
	Home, Project string
	// Getenv gives any other variable.
	Getenv func(name string) string
}

// Tables returns each table that has a command line, such as a hook or a status line, in a part of some settings.
func Tables(value any) (tables []map[string]any) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			tables = append(tables, Tables(item)...)
		}
	case map[string]any:
		if _, isCommand := v["command"].(string); isCommand {
			return []map[string]any{v}
		}
		for _, key := range slices.Sorted(maps.Keys(v)) {
			tables = append(tables, Tables(v[key])...)
		}
	}
	return tables
}

// Words returns the words of each simple command in a command line, as the host would expand them.
func (s Shell) Words(commandLine string) (commands [][]string) {
	file, err := syntax.NewParser().Parse(strings.NewReader(commandLine), "")
	if err != nil {
		return nil // it does not run on the host either
	}
	variables := expand.FuncEnviron(func(name string) string {
		switch name {
		case "HOME":
			return s.Home
		case "CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR", "PWD":
			return s.Project
		}
		return s.Getenv(name)
	})
	syntax.Walk(file, func(node syntax.Node) bool {
		if call, isCall := node.(*syntax.CallExpr); isCall {
			var words []string
			for _, word := range call.Args {
				text, _ := expand.Literal(&expand.Config{Env: variables}, word) // empty if a command would have to run
				words = append(words, text)
			}
			commands = append(commands, words)
		}
		return true
	})
	return commands
}

// Scripts returns the absolute paths of the files that the hooks and the status line in some settings run. Those that they
// only read are left out, since one may be a key.
func (s Shell) Scripts(settings map[string]any) (paths []string) {
	for _, table := range Tables([]any{settings["hooks"], settings["statusLine"], settings["fileSuggestion"]}) {
		for _, words := range s.Words(table["command"].(string)) {
			switch script := scriptOf(words); {
			case filepath.IsAbs(script):
				paths = append(paths, filepath.Clean(script))
			case script != "":
				paths = append(paths, filepath.Join(s.Project, script))
			}
		}
	}
	return paths
}

var interpreters = []string{"sh", "bash", "zsh", "fish", "env", "python", "python3", "node", "bun", "deno", "uv", "ruby", "perl"}

// scriptOf returns the file that one command runs, or "" if that is found on PATH.
func scriptOf(words []string) string {
	at := slices.IndexFunc(words, func(word string) bool {
		return !slices.Contains(interpreters, filepath.Base(word)) && word != "run" && !strings.HasPrefix(word, "-")
	})
	if at > 0 || (at == 0 && strings.Contains(words[0], "/")) {
		return words[at]
	}
	return ""
}
