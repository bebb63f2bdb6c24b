package logins

import (
	"strings"
)

// script is for settings that are programs, such as Gradle's init scripts and direnv's shell functions. A program cannot
// be parsed for what it means. So every quoted text goes from a line that names a login before it, and from a block that
// does, as in credentials { ... }.
func (s *stripper) script(text string) (string, error) {
	var out []string
	loginDepth := 0 // how many braces deep in such a block
	for _, line := range splitLines(text) {
		trimmed := strings.TrimSpace(line)
		if strings.HasPrefix(trimmed, "#") || strings.HasPrefix(trimmed, "//") {
			continue
		}
		var kept strings.Builder
		isLogin := loginDepth > 0
		for line != "" {
			start := strings.IndexAny(line, `"'`)
			if start < 0 {
				start = len(line)
			}
			code := line[:start]
			if comment := max(strings.Index(code, " //"), strings.Index(code, " # ")); comment >= 0 {
				code, line, start = code[:comment], "", 0
			}
			isLogin = isLogin || isLoginKey(code)
			if isLogin {
				loginDepth = max(0, loginDepth+strings.Count(code, "{")-strings.Count(code, "}"))
			}
			kept.WriteString(s.words("", code))
			if line = line[start:]; line == "" {
				break
			}
			quote := line[:1]
			literal, rest, closed := strings.Cut(line[1:], quote)
			if !closed {
				quote = ""
			}
			// A name, as in getenv("TOKEN") or setProperty("password", ...), says that a login may follow.
			isName := !isLogin && isLoginKey(literal) && !strings.ContainsAny(literal, "=/ ")
			if literal != "" && (isLogin || looksRandom(literal)) {
				s.withhold(Login{Key: "a quoted text"})
				literal = placeholder
			}
			kept.WriteString(line[:1] + s.words("", literal) + quote)
			line, isLogin = rest, isLogin || isName
		}
		out = append(out, kept.String())
	}
	return joinLines(out), nil
}
