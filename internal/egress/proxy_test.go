package egress

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http/httpproxy"

	"bulkhead/internal/egress/hosts"
)

func TestTunnelResolvesOnceAndDialsWhatItChecked(t *testing.T) {
	r := newRig(t, Config{}, "a.test")
	r.name("a.test.", "10.0.0.1", "2001:db8::1", "192.0.2.9", "::ffff:"+public)
	r.mock(public+":443", listen(t, echoAtEnd))
	if got := r.connect("A.Test.:443"); got != established+"ping" {
		t.Errorf("got %q", got)
	}
	lookups, dials, events := r.take()
	if !slices.Equal(lookups, []string{"a.test."}) || !slices.Equal(dials, []string{"192.0.2.9:443", public + ":443"}) {
		t.Errorf("looked up %v and dialled %v", lookups, dials)
	}
	if len(events) != 1 || events[0].Time.IsZero() || events[0] != (Event{Host: "a.test", Port: 443, Allowed: true, Rule: "a.test", Time: events[0].Time}) {
		t.Errorf("got %+v", events)
	}
}

func TestUnlistedHostIsNeverResolved(t *testing.T) {
	r := newRig(t, Config{})
	got := r.connect("b.test:443")
	for _, want := range []string{"HTTP/1.1 403 ", "b.test:443: not on the allow-list", "--allow-host b.test:443"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
	if lookups, dials, events := r.take(); lookups != nil || dials != nil || len(events) != 1 || events[0].Allowed {
		t.Errorf("got %v %v %v", lookups, dials, events)
	}
}

func TestPrivateAddressMustBeListed(t *testing.T) {
	echo := listen(t, echoAtEnd)
	for _, c := range []struct{ addr, entry, want string }{
		{"10.0.0.1", "10.0.0.1:80", "ping"},
		{"10.0.0.1", "10.0.0.1:81", "--allow-host 10.0.0.1:80"},
		{"127.0.0.1", "localhost", "ping"},
		{"127.0.0.1", "localhost:81", "resolves to the loopback address"},
	} {
		r := newRig(t, Config{}, "a.test", c.entry)
		r.name("a.test.", c.addr)
		r.mock(c.addr+":80", echo)
		if got := r.connect("a.test:80"); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestOwnPortsAreNeverReachable(t *testing.T) {
	addrs := []string{"127.0.0.1", "127.0.0.2", "::1", "0.0.0.0", "::", "64:ff9b::7f00:1"}
	interfaces, err := net.InterfaceAddrs()
	must(t, err)
	for _, a := range interfaces {
		addrs = append(addrs, a.(*net.IPNet).IP.String())
	}
	const elsewhere = "203.0.113.77"
	r := newRig(t, Config{OwnPort: func(port int) bool { return port == 7 }}, append(addrs, "a.test", "localhost")...)
	for _, addr := range addrs {
		r.name("a.test.", elsewhere, addr)
		for _, host := range []string{addr, "a.test", "localhost"} {
			if got := r.connect(net.JoinHostPort(host, "7")); !strings.Contains(got, "own ports") {
				t.Errorf("%s as %s: got %q", addr, host, got)
			}
		}
	}
	r.wantDials()
	r.name("a.test.", elsewhere)
	r.connect("a.test:7")
	r.connect("127.0.0.1:8")
	r.wantDials(elsewhere+":7", "127.0.0.1:8")
}

func TestSOCKS(t *testing.T) {
	r := newRig(t, Config{}, "*.a.test", public)
	r.mock(public+":80", listen(t, echoAtEnd))
	r.name("gone.a.test.")
	for request, want := range map[string]string{
		socksRequest("x.a.test", 80) + "ping":                                                                 socksAnswer(socksSucceeded) + "ping",
		"\x05\x02\x02\x00\x05\x01\x00\x01\xc0\x00\x02\x01\x00\x50ping":                                        socksAnswer(socksSucceeded) + "ping",
		"\x05\x01\x00\x05\x01\x00\x04" + string(netip.MustParseAddr("::ffff:"+public).AsSlice()) + "\x00\x50": socksAnswer(socksSucceeded),
		socksRequest("b.test", 80):                                                                            socksAnswer(socksForbidden),
		socksRequest("b.test\x00.a.test", 80):                                                                 socksAnswer(socksForbidden),
		socksRequest("x.a.test", 81):                                                                          socksAnswer(socksRefused),
		socksRequest("gone.a.test", 80):                                                                       socksAnswer(socksUnreachable),
		"\x05\x01\x00\x05\x02\x00\x01\xc0\x00\x02\x01\x00\x50":                                                socksAnswer(socksBadCommand),
		"\x05\x01\x00\x05\x01\x00\x09":                                                                        socksAnswer(socksBadAddress),
		"\x05\x01\x02":                                                                                        "\x05\xff",
		"\x05\x01\x00\x05\x01":                                                                                "\x05\x00",
	} {
		if got := dial(t, r.addr).send(request).finish(); got != want {
			t.Errorf("%q: got %q, want %q", request, got, want)
		}
	}
}

func TestBadRequests(t *testing.T) {
	r := newRig(t, Config{}, "a.test")
	const long = "GET http://a.test/ HTTP/1.1\r\nX: "
	for request, want := range map[string]string{
		"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n":          "400",
		"GET https://a.test/ HTTP/1.1\r\n\r\n":            "400",
		"nonsense\r\n\r\n":                                "400",
		connectRequest("a.test:99999"):                    "400",
		connectRequest("a.test@b.test:443"):               "403",
		"GET http://b.test/ HTTP/1.1\r\nHost: a.test\n\n": "403",
		long + strings.Repeat("x", maxHeader+4096):        "431",
	} {
		if got := dial(t, r.addr).send(request).finish(); !strings.HasPrefix(got, "HTTP/1.1 "+want) {
			t.Errorf("%.60q: got %q, want %s", request, got, want)
		}
	}
	r.wantDials()
}

// pipe is an in-memory Conn, for tests under a fake clock.
type pipe struct{ net.Conn }

func (pipe) CloseWrite() error { return nil }

func TestSlowHandshakeIsCutOff(t *testing.T) {
	for _, start := range []string{"", "\x05\x01", "CONNECT a.te"} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			go func() { _, _ = io.WriteString(far, start) }()
			began := time.Now()
			New(Config{}).Serve(t.Context(), pipe{near})
			if took := time.Since(began); took != headerTimeout {
				t.Errorf("%q: took %v", start, took)
			}
		})
	}
}

