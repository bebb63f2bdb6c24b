package audit

import (
	"slices"
	"strings"
)

// This file finds the secrets in a command from its words, whichever way they are quoted.

// maxQuoting is how many commands deep a secret is found in text such as `ssh host "sh -c '...'"`.
const maxQuoting = 4

// appendInCommand finds the secrets in shell text that lies within depth others.
func (rd Redactor) appendInCommand(spans []span, text string, depth int) []span {
	hide := func(w shellWord, part span) { spans = w.appendSource(spans, part) }
	eachCall(text, func(words []shellWord) {
		rd.findLabelled(words, hide)
		findByProgram(words, hide)
		if depth == maxQuoting {
			return
		}
		for _, w := range words {
			mayBeCommand := strings.ContainsAny(w.text, " \t\n")
			if !mayBeCommand {
				continue
			}
			for _, part := range rd.appendRecognised(nil, w.text, depth+1) {
				hide(w, part)
			}
		}
	})
	return spans
}

// findLabelled finds the secrets that a name announces, in any program: NAME=x, --name x and `config set name x`.
func (rd Redactor) findLabelled(words []shellWord, hide func(shellWord, span)) {
	previous := ""
	settingsFrom := startOfSettings(words)
	for i, w := range words {
		whole := span{0, len(w.text)}
		name, _, isPair := strings.Cut(w.text, "=")
		isPair = isPair && wordEnd(name, 0) == len(name)
		switch {
		case isPair && rd.secretKey(name):
			// Other quoted text, as in sh -c 'TOKEN=x make', goes on after the value.
			isAllValue := !w.quoted || strings.HasPrefix(name, "-") || slices.Contains([]string{"-e", "--env", "env"}, previous)
			if isAllValue {
				hide(w, span{len(name + "="), whole.end})
			}
		case isPair && name == "--user":
			hideLogin(w, len(name+"="), hide)
		case strings.HasPrefix(w.text, "-"):
		case previous == "-u", previous == "--user":
			hideLogin(w, 0, hide)
		case rd.secretFlag(previous), i > settingsFrom && rd.secretSetting(previous):
			hide(w, whole)
		}
		previous = w.text
	}
}

func hideLogin(w shellWord, from int, hide func(shellWord, span)) {
	login := w.text[from:]
	if strings.Contains(login, ":") && !strings.Contains(login, "://") && !isPortMapping(login) {
		hide(w, passwordIn(w.text, from))
	}
}

// startOfSettings returns the index from which a command's words may be keys and their values, or len(words). The verb
// alone is not enough: "set password policy" may be a commit's message.
func startOfSettings(words []shellWord) int {
	takesSet := false
	takesConfig := false
	for i, w := range words {
		switch w.text {
		case "setx", "setenv":
			return i + 1
		case "set":
			if takesSet || i == 0 {
				return i + 1
			}
		case "config", "configure":
			if takesConfig {
				return i + 1
			}
			takesSet = true
		case "npm", "pnpm":
			takesSet = true
		case "git", "poetry", "composer", "bundle":
			takesConfig = true
		}
	}
	return len(words)
}

func isSettingVerb(word string) bool {
	return word == "set" || word == "config" || word == "configure" || word == "setx" || word == "setenv"
}

// secretSetting reports whether word is the key of a setting that holds a secret, such as //host/:_authToken.
func (rd Redactor) secretSetting(word string) bool {
	key := word[strings.LastIndexAny(word, "/:")+1:]
	isVerb := strings.HasPrefix(key, "set-") || strings.HasPrefix(key, "-")
	return !isVerb && wordEnd(key, 0) == len(key) && rd.secretKey(key) && !namesAPlace(key) && !hasSuffix(key, "helper")
}

// findByProgram looks for a program in every word, since it may follow sudo, ssh, `docker exec` or any other wrapper.
func findByProgram(words []shellWord, hide func(shellWord, span)) {
	var seen []secretOptions
	for i, w := range words {
		options, ok := secretOptionsOf(w.text[strings.LastIndexAny(w.text, `/\`)+1:])
		if ok && !slices.Contains(seen, options) {
			seen = append(seen, options)
			options.find(words[i+1:], hide)
		}
	}
}

// valuesIn returns the secrets of a command that are distinct enough to be hidden wherever else they appear, such as in
// what the command prints.
func (rd Redactor) valuesIn(command string) (values []string) {
	for _, found := range rd.appendRecognised(nil, command, 0) {
		value := strings.TrimPrefix(command[found.start:found.end], "Bearer ")
		isReference := strings.ContainsAny(value[:min(1, len(value))], "$/~.")
		if len(value) >= minDistinct && !isReference && !strings.ContainsAny(value, " \t\n") {
			values = append(values, value)
		}
	}
	return values
}
