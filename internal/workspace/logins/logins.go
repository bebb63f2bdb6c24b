// Package logins takes the logins out of a tool's settings file, and leaves the rest. Start at Strip.
//
// It errs towards taking too much: a setting that is held back is an inconvenience, and a login let in is a leak.
// Comments go too, since people keep their old tokens in them.
package logins

import (
	"cmp"
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
)

// Login says where a login was. It never holds the secret.
type Login struct {
	Host string // with its port, if the file gives one; empty if the file does not say whose login it is
	Key  string // the setting, as the file names it
	// InURL means that the login was part of the setting's address, and not its whole value.
	InURL bool
}

// StandIn returns the text to write in place of a login, or "" to leave the login out.
type StandIn func(Login) string

// Strip returns the text of the settings file with this name, less its logins, and a list of those. standIn may be nil.
// The error is for a file that cannot be parsed, of which nothing is safe to show. It quotes none of the file.
func Strip(name, text string, standIn StandIn) (string, []Login, error) {
	s := &stripper{standIn: standIn}
	text = strings.TrimPrefix(fromUTF16(text), "\ufeff")
	stripped, err := s.formatOf(name)(text)
	if err != nil || strings.ContainsRune(text, 0) {
		return "", nil, errors.New("it is not well formed")
	}
	return stripped, s.found, nil
}

// Holds reports whether a settings file has a login in it, in a setting or in a line that is commented out.
func Holds(name, text string) bool {
	_, found, err := Strip(name, text, nil)
	var comments []string
	for _, line := range splitLines(text) {
		if bare := strings.TrimLeft(line, "#; \t"); strings.ContainsAny(line[:len(line)-len(bare)], "#;") && strings.Contains(bare, "=") {
			comments = append(comments, bare)
		}
	}
	_, commented, _ := Strip("", joinLines(comments), nil)
	return err != nil || len(found)+len(commented) > 0
}

// StripVariable returns the value of an environment variable less its logins. It is empty if the value is one.
func StripVariable(name, value string) (string, []Login) {
	s := &stripper{}
	value, _ = s.setting(name, value, "")
	return value, s.found
}

// stripper is one pass over one file.
type stripper struct {
	standIn StandIn
	found   []Login
}

// formatOf picks the parser by the file's name. Most files that have no telling extension are lines of key=value.
func (s *stripper) formatOf(name string) func(string) (string, error) {
	base, extension := strings.ToLower(filepath.Base(name)), strings.ToLower(filepath.Ext(name))
	parent := filepath.Base(filepath.Dir(name))
	switch {
	case base == "config" && parent == ".bundle":
		return s.bundlerConfig
	case extension == ".toml", base == "config" && strings.Contains(parent, "cargo"):
		return s.toml
	case extension == ".yml", extension == ".yaml", strings.HasSuffix(base, "gemrc"),
		strings.HasSuffix(base, "condarc"), base == ".mambarc":
		return s.yaml
	case extension == ".json":
		return s.json
	case extension == ".xml", base == "nuget.config":
		return s.xml
	case extension == ".properties":
		return s.properties
	case slices.Contains([]string{".gradle", ".kts", ".sh"}, extension), strings.HasSuffix(base, "direnvrc"),
		base == "env" && strings.Contains(parent, "cargo"):
		return s.script
	case base == ".netrc":
		return s.netrc
	case base == ".yarnrc":
		return s.yarnrc
	}
	return s.ini
}

// withhold notes a login, and returns its stand-in.
func (s *stripper) withhold(login Login) string {
	if scheme, rest, isURL := strings.Cut(login.Key, "://"); isURL { // a key can be an address with a login of its own
		login.Key = scheme + "://" + rest[userEnd(rest)+1:]
	}
	if !slices.Contains(s.found, login) {
		s.found = append(s.found, login)
	}
	if s.standIn == nil {
		return ""
	}
	return s.standIn(login)
}

// setting returns the value to write for a key, and whether to write the setting at all. host is whose login it would be.
func (s *stripper) setting(key, value, host string) (string, bool) {
	bare := strings.Trim(strings.TrimSpace(value), `"'`)
	if isSwitch(bare) {
		return value, true
	}
	if isLoginKey(key) || looksRandom(bare) {
		standIn := s.withhold(Login{Host: cmp.Or(hostOf(key), host), Key: key})
		return standIn, standIn != ""
	}
	return s.words(key, value), true
}

// isSwitch tells settings such as always-auth=true from logins.
func isSwitch(value string) bool {
	return slices.Contains([]string{"", "true", "false", "yes", "no", "on", "off", "0", "1"}, strings.ToLower(value))
}

// isLoginKey judges the name of a setting. An address in it does not count, as in //auth.example.com/:always-auth.
func isLoginKey(key string) bool {
	if i := strings.LastIndexByte(key, ':'); i >= 0 && i < len(key)-1 && (strings.Contains(key, "//") || key[0] == '@') {
		if key = key[i+1:]; strings.Contains(key, "/") {
			return false
		}
	}
	lower := strings.NewReplacer("author", "", "credential-provider", "", "keyring", "").Replace(strings.ToLower(key))
	for _, part := range []string{
		"token", "passw", "passphrase", "passcode", "secret", "credential", "auth", "apikey", "accesskey",
		"privatekey", "header", "cookie", "bearer", "username",
	} {
		if strings.Contains(lower, part) {
			return true
		}
	}
	return strings.Contains(strings.ToLower(key), "authorization") || slices.ContainsFunc(wordsOf(key), func(word string) bool {
		return slices.Contains([]string{"key", "keys", "pass", "pwd", "pw", "pat", "otp", "jwt", "dsn", "creds", "login"}, word)
	})
}

// wordsOf splits a name in any of the usual styles: signing.keyId gives signing, key and id.
func wordsOf(name string) []string {
	var spaced strings.Builder
	previous := ' '
	for _, c := range name {
		if unicode.IsUpper(c) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(c))
		previous = c
	}
	return strings.FieldsFunc(spaced.String(), func(c rune) bool { return !unicode.IsLetter(c) })
}

// looksRandom recognises a token under a name that does not give it away: a long run of letters and digits, mixed.
func looksRandom(value string) bool {
	const shortest = 20
	if strings.ContainsAny(value, " \t\n:") || strings.HasPrefix(value, "/") || strings.HasPrefix(value, "~") {
		return false
	}
	runs := strings.FieldsFunc(value, func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) })
	return slices.ContainsFunc(runs, func(run string) bool {
		return len(run) >= shortest && strings.ContainsFunc(run, unicode.IsDigit) && strings.ContainsFunc(run, unicode.IsLetter)
	})
}

// fromUTF16 decodes a file that a Windows tool has saved. Any other text is returned as it is.
func fromUTF16(text string) string {
	var order binary.ByteOrder
	switch {
	case strings.HasPrefix(text, "\xff\xfe"):
		order = binary.LittleEndian
	case strings.HasPrefix(text, "\xfe\xff"):
		order = binary.BigEndian
	default:
		return text
	}
	units := make([]uint16, len(text)/2)
	for i := range units {
		units[i] = order.Uint16([]byte(text[2*i : 2*i+2]))
	}
	return strings.NewReplacer(`"utf-16"`, `"utf-8"`, `"UTF-16"`, `"UTF-8"`).Replace(string(utf16.Decode(units)))
}