func TestHalfClosedConnectionLastsOnlyWhileItMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		p := newPeer(t.Context(), pipe{near})
		must(t, p.CloseWrite())
		go func() {
			for range 20 {
				time.Sleep(time.Minute + time.Second)
				_, _ = far.Write([]byte{1})
			}
		}()
		if data, err := io.ReadAll(p.in); len(data) != 20 || err == nil {
			t.Errorf("got %d bytes, then %v", len(data), err)
		}
	})
}

func TestConnectionLimit(t *testing.T) {
	r := newRig(t, Config{}, "a.test")
	r.mock(public+":80", listen(t, echoAtEnd))
	for range maxConnections - 1 {
		must(t, r.proxy.admit("", 0))
	}
	dial(t, r.addr).send(connectRequest("a.test:80")).expect(established)
	if status, body := dial(t, r.addr).response("GET"); status != 503 || !strings.Contains(body, "too many") {
		t.Errorf("got %d %s", status, body)
	}
}

func TestAsk(t *testing.T) {
	var asked atomic.Int32
	r := newRig(t, Config{Ask: func(_ context.Context, host string, _ int) Answer {
		asked.Add(1)
		return map[string]Answer{"once.test": Once, "always.test": Always, "private.test": Once}[host]
	}}, "listed.test")
	r.mock(public+":80", listen(t, echoAtEnd))
	r.name("private.test.", "10.0.0.1")
	for _, c := range []struct {
		host, want string
		asks       int32
	}{
		{"listed.test", "ping", 0}, {"127.1", "403", 0}, {"no.test", "403", 2}, {"ONCE.test", "ping", 2},
		{"always.test", "ping", 1}, {"private.test", "private address", 2},
	} {
		for range 2 {
			if got := r.connect(c.host + ":80"); !strings.Contains(got, c.want) {
				t.Errorf("%s: got %q", c.host, got)
			}
		}
		if n := asked.Swap(0); n != c.asks {
			t.Errorf("%s: asked %d times", c.host, n)
		}
	}
}

func TestQuestionsAreSharedAndBounded(t *testing.T) {
	for _, c := range []struct {
		answer              Answer
		ports, asks, passes int32
	}{{No, 1, 1, 0}, {Always, 1, 1, 20}, {Once, 1, 20, 20}, {Always, 20, maxQuestions, maxQuestions}} {
		synctest.Test(t, func(t *testing.T) {
			var asks, passes atomic.Int32
			p := New(Config{Ask: func(context.Context, string, int) Answer {
				asks.Add(1)
				time.Sleep(time.Second)
				return c.answer
			}})
			var all sync.WaitGroup
			for i := range 20 {
				all.Go(func() {
					if p.approvals.approved(t.Context(), destination{"a.test", 1 + i%int(c.ports)}) {
						passes.Add(1)
					}
				})
			}
			all.Wait()
			if asks.Load() != c.asks || passes.Load() != c.passes {
				t.Errorf("%+v: %d asks and %d passes", c, asks.Load(), passes.Load())
			}
		})
	}
}

