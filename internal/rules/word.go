package rules

import (
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	// unknown stands for an expansion whose value the text does not give. It is
	// itself shell, so it stays unknown when a payload is parsed again.
	unknown = "${_}"
	// unknownHome is a home directory that no real path lies under.
	unknownHome = "/~"
	// maxBraces bounds the groups in one word, and so the depth of recursion.
	maxBraces = 64
)

// word is one argument with its quoting removed.
type word struct {
	text string
	open bool // holds a variable or substitution
	glob bool // holds an unquoted wildcard
	// maySplit is set if it holds a value that the text does not give, and that could become several words.
	maySplit bool
}

// expand returns the arguments that w becomes after brace expansion.
func (s *script) expand(w *syntax.Word, dir string) []word {
	braces := 0
	for _, part := range w.Parts {
		if lit, ok := part.(*syntax.Lit); ok {
			braces += strings.Count(lit.Value, "{")
		}
	}
	if braces == 0 {
		return []word{s.join(w.Parts, dir)}
	}
	if braces > maxBraces {
		s.overflow("a word has more than %d brace groups", maxBraces)
		return nil
	}
	split := syntax.Word{Parts: slices.Clone(w.Parts)}
	syntax.SplitBraces(&split)
	// The shell drops the empty word that {,x} makes.
	return slices.DeleteFunc(s.alternatives(nil, split.Parts, dir), func(w word) bool { return w.text == "" })
}

func (s *script) alternatives(out []word, parts []syntax.WordPart, dir string) []word {
	for i, part := range parts {
		if brace, ok := part.(*syntax.BraceExp); ok && !brace.Sequence {
			for _, elem := range brace.Elems {
				if !s.spend(16 * (len(parts) + len(elem.Parts))) {
					break
				}
				out = s.alternatives(out, slices.Concat(parts[:i], elem.Parts, parts[i+1:]), dir)
			}
			return out
		}
	}
	return append(out, s.join(parts, dir))
}

// join removes the quoting from parts, and fills in ~ and the variables that are known.
func (s *script) join(parts []syntax.WordPart, dir string) word {
	var w word
	var text, bare strings.Builder // bare has only what no quote or escape covers
	var add func(part syntax.WordPart, quoted bool)
	add = func(part syntax.WordPart, quoted bool) {
		if s.work > maxWork {
			return
		}
		before := text.Len()
		switch part := part.(type) {
		case *syntax.Lit:
			value := part.Value
			if !quoted && text.Len() == 0 && strings.HasPrefix(value, "~") {
				value = value[1:]
				if value == "" || value[0] == '/' {
					text.WriteString(s.home)
				} else {
					text.WriteString(unknownHome)
				}
			}
			s.unescape(&text, &bare, value, quoted)
		case *syntax.SglQuoted:
			if part.Dollar {
				text.WriteString(decodeEscapes(part.Value, &w))
			} else {
				text.WriteString(part.Value)
			}
		case *syntax.DblQuoted:
			for _, inner := range part.Parts {
				add(inner, true)
			}
			return
		case *syntax.BraceExp, *syntax.ExtGlob:
			text.WriteByte('*')
			w.glob = true
		default:
			w.open = true
			value, certain := s.valueOf(part, dir)
			text.WriteString(value)
			staysWhole := certain || quoted && isOneWordInQuotes(part) && value == unknown
			w.maySplit = w.maySplit || !staysWhole
		}
		// The directory counts too, as each word may be resolved against it.
		s.spend(text.Len() - before + len(dir))
	}
	for _, part := range parts {
		add(part, false)
	}
	w.text = text.String()
	_, afterBracket, _ := strings.Cut(bare.String(), "[")
	w.glob = w.glob || strings.ContainsAny(bare.String(), "*?") || strings.Contains(afterBracket, "]")
	return w
}

func (s *script) unescape(text, bare *strings.Builder, value string, quoted bool) {
	for i := 0; i < len(value); i++ {
		switch {
		case value[i] != '\\':
			if !quoted {
				bare.WriteByte(value[i])
			}
		case i+1 == len(value):
			s.fail("it ends in a backslash that escapes nothing")
		case !quoted || strings.IndexByte("$`\"\\", value[i+1]) >= 0:
			i++
		}
		text.WriteByte(value[i])
	}
}

// decodeEscapes reads the inside of $'...'. Go's escapes are a subset of the
// shell's; any other makes the rest of the word unknown.
func decodeEscapes(value string, w *word) string {
	var out strings.Builder
	for value != "" {
		r, _, rest, err := strconv.UnquoteChar(value, '\'')
		if err != nil || r == 0 {
			w.open = true
			return out.String() + unknown
		}
		out.WriteRune(r)
		value = rest
	}
	return out.String()
}

// variable returns the name in a plain $NAME or ${NAME}, and "" for the rest.
func variable(part syntax.WordPart) string {
	p, ok := part.(*syntax.ParamExp)
	if !ok || p.Param == nil || p.Excl || p.Length || p.Index != nil || p.Slice != nil || p.Repl != nil || p.Exp != nil {
		return ""
	}
	return p.Param.Value
}

func texts(words []word) []string {
	out := make([]string, len(words))
	for i, w := range words {
		out[i] = w.text
	}
	return out
}

// expands reports whether the shell decides the value of any of words.
func expands(words []word) bool {
	return slices.ContainsFunc(words, func(w word) bool { return w.open || w.glob })
}
