package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"bulkhead/internal/credentials"
)

// This file reads the traffic to hosts that have a credential, in order to put the value in. All other traffic is
// tunnelled unread.

const (
	tlsHandshakeByte = 0x16
	// idleTimeout ends a connection on which no request is under way.
	idleTimeout = 10 * time.Minute
	// mostReplayed is the largest body that is kept, so that its request can be sent again with a renewed value.
	mostReplayed = 4 << 20
)

// relay joins a client to the server that it has been connected to.
func (p *Proxy) relay(ctx context.Context, client, far *peer, r route) {
	if !p.config.Credentials.Covers(r.to.host, r.to.port) {
		join(client, far)
		return
	}
	silent := time.AfterFunc(headerTimeout, func() { client.Close() })
	first, err := client.in.Peek(1)
	if !silent.Stop() || err != nil {
		return
	}
	x := p.newInterceptor(ctx, r, far)
	defer x.close()
	x.to.TLS = first[0] == tlsHandshakeByte
	x.serve(x.newServer(), newServerConn(client, client.in))
}

// interceptPlain serves a request in plain HTTP whose head has been read, and no more on that connection: the next could be
// for another host. It returns an error only while the client has had no reply.
func (p *Proxy) interceptPlain(ctx context.Context, client *peer, req *http.Request, r route) error {
	far, err := p.connect(ctx, r, true)
	if err != nil {
		return err
	}
	x := p.newInterceptor(ctx, r, far)
	defer x.close()

	req.Header.Set("Host", req.URL.Host)
	if req.ContentLength < 0 {
		req.Header.Set("Transfer-Encoding", "chunked")
	}
	var head bytes.Buffer
	_ = writeHead(&head, req.Method+" "+req.URL.RequestURI()+" "+req.Proto, req.Header) // a bytes.Buffer does not fail
	server := x.newServer()
	server.SetKeepAlivesEnabled(false)
	x.serve(server, newServerConn(client, io.MultiReader(&head, client.in)))
	return nil
}

// interceptor passes on the requests of one connection from a sandbox. They all go to the one server that its route
// leads to, whatever they say.
type interceptor struct {
	proxy     *Proxy
	ctx       context.Context // of the sandbox
	route     route
	to        credentials.Destination
	transport *http.Transport
	unused    atomic.Pointer[peer] // a connection to the server that was opened before the first request
	hangUp    context.CancelFunc
}

func (p *Proxy) newInterceptor(ctx context.Context, r route, far *peer) *interceptor {
	x := &interceptor{proxy: p, route: r}
	x.ctx, x.hangUp = context.WithCancel(ctx)
	x.unused.Store(far)
	x.to = credentials.Destination{Host: r.to.host, Port: r.to.port, Loopback: r.staysOnLoopback()}
	x.transport = &http.Transport{
		DialContext:            x.dial,
		TLSClientConfig:        &tls.Config{RootCAs: p.roots()},
		TLSHandshakeTimeout:    connectTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		MaxConnsPerHost:        32, // a client's HTTP/2 streams each take one, if the server has only HTTP/1
		MaxIdleConnsPerHost:    32,
		MaxResponseHeaderBytes: maxHeader,
		ExpectContinueTimeout:  time.Second,
		HTTP2:                  &http.HTTP2Config{MaxReadFrameSize: 1 << 20},
	}
	return x
}

func (r route) staysOnLoopback() bool {
	leaves := func(addr netip.Addr) bool { return !addr.IsLoopback() }
	return r.via == nil && len(r.addrs) > 0 && !slices.ContainsFunc(r.addrs, leaves)
}

func (x *interceptor) close() {
	x.transport.CloseIdleConnections()
	x.hangUp()
}

func (x *interceptor) dial(context.Context, string, string) (net.Conn, error) {
	far := x.unused.Swap(nil)
	if far == nil {
		var err error
		if far, err = x.proxy.connect(x.ctx, x.route, true); err != nil {
			return nil, err
		}
	}
	// TLS would otherwise make a system call or two for each record.
	return clientConn{peer: far, Reader: bufio.NewReaderSize(far.in, len(buffer{}))}, nil
}

func (x *interceptor) newServer() *http.Server {
	server := &http.Server{
		Handler:           x,
		BaseContext:       func(net.Listener) context.Context { return x.ctx },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeader,
		ErrorLog:          discardLog(),
		Protocols:         new(http.Protocols),
		TLSConfig: &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return x.proxy.config.Credentials.Certificate(x.to.Host)
		}},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	return server
}

