package audit

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"bulkhead/policy"
)

// This file finds secrets in text. It scans by hand because it runs twice for every command, and
// a regular expression would cost more than all the rest of an append. Text is parsed as a command
// (command.go) only if this scan has met a word that could lead to a secret.

const (
	blanks = " \t"
	// valueStops end a value that has no quotes.
	valueStops = " \t\r\n\"'`;&|<>()"
	// minDistinct is the shortest value that is taken for a secret away from its label.
	minDistinct = 6
)

// span is the place of a secret: text[start:end].
type span struct{ start, end int }

func (s span) isEmpty() bool { return s.end <= s.start }

// SecretsOf returns the values of the secret-looking variables among KEY=VALUE pairs, and the
// credentials of any URL there.
func SecretsOf(environ []string) []string {
	var secrets []string
	for _, pair := range environ {
		key, value, _ := strings.Cut(pair, "=")
		key = strings.ToLower(key)
		// SSH_AUTH_SOCK, GOPRIVATE, TOKEN_FILE and USE_AUTH=false hold nothing to hide.
		harmless := len(value) < minDistinct || key == "goprivate" || namesAPlace(key)
		if secretName(key) && !harmless {
			secrets = append(secrets, value)
		} else if i := strings.Index(value, "://"); i >= 0 {
			if s := urlCredentials(value, i+len("://")); s.end-s.start >= minDistinct {
				secrets = append(secrets, value[s.start:s.end])
			}
		}
	}
	return secrets
}

// SecretsUnder returns the secrets that this process holds when it runs commands under p.
func SecretsUnder(p policy.Policy) []string {
	environ := os.Environ()
	for name, value := range p.Env {
		environ = append(environ, name+"="+value)
	}
	secrets := append(SecretsOf(environ), os.Getenv(p.Evaluator.KeyEnv))
	for _, credential := range p.Net.Credentials {
		secrets = append(secrets, os.Getenv(credential.Variable))
	}
	return secrets
}

func hasSuffix(s string, suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(s, suffix) })
}

// namesAPlace reports whether a name is for where a secret is kept, and not for the secret.
func namesAPlace(name string) bool {
	at := strings.LastIndexAny(name, "_-")
	return at >= 0 && slices.Contains([]string{"sock", "file", "path", "dir", "stdin"}, strings.ToLower(name[at+1:]))
}

// secretName takes a name in lower case.
func secretName(name string) bool {
	for _, part := range []string{
		"secret", "token", "passw", "passphrase", "apikey", "api_key", "api-key", "access_key", "access-key",
		"credential", "private", "cookie", "authoriz",
	} {
		if strings.Contains(name, part) {
			return true
		}
	}
	if strings.HasSuffix(name, "pass") {
		return !hasSuffix(name, "bypass", "compass", "askpass")
	}
	return strings.Count(name, "auth") > strings.Count(name, "author") ||
		hasSuffix(name, "_pwd", "_pw", "_pat", "_key", "-key", "accountkey", "accesskey", "-passin", "-passout")
}

func (rd Redactor) secretKey(key string) bool {
	return secretName(strings.ToLower(key)) ||
		slices.ContainsFunc(rd.keys, func(re *regexp.Regexp) bool { return re.MatchString(strings.TrimLeft(key, "-")) })
}

// secretFlag reports whether word is an option, such as --password, whose value is the next word.
func (rd Redactor) secretFlag(word string) bool {
	isFlag := strings.HasPrefix(word, "-") && wordEnd(word, 0) == len(word)
	return isFlag && rd.secretKey(word) && !strings.HasPrefix(word, "--no-") && !namesAPlace(word)
}

// Text replaces the secrets in s, which may be a command or any other text. All are found before
// any is replaced, so overlapping ones leave no piece behind.
func (rd Redactor) Text(s string) string {
	var spans []span
	if !rd.harmless.has(s) {
		if spans = rd.appendRecognised(nil, s, 0); len(spans) == 0 {
			rd.harmless.add(s)
		}
	}
	for _, known := range rd.known {
		spans = known.appendMatches(spans, s)
	}
	if len(spans) == 0 {
		return s
	}
	slices.SortFunc(spans, func(a, b span) int { return a.start - b.start })
	var out strings.Builder
	done := 0
	for _, sp := range spans {
		if sp.start >= done {
			out.WriteString(s[done:sp.start])
			out.WriteString(redacted)
		}
		done = max(done, sp.end)
	}
	out.WriteString(s[done:])
	return out.String()
}

// appendRecognised finds the secrets that show by their shape, or by the words before them. depth counts the commands
// that s is quoted in.
func (rd Redactor) appendRecognised(spans []span, s string, depth int) []span {
	worthParsing := false
	var before precedingWords
	for i := 0; i < len(s); {
		start, end := i, wordEnd(s, i)
		if end == start {
			i++
			continue
		}
		word := s[start:end]
		i = end
		if length := tokenLength(word); length > 0 {
			spans = append(spans, span{start, start + length})
		}
		found := rd.secretAfter(word, s, end)
		if found.isEmpty() {
			found = before.secretAfter(word, s, end)
		}
		if !found.isEmpty() {
			spans = append(spans, found)
			i = found.end
		}
		before.add(word)
		worthParsing = worthParsing || !found.isEmpty() || rd.leadsToSecret(word, s[end:])
	}
	if worthParsing {
		spans = rd.appendInCommand(spans, s, depth)
	}
	return appendPrivateKeys(spans, s)
}

// leadsToSecret reports whether a command with this word, followed by rest, may hold a secret that only parsing finds.
func (rd Redactor) leadsToSecret(word, rest string) bool {
	if _, ok := secretOptionsOf(word); ok {
		return true
	}
	isAssigned := strings.HasPrefix(rest, "=") || strings.HasPrefix(rest, "+=")
	return isSettingVerb(word) || word == "--user" || word == "-u" || (isAssigned || word[0] == '-') && rd.secretKey(word)
}

// secretAfter returns the secret that word introduces, if any. The word ends at s[i].
func (rd Redactor) secretAfter(word, s string, i int) span {
	if strings.HasPrefix(s[i:], "://") {
		return urlCredentials(s, i+len("://"))
	}
	if strings.HasPrefix(s[i:], "/") {
		return webhookSecret(word, s, i)
	}
	sep := skip(s, skip(s, i, `\"']`), blanks) // past the end of "key" or ['key']
	if sep == len(s) {
		return span{}
	}
	switch c := s[sep]; {
	case c == '=' && (rd.secretKey(word) || secretParameter(word, s[:i-len(word)])):
		if sep > i { // key = value, whereas in `KEY= cmd` the value is empty
			return valueAt(s, skip(s, sep+1, blanks+"=>"))
		}
		return valueAt(s, sep+1)
	case c == ':' && !strings.HasPrefix(s[sep:], "::"):
		// Only the last part counts: db.password is a key, auth.go a file.
		// And PASS: is how test runners begin a line.
		if word == "PASS" || !rd.secretKey(word[strings.LastIndexByte(word, '.')+1:]) {
			return span{}
		}
		start := skip(s, sep+1, blanks)
		if hasSuffix(strings.ToLower(word), "authorization", "cookie") && start < len(s) && wordEnd(s, start) > start {
			return headerValueAt(s, start)
		}
		return valueAt(s, start)
	case c == '-' || sep == i || skip(s, i, blanks) != sep:
		return span{}
	case word == "-u" || word == "--user":
		// Only with a colon is it name:password, and 1000:1000 is a user and a group.
		v := valueAt(s, sep)
		if _, password, _ := strings.Cut(s[v.start:v.end], ":"); strings.Trim(password, "0123456789$") != "" {
			return span{v.end - len(password), v.end}
		}
	case word == "Bearer", rd.secretFlag(word):
		return valueAt(s, sep)
	}
	return span{}
}

