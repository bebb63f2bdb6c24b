package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"bulkhead/internal/egress/hosts"
)

var errHeaderTooLarge = errors.New("the header is larger than 64 KiB")

// serveHTTP serves one request and reports whether another may follow. deadline is running when it is called, and
// again when it returns true.
func (p *Proxy) serveHTTP(ctx context.Context, client *peer, deadline *time.Timer) bool {
	req, err := readHead(client, http.ReadRequest)
	var to destination
	if err == nil {
		to, err = destinationOf(req)
	}
	switch {
	case errors.Is(err, io.EOF):
		return false
	case errors.Is(err, errHeaderTooLarge):
		reply(client, http.StatusRequestHeaderFieldsTooLarge, err.Error())
		return false
	case err != nil:
		reply(client, http.StatusBadRequest, fmt.Sprintf("bad proxy request: %.300s", err))
		return false
	}
	deadline.Stop()

	again := false
	if req.Method == http.MethodConnect {
		err = p.serveConnect(ctx, client, to)
	} else {
		again, err = p.servePlain(ctx, client, req, to, deadline)
	}
	if err == nil {
		return again
	}
	deadline.Reset(headerTimeout)
	if errors.As(err, new(refusal)) {
		reply(client, http.StatusForbidden, err.Error())
	} else {
		reply(client, http.StatusBadGateway, fmt.Sprintf("cannot reach %s: %.300s", to, err))
	}
	// Closing on unread input resets the connection, and a client that is still uploading would lose the reply.
	if req.ContentLength != 0 && client.CloseWrite() == nil {
		_ = copyAll(io.Discard, client.in)
	}
	return false
}

// destinationOf reads the request line alone. The Host header has no say.
func destinationOf(req *http.Request) (destination, error) {
	target, port := req.URL.Host, 80
	switch {
	case req.ProtoMajor != 1:
		return destination{}, errors.New("use HTTP/1.1 or SOCKS5")
	case req.Method == http.MethodConnect:
		target, port = req.RequestURI, 443
	case req.URL.Scheme != "http" || target == "":
		return destination{}, errors.New("ask for a whole http:// URL, or use CONNECT for anything else")
	}
	host, port, err := hosts.Split(target, port)
	return destination{host, port}, err
}

// serveConnect returns an error only while the client has had no reply.
func (p *Proxy) serveConnect(ctx context.Context, client *peer, to destination) error {
	far, r, err := p.tunnel(ctx, to)
	if err != nil {
		return err
	}
	defer far.Close()
	if writeHead(client, "HTTP/1.1 200 Connection established", nil) == nil {
		p.relay(ctx, client, far, r)
	}
	return nil
}

// reply sends the last response of a connection. A refusal's first line is also the reason phrase, which is all
// that many clients show of a failed CONNECT.
func reply(client io.Writer, status int, text string) {
	text = "Bulkhead: " + text + "\n"
	phrase := http.StatusText(status)
	if status == http.StatusForbidden {
		phrase, _, _ = strings.Cut(text, "\n")
	}
	out := bufio.NewWriter(client)
	fmt.Fprintf(out, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n", status, phrase)
	fmt.Fprintf(out, "Content-Length: %d\r\nConnection: close\r\n\r\n%s", len(text), text)
	_ = out.Flush() // There is nobody left to tell.
}
