package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"
)

var errNoTable = errors.New("it is not a JSON object")

// tree is a table of settings, from JSON or TOML. Reading what is absent, or of another type, gives a zero value.
type tree map[string]any

func (t tree) at(path ...string) tree {
	for _, key := range path {
		t, _ = t[key].(map[string]any)
	}
	return t
}

// make is like at, and adds the tables that are absent.
func (t tree) make(path ...string) tree {
	for _, key := range path {
		if t.at(key) == nil {
			t[key] = map[string]any{}
		}
		t = t.at(key)
	}
	return t
}

func (t tree) text(key string) string {
	text, _ := t[key].(string)
	return text
}

func (t tree) list(key string) []any {
	list, _ := t[key].([]any)
	return list
}

// texts returns the text at a key, or those in the list there.
func (t tree) texts(key string) (texts []string) {
	for _, item := range append([]any{t[key]}, t.list(key)...) {
		if text, ok := item.(string); ok {
			texts = append(texts, text)
		}
	}
	return texts
}

func (t tree) number(key string) int64 {
	number, _ := t[key].(json.Number)
	value, _ := number.Float64()
	return int64(value)
}

func (t tree) keys() []string { return slices.Sorted(maps.Keys(t)) }

// keepOnly removes every other key.
func (t tree) keepOnly(keys ...string) {
	maps.DeleteFunc(t, func(key string, _ any) bool { return !slices.Contains(keys, key) })
}

// follow makes in t the changes that turned before into after, and leaves the rest of t as it is.
func (t tree) follow(before, after tree) {
	for key := range before {
		if _, remains := after[key]; !remains {
			delete(t, key)
		}
	}
	for key, value := range after {
		if after.at(key) != nil && t.at(key) != nil {
			t.at(key).follow(before.at(key), after.at(key))
		} else if _, has := t[key]; !has || !reflect.DeepEqual(value, before[key]) {
			t[key] = value
		}
	}
}

// format reads and writes the settings of one file. In JSON it keeps the order of keys, in which some clients try rules.
type format struct {
	isTOML bool
	order  map[place]int // numbers each place, from 1, as it is first met
}

// place is a key in the table that has this number. The top one has 0.
type place struct {
	table int
	key   string
}

func formatOf(name string) format {
	return format{isTOML: filepath.Ext(name) == ".toml", order: map[place]int{}}
}

// parse takes comments and trailing commas in JSON. Empty text has no settings.
func (f format) parse(text string) (tree, error) {
	data := []byte(strings.TrimPrefix(text, "\ufeff"))
	settings := map[string]any{}
	if f.isTOML || len(bytes.TrimSpace(data)) == 0 {
		return settings, toml.Unmarshal(data, &settings)
	}
	value, err := hujson.Parse(data)
	if err != nil {
		return nil, err
	}
	settings, ok := f.plain(value, 0).(map[string]any)
	if !ok {
		return nil, errNoTable
	}
	return settings, nil
}

func (f format) plain(value hujson.Value, number int) any {
	switch v := value.Value.(type) {
	case *hujson.Object:
		table := map[string]any{}
		for _, member := range v.Members {
			key := member.Name.Value.(hujson.Literal).String()
			at := place{number, key}
			f.order[at] = cmp.Or(f.order[at], len(f.order)+1)
			table[key] = f.plain(member.Value, f.order[at])
		}
		return table
	case *hujson.Array:
		list := []any{}
		for _, element := range v.Elements {
			list = append(list, f.plain(element, number))
		}
		return list
	}
	switch literal := value.Value.(hujson.Literal); literal.Kind() {
	case '"':
		return literal.String()
	case '0':
		return json.Number(literal)
	case 'n':
		return nil
	default:
		return literal.Bool()
	}
}

func (f format) encode(settings tree) string {
	if f.isTOML {
		text, _ := toml.Marshal(settings) // it came from TOML
		return string(text)
	}
	var text bytes.Buffer
	_ = json.Indent(&text, f.appendJSON(nil, map[string]any(settings), 0), "", "  ") // it is well formed
	return text.String() + "\n"
}

func (f format) appendJSON(out []byte, value any, number int) []byte {
	switch v := value.(type) {
	case map[string]any:
		position := func(key string) int { return cmp.Or(f.order[place{number, key}], len(f.order)+1) }
		keys := tree(v).keys()
		slices.SortStableFunc(keys, func(a, b string) int { return position(a) - position(b) })
		out = append(out, '{')
		for _, key := range keys {
			out = append(f.appendJSON(out, key, 0), ':')
			out = append(f.appendJSON(out, v[key], position(key)), ',')
		}
		return append(bytes.TrimSuffix(out, []byte(",")), '}')
	case []any:
		out = append(out, '[')
		for _, item := range v {
			out = append(f.appendJSON(out, item, number), ',')
		}
		return append(bytes.TrimSuffix(out, []byte(",")), ']')
	}
	text, _ := json.Marshal(value) // plain data
	return append(out, text...)
}
