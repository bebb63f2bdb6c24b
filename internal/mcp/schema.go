package mcp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// A tool's arguments are a struct, from which both its schema and its checks come. Field tags:
//
//	json      the name
//	doc       the description
//	required  "true"
//	default   JSON, or bare text for a string
//	enum      a comma list, which for a list applies to its items
//	min, max  bounds on a number, or on the length of a string, list or map
//
// A pointer tells an absent value from a zero one. Schemas have one type a node and no references, which every client takes.

func schemaOf(t reflect.Type, tag reflect.StructTag) map[string]any {
	if t.Kind() == reflect.Pointer {
		return schemaOf(t.Elem(), tag)
	}
	node, bound := map[string]any{}, "imum"
	switch t.Kind() {
	case reflect.String:
		node["type"], bound = "string", "Length"
		if enum := tag.Get("enum"); enum != "" {
			node["enum"] = strings.Split(enum, ",")
		}
	case reflect.Bool:
		node["type"] = "boolean"
	case reflect.Int, reflect.Int64:
		node["type"] = "integer"
	case reflect.Float64:
		node["type"] = "number"
	case reflect.Slice:
		node["type"], node["items"], bound = "array", schemaOf(t.Elem(), itemTag(tag)), "Items"
	case reflect.Map:
		if node["type"], bound = "object", "Properties"; t.Elem().Kind() != reflect.Interface {
			node["additionalProperties"] = schemaOf(t.Elem(), "")
		}
	case reflect.Struct:
		properties, required := map[string]any{}, []string{}
		for _, f := range fields(t) {
			if properties[f.Tag.Get("json")] = schemaOf(f.Type, f.Tag); f.Tag.Get("required") == "true" {
				required = append(required, f.Tag.Get("json"))
			}
		}
		if node["type"], node["properties"] = "object", properties; len(required) > 0 {
			node["required"] = required
		}
	}
	for _, end := range []string{"min", "max"} {
		if limit := tag.Get(end); limit != "" {
			node[end+bound] = json.Number(limit)
		}
	}
	if doc := tag.Get("doc"); doc != "" {
		node["description"] = doc
	}
	if value := defaultOf(t, tag); value != nil {
		node["default"] = value
	}
	return node
}

func fields(t reflect.Type) []reflect.StructField {
	if known, ok := fieldsOfType.Load(t); ok {
		return known.([]reflect.StructField)
	}
	found := slices.DeleteFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool { return f.Tag.Get("json") == "" })
	fieldsOfType.Store(t, found)
	return found
}

func itemTag(tag reflect.StructTag) reflect.StructTag {
	return reflect.StructTag("enum:" + strconv.Quote(tag.Get("enum")))
}

func defaultOf(t reflect.Type, tag reflect.StructTag) (value any) {
	text, ok := tag.Lookup("default")
	if ok && (t.Kind() == reflect.String || json.Unmarshal([]byte(text), &value) != nil) {
		return text
	}
	return value
}

// BadArgument is the error for arguments that do not fit a tool's schema.
type BadArgument struct{ Path, Problem string }

func (b *BadArgument) Error() string { return strings.TrimSpace(b.Path + " " + b.Problem) }

// Decode checks JSON against the struct that into points to, and fills it in. Null counts as absent.
// An unknown key is a *BadArgument too, unless lenient is set.
func Decode(raw json.RawMessage, into any, lenient bool) error {
	var value any
	if len(bytes.TrimSpace(raw)) > 0 {
		if err := json.Unmarshal(raw, &value); err != nil {
			return &BadArgument{Problem: err.Error()}
		}
	}
	if value == nil {
		value = map[string]any{}
	}
	return fill(reflect.ValueOf(into).Elem(), value, "", "", lenient)
}

func fill(v reflect.Value, value any, path string, tag reflect.StructTag, lenient bool) (err error) {
	bad := func(format string, args ...any) error { return &BadArgument{path, fmt.Sprintf(format, args...)} }
	text, isText := value.(string)
	number, isNumber := value.(float64)
	flag, isFlag := value.(bool)
	list, isList := value.([]any)
	object, isObject := value.(map[string]any)
	size, unit := number, ""
	switch kind := v.Kind(); {
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return fill(v.Elem(), value, path, tag, lenient)
	case kind == reflect.Interface:
		v.Set(reflect.ValueOf(&value).Elem())
	case kind == reflect.String && isText:
		if enum := tag.Get("enum"); enum != "" && !slices.Contains(strings.Split(enum, ","), text) {
			return bad("is %.40q, and must be one of %s", text, strings.ReplaceAll(enum, ",", ", "))
		}
		v.SetString(text)
		size, unit = float64(utf8.RuneCountInString(text)), " characters"
	case kind == reflect.Bool && isFlag:
		v.SetBool(flag)
	case v.CanInt() && isNumber && number == math.Trunc(number) && math.Abs(number) <= 1<<53:
		v.SetInt(int64(number))
	case kind == reflect.Float64 && isNumber:
		v.SetFloat(number)
	case kind == reflect.Slice && isList:
		v.Set(reflect.MakeSlice(v.Type(), len(list), len(list)))
		for i := 0; i < len(list) && err == nil; i++ {
			err = fill(v.Index(i), list[i], fmt.Sprintf("%s[%d]", path, i), itemTag(tag), lenient)
		}
		size, unit = float64(len(list)), " items"
	case kind == reflect.Map && isObject:
		v.Set(reflect.MakeMap(v.Type()))
		for key, item := range object {
			slot := reflect.New(v.Type().Elem()).Elem()
			if err := fill(slot, item, fmt.Sprintf("%s.%.40s", path, key), "", lenient); err != nil {
				return err
			}
			v.SetMapIndex(reflect.ValueOf(key), slot)
		}
		size, unit = float64(len(object)), " keys"
	case kind == reflect.Struct && isObject:
		return fillStruct(v, object, path, lenient)
	default:
		return bad("must be of type %s", schemaOf(v.Type(), "")["type"])
	}
	if limit, none := strconv.ParseFloat(tag.Get("min"), 64); none == nil && size < limit {
		return bad("must be at least %s%s", tag.Get("min"), unit)
	}
	if limit, none := strconv.ParseFloat(tag.Get("max"), 64); none == nil && size > limit {
		return bad("must be at most %s%s", tag.Get("max"), unit)
	}
	return err
}

func fillStruct(v reflect.Value, object map[string]any, path string, lenient bool) error {
	var names []string
	for _, f := range fields(v.Type()) {
		names = append(names, f.Tag.Get("json"))
	}
	under := func(name string) string { return strings.TrimPrefix(path+"."+name, ".") }
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if !lenient && !slices.Contains(names, key) {
			return &BadArgument{under(fmt.Sprintf("%.40s", key)), "is not an argument; there are " + strings.Join(names, ", ")}
		}
	}
	for i, f := range fields(v.Type()) {
		value := object[names[i]]
		if value == nil {
			value = defaultOf(f.Type, f.Tag)
		}
		if value == nil && f.Tag.Get("required") == "true" {
			return &BadArgument{under(names[i]), "is required"}
		} else if value != nil {
			if err := fill(v.FieldByIndex(f.Index), value, under(names[i]), f.Tag, lenient); err != nil {
				return err
			}
		}
	}
	return nil
}

// fieldsOfType keeps the results of fields, which every call needs.
var fieldsOfType sync.Map
