package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
)

// Digest identifies the policy. It is "sha256:" and the SHA-256, in hex, of version 1 of this encoding:
//
//   - One JSON object with no white space, with the names and in the order that digest.go lists. Strings and numbers are
//     written as encoding/json writes them.
//   - Durations are in nanoseconds and sizes in bytes. A list that is not set is null, which differs from an empty one.
//   - Env has its names in order, and "" for each value: receipts are shared, and a digest can be guessed at.
//   - A setting that is newer than the encoding is left out while it is zero or empty.
//
// So a policy keeps its digest from release to release. Any other encoding would have another prefix than "sha256:".
func (p Policy) Digest() string {
	sum := sha256.Sum256(p.encoding().appendTo(nil))
	return "sha256:" + hex.EncodeToString(sum[:])
}

// encoding lists what the digest covers. The names are part of a stored format: they stay when a field is renamed.
//
// Add a new field at the end of its object, as optional("Name", p.Field). The fields of a struct that is given as one
// value need json tags, and those added to it later need omitzero.
func (p Policy) encoding() object {
	variables := make(map[string]string, len(p.Env))
	for name := range p.Env {
		variables[name] = ""
	}
	return object{
		{"Profile", p.Profile},
		{"Backend", p.Backend},
		{"Sources", p.Sources},
		{"Unconfined", p.Unconfined},
		{"Workspace", p.Workspace},
		{"Access", p.Access},
		{"MountAt", p.MountAt},
		{"System", p.System},
		{"Read", p.Read},
		{"Write", p.Write},
		{"ReadOnly", p.ReadOnly},
		{"Hidden", p.Hidden},
		{"Toolchains", p.Toolchains},
		{"Anonymous", p.Anonymous},
		{"Fresh", p.Fresh},
		{"PassEnv", p.PassEnv},
		{"Env", variables},
		{"Net", p.Net.encoding()},
		{"Rules", p.Rules.encoding()},
		{"Evaluator", p.Evaluator.encoding()},
		{"Image", p.Image},
		{"Runtime", p.Runtime},
		{"Limits", p.Limits.encoding()},
		{"Timeout", p.Timeout},
		{"Require", p.Require},
		{"Prefer", p.Prefer},
		optional("RootOnly", p.RootOnly),
		optional("StandIns", p.StandIns),
		optional("Home", p.Home.encoding()),
		optional("Undo", p.Undo),
		optional("ShowDotenv", p.ShowDotenv),
		optional("Lent", p.Lent),
	}
}

// encoding is nil for no home. Of Env it has the names, as for the policy's own.
func (h Home) encoding() object {
	if reflect.ValueOf(h).IsZero() {
		return nil
	}
	return object{
		{"Dir", h.Dir},
		{"At", h.At},
		{"Sealed", h.Sealed},
		{"Shared", h.Shared},
		{"Settings", h.Settings},
		{"Env", slices.Sorted(maps.Keys(h.Env))},
	}
}

func (n Net) encoding() object {
	return object{
		{"Open", n.Open},
		{"AllowHosts", n.AllowHosts},
		{"AskHosts", n.AskHosts},
		{"HostPorts", n.HostPorts},
		{"Publish", n.Publish},
		optional("Credentials", n.Credentials),
		optional("Withheld", n.Withheld),
		optional("SSHAgent", n.SSHAgent),
	}
}

func (r Rules) encoding() object {
	return object{
		{"Block", r.Block},
		{"Allow", r.Allow},
		{"Dirs", r.Dirs},
		{"Level", r.Level},
		{"Confirm", r.Confirm},
		{"Ask", r.Ask},
	}
}

func (e Evaluator) encoding() object {
	return object{
		{"Provider", e.Provider},
		{"Model", e.Model},
		{"URL", e.URL},
		{"KeyEnv", e.KeyEnv},
		{"Timeout", e.Timeout},
		{"Fast", e.Fast},
		{"Criteria", e.Criteria},
	}
}

func (l Limits) encoding() object {
	return append(l.Resources.encoding(), object{
		{"Total", l.Total.encoding()},
		{"FileSize", l.FileSize},
		{"TmpSize", l.TmpSize},
		optional("DefaultTotals", l.DefaultTotals),
	}...)
}

func (r Resources) encoding() object {
	return object{
		{"Memory", r.Memory},
		{"CPUs", r.CPUs},
		{"Pids", r.Pids},
	}
}

// object is a JSON object whose members keep their order.
type object []member

// member is left out of its object if it has no name.
type member struct {
	name  string
	value any
}

// optional is a member that is left out while its value is zero or empty, so that adding it changes no existing digest.
func optional(name string, value any) member {
	v := reflect.ValueOf(value)
	isCollection := v.Kind() == reflect.Slice || v.Kind() == reflect.Map
	if v.IsZero() || isCollection && v.Len() == 0 {
		return member{}
	}
	return member{name, value}
}

func (o object) appendTo(out []byte) []byte {
	out = append(out, '{')
	separator := ""
	for _, m := range o {
		if m.name == "" {
			continue
		}
		out = append(out, separator+`"`+m.name+`":`...)
		separator = ","
		if inner, ok := m.value.(object); ok {
			out = inner.appendTo(out)
			continue
		}
		value, _ := json.Marshal(m.value) // plain data, which always encodes
		out = append(out, value...)
	}
	return append(out, '}')
}
