package audit

import "strings"

// precedingWords is what a scan remembers for the formats in which only a blank follows a secret's label: netrc and SQL.
// The word "password" alone is too common for that.
type precedingWords struct {
	last, beforeLast string
	sawMachine       bool
}

func (p *precedingWords) add(word string) {
	p.beforeLast, p.last = p.last, word
	p.sawMachine = p.sawMachine || isNetrcWord(word, "machine")
}

// isNetrcWord allows for the text of a printf, in which the n of \n joins the word after it.
func isNetrcWord(word, keyword string) bool { return strings.TrimPrefix(word, "n") == keyword }

// secretAfter returns the secret that word introduces, if any. The word ends at s[i].
func (p *precedingWords) secretAfter(word, s string, i int) span {
	start := skip(s, i, blanks)
	if start == i || start == len(s) {
		return span{}
	}
	isSQL := word == "PASSWORD" ||
		strings.EqualFold(word, "password") && strings.EqualFold(p.last, "with") ||
		strings.EqualFold(word, "by") && strings.EqualFold(p.last, "identified")
	if isSQL && s[start] == '\'' {
		return valueAt(s, start)
	}
	if !isNetrcWord(word, "password") || strings.HasPrefix(s[start:], "$(") {
		return span{}
	}
	value := span{start, until(s, start, " \t\r\n\"'")}
	if value.isEmpty() {
		value = valueAt(s, start)
	}
	// As in: echo "password x" >>~/.netrc
	const near = 64
	goesToNetrc := !value.isEmpty() && strings.Contains(s[value.end:min(len(s), value.end+near)], "netrc")
	if p.sawMachine || isNetrcWord(p.beforeLast, "login") || goesToNetrc {
		return value
	}
	return span{}
}