func TestManyConnectionsLeaveNothingBehind(t *testing.T) {
	r := newRig(t, Config{}, "a.test")
	r.mock(public+":443", listen(t, echoAtEnd))
	r.mock(public+":80", listen(t, func(c *net.TCPConn) {
		_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\n\r\n")
		_, _ = io.Copy(io.Discard, c)
	}))
	usage := func() (int, int) {
		fds, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(fds), runtime.NumGoroutine()
	}
	fds, goroutines := usage()
	kinds := [][2]string{
		{connectRequest("a.test:443"), established},
		{socksRequest("a.test", 443), socksAnswer(socksSucceeded)},
		{"GET http://a.test/ HTTP/1.1\r\n\r\n", "HTTP/1.1 200 OK"},
	}
	var clients []client
	for i := range 500 {
		c := dial(t, r.addr).send(kinds[i%3][0])
		c.expect(kinds[i%3][1])
		clients = append(clients, c)
	}
	for i, c := range clients {
		must(t, c.SetLinger(i%2-1)) // Every other one ends with a reset.
		c.Close()
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		f, g := usage()
		if f <= fds && g <= goroutines {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%d descriptors and %d goroutines remain", f-fds, g-goroutines)
		}
	}
}

// script is a client that says its piece and ignores the answer.
type script struct{ io.Reader }

func (script) Write(b []byte) (int, error) { return len(b), nil }
func (script) Close() error                { return nil }
func (script) CloseWrite() error           { return nil }

func handshakes() []string {
	return []string{
		connectRequest("a.test:443"), connectRequest("[::1]:443"), socksRequest("a.test", 443),
		"\x05\x01\x00\x05\x01\x00\x01\x7f\x00\x00\x01\x01\xbb",
		"POST http://a.test:443/x HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
	}
}

// checkHandshake holds for any input: only the one listed host is looked up or dialled, and events are safe to print.
func checkHandshake(t *testing.T, input []byte) (dialled bool) {
	allow, err := hosts.Parse([]string{"a.test:443"})
	must(t, err)
	r := &rig{}
	New(Config{Allow: allow, Resolver: r, Dialer: r, Upstream: &httpproxy.Config{}, Observe: func(e Event) {
		if strings.ContainsFunc(e.Host+e.Rule+e.Fix, func(c rune) bool { return c < ' ' || c > '~' }) {
			t.Errorf("%q gave event %+v", input, e)
		}
	}}).Serve(t.Context(), script{bytes.NewReader(input)})
	lookups, dials, _ := r.take()
	if did := strings.Join(append(lookups, dials...), " "); did != "" && did != "a.test. "+public+":443" {
		t.Errorf("%q reached %s", input, did)
	}
	return dials != nil
}

func TestMutatedHandshakes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	dialled := 0
	for i := range 10000 {
		input := []byte(handshakes()[i%len(handshakes())])
		for range random.IntN(3) {
			at := random.IntN(len(input))
			input = slices.Replace(input, at, at+random.IntN(2), byte(random.Uint32()))
		}
		if checkHandshake(t, input) {
			dialled++
		}
	}
	if dialled < 1000 {
		t.Errorf("only %d handshakes got through, which proves little", dialled)
	}
}

func FuzzHandshake(f *testing.F) {
	for _, seed := range handshakes() {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) { checkHandshake(t, input) })
}

func BenchmarkDownload(b *testing.B) {
	const size = 64 << 20
	data := make([]byte, size)
	origin := listen(b, func(c *net.TCPConn) { _, _ = c.Write(data) })
	r := newRig(b, Config{}, "a.test")
	r.mock(public+":443", origin)
	for _, way := range []struct{ name, addr, request string }{
		{"direct", origin, ""}, {"proxied", r.addr, connectRequest("a.test:443")},
	} {
		b.Run(way.name, func(b *testing.B) {
			b.SetBytes(size)
			buf := make([]byte, 128<<10)
			for b.Loop() {
				c := dial(b, way.addr).send(way.request)
				if n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{c}, buf); n < size {
					b.Fatal(n, err)
				}
				c.Close()
			}
		})
	}
}
