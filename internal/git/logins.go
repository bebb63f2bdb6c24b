package git

import (
	"slices"
	"strings"
)

// WithoutLogins returns the settings that hold no login, and addresses without theirs.
func WithoutLogins(settings []Setting) (kept []Setting) {
	for _, setting := range settings {
		if clean, ok := WithoutLogin(setting); ok {
			kept = append(kept, clean)
		}
	}
	return kept
}

// WithoutLogin returns the setting without the logins in its addresses. It reports false if the whole setting must go.
func WithoutLogin(s Setting) (clean Setting, ok bool) {
	section, _, name := s.Split()
	switch {
	// A helper may be a shell function that prints a password, and one that is a program has no store to read.
	case section == "credential" && name == "helper", s.Key == "core.askpass":
		return s, false
	case section == "http" && slices.Contains([]string{"cookiefile", "sslcert", "sslkey", "proxysslcert", "proxysslkey"}, name):
		return s, false
	case name == "extraheader":
		return s, s.Value == ""
	case secretName(section, name) && !s.boolean():
		return s, false
	}
	s.Key = withoutUserinfo(s.Key)
	s.Value = withoutUserinfo(s.Value)
	return s, !spellsLogin(s.Key) && !spellsLogin(s.Value)
}

// HoldsLogin reports whether any text, such as a script or a config with its comments, shows a login or a private key.
func HoldsLogin(text string) bool { return withoutUserinfo(text) != text || spellsLogin(text) }

func secretName(section, name string) bool {
	if section == "alias" || section == "pretty" || section == "color" || section == "pager" { // the user chose the name
		return false
	}
	return containsAny(name, "token password passwd passphrase secret apikey api-key accesskey access-key privatekey oauth") ||
		strings.HasSuffix(name, "pass") || name == "key" && section != "trailer" || name == "pat" || name == "auth"
}

// withoutUserinfo takes the login out of each URL in text. Over SSH the user's name stays, since it is no secret there
// and the address needs it. Elsewhere a token often stands in its place.
func withoutUserinfo(text string) string {
	if !strings.Contains(text, "@") {
		return text
	}
	parts := strings.Split(text, "://")
	for i := 1; i < len(parts); i++ {
		authority := parts[i]
		if end := strings.IndexAny(authority, "/ \t\r\n\""); end >= 0 {
			authority = authority[:end]
		}
		at := strings.LastIndexByte(authority, '@')
		if at < 0 {
			continue
		}
		user, _, _ := strings.Cut(authority[:at], ":")
		if parts[i] = parts[i][at+1:]; strings.HasSuffix(parts[i-1], "ssh") {
			parts[i] = user + "@" + parts[i]
		}
	}
	return strings.Join(parts, "://")
}

// spellsLogin finds a login that is written out in a command. A variable or a substitution in its place is none.
func spellsLogin(text string) bool {
	const shortestToken = 16
	if strings.Contains(text, "PRIVATE KEY-----") {
		return true
	}
	for prefix := range strings.FieldsSeq("ghp_ gho_ ghs_ ghu_ github_pat_ glpat- xoxb- xoxp- sk-ant- sk-proj-") {
		if _, rest, found := strings.Cut(text, prefix); found && tokenLength(rest) >= shortestToken {
			return true
		}
	}
	text = strings.ToLower(text)
	for _, marker := range []string{"authorization: ", "bearer ", "token=", "token: ", "password=", "secret=", "api_key=", "apikey=", "api-key: "} {
		for _, rest := range strings.Split(text, marker)[1:] {
			rest = strings.TrimLeft(rest, `"'`)
			for _, scheme := range []string{"bearer ", "basic ", "token "} {
				rest = strings.TrimPrefix(rest, scheme)
			}
			if tokenLength(rest) > 0 {
				return true
			}
		}
	}
	return false
}

func tokenLength(text string) (length int) {
	for length < len(text) && (isNameByte(text[length]) || text[length] == '_') {
		length++
	}
	return length
}