// serve returns when the client's connection has ended.
func (x *interceptor) serve(server *http.Server, conn *serverConn) {
	defer context.AfterFunc(x.ctx, func() { conn.Close() })()
	// Both return at their second Accept, and leave the connection being served.
	if listener := (&oneConnection{conn}); x.to.TLS {
		_ = server.ServeTLS(listener, "", "")
	} else {
		_ = server.Serve(listener)
	}
	<-conn.out.done
}

// discardLog keeps net/http from logging what a sandbox or a server sent.
func discardLog() *log.Logger { return log.New(io.Discard, "", 0) }

// ServeHTTP passes one request on.
func (x *interceptor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	masked := &maskedWriter{ResponseWriter: w, store: x.proxy.config.Credentials}
	forward := httputil.ReverseProxy{
		Rewrite:       x.address,
		Transport:     x,
		FlushInterval: -1,
		BufferPool:    bufferPool{},
		ErrorLog:      discardLog(),
		ErrorHandler:  x.fail,
	}
	forward.ServeHTTP(masked, r)
	masked.maskHeader() // which now has the trailers
}

// address aims a request at the server. It undoes what ReverseProxy takes out, since we stand for the client.
func (x *interceptor) address(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme = "http"
	if x.to.TLS {
		r.Out.URL.Scheme = "https"
	}
	r.Out.URL.Host = x.to.String()
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := r.In.Header[name]; values != nil {
			r.Out.Header[name] = values
		}
	}
	askForReadableReply(r.Out.Header)
}

// RoundTrip sends a request with its values, and masks them in the reply. It follows no redirect.
func (x *interceptor) RoundTrip(r *http.Request) (*http.Response, error) {
	store := x.proxy.config.Credentials
	authorized, err := store.Authorize(r, x.to, credentials.Authorized{})
	if err != nil {
		return nil, err
	}
	replayable := authorized.Renewable && 0 <= r.ContentLength && r.ContentLength <= mostReplayed
	var body []byte
	if replayable && r.Body != nil {
		if body, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
	}
	response, err := x.send(r, authorized, body)
	if err == nil && response.StatusCode == http.StatusUnauthorized && authorized.Renewable {
		renewed, failed := store.Authorize(r, x.to, authorized)
		if failed == nil && replayable && renewed.Differs(authorized) {
			response.Body.Close()
			response, err = x.send(r, renewed, body)
		}
	}
	if err != nil {
		return nil, err
	}
	return maskResponse(response, store)
}

// send sends r with another header, and with body in place of its own if that is not nil.
func (x *interceptor) send(r *http.Request, authorized credentials.Authorized, body []byte) (*http.Response, error) {
	out := r.Clone(r.Context())
	out.Header = authorized.Header
	if body != nil {
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		out.Body, _ = out.GetBody()
	}
	// A value counts as used when it is written, even if no reply ever comes.
	trace := &httptrace.ClientTrace{WroteHeaders: func() {
		for _, name := range authorized.Names {
			x.proxy.config.Observe(Event{Host: x.to.Host, Port: x.to.Port, Allowed: true, Credential: name, Time: time.Now()})
		}
	}}
	return x.transport.RoundTrip(out.WithContext(httptrace.WithClientTrace(out.Context(), trace)))
}

// fail answers a request that got no reply from the server.
func (x *interceptor) fail(w http.ResponseWriter, r *http.Request, err error) {
	// The transport's errors can quote what the server sent.
	cause, _ := x.proxy.config.Credentials.Echoes().Text(err.Error())
	cause = fmt.Sprintf("%.400s", strings.ToValidUTF8(cause, "?"))
	status, event := http.StatusBadGateway, Event{Host: x.to.Host, Port: x.to.Port, Login: true, Time: time.Now()}
	if refusal, ok := errors.AsType[*credentials.Refusal](err); ok {
		status = http.StatusForbidden
		event.Rule, event.Fix = cause, refusal.Fix
	} else if errors.As(err, new(*tls.CertificateVerificationError)) {
		event.Rule = "the server's certificate is not trusted, so nothing was sent: " + cause
		event.Fix = "start Bulkhead with SSL_CERT_FILE naming the server's certificate authority"
	} else if errors.Is(err, credentials.ErrNoValue) && r.Context().Err() == nil {
		event.Rule, event.Fix = cause, "log in again on the host"
	}
	if event.Rule != "" {
		x.proxy.config.Observe(event)
	}
	http.Error(w, fmt.Sprintf("Bulkhead: the request to %s failed: %s", x.to, cause), status)
}

// bufferPool lends ReverseProxy our buffers.
type bufferPool struct{}

func (bufferPool) Get() []byte  { return buffers.Get().(*buffer)[:] }
func (bufferPool) Put(b []byte) { buffers.Put((*buffer)(b)) }