// secretParameter reports whether name, though it is too common to be a secret's elsewhere, is one after the text before
// it: in the query of a URL, or in a database's connection string.
func secretParameter(name, before string) bool {
	switch strings.ToLower(name) {
	case "key", "sig", "signature", "x-amz-signature", "x-goog-signature", "jwt":
		return hasSuffix(before, "?", "&")
	case "pwd", "pw":
		return hasSuffix(before, "?", "&", ";")
	}
	return false
}

// valueAt returns the value that starts at s[i], without its quotes. It leaves out command
// substitutions, which are code that ran and belong in the log.
func valueAt(s string, i int) span {
	if strings.HasPrefix(s[i:], `\"`) { // JSON inside a quoted string
		return span{i + 2, until(s, i+2, "\\\"\n")}
	}
	if i == len(s) || strings.HasPrefix(s[i:], "$(") {
		return span{}
	}
	if strings.HasPrefix(s[i:], "$'") || strings.HasPrefix(s[i:], `$"`) {
		i++
	}
	if s[i] != '"' && s[i] != '\'' {
		return span{i, until(s, i, valueStops)}
	}
	if next := skip(s, i, `"'`); skip(s, next, " \t\n;|") > next { // a string ends, as in grep "token=" file
		return span{}
	}
	v := span{i + 1, closingQuote(s, i)}
	if code := strings.Index(s[v.start:v.end], "$("); code >= 0 && s[i] == '"' {
		v.end = v.start + code
	}
	return v
}

// headerValueAt returns a value such as `Bearer abc` or `a=1; b=2`, which has blanks in it.
func headerValueAt(s string, i int) span {
	v := span{i, until(s, i, "\r\n\"'`(")}
	if strings.HasPrefix(s[v.end-1:], "$(") {
		v.end--
	}
	return v
}

// urlCredentials returns the password of the authority at s[i], or the user where that stands
// alone, as tokens do.
func urlCredentials(s string, i int) span {
	authority := s[i:until(s, i, " \t\r\n\"'`/<>")]
	at := strings.LastIndexByte(authority, '@')
	if at < 0 {
		return span{}
	}
	if colon := strings.IndexByte(authority[:at], ':'); colon >= 0 && colon < at-1 {
		return span{i + colon + 1, i + at}
	}
	if strings.HasSuffix(s[:i], "ssh://") {
		return span{}
	}
	return span{i, i + at}
}

// appendPrivateKeys finds the bodies of PEM private keys.
func appendPrivateKeys(spans []span, s string) []span {
	const marker = "PRIVATE KEY-----"
	for from := 0; ; {
		i := strings.Index(s[from:], marker)
		if i < 0 {
			return spans
		}
		opens := strings.Contains(s[max(from, from+i-24):from+i], "BEGIN")
		from += i + len(marker)
		if !opens {
			continue
		}
		end := from
		for end < len(s) && (wordByte(s[end]) || strings.IndexByte("+/=:,\\ \t\r\n", s[end]) >= 0) && !strings.HasPrefix(s[end:], "-----") {
			end++
		}
		if end > from {
			spans = append(spans, span{from, end})
		}
	}
}

// closingQuote returns the index of the quote that closes the one at s[i], or else of the end
// of the line.
func closingQuote(s string, i int) int {
	for j := i + 1; j < len(s); j++ {
		switch {
		case s[j] == s[i], s[j] == '\n':
			return j
		case s[j] == '\\' && s[i] == '"':
			j++
		}
	}
	return len(s)
}

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

func wordByte(c byte) bool { return isAlphanumeric(c) || c == '_' || c == '-' || c == '.' }

func wordEnd(s string, i int) int {
	for i < len(s) && wordByte(s[i]) {
		i++
	}
	return i
}

// skip returns the first index from i on whose byte is not in set.
func skip(s string, i int, set string) int {
	for i < len(s) && strings.IndexByte(set, s[i]) >= 0 {
		i++
	}
	return i
}

// until returns the first index from i on whose byte is in set, or len(s).
func until(s string, i int, set string) int {
	if j := strings.IndexAny(s[i:], set); j >= 0 {
		return i + j
	}
	return len(s)
}
