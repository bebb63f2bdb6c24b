package setup

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// jsonFormat is JSON as editors take it, with comments and trailing commas.
type jsonFormat struct{}

// parseJSON returns the text that it parsed, which has an object added if there was nothing but comments.
func parseJSON(text string) (hujson.Value, string, error) {
	if strings.Count(text, "[")+strings.Count(text, "{") > mostBrackets {
		return hujson.Value{}, "", errors.New("it is too intricate to edit")
	}
	root, err := hujson.Parse([]byte(text + "\n")) // a comment must end its line
	if err == nil {
		return root, text, nil
	}
	filled := endLine(text) + "{}" + newline(text)
	if root, failed := hujson.Parse([]byte(filled)); failed == nil {
		return root, filled, nil
	}
	return root, "", fmt.Errorf("it is not JSON in UTF-8: %.200s", strings.TrimPrefix(err.Error(), "hujson: "))
}

// mostBrackets keeps the parser, which recurses with no limit of its own, within its stack.
const mostBrackets = 500_000

func (jsonFormat) decode(text string) (table map[string]any, err error) {
	root, _, err := parseJSON(text)
	if err != nil {
		return nil, err
	}
	root.Standardize()
	decoder := json.NewDecoder(strings.NewReader(root.String()))
	if decoder.UseNumber(); decoder.Decode(&table) != nil || table == nil {
		return nil, errors.New("it is not a JSON object")
	}
	return table, nil
}

func (jsonFormat) set(text string, path []string, value any) (string, error) {
	return setJSON(text, path, literal(value))
}

func (jsonFormat) addItem(text string, path []string, item any) (string, error) {
	list := findJSON(text, path)
	if list == nil || list.Value.Kind() != '[' || len(spans(*list)) == 0 {
		return setJSON(text, path, literal([]any{item}))
	}
	return addMember(text, *list, literal(item), ""), nil
}

func (jsonFormat) remove(text string, path []string) (string, error) {
	parent := findJSON(text, path[:len(path)-1])
	unwanted := member(*parent, path[len(path)-1])
	i := slices.IndexFunc(spans(*parent), func(s span) bool { return s.value.StartOffset == unwanted.StartOffset })
	return cutMember(text, *parent, i), nil
}

func (jsonFormat) removeItem(text string, path []string, index int) (string, error) {
	return cutMember(text, *findJSON(text, path), index), nil
}

// findJSON returns the value at a path in a text that is known to parse, or nil.
func findJSON(text string, path []string) *hujson.Value {
	root, _, _ := parseJSON(text)
	value := &root
	for _, key := range path {
		if value == nil || value.Value.Kind() != '{' {
			return nil
		}
		value = member(*value, key)
	}
	return value
}

// span is a member of an object, from its name on, or an item of a list.
type span struct {
	start int
	value hujson.Value
}

func spans(container hujson.Value) (all []span) {
	switch container := container.Value.(type) {
	case *hujson.Object:
		for _, m := range container.Members {
			all = append(all, span{m.Name.StartOffset, m.Value})
		}
	case *hujson.Array:
		for _, item := range container.Elements {
			all = append(all, span{item.StartOffset, item})
		}
	}
	return all
}

// cutMember undoes addMember: a member goes with one comma and its own line, and comments around it stay.
func cutMember(text string, container hujson.Value, i int) string {
	members := spans(container)
	commaAfter := func(s span) int { return s.value.EndOffset + len(s.value.AfterExtra) }
	unwanted := members[i]
	head, tail := text[:unwanted.start], text[unwanted.value.EndOffset:]
	if i < len(members)-1 || unwanted.value.AfterExtra != nil {
		tail = string(unwanted.value.AfterExtra) + text[commaAfter(unwanted)+1:]
	} else if i > 0 {
		comma := commaAfter(members[i-1])
		head = head[:comma] + head[comma+1:]
	}
	head = strings.TrimRight(head, " \t")
	if strings.HasSuffix(head, "\n") && strings.HasPrefix(strings.TrimLeft(tail, " \t\r"), "\n") {
		head = strings.TrimSuffix(strings.TrimSuffix(head, "\n"), "\r")
	}
	const space = " \t\r\n"
	if len(members) == 1 && len(strings.TrimRight(head, space)) == container.StartOffset+1 {
		return strings.TrimRight(head, space) + strings.TrimLeft(tail, space)
	}
	return head + tail
}

// setJSON takes one step down the path at a time, and makes each object that it lacks.
func setJSON(text string, path []string, value string) (string, error) {
	for depth := 1; depth <= len(path); depth++ {
		parent, parsed, err := parseJSON(text)
		if err != nil {
			return "", err
		}
		text = parsed
		unit := cmp.Or(memberIndent(text, parent), "  ")
		for _, key := range path[:depth-1] {
			parent = *member(parent, key)
		}
		next := "{}"
		if depth == len(path) {
			next = value
		}
		if found := member(parent, path[depth-1]); found == nil {
			text = addMember(text, parent, literal(path[depth-1])+": "+next, unit)
		} else if depth == len(path) || found.Value.Kind() != '{' {
			text = text[:found.StartOffset] + next + text[found.EndOffset:]
		}
	}
	return text, nil
}

// member returns the last value with the name, which is the one that clients use.
func member(object hujson.Value, name string) *hujson.Value {
	for _, m := range slices.Backward(object.Value.(*hujson.Object).Members) {
		if m.Name.Value.(hujson.Literal).String() == name {
			return &m.Value
		}
	}
	return nil
}

// indentAt returns the white space that begins the line which holds offset.
func indentAt(text string, offset int) string {
	line := text[strings.LastIndexByte(text[:offset], '\n')+1 : offset]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

func memberIndent(text string, object hujson.Value) string {
	if members := spans(object); len(members) > 0 {
		return indentAt(text, members[len(members)-1].start)
	}
	return ""
}

// addMember puts a member or an item last, after any comment, and lays it out as its neighbours are.
func addMember(text string, object hujson.Value, added, unit string) string {
	members, brace := spans(object), object.EndOffset-1
	head := strings.TrimRight(text[:brace], " \t\r\n")
	tail := text[len(head):]
	if lineEnd := strings.IndexAny(text[len(head):brace], "\r\n"); lineEnd >= 0 { // spaces that end a line stay on it
		head, tail = text[:len(head)+lineEnd], tail[lineEnd:]
	}
	outer := indentAt(text, object.StartOffset)
	if len(members) == 0 {
		if !strings.Contains(text[len(head):brace], "\n") {
			tail = newline(text) + outer + text[brace:]
		}
		return head + newline(text) + outer + unit + added + tail
	}
	lead := " "
	if strings.Contains(text[object.StartOffset:brace], "\n") {
		lead = newline(text) + memberIndent(text, object)
	}
	last := members[len(members)-1].value
	if last.AfterExtra != nil { // which is how the parser tells of a trailing comma
		return head + lead + added + "," + tail
	}
	return head[:last.EndOffset] + "," + head[last.EndOffset:] + lead + added + tail
}

// literal writes a value on one line. For all but a table, that is both JSON and TOML.
func literal(value any) string {
	if list, ok := value.([]any); ok {
		items := make([]string, len(list))
		for i, item := range list {
			items[i] = literal(item)
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // plain data
	return strings.TrimSpace(text.String())
}
