package audit

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// This file splits shell text into the words that programs would get, and remembers where each byte came from.

const (
	// maxParsed bounds the parser's recursion. Longer text is split by splitLoosely.
	maxParsed = 64 << 10
	// expansion stands in a word for a variable or a substitution. Those are code, and stay in the log.
	expansion = '\x00'
)

// shellWord is an argument without its quotes.
type shellWord struct {
	text   string
	source []span // where each byte of text stands in the shell text; empty for an expansion
	quoted bool   // it starts with a quote
}

// appendSource adds the places in the shell text of a part of the word.
func (w shellWord) appendSource(spans []span, part span) []span {
	first := len(spans)
	for _, place := range w.source[part.start:part.end] {
		switch last := len(spans) - 1; {
		case place.isEmpty():
		case last >= first && spans[last].end == place.start:
			spans[last].end = place.end
		default:
			spans = append(spans, place)
		}
	}
	return spans
}

type wordBuilder struct {
	text   []byte
	source []span
	quoted bool
}

func (b *wordBuilder) add(c byte, place span) {
	b.text = append(b.text, c)
	b.source = append(b.source, place)
}

// addText adds a piece of the shell text. A backslash there is dropped if escapes accepts the byte after it.
func (b *wordBuilder) addText(text string, piece span, escapes func(byte) bool) {
	end := min(piece.end, len(text))
	for i := piece.start; i < end; i++ {
		start := i
		if text[i] == '\\' && i+1 < end && escapes(text[i+1]) {
			i++
		}
		if isContinuation := i > start && text[i] == '\n'; !isContinuation {
			b.add(text[i], span{start, i + 1})
		}
	}
}

func escapesAnything(byte) bool         { return true }
func escapesNothing(byte) bool          { return false }
func escapesInDoubleQuotes(c byte) bool { return strings.IndexByte("$`\"\\\n", c) >= 0 }
func escapesInDollarQuotes(c byte) bool { return c == '\'' || c == '\\' }

func placeOf(node syntax.Node) span { return span{int(node.Pos().Offset()), int(node.End().Offset())} }

func (b *wordBuilder) addParts(text string, parts []syntax.WordPart, escapes func(byte) bool) {
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			b.addText(text, placeOf(part), escapes)
		case *syntax.SglQuoted:
			b.quoted = b.quoted || len(b.text) == 0
			place := placeOf(part)
			if part.Dollar {
				b.addText(text, span{place.start + len("$'"), place.end - 1}, escapesInDollarQuotes)
			} else {
				b.addText(text, span{place.start + 1, place.end - 1}, escapesNothing)
			}
		case *syntax.DblQuoted:
			b.quoted = b.quoted || len(b.text) == 0
			b.addParts(text, part.Parts, escapesInDoubleQuotes)
		default:
			b.add(expansion, span{})
		}
	}
}

func (b *wordBuilder) word() shellWord { return shellWord{string(b.text), b.source, b.quoted} }

func parsedWord(text string, w *syntax.Word) shellWord {
	var b wordBuilder
	b.addParts(text, w.Parts, escapesAnything)
	return b.word()
}

// assignmentWord returns NAME=value as one word, as `env` would get it.
func assignmentWord(text string, assign *syntax.Assign) shellWord {
	var b wordBuilder
	if assign.Name != nil {
		b.addText(text, placeOf(assign.Name), escapesNothing)
		b.add('=', span{})
	}
	if assign.Value != nil {
		b.addParts(text, assign.Value.Parts, escapesAnything)
	}
	return b.word()
}

// eachCall passes fn the words of each simple command in text. An assignment, and the text of a here-document, each come
// as a command of one word.
func eachCall(text string, fn func(words []shellWord)) {
	if len(text) > maxParsed {
		splitLoosely(text, fn)
		return
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		splitLoosely(text, fn)
		return
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CallExpr:
			words := make([]shellWord, len(node.Args))
			for i, arg := range node.Args {
				words[i] = parsedWord(text, arg)
			}
			fn(words)
		case *syntax.Assign:
			fn([]shellWord{assignmentWord(text, node)})
		case *syntax.Redirect:
			if node.Op == syntax.WordHdoc {
				fn([]shellWord{parsedWord(text, node.Word)})
			} else if node.Hdoc != nil {
				body := wordBuilder{quoted: true}
				body.addParts(text, node.Hdoc.Parts, escapesNothing)
				fn([]shellWord{body.word()})
			}
		}
		return true
	})
}

// splitLoosely is eachCall for text that the parser refuses, such as a mistyped command, which holds its secrets all the
// same. It knows only quotes and separators.
func splitLoosely(text string, fn func(words []shellWord)) {
	const separators = "\r\n;&|()`"
	var words []shellWord
	for i := 0; i < len(text); {
		switch {
		case strings.IndexByte(blanks, text[i]) >= 0:
			i++
		case strings.IndexByte(separators, text[i]) >= 0:
			fn(words)
			words = nil
			i++
		default:
			var b wordBuilder
			i = b.addLoosely(text, i, blanks+separators)
			words = append(words, b.word())
		}
	}
	fn(words)
}

// addLoosely adds the word that starts at text[i], and returns where it ends.
func (b *wordBuilder) addLoosely(text string, i int, stops string) int {
	for i < len(text) && strings.IndexByte(stops, text[i]) < 0 {
		switch rest := text[i:]; {
		case rest[0] == '"' || rest[0] == '\'':
			b.quoted = b.quoted || len(b.text) == 0
			end := closingQuote(text, i)
			b.addText(text, span{i + 1, end}, escapesNothing)
			i = end
			if end < len(text) && text[end] == rest[0] {
				i++
			}
		case strings.HasPrefix(rest, "$'"), strings.HasPrefix(rest, "$("):
			i++
		case rest[0] == '\\':
			b.addText(text, span{i, i + 2}, escapesAnything)
			i += 2
		default:
			b.add(rest[0], span{i, i + 1})
			i++
		}
	}
	return i
}
