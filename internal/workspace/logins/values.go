package logins

import (
	"slices"
	"strings"
)

// words takes the logins out of a value that is not one as a whole: those in addresses, and in options such as
// -Dhttp.proxyPassword=x or --token x.
func (s *stripper) words(key, value string) string {
	var out strings.Builder
	isArgument := false
	for value != "" {
		trimmed := strings.TrimLeft(value, " \t\r\n")
		out.WriteString(value[:len(value)-len(trimmed)])
		word := trimmed[:wordEnd(trimmed)]
		value = trimmed[len(word):]
		name, argument, assigns := strings.Cut(word, "=")
		switch {
		case word == "":
		case isArgument:
			out.WriteString(s.withhold(Login{Key: key}))
		case assigns && !strings.Contains(name, "://") && isLoginKey(name) && !isSwitch(argument):
			out.WriteString(name + "=" + s.withhold(Login{Key: key}))
		default:
			out.WriteString(s.addresses(key, word))
		}
		isArgument = !assigns && strings.HasPrefix(word, "-") && isLoginKey(word)
	}
	return out.String()
}

// wordEnd finds the first space, other than one within the quotes of name="a b".
func wordEnd(text string) int {
	var quote byte
	for i := range len(text) {
		switch c := text[i]; {
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case (c == '"' || c == '\'') && i > 0 && text[i-1] == '=':
			quote = c
		case strings.IndexByte(" \t\r\n", c) >= 0:
			return i
		}
	}
	return len(text)
}

// addresses takes the logins out of each URL in a word, which may be a list such as GOPROXY's.
func (s *stripper) addresses(key, word string) string {
	parts := strings.Split(word, "://")
	if len(parts) == 1 {
		// Proxies are often written with no scheme. git@host:path has no password, and stays.
		if at := strings.LastIndexByte(word, '@'); at > 0 && strings.Contains(word[:at], ":") && strings.Contains(strings.ToLower(key), "proxy") {
			return s.address(key, word)
		}
		return word
	}
	for i := 1; i < len(parts); i++ {
		isSSH := strings.HasSuffix(parts[i-1], "ssh")
		if user, _, _ := strings.Cut(parts[i], "@"); !isSSH || strings.Contains(user, ":") {
			parts[i] = s.address(key, parts[i])
		}
	}
	return strings.Join(parts, "://")
}

// address takes the logins out of what follows a URL's scheme.
func (s *stripper) address(key, rest string) string {
	prefix := ""
	if at := userEnd(rest); at >= 0 {
		user, _, hasPassword := strings.Cut(rest[:at], ":")
		rest = rest[at+1:]
		standIn := s.withhold(Login{Host: hostOf("//" + rest), Key: key, InURL: true})
		switch {
		case standIn != "" && hasPassword && !looksRandom(user):
			prefix = user + ":" + standIn + "@"
		case standIn != "":
			prefix = standIn + "@"
		}
	}
	login := Login{Host: hostOf("//" + rest), Key: key, InURL: true}
	path, query, hasQuery := strings.Cut(rest, "?")
	segments := strings.Split(path, "/")
	for i := 1; i < len(segments); i++ {
		if segments[i] != "" && isTokenSegment(login.Host, segments, i) {
			s.withhold(login) // no stand-in: the proxy changes no path
			segments[i] = placeholder
		}
	}
	rest = strings.Join(segments, "/")
	if hasQuery {
		kept := slices.DeleteFunc(strings.Split(query, "&"), func(parameter string) bool {
			name, value, _ := strings.Cut(parameter, "=")
			isLogin := isLoginKey(name) || looksRandom(value) || strings.HasPrefix(strings.ToLower(name), "sig")
			if isLogin {
				s.withhold(login)
			}
			return isLogin
		})
		if len(kept) > 0 {
			rest += "?" + strings.Join(kept, "&")
		}
	}
	return prefix + rest
}

// userEnd finds the @ that ends a URL's user and password, or returns -1. People paste passwords that hold @ and /
// without escaping them, and an npm scope in the path starts with an @ too.
func userEnd(rest string) int {
	authority, _, _ := strings.Cut(rest, "/")
	end := strings.LastIndexByte(authority, '@')
	_, port, hasPort := strings.Cut(authority[end+1:], ":")
	if end < 0 && (!hasPort || strings.HasPrefix(authority, "[")) {
		return -1
	}
	for i := len(authority); i < len(rest); i++ {
		notAPort := hasPort && strings.Trim(port, "0123456789") != ""
		if rest[i] == '@' && (rest[i-1] != '/' || notAPort) {
			end = i
		}
	}
	return end
}

// isTokenSegment knows the registries that take a token in the path.
func isTokenSegment(host string, segments []string, i int) bool {
	switch {
	case segments[i-1] == "t" && i+1 < len(segments): // conda
		return true
	case i == 1 && host == "dl.cloudsmith.io":
		return segments[i] != "public" && segments[i] != "basic"
	case i == 1 && strings.HasSuffix(host, ".fury.io"):
		return len(segments) > 2 && segments[2] != ""
	}
	return looksRandom(segments[i])
}

// placeholder stands where something must: in a path, or for a property that a build script reads.
const placeholder = "withheld-by-bulkhead"

// hostOf returns the host of a URL, or of a key such as npm's //host/path/:_authToken. It is empty for other text.
func hostOf(text string) string {
	_, rest, found := strings.Cut(text, "//")
	if !found {
		return ""
	}
	rest = rest[userEnd(rest)+1:]
	if end := strings.IndexAny(rest, "/?#,| \t\r\n\"'"); end >= 0 {
		rest = rest[:end]
	}
	host, port, _ := strings.Cut(rest, ":_")
	if port != "" {
		return strings.ToLower(host)
	}
	return strings.ToLower(rest)
}
