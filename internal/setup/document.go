package setup

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// table is an object or a table, as JSON and TOML decode it.
type table = map[string]any

// format is a language of configuration files. Its edits keep the rest of the text as it is.
type format interface {
	decode(text string) (table, error)
	// set and addItem make the tables and the list that the path lacks.
	set(text string, path []string, value any) (string, error)
	addItem(text string, path []string, item any) (string, error)
	// remove and removeItem are given only what exists.
	remove(text string, path []string) (string, error)
	removeItem(text string, path []string, index int) (string, error)
}

var errLayout = errors.New("its settings are written in a form that cannot be edited safely")

// document is a file that is being edited. After an edit has failed, err is set and further edits do nothing.
type document struct {
	format format
	mark   string // the byte order mark, if it has one
	text   string
	tree   table
	err    error
}

func parse(text string, toml bool) (*document, error) {
	d := &document{format: jsonFormat{}, text: strings.TrimPrefix(text, "\ufeff")}
	if toml {
		d.format = tomlFormat{}
	}
	d.mark = text[:len(text)-len(d.text)]
	d.tree, d.err = d.format.decode(d.text)
	return d, d.err
}

func (d *document) String() string { return d.mark + d.text }

// get returns the value at a path, or nil.
func (d *document) get(path ...string) any {
	var value any = d.tree
	for _, key := range path {
		parent, _ := value.(table)
		value = parent[key]
	}
	return value
}

func (d *document) list(path ...string) []any {
	list, _ := d.get(path...).([]any)
	return list
}

// indexOf returns where the list at a path has an item, or -1.
func (d *document) indexOf(path []string, item any) int {
	return slices.IndexFunc(d.list(path...), func(have any) bool { return same(have, item) })
}

func (d *document) set(path []string, value any) {
	if !same(d.get(path...), value) {
		d.change(path, value, func() (string, error) { return d.format.set(d.text, path, value) })
	}
}

func (d *document) addItem(path []string, item any) {
	if have := d.get(path...); d.err == nil && have != nil && d.list(path...) == nil {
		d.err = fmt.Errorf("its %s is not a list", strings.Join(path, "."))
	}
	if d.indexOf(path, item) < 0 {
		longer := append(slices.Clone(d.list(path...)), item)
		d.change(path, longer, func() (string, error) { return d.format.addItem(d.text, path, item) })
	}
}

func (d *document) remove(path []string) {
	if d.get(path...) != nil {
		d.change(path, nil, func() (string, error) { return d.format.remove(d.text, path) })
	}
}

func (d *document) removeItem(path []string, item any) {
	if i := d.indexOf(path, item); i >= 0 {
		shorter := slices.Delete(slices.Clone(d.list(path...)), i, i+1)
		d.change(path, shorter, func() (string, error) { return d.format.removeItem(d.text, path, i) })
	}
}

// change makes an edit. Whatever the layout was, the result must mean what the file meant, with value at path.
func (d *document) change(path []string, value any, edit func() (string, error)) {
	if d.err != nil {
		return
	}
	parent := d.tree
	for i, key := range path[:len(path)-1] {
		if parent[key] == nil {
			parent[key] = table{}
		}
		next, ok := parent[key].(table)
		if !ok {
			d.err = fmt.Errorf("its %s is not a table", strings.Join(path[:i+1], "."))
			return
		}
		parent = next
	}
	parent[path[len(path)-1]] = value
	text, err := edit()
	if err != nil {
		d.err = err
		return
	}
	tree, err := d.format.decode(text)
	if err != nil || !same(tree, d.tree) {
		d.err = errLayout
		return
	}
	d.text, d.tree = text, tree
}

// same compares values by meaning. An empty table or list counts as none, since TOML's come and go with their last line.
func same(a, b any) bool { return meaning(a) == meaning(b) }

func meaning(value any) string {
	var parts []string
	switch value := value.(type) {
	case nil:
	case string:
		return strconv.Quote(value)
	case table:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if inner := meaning(value[key]); inner != "" {
				parts = append(parts, strconv.Quote(key)+":"+inner)
			}
		}
	case []any:
		for _, item := range value {
			parts = append(parts, meaning(item))
		}
	default:
		return fmt.Sprint(value)
	}
	if len(parts) == 0 {
		return ""
	}
	return "(" + strings.Join(parts, ",") + ")"
}

// newline returns the line ending that text uses.
func newline(text string) string {
	if strings.Contains(text, "\r\n") {
		return "\r\n"
	}
	return "\n"
}

// endLine ends the last line of text, if it is open.
func endLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + newline(text)
}
