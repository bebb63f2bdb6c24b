// Package hosts decides which hosts a sandbox may reach. It does no I/O.
package hosts

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// List is an allow-list. The zero value allows nothing.
type List []rule

type rule struct {
	host  string // Canonical.
	under bool   // Matches names beneath host, and not host itself.
	port  int    // 0 for any.
	entry string // As the operator wrote it.
}

// Decision is the answer for one host and port.
type Decision struct {
	Allowed bool
	// Rule is the entry that allowed the connection, or the reason that it is refused.
	Rule string
	// Fix is the flag that would allow a refused connection, or empty if none would.
	Fix string
}

// Parse reads entries of the forms NAME, *.SUFFIX and ADDRESS, each with an optional :PORT, and preset names.
func Parse(entries []string) (List, error) {
	var list List
	for _, entry := range entries {
		for _, text := range expand(entry) {
			r, err := parseRule(text)
			if err != nil {
				return nil, fmt.Errorf("allowed host %.300q: %w", entry, err)
			}
			r.entry = entry
			list = append(list, r)
		}
	}
	return list, nil
}

// IsPreset reports whether an entry is the name of a preset.
func IsPreset(entry string) bool { return expand(entry)[0] != entry }

func expand(entry string) []string {
	var texts []string
	for _, preset := range presets {
		if preset.name == strings.ToLower(entry) {
			for _, host := range preset.hosts {
				texts = append(texts, join(host, presetPort))
			}
			return texts
		}
	}
	return []string{entry}
}

func parseRule(text string) (rule, error) {
	if _, err := netip.ParsePrefix(text); err == nil {
		return rule{}, errors.New("address ranges are not supported; list each address")
	}
	if strings.ContainsAny(text, "/@") {
		return rule{}, fmt.Errorf("this is a URL; give only its host, as in --allow-host %s", hostOfURL(text))
	}
	if strings.ContainsAny(text, ", ") {
		return rule{}, errors.New("give one host in each entry, with no spaces; --allow-host can be repeated")
	}
	host, port, err := Split(text, 0)
	if err != nil {
		return rule{}, err
	}
	r := rule{port: port}
	host, r.under = strings.CutPrefix(host, "*.")
	switch {
	case host == "":
		return rule{}, errors.New("the host is missing; write HOST or HOST:PORT")
	case host == "*":
		return rule{}, errors.New(`to allow every host, set network = "open" in a profile`)
	case strings.Contains(host, "*"), host[0] == '.':
		return rule{}, errors.New("a wildcard is written as in *.example.com")
	}
	if r.host, err = Canonical(host); err != nil {
		return rule{}, err
	}
	if _, err := netip.ParseAddr(r.host); err == nil && r.under {
		return rule{}, errors.New("a wildcard applies to names only; list each address")
	}
	return r, nil
}

func hostOfURL(text string) string {
	if _, rest, ok := strings.Cut(text, "://"); ok {
		text = rest
	}
	text, _, _ = strings.Cut(text, "/")
	text = text[strings.LastIndexByte(text, '@')+1:]
	if _, err := parseRule(text); err == nil {
		return text
	}
	if host, _, _ := strings.Cut(text, ":"); host != text { // git@host:owner/name
		return hostOfURL(host)
	}
	return "example.com"
}

// Check decides on a name or address as a client gave it. A name that passes must still pass CheckResolved.
func (l List) Check(host string, port int) Decision {
	host, err := Canonical(host)
	if err == nil && (port < 1 || port > 65535) {
		err = errBadPort
	}
	if err != nil {
		return Decision{Rule: "not a valid destination: " + err.Error()}
	}
	addr, _ := netip.ParseAddr(host)
	refusal := Decision{Rule: "not on the allow-list", Fix: "--allow-host " + join(host, port)}
	if addr.Is6() {
		refusal.Fix = "--allow-host '" + join(host, port) + "'" // A shell would read the brackets as a pattern.
	}
	for _, r := range l {
		switch {
		case !r.covers(host, addr):
		case r.port == 0 || r.port == port:
			return Decision{Allowed: true, Rule: r.entry}
		default:
			refusal.Rule = "on the allow-list for another port only"
		}
	}
	return refusal
}

// Lists reports whether a host is allowed on any port.
func (l List) Lists(host string) bool {
	host, err := Canonical(host)
	addr, _ := netip.ParseAddr(host)
	return err == nil && slices.ContainsFunc(l, func(r rule) bool { return r.covers(host, addr) })
}

// covers reports whether the rule is about a host. addr is valid if that host is an address.
func (r rule) covers(host string, addr netip.Addr) bool {
	if r.under {
		return !addr.IsValid() && strings.HasSuffix(host, "."+r.host)
	}
	return r.host == host || r.host == "localhost" && addr.IsLoopback()
}

// CheckResolved decides on an address that an allowed name resolved to. Whoever runs a name's DNS can point it
// anywhere, so an address that is not public must be listed itself.
func (l List) CheckResolved(addr netip.Addr, port int) Decision {
	addr = addr.Unmap()
	d := l.Check(addr.String(), port)
	if d.Allowed || d.Fix == "" {
		return d
	}
	if kind := addressKind(addr); kind != "" {
		d.Rule = fmt.Sprintf("resolves to the %s address %s, which is not on the allow-list", kind, addr)
		return d
	}
	return Decision{Allowed: true, Rule: "public address"}
}

// LoopbackPorts returns the ports listed for localhost, 127.0.0.1 or ::1. Clients do not use a proxy for those
// hosts, so these ports reach them only if they are also forwarded.
func (l List) LoopbackPorts() []int {
	var ports []int
	for _, r := range l {
		if r.port != 0 && !r.under && (r.host == "localhost" || r.host == "127.0.0.1" || r.host == "::1") {
			ports = append(ports, r.port)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}
