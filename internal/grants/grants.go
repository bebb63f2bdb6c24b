// Package grants holds what a person adds to a policy with `bulkhead allow`: a host, a port or a path.
//
// A Grant is a value, spelt as the flag that would give the same at start-up. saved.go keeps grants for a workspace.
package grants

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"

	"bulkhead/internal/egress/hosts"
	"bulkhead/policy"
)

// Flag is the name of a flag that widens a policy, without its dashes.
type Flag string

// The flags that can be granted.
const (
	AllowHost Flag = "allow-host"
	HostPort  Flag = "host-port"
	Publish   Flag = "publish"
	Read      Flag = "read"
	Write     Flag = "write"
)

// Flags lists them all.
func Flags() []Flag { return []Flag{AllowHost, HostPort, Publish, Read, Write} }

// Grant is one flag with its value. Those that New returns are equal if they are spelt alike.
type Grant struct {
	Flag  Flag   `json:"flag"`
	Value string `json:"value"`
}

// longestValue is the longest path that Linux takes.
const longestValue = 4096

// New checks a value, and puts it in its usual spelling. A path must be absolute, and need not exist.
func New(flag Flag, value string) (Grant, error) {
	if len(value) > longestValue || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
		return Grant{}, fmt.Errorf("--%s %.80q is too long, or is not plain text; give a host, a port or a path", flag, value)
	}
	switch flag {
	case AllowHost:
		_, err := hosts.Parse([]string{value})
		return Grant{flag, strings.ToLower(value)}, err
	case HostPort, Publish:
		port, err := strconv.ParseUint(value, 10, 16)
		if err != nil || port == 0 {
			return Grant{}, fmt.Errorf("--%s %q is no port; give a number from 1 to 65535", flag, value)
		}
		return Grant{flag, strconv.FormatUint(port, 10)}, nil
	case Read, Write:
		if !filepath.IsAbs(value) {
			return Grant{}, fmt.Errorf("--%s %q is not a whole path; give one that starts at the root", flag, value)
		}
		return Grant{flag, filepath.Clean(value)}, nil
	}
	return Grant{}, fmt.Errorf("--%.80s cannot be granted; use --allow-host, --host-port, --publish, --read or --write", flag)
}

// String returns the flag and its value as they are typed in a shell.
func (g Grant) String() string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%"
	value := g.Value
	if strings.Trim(value, plain) != "" {
		value = "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
	}
	return "--" + string(g.Flag) + " " + value
}

// The commands that make a grant: for a running server, and for all that starts later in the workspace.
const (
	Command     = "bulkhead allow"
	SaveCommand = Command + " --save"
)

// ParseCommand reads a whole command with one grant, such as a denial's Allow.
func ParseCommand(command string) (Grant, error) {
	for _, start := range []string{SaveCommand, Command} {
		if flag, ok := strings.CutPrefix(command, start+" "); ok {
			return Parse(flag)
		}
	}
	return Grant{}, errNoGrant
}

var errNoGrant = errors.New("this is not one flag of `bulkhead allow` with its value")

// Parse reads one flag and its value as they are typed in a shell. It expands nothing.
func Parse(text string) (Grant, error) {
	var words []string
	for word, err := range syntax.NewParser().WordsSeq(strings.NewReader(text)) {
		if err != nil {
			return Grant{}, errNoGrant
		}
		literal, ok := unquote(word)
		if !ok {
			return Grant{}, errNoGrant
		}
		words = append(words, literal)
	}
	if len(words) != 2 || !strings.HasPrefix(words[0], "--") {
		return Grant{}, errNoGrant
	}
	return New(Flag(words[0][2:]), words[1])
}

// unquote reads the quoting that String writes, and no other.
func unquote(word *syntax.Word) (text string, ok bool) {
	for _, part := range word.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text += strings.ReplaceAll(part.Value, `\'`, "'")
		case *syntax.SglQuoted:
			text += part.Value
		default:
			return "", false
		}
	}
	return text, true
}

// IsPath reports whether the grant is of a path. The others are about the network.
func (g Grant) IsPath() bool { return g.Flag == Read || g.Flag == Write }

// Port returns the value of a grant of a port.
func (g Grant) Port() int {
	port, _ := strconv.Atoi(g.Value) // New has checked it
	return port
}

// In reports whether p lists the grant.
func (g Grant) In(p policy.Policy) bool {
	if ports := g.portsOf(&p); ports != nil {
		return slices.Contains(*ports, g.Port())
	}
	return slices.Contains(*g.namesOf(&p), g.Value)
}

// Apply returns p as it would be with these flags. A policy with no sandbox has nothing to widen.
func Apply(p policy.Policy, list []Grant) policy.Policy {
	p = p.Clone()
	for _, grant := range list {
		if !p.Unconfined && !grant.In(p) {
			grant.addTo(&p)
		}
	}
	return p
}

// Without undoes Apply.
func Without(p policy.Policy, list []Grant) policy.Policy {
	p = p.Clone()
	for _, grant := range list {
		if ports := grant.portsOf(&p); ports != nil {
			*ports = slices.DeleteFunc(*ports, func(port int) bool { return port == grant.Port() })
			continue
		}
		names := grant.namesOf(&p)
		*names = slices.DeleteFunc(*names, func(name string) bool { return name == grant.Value })
	}
	return p
}

func (g Grant) addTo(p *policy.Policy) {
	if ports := g.portsOf(p); ports != nil {
		*ports = append(*ports, g.Port())
		return
	}
	names := g.namesOf(p)
	*names = append(*names, g.Value)
	if g.IsPath() {
		p.Need(map[Flag]policy.Guarantee{Read: policy.FSRead, Write: policy.FSWrite}[g.Flag])
	}
}

func (g Grant) portsOf(p *policy.Policy) *[]int {
	return map[Flag]*[]int{HostPort: &p.Net.HostPorts, Publish: &p.Net.Publish}[g.Flag]
}

func (g Grant) namesOf(p *policy.Policy) *[]string {
	return map[Flag]*[]string{AllowHost: &p.Net.AllowHosts, Read: &p.Read, Write: &p.Write}[g.Flag]
}

// Suits reports whether a grant that was made with another profile in mind also holds under p. Whoever picks a profile
// that keeps the user's tools out, or one that writes nothing, does not expect last week's grant to undo that.
func (g Grant) Suits(p policy.Policy) bool {
	return p.Toolchains && !p.Unconfined && (g.Flag != Write || p.Access == policy.ReadWrite)
}

// Join lists grants as they are typed in a shell.
func Join(list []Grant) string {
	words := make([]string, len(list))
	for i, grant := range list {
		words[i] = grant.String()
	}
	return strings.Join(words, " ")
}
