// Package git reads and writes git's own files without running git: configs, the index, and the files that say where a
// repository is. It also knows which settings run programs and which hold logins.
//
// A sandbox may have written anything that this package reads, so every read is bounded and none blocks. Start at
// [Parse] for configs, at [Classify] for what a setting can do, and at [Discover] for repositories.
package git

import (
	"errors"
	"fmt"
	"strings"
)

// Setting is one assignment in a config.
type Setting struct {
	// Key is section.name or section.subsection.name. Only the subsection keeps its case.
	Key   string
	Value string
	// Bare marks a name with no equals sign, which git reads as true.
	Bare bool
}

// Split returns the parts of the setting's key. The subsection is empty if there is none.
func (s Setting) Split() (section, subsection, name string) {
	section, rest, _ := strings.Cut(s.Key, ".")
	if dot := strings.LastIndexByte(rest, '.'); dot >= 0 {
		return section, rest[:dot], rest[dot+1:]
	}
	return section, "", rest
}

// header is the key without its name.
func (s Setting) header() string { return s.Key[:strings.LastIndexByte(s.Key, '.')] }

// True reports whether git reads the setting as the boolean true.
func (s Setting) True() bool {
	switch strings.ToLower(s.Value) {
	case "true", "yes", "on", "1":
		return true
	}
	return s.Bare
}

// boolean reports whether the setting is spelt as a boolean, where it could also name a program.
func (s Setting) boolean() bool {
	switch strings.ToLower(s.Value) {
	case "false", "no", "off", "0", "":
		return true
	}
	return s.True()
}

// Last returns the setting of key that takes effect. It is the zero Setting if there is none.
func Last(settings []Setting, key string) (last Setting) {
	for _, setting := range settings {
		if setting.Key == key {
			last = setting
		}
	}
	return last
}

// Parse reads a config as git does. At a line that git would refuse, it returns an error and the settings before it.
func Parse(text string) ([]Setting, error) {
	items, err := scan(text)
	var settings []Setting
	for _, item := range items {
		if !item.isHeader {
			settings = append(settings, item.Setting)
		}
	}
	return settings, err
}

// item is a header or a setting, with its place in the text. A header's Key is section or section.subsection.
type item struct {
	Setting
	isHeader   bool
	start, end int
}

// scanner hands out a config's bytes, with CRLF as one newline and with newlines for ever after the end.
type scanner struct {
	text string
	at   int
}

func (s *scanner) next() byte {
	if s.at >= len(s.text) {
		return '\n'
	}
	if strings.HasPrefix(s.text[s.at:], "\r\n") {
		s.at++
	}
	s.at++
	return s.text[s.at-1]
}

func (s *scanner) skipLine() {
	for c := s.next(); c != '\n'; {
		c = s.next()
	}
}

func scan(text string) (items []item, err error) {
	s := scanner{text: text, at: len(text) - len(strings.TrimPrefix(text, "\ufeff"))}
	// Git cuts a key short at a NUL, so one could make a harmless key read as another.
	if strings.Contains(text, "\x00") {
		return nil, errors.New("it holds a NUL byte")
	}
	header := ""
	for s.at < len(text) {
		found := item{start: s.at}
		valid := false
		switch c := s.next(); {
		case isSpace(c):
			continue
		case c == '#' || c == ';':
			s.skipLine()
			continue
		case c == '[':
			header, valid = s.header()
			found.Key, found.isHeader = header, true
		case isLetter(c) && header != "":
			s.at = found.start
			found.Setting, valid = s.setting(header)
		}
		if !valid {
			return items, fmt.Errorf("git cannot read line %d", 1+strings.Count(text[:found.start], "\n"))
		}
		found.end = s.at
		items = append(items, found)
	}
	return items, nil
}

func isSpace(c byte) bool    { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }
func isLetter(c byte) bool   { return 'a' <= c|0x20 && c|0x20 <= 'z' }
func isNameByte(c byte) bool { return isLetter(c) || '0' <= c && c <= '9' || c == '-' }

// header reads from after the opening bracket.
func (s *scanner) header() (header string, valid bool) {
	var name []byte
	c := s.next()
	for ; isNameByte(c) || c == '.'; c = s.next() {
		name = append(name, c)
	}
	section := strings.ToLower(string(name))
	if section == "" || section[0] == '.' {
		return "", false
	}
	if !isSpace(c) {
		return section, c == ']'
	}
	for isSpace(c) && c != '\n' {
		c = s.next()
	}
	if c != '"' {
		return "", false
	}
	var subsection []byte
	for c = s.next(); c != '"'; c = s.next() {
		if c == '\\' {
			c = s.next()
		}
		if c == '\n' {
			return "", false
		}
		subsection = append(subsection, c)
	}
	return section + "." + string(subsection), s.next() == ']'
}

// setting reads from the start of a name to the end of its line.
func (s *scanner) setting(header string) (setting Setting, valid bool) {
	var name []byte
	c := s.next()
	for ; isNameByte(c); c = s.next() {
		name = append(name, c)
	}
	for c == ' ' || c == '\t' {
		c = s.next()
	}
	setting.Key = header + "." + strings.ToLower(string(name))
	if c != '=' {
		setting.Bare = true
		return setting, c == '\n'
	}
	setting.Value, valid = s.value()
	return setting, valid
}

// value reads a value without its quotes, escapes, outer space and comment.
func (s *scanner) value() (value string, valid bool) {
	var read []byte
	kept := 0 // the length of read without the space at its end
	quoted := false
	for c := s.next(); c != '\n'; c = s.next() {
		switch {
		case !quoted && (c == '#' || c == ';'):
			s.skipLine()
			return string(read[:kept]), true
		case !quoted && isSpace(c):
			if len(read) > 0 {
				read = append(read, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			read = append(read, c)
		default:
			escaped := s.next()
			if known := strings.IndexByte(`ntb\"`, escaped); known >= 0 {
				read = append(read, "\n\t\b\\\""[known])
			} else if escaped != '\n' {
				return "", false
			}
		}
		kept = len(read)
	}
	return string(read[:kept]), !quoted
}

// Format writes settings as git would.
func Format(settings []Setting) string {
	var text strings.Builder
	header := ""
	for _, setting := range settings {
		if setting.header() != header {
			header = setting.header()
			text.WriteString(formatHeader(header))
		}
		text.WriteString(formatLine(setting))
	}
	return text.String()
}

var escapeQuoted = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func formatHeader(header string) string {
	section, subsection, has := strings.Cut(header, ".")
	if !has {
		return "[" + section + "]\n"
	}
	return "[" + section + ` "` + escapeQuoted.Replace(subsection) + "\"]\n"
}

func formatLine(setting Setting) string {
	_, _, name := setting.Split()
	if setting.Bare {
		return "\t" + name + "\n"
	}
	value := escapeQuoted.Replace(setting.Value)
	value = strings.ReplaceAll(value, "\n", `\n`)
	value = strings.ReplaceAll(value, "\t", `\t`)
	if strings.ContainsAny(value, "#;\r") || strings.Trim(value, " ") != value {
		value = `"` + value + `"`
	}
	return "\t" + name + " = " + value + "\n"
}
