package egress

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"bulkhead/internal/egress/hosts"
)

// dialWithSocket returns a client whose socket the proxy holds itself, of a proxy that reaches serve as example.com.
func dialWithSocket(t *testing.T, serve func(*net.TCPConn)) (*rig, net.Conn, *bufio.Reader) {
	r := newRig(t, Config{}, "example.com")
	r.mock(public+":80", listen(t, serve))
	client, err := net.Dial("tcp", listen(t, func(c *net.TCPConn) { r.proxy.Serve(t.Context(), c) }))
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return r, client, bufio.NewReader(client)
}

func TestALargeBodyEndsAtItsLength(t *testing.T) {
	body := make([]byte, 8<<20+17)
	_, _ = rand.Read(body)
	_, client, in := dialWithSocket(t, func(c *net.TCPConn) {
		_, _ = http.ReadRequest(bufio.NewReader(c))
		fmt.Fprintf(c, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body[:4<<20])
		time.Sleep(2 * burstGap)
		fmt.Fprintf(c, "%sHTTP/1.1 500 Smuggled\r\n\r\n", body[4<<20:])
	})
	for range 2 {
		fmt.Fprint(client, "GET http://example.com/ HTTP/1.1\r\nHost: example.com\r\n\r\n")
		resp, err := http.ReadResponse(in, nil)
		must(t, err)
		got, err := io.ReadAll(resp.Body)
		must(t, resp.Body.Close())
		if err != nil || resp.StatusCode != http.StatusOK || !bytes.Equal(got, body) {
			t.Fatalf("status %d, %d of %d bytes, %v", resp.StatusCode, len(got), len(body), err)
		}
	}
}

func TestRevokingAHostCutsADownload(t *testing.T) {
	r, client, in := dialWithSocket(t, func(c *net.TCPConn) {
		block := make([]byte, 1<<20)
		for err := error(nil); err == nil; {
			_, err = c.Write(block)
		}
	})
	fmt.Fprint(client, "CONNECT example.com:80 HTTP/1.1\r\n\r\n")
	_, err := io.CopyN(io.Discard, in, 64<<20)
	must(t, err)
	r.proxy.SetAllowed(hosts.List{}, nil)
	if _, err := io.CopyN(io.Discard, in, 256<<20); err == nil { // far more than the buffers on the way hold
		t.Error("the download went on")
	}
}
