package setup

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

type tomlFormat struct{}

func (tomlFormat) decode(text string) (map[string]any, error) {
	table := map[string]any{}
	err := toml.Unmarshal([]byte(text), &table)
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		err = fmt.Errorf("line %d: %w", line, err)
	}
	if err != nil {
		return nil, fmt.Errorf("it is not TOML in UTF-8: %w", err)
	}
	return table, nil
}

// statement is a header, or a key with its value.
type statement struct {
	path     []string // from the top of the file
	isHeader bool
	// start and end take in its whole lines. name is where the last part of its key begins, and valueEnd where its value ends.
	start, name, valueEnd, end int
}

func statements(text string) (all []statement) {
	var parser unstable.Parser
	var header []string
	for parser.Reset([]byte(text)); parser.NextExpression(); {
		e := parser.Expression()
		s := statement{isHeader: e.Kind != unstable.KeyValue}
		for keys := e.Key(); keys.Next(); {
			s.path = append(s.path, string(keys.Node().Data))
			s.name = int(keys.Node().Raw.Offset)
		}
		s.valueEnd = s.name
		if s.isHeader {
			header = s.path
		} else {
			s.path = slices.Concat(header, s.path)
			s.valueEnd = int(e.Raw.Offset + e.Raw.Length)
		}
		s.start = strings.LastIndexByte(text[:s.name], '\n') + 1
		s.end = len(text)
		if rest := strings.IndexByte(text[s.valueEnd:], '\n'); rest >= 0 {
			s.end = s.valueEnd + rest + 1
		}
		all = append(all, s)
	}
	return all
}

func (s statement) isUnder(path []string) bool {
	return len(s.path) >= len(path) && slices.Equal(s.path[:len(path)], path)
}

func (tomlFormat) set(text string, path []string, value any) (string, error) {
	parent := path[:len(path)-1]
	line := assignment(path[len(path)-1], value)
	all := statements(text)
	for _, s := range all {
		if !s.isHeader && slices.Equal(s.path, path) {
			return text[:s.name] + line + text[s.valueEnd:], nil
		}
	}
	for _, s := range slices.Backward(all) {
		lead := ""
		switch {
		case !s.isHeader && slices.Equal(s.path[:len(s.path)-1], parent):
			lead = text[s.start:s.name] // its neighbour's indentation, and the start of a dotted key
		case s.isHeader && slices.Equal(s.path, parent):
		default:
			continue
		}
		return endLine(text[:s.end]) + lead + line + newline(text) + text[s.end:], nil
	}
	return addSection(text, "["+dotted(parent)+"]", line), nil
}

// addItem adds to an array of tables.
func (tomlFormat) addItem(text string, path []string, item any) (string, error) {
	return addSection(text, "[["+dotted(path)+"]]", assignments(item.(table))...), nil
}

func addSection(text, header string, lines ...string) string {
	nl := newline(text)
	if text = endLine(text); text != "" {
		text += nl
	}
	return text + header + nl + strings.Join(lines, nl) + nl
}

func (tomlFormat) remove(text string, path []string) (string, error) {
	return cutStatements(text, slices.DeleteFunc(statements(text), func(s statement) bool { return !s.isUnder(path) })), nil
}

func (tomlFormat) removeItem(text string, path []string, index int) (string, error) {
	var unwanted []statement
	current := -1
	for _, s := range statements(text) {
		if s.isHeader && slices.Equal(s.path, path) {
			current++
		}
		if current == index && s.isUnder(path) {
			unwanted = append(unwanted, s)
		}
	}
	return cutStatements(text, unwanted), nil
}

// cutStatements also takes the empty line that addSection put before a header.
func cutStatements(text string, unwanted []statement) string {
	nl := newline(text)
	for _, s := range slices.Backward(unwanted) {
		head := text[:s.start]
		if s.isHeader && strings.HasSuffix(head, nl+nl) {
			head = strings.TrimSuffix(head, nl)
		}
		text = head + text[s.end:]
	}
	return text
}

func dotted(path []string) string {
	const bare = "abcdefghijklmnopqrstuvwxyz0123456789_-"
	parts := slices.Clone(path)
	for i, part := range parts {
		if part == "" || strings.Trim(strings.ToLower(part), bare) != "" {
			parts[i] = literal(part)
		}
	}
	return strings.Join(parts, ".")
}

func assignment(key string, value any) string { return dotted([]string{key}) + " = " + inline(value) }

func assignments(t table) (lines []string) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		lines = append(lines, assignment(key, t[key]))
	}
	return lines
}

func inline(value any) string {
	switch value := value.(type) {
	case table:
		return "{ " + strings.Join(assignments(value), ", ") + " }"
	case []any:
		var items []string
		for _, item := range value {
			items = append(items, inline(item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	return literal(value)
}
