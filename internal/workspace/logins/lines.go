package logins

import (
	"cmp"
	"strings"
)

// splitLines takes any of the three line endings.
func splitLines(text string) []string {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}

func joinLines(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return strings.Join(lines, "\n") + "\n"
}

// withoutComment cuts a comment that has a line to itself, or that follows a space.
func withoutComment(line string) string {
	for i, c := range line {
		if (c == '#' || c == ';') && (i == 0 || line[i-1] == ' ' || line[i-1] == '\t') {
			return strings.TrimRight(line[:i], " \t")
		}
	}
	return line
}

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }

// ini is for npmrc, pip.conf, Go's env file and the like. In pip's, a line that is indented further continues a value.
func (s *stripper) ini(text string) (string, error) {
	var out []string
	var key, host string
	keyIndent, inLogin := 0, false
	for _, line := range splitLines(text) {
		line = withoutComment(line)
		trimmed := strings.TrimSpace(line)
		name, value, separator := cutSetting(line)
		continues := key != "" && indentOf(line) > keyIndent
		switch {
		case trimmed == "":
		case inLogin && (continues || separator == ""):
			if strings.HasPrefix(trimmed, "[") {
				out, inLogin, key = append(out, line), false, ""
			}
		case separator == "":
			if kept, ok := s.setting(key, line, host); ok {
				out = append(out, kept)
			}
		default:
			key, keyIndent = strings.TrimSpace(name), indentOf(line)
			if key == "registry" || key == "index-url" {
				host = hostOf(value)
			}
			kept, ok := s.setting(key, value, host)
			inLogin = !ok || (isLoginKey(key) && strings.TrimSpace(value) == "")
			if ok {
				out = append(out, s.addresses(key, name)+separator+kept)
			}
		}
	}
	return joinLines(out), nil
}

// cutSetting splits "key=value" or "key: value". A line that starts with a URL is neither.
func cutSetting(line string) (key, value, separator string) {
	key, value, found := strings.Cut(line, "=")
	if name, rest, colon := strings.Cut(line, ":"); colon && len(name) < len(key) && !strings.ContainsAny(name, "/@") {
		if strings.HasPrefix(rest, "//") && !strings.Contains(key[len(name)+1:], "/:") {
			return "", "", ""
		}
		if !strings.HasPrefix(rest, "//") && (!found || strings.HasPrefix(rest, " ") || isLoginKey(name)) {
			return name, rest, ":"
		}
	}
	if !found {
		return "", "", ""
	}
	return key, value, "="
}

// yarnrc is Yarn 1's: a key, a space and a value, either of which may be quoted.
func (s *stripper) yarnrc(text string) (string, error) {
	var out []string
	var host string
	for _, line := range splitLines(text) {
		fields := strings.Fields(withoutComment(line))
		if len(fields) < 2 {
			continue
		}
		key, value := strings.Trim(fields[0], `":`), strings.Join(fields[1:], " ")
		if key == "registry" {
			host = hostOf(value)
		}
		bare := strings.Trim(value, `"`)
		if kept, ok := s.setting(key, bare, host); ok {
			out = append(out, s.addresses(key, fields[0])+" "+strings.Replace(value, bare, kept, 1))
		}
	}
	return joinLines(out), nil
}

// properties is Java's. A login keeps its name, since a Gradle build that names a missing property does not start.
func (s *stripper) properties(text string) (string, error) {
	var out []string
	lines := splitLines(text)
	for i := 0; i < len(lines); i++ {
		line := strings.TrimLeft(lines[i], " \t\f")
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		for (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1 && i+1 < len(lines) {
			i++
			line = line[:len(line)-1] + strings.TrimLeft(lines[i], " \t\f")
		}
		end := strings.IndexAny(line+"=", "=: \t")
		key, value := line[:end], strings.TrimLeft(line[end:], " \t")
		if value != "" && (value[0] == '=' || value[0] == ':') {
			value = strings.TrimLeft(value[1:], " \t")
		}
		kept, ok := s.setting(key, strings.ReplaceAll(value, `\:`, ":"), "")
		if !ok {
			kept = placeholder
		}
		out = append(out, key+"="+kept)
	}
	return joinLines(out), nil
}

// netrc holds nothing but logins, so only the machines that have a stand-in are left.
func (s *stripper) netrc(text string) (string, error) {
	var out []string
	var host, user string
	words := strings.Fields(text)
	for i := 0; i+1 < len(words); i++ {
		switch word, next := words[i], words[i+1]; word {
		case "default":
			host, user = "", ""
		case "machine":
			host, user = strings.ToLower(next), ""
			i++
		case "login":
			user = next
			i++
		case "password":
			i++
			if standIn := s.withhold(Login{Host: host, Key: word}); standIn != "" && host != "" {
				if looksRandom(user) {
					user = standIn
				}
				out = append(out, "machine "+host+" login "+cmp.Or(user, standIn)+" password "+standIn)
			}
		}
	}
	return joinLines(out), nil
}
