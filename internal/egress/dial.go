package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"golang.org/x/net/proxy"

	"bulkhead/internal/egress/hosts"
)

// maxAttempts bounds how many of a name's addresses are tried.
const maxAttempts = 6

// tunnel opens a raw stream to a destination, if the policy allows it.
func (p *Proxy) tunnel(ctx context.Context, to destination) (*peer, route, error) {
	r, err := p.route(ctx, "https", to)
	if err != nil {
		return nil, r, err
	}
	far, err := p.connect(ctx, r, true)
	return far, r, err
}

// connect follows a route. Unless raw is set, a connection to an upstream HTTP proxy is left ready for a request.
func (p *Proxy) connect(ctx context.Context, r route, raw bool) (far *peer, err error) {
	if r.via == nil {
		far, err = p.dialChecked(ctx, r.addrs, r.to.port)
	} else if far, err = p.dialUpstream(ctx, r, raw); err != nil {
		// Only the host, because the URL may hold a password and this text goes to the sandbox.
		err = fmt.Errorf("upstream proxy %s: %w", r.via.Host, err)
	}
	if err == nil {
		err = p.allowed.track(far, r)
	}
	if err != nil {
		return nil, err
	}
	return far, p.record(r.to, hosts.Decision{Allowed: true, Rule: r.rule})
}

// dialChecked dials addresses and never a name, so there is no second lookup to answer differently.
func (p *Proxy) dialChecked(ctx context.Context, addrs []netip.Addr, port int) (*peer, error) {
	// IPv4 first: an IPv6 route that silently drops everything is the commoner fault.
	addrs = slices.SortedStableFunc(slices.Values(addrs), func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	addrs = addrs[:min(len(addrs), maxAttempts)]
	var first error
	for _, addr := range addrs {
		attempt, cancel := context.WithTimeout(ctx, connectTimeout/time.Duration(len(addrs)))
		conn, err := p.config.Dialer.DialContext(attempt, "tcp", netip.AddrPortFrom(addr, uint16(port)).String())
		cancel()
		if err == nil {
			return newPeer(ctx, conn.(Conn)), nil
		}
		first = cmp.Or(first, err)
	}
	return nil, cmp.Or(first, errors.New("the name has no address"))
}

func speaksHTTP(via *url.URL) bool {
	return via != nil && (via.Scheme == "http" || via.Scheme == "https")
}

func (p *Proxy) dialUpstream(ctx context.Context, r route, raw bool) (*peer, error) {
	port, known := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}[r.via.Scheme]
	if !known {
		return nil, fmt.Errorf("unsupported scheme %q; use http, https or socks5", r.via.Scheme)
	}
	handshake, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := p.config.Dialer.DialContext(handshake, "tcp", net.JoinHostPort(r.via.Hostname(), cmp.Or(r.via.Port(), port)))
	if err != nil {
		return nil, err
	}
	var secure *tls.Conn
	if r.via.Scheme == "https" {
		secure = tls.Client(conn, &tls.Config{ServerName: r.via.Hostname()})
		conn = secure
	}
	far := newPeer(ctx, conn.(Conn))
	defer context.AfterFunc(handshake, func() { far.Close() })()
	switch {
	case !speaksHTTP(r.via):
		err = socksConnect(conn, r)
	case raw:
		err = httpConnect(far, r)
	case secure != nil:
		err = secure.Handshake()
	}
	if err != nil {
		far.Close()
		return nil, cmp.Or(handshake.Err(), err)
	}
	return far, nil
}

func httpConnect(far *peer, r route) error {
	header := http.Header{"Host": {r.to.String()}}
	authorize(header, r.via)
	if err := writeHead(far, "CONNECT "+r.to.String()+" HTTP/1.1", header); err != nil {
		return err
	}
	status, err := readHead(far, func(in *bufio.Reader) (int, error) {
		resp, err := http.ReadResponse(in, &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // The body is the tunnel.
		if err != nil {
			return 0, err
		}
		return resp.StatusCode, nil
	})
	switch {
	case err != nil:
		return err
	case status == http.StatusProxyAuthRequired:
		return errUpstreamLogin
	case status/100 != 2:
		return fmt.Errorf("it answered %d %s", status, http.StatusText(status))
	}
	return nil
}

var errUpstreamLogin = errors.New("the proxy wants a login; put USER:PASSWORD@ in Bulkhead's HTTPS_PROXY and HTTP_PROXY")

func authorize(header http.Header, via *url.URL) {
	if via.User != nil {
		password, _ := via.User.Password()
		header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
}

func socksConnect(conn net.Conn, r route) error {
	client, err := proxy.FromURL(r.via, dialled{conn})
	if err == nil {
		_, err = client.Dial("tcp", r.to.String())
	}
	return err
}

// dialled gives the SOCKS client a connection that is already open.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }
