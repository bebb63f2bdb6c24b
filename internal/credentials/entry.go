// Package credentials holds the logins that commands can use and never hold.
//
// Parse checks a policy's credentials, and Open fetches their values into a Store. A sandbox gets only the Store's
// placeholders and a certificate authority to trust (Furnish). The proxy calls Store.Authorize on each request to a
// host that has a credential, and masks the replies with Store.Echoes. No error of this package holds a value.
package credentials

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/publicsuffix"

	"bulkhead/internal/egress/hosts"
	"bulkhead/internal/mask"
	"bulkhead/policy"
)

const defaultPort = 443

// Entry is a credential that has been checked, with any ready-made entry filled in.
type Entry struct {
	policy.Credential
	// Hosts are where the value may go, each as HOST:PORT.
	Hosts []string
	// Variables all hold the placeholder. Variable is the first.
	Variables []string

	hosts    hosts.List
	limits   []limit
	fallback []string // a command to ask if no variable is set
}

// Entries are a policy's credentials.
type Entries []Entry

// ParseFlag reads the HOST[:PORT]=VARIABLE of --credential. A ready-made entry needs no variable.
func ParseFlag(text string) policy.Credential {
	host, variable, _ := strings.Cut(text, "=")
	return policy.Credential{Host: host, Variable: variable}
}

