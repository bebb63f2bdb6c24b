// Package compat holds what the sets that replace other MCP servers have in common. Each set is in a folder of its own.
package compat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"

	"bulkhead/backends"
	"bulkhead/internal/mcp"
)

// Settings reads the start-up environment, and keeps the first fault that it finds. An empty variable is an unset one.
type Settings struct{ Err error }

// Fail notes that a variable has a value that will not do.
func (s *Settings) Fail(name, want string) {
	if s.Err == nil {
		s.Err = fmt.Errorf("%s is %.60q; set it to %s, or leave it out", name, os.Getenv(name), want)
	}
}

// Text returns a variable's value.
func (*Settings) Text(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// Has reports whether the user set a variable.
func (s *Settings) Has(name string) bool { return s.Text(name) != "" }

// List returns the items of a comma list.
func (s *Settings) List(name string) (items []string) {
	for item := range strings.SplitSeq(s.Text(name), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Int returns a whole number within bounds.
func (s *Settings) Int(name string, otherwise, least, most int) int {
	if !s.Has(name) {
		return otherwise
	}
	n, err := strconv.Atoi(s.Text(name))
	if err != nil || n < least || n > most {
		s.Fail(name, fmt.Sprintf("a whole number from %d to %d", least, most))
	}
	return n
}

// Bool returns true or false.
func (s *Settings) Bool(name string, otherwise bool) bool {
	if !s.Has(name) {
		return otherwise
	}
	value, err := strconv.ParseBool(s.Text(name))
	if err != nil {
		s.Fail(name, "true or false")
	}
	return value
}

// Choice returns one of the choices, or "" if the variable is unset.
func (s *Settings) Choice(name string, choices ...string) string {
	if s.Has(name) && !slices.Contains(choices, s.Text(name)) {
		s.Fail(name, "one of "+strings.Join(choices, ", "))
	}
	return s.Text(name)
}

// Variables turns a tool's map of variables into those of a request.
func Variables(argument string, variables map[string]string) (entries []string, err error) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if name == "" || strings.Contains(name, "=") {
			return nil, &mcp.BadArgument{Path: argument, Problem: fmt.Sprintf("has the key %.40q, which cannot name a variable", name)}
		}
		entries = append(entries, name+"="+variables[name])
	}
	return entries, nil
}

// Reworded returns a refusal with the fix that fixes has for its code, if it has one. The engine's own fixes name the
// arguments of the default tools, which a drop-in calls otherwise.
func Reworded(refusal *backends.Refusal, fixes map[string]string) *backends.Refusal {
	reworded := *refusal
	reworded.Fix = cmp.Or(fixes[refusal.Code], refusal.Fix)
	return &reworded
}

// Time writes a time as JavaScript does, or "" for none.
func Time(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

// JSON writes plain data as text for a model. An empty indent makes it compact.
func JSON(value any, indent string) string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	_ = encoder.Encode(value) // plain data
	return strings.TrimSuffix(out.String(), "\n")
}

// Remarks are the fields that Bulkhead adds to a contract's result. An ordinary run in a sandbox has none.
type Remarks struct {
	Denials    []backends.Denial `json:"denials,omitempty"`
	Notices    []string          `json:"notices,omitempty"`
	Unconfined bool              `json:"unconfined,omitempty"`
}

// RemarksOf returns what a model must be told of a command besides its output.
func RemarksOf(r backends.Receipt) Remarks {
	return Remarks{Denials: r.Denials, Notices: r.Notices, Unconfined: Unconfined(r)}
}

// Unconfined reports whether a command ran with no sandbox.
func Unconfined(r backends.Receipt) bool { return r.Backend == "host" || r.Backend == "cgroups" }

// Stamp puts a receipt in brief in the result's _meta, where it changes none of a contract's fields.
func Stamp(result *mcp.Result, r backends.Receipt) *mcp.Result {
	result.Meta = protocol.NewMetaFromMap(map[string]any{"bulkhead/isolation": mcp.IsolationOf(r)})
	return result
}
