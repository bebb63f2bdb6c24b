// Package egress carries a sandbox's traffic to the hosts that it is allowed, and to no others.
//
// A sandbox has no route out. Its init accepts connections on the sandbox's loopback and passes each to the server,
// which hands it to a Proxy. Everything read from such a connection is untrusted.
package egress

import (
	"bufio"
	"context"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"bulkhead/internal/credentials"
	"bulkhead/internal/egress/hosts"
)

const (
	maxConnections = 2048
	maxHeader      = 64 << 10
	headerTimeout  = 30 * time.Second // For a handshake, and for the next request on a kept-alive connection.
	connectTimeout = 30 * time.Second
)

// Conn is one end of a byte stream. It needs no deadlines, but Close must unblock Read and Write, must not
// discard what was already written, and may be called more than once.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Resolver looks up names, as *net.Resolver does. A name with more than one label arrives with a trailing dot.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Dialer opens connections, as *net.Dialer does. They must have a CloseWrite method.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Event records a connection that was refused or made. One that was allowed and then failed has none.
type Event struct {
	// Host is canonical, or quoted if it is not a valid host. It is empty if the connection was refused unread.
	Host    string
	Port    int
	Allowed bool
	// Rule and Fix are as in hosts.Decision.
	Rule, Fix string
	Time      time.Time

	// The events that have one of the next three are about a request, on a connection that has had its own event.

	// Credential names a credential whose value was sent.
	Credential string
	// Login means that a credential's value was not sent, for the reason in Rule.
	Login bool
	// Unauthorized means that a host with no credential answered 401. Only plain HTTP shows that.
	Unauthorized bool
}

// Config sets up a Proxy. The zero value allows nothing. Its functions may be called concurrently.
type Config struct {
	Allow hosts.List
	// HostPorts are the ports on the host's loopback that Forward may join.
	HostPorts []int
	// Credentials, if set, has the values for some of the allowed hosts, whose certificates Roots must vouch for.
	Credentials *credentials.Store
	Roots       credentials.Roots
	// Resolver and Dialer default to the system's.
	Resolver Resolver
	Dialer   Dialer
	// Upstream names the proxies to go through. Nil reads HTTP_PROXY, HTTPS_PROXY and NO_PROXY from the environment.
	Upstream *httpproxy.Config
	// OwnPort reports whether Bulkhead listens on a port. Nothing makes such a port reachable on this host.
	OwnPort func(port int) bool
	// Ask puts an unlisted host to a person, and must return when ctx ends. Nil refuses without asking.
	Ask func(ctx context.Context, host string, port int) Answer
	// Observe hears each event before the client does. It must not block.
	Observe func(Event)
}

// Proxy serves one sandbox's connections. It keeps no goroutine or descriptor between them.
type Proxy struct {
	config    Config
	upstream  func(*url.URL) (*url.URL, error)
	allowed   allowed
	approvals approvals
	slots     chan struct{}
	roots     func() *x509.CertPool
}

// New returns a Proxy.
func New(config Config) *Proxy {
	if config.Resolver == nil {
		config.Resolver = net.DefaultResolver
	}
	if config.Dialer == nil {
		config.Dialer = &net.Dialer{}
	}
	if config.Upstream == nil {
		config.Upstream = httpproxy.FromEnvironment()
	}
	if config.OwnPort == nil {
		config.OwnPort = func(int) bool { return false }
	}
	if config.Observe == nil {
		config.Observe = func(Event) {}
	}
	return &Proxy{
		config:    config,
		allowed:   allowed{hosts: config.Allow, hostPorts: slices.Clone(config.HostPorts), open: map[*peer]route{}},
		upstream:  config.Upstream.ProxyFunc(),
		approvals: approvals{ask: config.Ask, always: map[destination]bool{}, pending: map[destination]*question{}},
		roots:     sync.OnceValue(config.Roots.Pool),
		slots:     make(chan struct{}, maxConnections),
	}
}

// Serve speaks HTTP or SOCKS5 on conn until it or ctx ends, and closes it.
func (p *Proxy) Serve(ctx context.Context, conn Conn) {
	c := newPeer(ctx, conn)
	defer c.Close()
	// Closing is the only way to time out a Conn.
	deadline := time.AfterFunc(headerTimeout, func() { c.Close() })
	defer deadline.Stop()
	if refused := p.admit("", 0); refused != nil {
		reply(c, http.StatusServiceUnavailable, refused.Error())
		return
	}
	defer p.release()

	first, err := c.in.Peek(1)
	switch {
	case err != nil:
	case first[0] == socksVersion:
		p.serveSOCKS(ctx, c, deadline)
	default:
		for p.serveHTTP(ctx, c, deadline) {
		}
	}
}

// admit takes one of the connection slots, for release to give back.
func (p *Proxy) admit(host string, port int) error {
	select {
	case p.slots <- struct{}{}:
		return nil
	default:
		return p.record(destination{host, port}, hosts.Decision{Rule: "too many connections are open; close some"})
	}
}

func (p *Proxy) release() { <-p.slots }

// readHead runs parse on a peer's input with a bound on how much it may take.
func readHead[T any](from *peer, parse func(*bufio.Reader) (T, error)) (T, error) {
	from.budget.N = maxHeader
	head, err := parse(from.in)
	if err != nil && from.budget.N == 0 {
		err = errHeaderTooLarge
	}
	from.budget.N = unbounded
	return head, err
}
