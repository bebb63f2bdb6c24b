package egress

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
)

// maxInterim bounds the 1xx responses to one request.
const maxInterim = 16

// exchange is one plain HTTP request and its response. Each gets a connection of its own, so no request can ride on
// one that was checked for another host. Messages are framed anew, so the far side sees the boundaries that we saw.
type exchange struct {
	client, far *peer
	req         *http.Request
	route       route
	upgrade     string
	observe     func(Event)
	// again says whether the client's connection can carry another request.
	again bool

	sending  sync.WaitGroup
	bodyRead bool // Set by send.
}

// servePlain returns an error only while the client has had no reply.
func (p *Proxy) servePlain(ctx context.Context, client *peer, req *http.Request, to destination, deadline *time.Timer) (bool, error) {
	r, err := p.route(ctx, "http", to)
	if err != nil {
		return false, err
	}
	if p.config.Credentials.Covers(r.to.host, r.to.port) {
		return false, p.interceptPlain(ctx, client, req, r)
	}
	far, err := p.connect(ctx, r, false)
	if err != nil {
		return false, err
	}
	// A client that expects 100 Continue may never send its body, and then its next request would be read as one.
	x := &exchange{client: client, far: far, req: req, route: r, again: !req.Close && req.ProtoAtLeast(1, 1) && req.Header.Get("Expect") == ""}
	if httpguts.HeaderValuesContainsToken(req.Header["Connection"], "upgrade") {
		x.upgrade = req.Header.Get("Upgrade")
	}
	x.observe = p.config.Observe
	x.sending.Go(x.send)
	x.receive()

	far.Close()
	deadline.Reset(headerTimeout)
	if !x.again {
		_ = client.CloseWrite()
		// The rest of an upload is still read, so that the client gets as far as the response.
		if req.ContentLength == 0 {
			client.Close()
		}
	}
	x.sending.Wait()
	return x.again && x.bodyRead, nil
}

// send writes the request, then waits for the client's next byte in order to notice it leaving.
func (x *exchange) send() {
	req := x.req
	stripHopByHop(req.Header)
	req.Header.Set("Host", req.URL.Host)
	req.Header.Set("Connection", "close")
	setUpgrade(req.Header, x.upgrade)
	target := req.URL.RequestURI()
	if speaksHTTP(x.route.via) {
		target = "http://" + x.route.to.String() + target
		authorize(req.Header, x.route.via)
	}
	line := req.Method + " " + target + " HTTP/1.1"
	if writeMessage(x.far, line, req.Header, req.Body, req.ContentLength < 0, &req.Trailer) != nil {
		// Only half, since a server may have answered early and stopped reading.
		_ = x.far.CloseWrite()
	}
	x.bodyRead = copyAll(io.Discard, req.Body) == nil
	if _, err := x.client.in.Peek(1); errors.Is(err, io.EOF) {
		_ = x.far.CloseWrite()
	} else if err != nil {
		x.far.Close()
	}
}

func (x *exchange) receive() {
	resp, err := x.finalResponse() //nolint:bodyclose // Closing would read the body to its end; the connection is closed instead.
	if err != nil {
		x.again = false
		reply(x.client, http.StatusBadGateway, fmt.Sprintf("no response from %s: %.300s", x.route.to, err))
		return
	}
	if resp.StatusCode == http.StatusUnauthorized {
		x.observe(Event{Host: x.route.to.host, Port: x.route.to.port, Allowed: true, Unauthorized: true, Time: time.Now()})
	}
	protocol := resp.Header.Get("Upgrade")
	stripHopByHop(resp.Header)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		x.again = false
		setUpgrade(resp.Header, protocol)
		if writeHead(x.client, statusLine(resp), resp.Header) == nil {
			var other sync.WaitGroup
			other.Go(func() { pump(x.client, x.far) })
			x.sending.Wait()
			pump(x.far, x.client)
			other.Wait()
		}
		return
	}
	if !x.again {
		resp.Header.Set("Connection", "close")
	}
	if x.passOn(resp) != nil {
		x.again = false
	}
}

func (x *exchange) passOn(resp *http.Response) error {
	hasBody := resp.Body != http.NoBody
	if hasBody && resp.ContentLength > 0 { // such a body has no framing, so it can go from socket to socket
		if err := writeHead(x.client, statusLine(resp), resp.Header); err != nil {
			return err
		}
		return carry(x.client, x.far, resp.ContentLength)
	}
	chunked := hasBody && resp.ContentLength < 0 && x.req.ProtoAtLeast(1, 1)
	return writeMessage(x.client, statusLine(resp), resp.Header, resp.Body, chunked, &resp.Trailer)
}

// finalResponse passes interim responses on and returns the one after them.
func (x *exchange) finalResponse() (*http.Response, error) {
	for range maxInterim {
		resp, err := readHead(x.far, func(in *bufio.Reader) (*http.Response, error) {
			return http.ReadResponse(in, &http.Request{Method: x.req.Method})
		})
		switch {
		case err != nil:
			return nil, err
		case resp.StatusCode == http.StatusSwitchingProtocols && x.upgrade == "":
			return nil, errors.New("it switched protocols unasked")
		case resp.StatusCode == http.StatusProxyAuthRequired && speaksHTTP(x.route.via):
			return nil, errUpstreamLogin
		case resp.StatusCode >= 200, resp.StatusCode == http.StatusSwitchingProtocols:
			return resp, nil
		case x.req.ProtoAtLeast(1, 1):
			stripHopByHop(resp.Header)
			if err := writeHead(x.client, statusLine(resp), resp.Header); err != nil {
				return nil, err
			}
		}
	}
	return nil, errors.New("too many interim responses")
}

func statusLine(resp *http.Response) string {
	return fmt.Sprintf("HTTP/1.1 %03d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
}

func stripHopByHop(header http.Header) {
	for name := range strings.SplitSeq(strings.Join(header["Connection"], ","), ",") {
		// Without its length, a body would be read as a second, unchecked request.
		if name = strings.TrimSpace(name); !strings.EqualFold(name, "Content-Length") {
			header.Del(name)
		}
	}
	for _, name := range [...]string{
		"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "Te",
		"Transfer-Encoding", "Upgrade",
	} {
		header.Del(name)
	}
}

func setUpgrade(header http.Header, protocol string) {
	if protocol != "" {
		header.Set("Connection", "Upgrade")
		header.Set("Upgrade", protocol)
	}
}

// writeHead writes a line and a header block in one write.
func writeHead(to io.Writer, line string, header http.Header) error {
	head := bytes.NewBufferString(line + "\r\n")
	_ = header.Write(head) // A bytes.Buffer does not fail.
	head.WriteString("\r\n")
	_, err := head.WriteTo(to)
	return err
}

// writeMessage streams a message with no buffering. trailer is read once the body has ended.
func writeMessage(to io.Writer, line string, header http.Header, body io.Reader, chunked bool, trailer *http.Header) error {
	if chunked {
		header.Set("Transfer-Encoding", "chunked")
	}
	if err := writeHead(to, line, header); err != nil {
		return err
	}
	if !chunked {
		return copyAll(to, body)
	}
	if err := copyAll(httputil.NewChunkedWriter(to), body); err != nil {
		return err
	}
	return writeHead(to, "0", *trailer)
}
