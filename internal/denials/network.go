package denials

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"bulkhead/backends"
)

// noRoute is how programs word, in lower case, the failure of a lookup or a connection that did not go through the proxy.
var noRoute = []string{"temporary failure in name resolution", "network is unreachable"}

// Each pattern captures a host, and some a port after it.
var hostPatterns = sync.OnceValue(func() []*regexp.Regexp {
	const host, port = `([\w.-]+)`, `(\d{1,5})`
	var patterns []*regexp.Regexp
	for _, pattern := range []string{
		`connect to (?:host )?` + host + ` port ` + port,
		`host='` + host + `', port=` + port,
		`/dev/tcp/` + host + `/` + port,
		`(?:ECONNREFUSED|ENETUNREACH|dial tcp) ` + host + `:` + port + `\b`,
		`server at "` + host + `".* port ` + port,
		`(?:resolve host(?:name)?:?(?: address)?|ENOTFOUND|EAI_AGAIN|failure resolving|UnknownHostException:|Unknown host) ['‘]?` + host,
		`lookup ` + host + `(?::| on )`,
	} {
		patterns = append(patterns, regexp.MustCompile(pattern))
	}
	return patterns
})

const useTheProxy = "give the program the proxy in $HTTPS_PROXY"

// inferHost explains an error that names a host.
func (x *Explainer) inferHost(line string) []backends.Denial {
	for _, pattern := range hostPatterns() {
		match := pattern.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		host, target, port := match[1], match[1], 443
		namesPort := len(match) > 2
		if namesPort {
			port, _ = strconv.Atoi(match[2])
			target = net.JoinHostPort(host, match[2])
		}
		v := x.Connect(host, port)
		switch {
		case x.policy.Net.Open || (isLoopback(host) && (v.Allowed || !hostListens(port))), !v.Allowed && v.Fix == "":
			return nil
		case v.Allowed, !namesPort && x.hosts().Lists(host):
			v = Verdict{Rule: "the host is allowed, but only through the proxy, which this program did not use", Fix: useTheProxy}
		case !namesPort:
			v.Fix = strings.TrimSuffix(v.Fix, ":443")
		}
		return likely("connect", target, v)
	}
	return nil
}

// ignoredProxy explains a failure of the network whose message names no host. The command may name one that is allowed.
func (x *Explainer) ignoredProxy(c Command) backends.Denial {
	denial := backends.Denial{
		Kind:       "connect",
		Rule:       "hosts can be reached only through the proxy, which this program did not use",
		Fix:        useTheProxy,
		Confidence: Likely,
	}
	for word := range strings.FieldsFuncSeq(c.Text, func(r rune) bool { return strings.ContainsRune(" \t\n\"'`/:@=,;()", r) }) {
		if x.hosts().Lists(word) {
			denial.Target = word
			break
		}
	}
	return denial
}

// hostListens tells a port that the sandbox was kept from apart from one that nobody serves. It connects to nothing.
func hostListens(port int) bool {
	for _, name := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(name)
		for row := range strings.Lines(string(table)) {
			const listening = "0A"
			if f := strings.Fields(row); len(f) > 3 && f[3] == listening && strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) {
				return true
			}
		}
	}
	return false
}