// Parse checks credentials. It reads no value.
func Parse(list []policy.Credential) (entries Entries, err error) {
	for _, c := range list {
		entry, err := parse(c)
		if err != nil {
			return nil, fmt.Errorf("the credential for %.200q: %w", c.Host, err)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func parse(c policy.Credential) (Entry, error) {
	e := Entry{Credential: c}
	stated := []string{c.Host}
	if c.Variable != "" {
		e.Variables = []string{c.Variable}
	}
	if ready, ok := readyMade(c.Host); ok {
		stated = ready.hosts
		e.Username = cmp.Or(c.Username, ready.username)
		e.Variables = append(e.Variables, ready.variables...)
		if c.Variable == "" {
			e.fallback = ready.command
		}
	}
	for _, host := range stated {
		host, err := withPort(host)
		if err != nil {
			return Entry{}, err
		}
		e.Hosts = append(e.Hosts, host)
	}
	e.hosts, _ = hosts.Parse(e.Hosts) // withPort has parsed each
	if err := e.check(); err != nil {
		return Entry{}, err
	}
	for _, text := range c.Allow {
		l, err := parseLimit(text)
		if err != nil {
			return Entry{}, err
		}
		e.limits = append(e.limits, l)
	}
	return e, nil
}

func (e Entry) check() error {
	sources := 0
	for _, isSet := range []bool{e.File != "", len(e.Command) > 0, e.GitHelper} {
		if isSet {
			sources++
		}
	}
	const shortestPlaceholder = 16
	switch {
	case len(e.Variables) == 0:
		return fmt.Errorf("it names no variable; write HOST=VARIABLE, or use a ready-made entry: %s", strings.Join(ReadyMade(), ", "))
	case !isVariableName(e.Variables[0]) || mask.LooksLikeToken(e.Variables[0]): // it is not quoted, since it may be the secret itself
		return errors.New("what follows the host is not the name of a variable; write HOST=VARIABLE, with no $ and no value")
	case sources > 1:
		return errors.New("it has more than one of file, command and git_helper; keep one")
	case e.Field != "" && e.File == "" && len(e.Command) == 0:
		return errors.New("field needs a file or a command that gives JSON")
	case e.GitHelper && strings.HasPrefix(e.Hosts[0], "*"):
		return errors.New("git's helper is asked about one host; name it without a wildcard")
	case e.Placeholder != "" && len(e.Placeholder) < shortestPlaceholder:
		return fmt.Errorf("its placeholder could turn up by chance; use at least %d characters", shortestPlaceholder)
	case strings.ContainsAny(e.Username, ":\r\n\x00"):
		return errors.New("its username has a colon or a line break; remove that")
	}
	return nil
}

func isVariableName(name string) bool {
	const digits = "0123456789"
	const allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_" + digits
	return strings.Trim(name, allowed) == "" && !strings.ContainsAny(name[:1], digits)
}

// withPort checks one host, and returns it in its canonical form with a port.
func withPort(text string) (string, error) {
	const tooWide = "the wildcard is too wide, since anyone can have a name under it; name the host, or a domain of your own"
	if text == "*" || strings.HasPrefix(text, "*:") {
		return "", errors.New(tooWide)
	}
	if strings.ContainsAny(text, "/@") {
		return "", errors.New("this is a URL; give only its host and port")
	}
	host, port, err := hosts.Split(text, 0)
	if err != nil {
		return "", err
	}
	host = strings.Trim(host, "[]")
	if _, err := hosts.Parse([]string{net.JoinHostPort(host, strconv.Itoa(defaultPort))}); err != nil {
		return "", errors.Unwrap(err)
	}
	name, wildcard := strings.CutPrefix(host, "*.")
	name, _ = hosts.Canonical(name) // it has just parsed
	switch {
	case wildcard && isPublicSuffix(name):
		return "", errors.New(tooWide)
	case wildcard:
		name = "*." + name
	case port == 0 && IsLoopback(name):
		return "", errors.New("a host on loopback needs its port, as in localhost:8080")
	case port == 0 && hosts.IsPreset(name):
		return "", fmt.Errorf("there is no such ready-made entry; name the host, or use one of %s", strings.Join(ReadyMade(), ", "))
	}
	return net.JoinHostPort(name, strconv.Itoa(cmp.Or(port, defaultPort))), nil
}

// isPublicSuffix reports whether strangers can register the names directly under a domain.
func isPublicSuffix(domain string) bool {
	suffix, _ := publicsuffix.PublicSuffix("any-name." + domain)
	return len(suffix) >= len(domain) || domain == "amazonaws.com" // whose public suffixes lie deeper
}

// IsLoopback reports whether a canonical host is this machine's loopback.
func IsLoopback(host string) bool {
	addr, _ := netip.ParseAddr(host)
	return host == "localhost" || addr.IsLoopback()
}

// Name is what receipts call the credential.
func (e Entry) Name() string { return e.Variables[0] }

// Covers reports whether the value may go to a host.
func (e Entry) Covers(host string, port int) bool {
	host, err := hosts.Canonical(host)
	if err != nil || !e.hosts.Check(host, port).Allowed {
		return false
	}
	// On an allow-list localhost stands for every loopback address, each of which may be another server.
	return !IsLoopback(host) || slices.Contains(e.Hosts, net.JoinHostPort(host, strconv.Itoa(port)))
}

// FilePlaceholder is the placeholder for settings files. It is the same at every start, since sandboxes that are open at
// once share those files. Like any placeholder it is worth nothing outside a sandbox that has the credential.
func (e Entry) FilePlaceholder() string { return FilePlaceholder(e.Name()) }

// FilePlaceholder is that of the entries which have this name.
func FilePlaceholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return PlaceholderPrefix + hex.EncodeToString(sum[:12])
}

// For returns the first entry whose value may go to a host.
func (entries Entries) For(host string, port int) (Entry, bool) {
	for _, e := range entries {
		if e.Covers(host, port) {
			return e, true
		}
	}
	return Entry{}, false
}

// AllowedHosts lists all that a policy lets commands reach: its hosts, and those of its credentials. Credentials that do
// not parse add none.
func AllowedHosts(n policy.Net) []string {
	allowed := slices.Clone(n.AllowHosts)
	entries, _ := Parse(n.Credentials)
	for _, e := range entries {
		allowed = append(allowed, e.Hosts...)
		if ready, ok := readyMade(e.Host); ok {
			allowed = append(allowed, ready.alsoAllow...)
		}
	}
	if n.SSHAgent && slices.Contains(allowed, "github") {
		allowed = append(allowed, "github.com:22")
	}
	return allowed
}
