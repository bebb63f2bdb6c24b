package credentials

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"bulkhead/internal/egress/hosts"
)

// defaultUsername is what git sends where nothing names a user. Forges take any name with a token.
const defaultUsername = "x-access-token"

// Destination is the server that a request will really reach, whatever its headers say.
type Destination struct {
	Host string // canonical
	Port int
	// TLS means that the server's certificate is verified.
	TLS bool
	// Loopback means that the request does not leave this machine.
	Loopback bool
}

func (d Destination) String() string { return net.JoinHostPort(d.Host, strconv.Itoa(d.Port)) }

// Refusal is the error for a request that asks for a value which it may not carry.
type Refusal struct{ Rule, Fix string }

func (r *Refusal) Error() string { return r.Rule }

// Authorized is a request's header with the values in it.
type Authorized struct {
	Header http.Header
	// Names are those of the credentials that it carries.
	Names []string
	// Renewable means that if the server refuses it, Authorize may give another header.
	Renewable bool

	secrets map[*login]string
}

// Differs reports whether the two carry different values.
func (a Authorized) Differs(other Authorized) bool { return !maps.Equal(a.secrets, other.secrets) }

// Authorize returns r's header with the placeholders of the destination's credentials replaced. Those of other hosts stay.
// If the server has refused an earlier result, pass that too, and its values are fetched again.
func (s *Store) Authorize(r *http.Request, to Destination, refused Authorized) (Authorized, error) {
	result := Authorized{Header: r.Header.Clone(), secrets: map[*login]string{}}
	var limited *login
	for _, l := range s.logins {
		if !l.Covers(to.Host, to.Port) || !l.isAskedFor(result.Header) {
			continue
		}
		if err := l.checkWay(r, to); err != nil {
			return Authorized{}, err
		}
		if !l.allows(r) {
			limited = l // another entry for the same variable may yet allow it
			continue
		}
		value, err := s.current(r.Context(), l, refused.secrets[l])
		if err != nil {
			return Authorized{}, err
		}
		l.putIn(result.Header, value)
		result.Names = append(result.Names, l.Name())
		result.Renewable = result.Renewable || l.renewable
		result.secrets[l] = value.Secret
	}
	if limited != nil && limited.isAskedFor(result.Header) {
		return Authorized{}, &Refusal{
			Rule: fmt.Sprintf("the credential %s is limited to other requests than %.20s %.200s", limited.Name(), r.Method, r.URL.EscapedPath()),
			Fix:  "add the request to allow, under [[credentials]] in the profile",
		}
	}
	return result, nil
}

// checkWay refuses a request that could take the value to another site, or past anyone on the way.
func (l *login) checkWay(r *http.Request, to Destination) error {
	if !to.TLS && !to.Loopback {
		return &Refusal{Rule: fmt.Sprintf("the credential %s is not sent over plain HTTP, except to loopback", l.Name()), Fix: "use https://"}
	}
	impliedPort := 80
	if to.TLS {
		impliedPort = defaultPort
	}
	host, port, err := hosts.Split(r.Host, impliedPort)
	if err == nil {
		host, err = hosts.Canonical(host)
	}
	if err != nil || host != to.Host || port != to.Port {
		return &Refusal{
			Rule: fmt.Sprintf("the credential %s is for %s, and the request's Host header is %.100q", l.Name(), to, r.Host),
			Fix:  "use the same host in the request as in the credential",
		}
	}
	return nil
}

func (l *login) isAskedFor(header http.Header) bool {
	asked := false
	rewrite(header.Clone(), func(text string) string {
		asked = asked || strings.Contains(text, l.placeholder) || strings.Contains(text, l.FilePlaceholder())
		return text
	})
	return asked
}

func (l *login) putIn(header http.Header, value Value) {
	var pairs []string
	for _, placeholder := range []string{l.placeholder, l.FilePlaceholder()} {
		if value.Username != "" {
			pairs = append(pairs, defaultUsername+":"+placeholder, value.Username+":"+value.Secret)
		}
		pairs = append(pairs, placeholder, value.Secret)
	}
	rewrite(header, strings.NewReplacer(pairs...).Replace)
}

// rewrite passes each value of a header through change, with Basic authentication decoded.
func rewrite(header http.Header, change func(string) string) {
	for name, values := range header {
		// Servers act on these or repeat them in ways that no mask would recognise, and none carries a login.
		if slices.Contains([]string{"Range", "Accept-Encoding", "Sec-Websocket-Key", "Referer", "X-Forwarded-Host"}, name) {
			continue
		}
		for i, value := range values {
			scheme, encoded, _ := strings.Cut(value, " ")
			decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
			if !strings.EqualFold(scheme, "Basic") || err != nil {
				values[i] = change(value)
			} else if changed := change(string(decoded)); changed != string(decoded) {
				values[i] = scheme + " " + base64.StdEncoding.EncodeToString([]byte(changed))
			}
		}
	}
}
