package denials

import (
	"net"
	"slices"
	"strconv"
	"strings"

	"bulkhead/backends"
	"bulkhead/internal/credentials"
)

// wantsLogin is how programs word, in lower case, an answer of 401. The proxy cannot see one inside TLS.
var wantsLogin = []string{
	"e401", "401 unauthorized", "401 (unauthorized)", "error: 401", "error 401", "http 401", "401 error", "401 client error",
	"code 401", "code: 401", "got 401", "status 401", "status: 401", "_401", "unauthorized (401)", "eneedauth",
	"authentication failed for", "user for ",
	"(from versions: none)", // pip does not say why
}

// asksForLogin is git's word for a 401 that it has no login for. Git's logins are always withheld, whichever host they are for.
var asksForLogin = []string{"could not read username for", "could not read password for"}

// Unauthorized explains a 401 from a host, if the user has a login for it that commands do not get.
func (x *Explainer) Unauthorized(host string, port int) []backends.Denial {
	withheld := x.policy.Net.Withheld
	if !slices.Contains(withheld, host) && !slices.Contains(withheld, net.JoinHostPort(host, strconv.Itoa(port))) {
		return nil
	}
	return x.withheld(host, port, Confirmed)
}

func (x *Explainer) withheld(host string, port int, confidence string) []backends.Denial {
	entries, _ := credentials.Parse(x.policy.Net.Credentials) // checked when the engine started
	if _, has := entries.For(host, port); has {
		return nil
	}
	return []backends.Denial{{
		Kind:       "login",
		Target:     net.JoinHostPort(host, strconv.Itoa(port)),
		Rule:       "the host wants a login, and yours stay outside the sandbox",
		Fix:        credentials.FlagFor(host, port),
		Confidence: confidence,
	}}
}

// inferLogin explains errors that tell of a 401, from one of the hosts that the command has reached.
func (x *Explainer) inferLogin(c Command, streams ...string) (found []backends.Denial) {
	if len(c.Reached) == 0 {
		return nil
	}
	output := strings.ToLower(strings.Join(streams, "\n"))
	gitAsks := hasAny(output, asksForLogin)
	if !gitAsks && !hasAny(output, wantsLogin) {
		return nil
	}
	for _, target := range c.Reached {
		host, digits, _ := net.SplitHostPort(target) // the proxy has joined them
		port, _ := strconv.Atoi(digits)
		names := []string{host}
		if host == "localhost" { // which is what the proxy calls a forwarded port, whatever the client did
			names = append(names, "127.0.0.1", "::1")
		}
		for _, name := range names {
			if (gitAsks && strings.Contains(output, name)) || x.Unauthorized(name, port) != nil {
				found = Add(found, x.withheld(name, port, Likely)...)
			}
		}
	}
	return found
}
