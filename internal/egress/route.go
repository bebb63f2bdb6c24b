package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"bulkhead/internal/egress/hosts"
)

// upstreamLookupTimeout is short because a network that needs a proxy often has no outside DNS.
const upstreamLookupTimeout = 2 * time.Second

type destination struct {
	host string
	port int
}

func (d destination) String() string { return net.JoinHostPort(d.host, strconv.Itoa(d.port)) }

// route is a way to a destination that has passed every check: an upstream proxy, or else addresses to dial.
type route struct {
	to    destination
	via   *url.URL
	addrs []netip.Addr
	rule  string // that allows it
	// asked means that a person approved it, and forwarded that it is a port of the host's loopback.
	asked, forwarded bool
}

// refusal is the error for a connection that the policy forbids.
type refusal Event

func (r refusal) Error() string {
	text := "refused a connection"
	if r.Host != "" {
		text += " to " + destination{r.Host, r.Port}.String()
	}
	text += ": " + r.Rule
	if r.Fix != "" {
		text += "\nTo allow it, start Bulkhead with " + r.Fix
	}
	return text
}

func ownPortDecision() hosts.Decision {
	return hosts.Decision{Rule: "Bulkhead's own ports are never reachable"}
}

// record reports a decision, and returns it as an error if it is a refusal.
func (p *Proxy) record(to destination, d hosts.Decision) error {
	event := Event{Host: to.host, Port: to.port, Allowed: d.Allowed, Rule: d.Rule, Fix: d.Fix, Time: time.Now()}
	p.config.Observe(event)
	if d.Allowed {
		return nil
	}
	return refusal(event)
}

// route decides on a destination as the client spelled it. scheme chooses between the upstream proxies.
func (p *Proxy) route(ctx context.Context, scheme string, to destination) (route, error) {
	decision := p.allowed.list().Check(to.host, to.port)
	host, err := hosts.Canonical(to.host)
	if err != nil {
		return route{}, p.record(destination{fmt.Sprintf("%+.64q", to.host), to.port}, decision)
	}
	to.host = host
	fixed := fixedAddresses(host)
	if p.isOwn(fixed, to.port) {
		return route{}, p.record(to, ownPortDecision())
	}
	asked := !decision.Allowed && decision.Fix != "" && p.approvals.approved(ctx, to)
	if asked {
		decision = hosts.Decision{Allowed: true, Rule: "approved when asked"}
	}
	// Nothing is resolved before this point: a lookup alone would carry data to whoever runs the name's DNS.
	if !decision.Allowed {
		return route{}, p.record(to, decision)
	}

	r := route{to: to, addrs: fixed, asked: asked}
	if r.via, err = p.upstream(&url.URL{Scheme: scheme, Host: to.String()}); err != nil {
		return route{}, err
	}
	if fixed == nil {
		var refused *hosts.Decision
		if r.addrs, refused, err = p.resolve(ctx, r); refused != nil {
			decision = *refused
		}
	}
	if slices.ContainsFunc(r.addrs, netip.Addr.IsLoopback) {
		r.via = nil // The upstream's loopback is not this host's.
	}
	// An upstream resolves the name again, and it may be on this host.
	if p.isOwn(r.addrs, to.port) || r.via != nil && fixed == nil && p.config.OwnPort(to.port) {
		decision = ownPortDecision()
	}
	if !decision.Allowed {
		return route{}, p.record(to, decision)
	}
	r.rule = decision.Rule
	return r, err
}

// fixedAddresses returns what a host means without DNS, or nil for an ordinary name.
func fixedAddresses(host string) []netip.Addr {
	if host == "localhost" {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}
	}
	return nil
}

// resolve looks a name up and returns the addresses that may be dialled, or the refusal if there are none.
func (p *Proxy) resolve(ctx context.Context, r route) ([]netip.Addr, *hosts.Decision, error) {
	timeout := connectTimeout
	if r.via != nil {
		timeout = upstreamLookupTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	name := r.to.host
	if strings.Contains(name, ".") {
		name += "." // Or the resolver's search list could turn it into another name.
	}
	found, err := p.config.Resolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		if r.via != nil {
			return nil, nil, nil
		}
		// The resolver's own text names the host's DNS server, which the sandbox has no need to know.
		if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
			return nil, nil, errors.New("no such host")
		}
		return nil, nil, errors.New("the name could not be resolved; check the host's DNS")
	}
	var addrs []netip.Addr
	var refused *hosts.Decision
	for _, addr := range found {
		if d := p.allowed.list().CheckResolved(addr, r.to.port); d.Allowed {
			addrs = append(addrs, addr.Unmap())
		} else if refused == nil {
			refused = &d
		}
	}
	// An upstream might choose any of the addresses, so then all of them must pass.
	if refused != nil && (addrs == nil || r.via != nil) {
		return nil, refused, nil
	}
	return addrs, nil, nil
}

// isOwn reports whether any of the addresses, at that port, is one of Bulkhead's listeners.
func (p *Proxy) isOwn(addrs []netip.Addr, port int) bool {
	if len(addrs) == 0 || !p.config.OwnPort(port) {
		return false
	}
	local, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return isLocal(addr, local) })
}

func isLocal(addr netip.Addr, interfaces []net.Addr) bool {
	inner := hosts.Unwrap(addr)
	return inner.IsLoopback() || inner.IsUnspecified() || slices.ContainsFunc(interfaces, func(a net.Addr) bool {
		own, ok := a.(*net.IPNet)
		return ok && (own.IP.Equal(addr.AsSlice()) || own.IP.Equal(inner.AsSlice()))
	})
}
