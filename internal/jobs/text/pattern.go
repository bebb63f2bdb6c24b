package text

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"strings"
)

const (
	// maxPatternBytes and maxPatternSize bound a pattern's text, and its size once every repetition is written out.
	maxPatternBytes = 16 << 10
	maxPatternSize  = 20_000
	// quickSteps is the most work that is done without a look at the context: a few hundredths of a second.
	quickSteps = 4 << 20
)

// A Pattern is a client's regular expression, in which ^ and $ match at each line. Matching takes up to the pattern's
// size times the text's length, which can be minutes, so unlike a regexp.Regexp it can be cancelled.
type Pattern struct {
	expression *regexp.Regexp
	size       int
	required   []string // texts that every match contains
	literal    bool     // the pattern is plain text, and so is always quick
}

// CompilePattern parses an RE2 expression. Its error can follow the name of an argument.
func CompilePattern(expression string) (*Pattern, error) {
	if len(expression) > maxPatternBytes {
		return nil, fmt.Errorf("is over the limit of %d KiB; use a shorter regex", maxPatternBytes>>10)
	}
	tree, err := syntax.Parse(expression, syntax.Perl&^syntax.OneLine)
	if err != nil {
		return nil, fmt.Errorf("is not an RE2 regex: %w", err)
	}
	if sizeOf(tree) > maxPatternSize {
		return nil, fmt.Errorf("is over the limit of %d parts once its repetitions are written out; use * or + in place of {N}", maxPatternSize)
	}
	tree = withoutOptionalEnds(tree)
	compiled, err := regexp.Compile(tree.String())
	if err != nil {
		return nil, fmt.Errorf("is not an RE2 regex: %w", err)
	}
	return &Pattern{expression: compiled, size: sizeOf(tree), required: requiredBy(tree), literal: isExactText(tree)}, nil
}

// withoutOptionalEnds drops what may be empty from both ends of an expression, such as the context in .{0,1000}error.
// That is often most of the cost, and has no bearing on whether a text matches.
func withoutOptionalEnds(node *syntax.Regexp) *syntax.Regexp {
	if node.Op != syntax.OpConcat {
		return node
	}
	optional := func(part *syntax.Regexp) bool {
		return part.Op == syntax.OpStar || part.Op == syntax.OpQuest || (part.Op == syntax.OpRepeat && part.Min == 0)
	}
	parts := node.Sub
	for len(parts) > 1 && optional(parts[0]) {
		parts = parts[1:]
	}
	for len(parts) > 1 && optional(parts[len(parts)-1]) {
		parts = parts[:len(parts)-1]
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return &syntax.Regexp{Op: syntax.OpConcat, Flags: node.Flags, Sub: parts}
}

// sizeOf estimates the number of instructions in the compiled expression, without compiling it.
func sizeOf(node *syntax.Regexp) int {
	size := 1
	if node.Op == syntax.OpLiteral {
		size = len(node.Rune)
	}
	for _, part := range node.Sub {
		size += sizeOf(part)
	}
	if node.Op == syntax.OpRepeat {
		size *= max(node.Min, node.Max, 1)
	}
	return size
}

// isExactText reports whether node matches one string of bytes. U+FFFD also matches any byte that is not UTF-8.
func isExactText(node *syntax.Regexp) bool {
	return node.Op == syntax.OpLiteral && node.Flags&syntax.FoldCase == 0 && !strings.ContainsRune(string(node.Rune), '\uFFFD')
}

// requiredBy returns texts that every match of node contains.
func requiredBy(node *syntax.Regexp) (texts []string) {
	if isExactText(node) {
		return []string{string(node.Rune)}
	}
	if node.Op == syntax.OpConcat || node.Op == syntax.OpCapture || node.Op == syntax.OpPlus {
		for _, part := range node.Sub {
			texts = append(texts, requiredBy(part)...)
		}
	}
	return texts
}

// Index returns a position within a match in s, or -1 if there is none. It fails only if ctx ends first.
func (p *Pattern) Index(ctx context.Context, s string) (int, error) {
	if err := ctx.Err(); err != nil {
		return -1, err
	}
	if p.literal {
		return strings.Index(s, p.required[0]), nil
	}
	for _, required := range p.required {
		if !strings.Contains(s, required) {
			return -1, nil
		}
	}
	var match []int
	if int64(p.size)*int64(len(s)) <= quickSteps {
		match = p.expression.FindStringIndex(s)
	} else {
		match = p.expression.FindReaderIndex(cancellableRunes{ctx, strings.NewReader(s)})
	}
	// A search that was cut short has seen an end of the text that is not there, so its result means nothing.
	if err := ctx.Err(); err != nil || match == nil {
		return -1, err
	}
	return match[0], nil
}

// cancellableRunes ends early when its context does. That is the only way to stop the regexp package.
type cancellableRunes struct {
	ctx   context.Context
	runes io.RuneReader
}

func (c cancellableRunes) ReadRune() (rune, int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, 0, err
	}
	return c.runes.ReadRune()
}
