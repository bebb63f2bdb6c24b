package system

import (
	"os"
	"path/filepath"
	"strings"
)

// SSHConfig is the system's configuration of the OpenSSH client.
const SSHConfig = "/etc/ssh/ssh_config"

// SSHIncludes returns the text of each file that an ssh_config includes at any depth, by its real path.
// A file that cannot be read is left out.
func SSHIncludes(config string) map[string]string {
	included := map[string]string{}
	var follow func(text string)
	follow = func(text string) {
		for _, pattern := range includePatterns(text) {
			if !filepath.IsAbs(pattern) {
				pattern = filepath.Join(filepath.Dir(config), pattern)
			}
			matches, _ := filepath.Glob(pattern) // ssh will report a bad pattern itself
			for _, match := range matches {
				path, err := filepath.EvalSymlinks(match)
				if _, seen := included[path]; seen || err != nil {
					continue
				}
				if content, err := os.ReadFile(path); err == nil {
					included[path] = string(content)
					follow(included[path])
				}
			}
		}
	}
	content, _ := os.ReadFile(config) // a host without ssh has nothing to include
	follow(string(content))
	return included
}

// includePatterns returns the arguments of the Include lines in an ssh_config.
func includePatterns(text string) (patterns []string) {
	for line := range strings.Lines(text) {
		if keyword, arguments := SSHSetting(line); keyword == "include" {
			patterns = append(patterns, arguments...)
		}
	}
	return patterns
}

// SSHSetting splits a line of an ssh_config into its keyword, in lower case, and its arguments.
func SSHSetting(line string) (keyword string, arguments []string) {
	line = strings.TrimSpace(line)
	end := strings.IndexAny(line, " \t=")
	if end < 0 {
		return "", nil
	}
	return strings.ToLower(line[:end]), splitWords(strings.TrimLeft(line[end:], " \t="))
}

// splitWords splits at spaces that are not quoted, up to a comment.
func splitWords(text string) (words []string) {
	for text = strings.TrimSpace(text); text != "" && text[0] != '#'; text = strings.TrimSpace(text) {
		var word string
		if quote := text[:1]; quote == `"` || quote == `'` {
			word, text, _ = strings.Cut(text[1:], quote)
		} else if end := strings.IndexAny(text, " \t"); end >= 0 {
			word, text = text[:end], text[end:]
		} else {
			word, text = text, ""
		}
		words = append(words, word)
	}
	return words
}
