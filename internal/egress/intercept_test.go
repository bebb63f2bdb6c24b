package egress

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"

	"bulkhead/internal/credentials"
	"bulkhead/policy"
)

const dummy = "dummy-value-0123456789"

// loginRig is a rig with a credential for example.com, which a mock serves. The mock serves other.example.com too.
type loginRig struct {
	*rig
	token  string       // the placeholder
	client *http.Client // as a command in the sandbox
	value  atomic.Value // what the source gives now
	seen   atomic.Value // the last Authorization that the mock got
}

func newLoginRig(t testing.TB, c policy.Credential, handle http.HandlerFunc) *loginRig {
	r := &loginRig{}
	r.value.Store(dummy)
	r.seen.Store("")
	site := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.seen.Store(req.Header.Get("Authorization"))
		handle(w, req)
	}))
	site.EnableHTTP2 = true
	site.Config.ErrorLog = discardLog()
	site.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	site.StartTLS()
	t.Cleanup(site.Close)

	c.Variable = "TOKEN"
	entries, err := credentials.Parse([]policy.Credential{c})
	must(t, err)
	source := func(context.Context, string) (credentials.Value, error) {
		return credentials.Value{Secret: r.value.Load().(string)}, nil
	}
	store, err := credentials.Open(t.Context(), entries, credentials.Host{Sources: map[string]credentials.Source{"TOKEN": source}})
	must(t, err)
	roots := credentials.Roots{site.Certificate().Raw}
	inside := policy.Policy{Env: map[string]string{}}
	_, err = store.Furnish(&inside, roots, t.TempDir())
	must(t, err)
	bundle, err := os.ReadFile(inside.Env["SSL_CERT_FILE"])
	must(t, err)
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(bundle)

	r.rig = newRig(t, Config{Credentials: store, Roots: roots}, "example.com", "other.example.com", "untrusted.test")
	r.mock(public+":443", site.Listener.Addr().String())
	r.mock(public+":8443", site.Listener.Addr().String())
	r.token = inside.Env["TOKEN"]
	transport := &http.Transport{
		Proxy:             http.ProxyURL(&url.URL{Scheme: "http", Host: r.addr}),
		TLSClientConfig:   &tls.Config{RootCAs: trusted},
		ForceAttemptHTTP2: true,
	}
	t.Cleanup(transport.CloseIdleConnections)
	r.client = &http.Client{Transport: transport}
	return r
}

func (r *loginRig) request(method, address string) *http.Request {
	req, err := http.NewRequestWithContext(r.t.Context(), method, address, nil)
	must(r.t, err)
	req.Header.Set("Authorization", "Bearer "+r.token)
	return req
}

// answer is all that a client learns from a response.
type answer struct {
	status, protocol int
	body, headers    string
}

func (r *loginRig) do(req *http.Request) answer {
	r.t.Helper()
	r.seen.Store("")
	response, err := r.client.Do(req)
	must(r.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(r.t, err)
	return answer{response.StatusCode, response.ProtoMajor, string(body), fmt.Sprint(response.Header, response.Trailer)}
}

func (r *loginRig) wantSeen(want string) {
	r.t.Helper()
	if got := r.seen.Load(); got != want {
		r.t.Errorf("the server got %q, want %q", got, want)
	}
}

func noContent(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }

func TestTheValueGoesToItsHostAlone(t *testing.T) {
	r := newLoginRig(t, policy.Credential{Host: "example.com"}, func(w http.ResponseWriter, req *http.Request) {
		if to := req.URL.Query().Get("to"); to != "" {
			http.Redirect(w, req, to, http.StatusFound)
		}
	})
	if got := r.do(r.request("GET", "https://example.com/")); got.status != http.StatusOK || got.protocol != 2 {
		t.Errorf("%+v", got)
	}
	r.wantSeen("Bearer " + dummy)
	if _, _, events := r.take(); !slices.ContainsFunc(events, func(e Event) bool { return e.Credential == "TOKEN" && e.Host == "example.com" }) {
		t.Errorf("no event names the credential: %+v", events)
	}

	basic := r.request("GET", "https://example.com/")
	basic.SetBasicAuth("user", r.token)
	r.do(basic)
	r.wantSeen("Basic " + base64.StdEncoding.EncodeToString([]byte("user:"+dummy)))

	// Go's client passes its header on to a subdomain, as a careless one would to any host.
	for _, address := range []string{
		"https://other.example.com/", "https://example.com:8443/", "https://example.com/?to=https://other.example.com/",
	} {
		r.do(r.request("GET", address))
		r.wantSeen("Bearer " + r.token)
	}
	for _, host := range []string{"other.example.com", "example.com:8443"} {
		fronted := r.request("GET", "https://example.com/")
		fronted.Host = host
		if got := r.do(fronted); got.status != http.StatusForbidden || !strings.Contains(got.body, "Host header") {
			t.Errorf("%+v", got)
		}
		r.wantSeen("")
	}
}

func TestAServerMustProveItsName(t *testing.T) {
	r := newLoginRig(t, policy.Credential{Host: "untrusted.test"}, noContent)
	if got := r.do(r.request("GET", "https://untrusted.test/")); got.status != http.StatusBadGateway || !strings.Contains(got.body, "certificate") {
		t.Errorf("%+v", got)
	}
	r.wantSeen("")
}

func TestPlainHTTPCarriesNoValueOffThisMachine(t *testing.T) {
	r := newLoginRig(t, policy.Credential{Host: "example.com:80"}, noContent)
	site := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, _ *http.Request) { r.seen.Store("a request") }))
	defer site.Close()
	r.mock(public+":80", site.Listener.Addr().String())
	req := r.request("GET", "http://example.com/")
	if got := r.do(req); got.status != http.StatusForbidden || !strings.Contains(got.body, "plain HTTP") {
		t.Errorf("%+v", got)
	}
	r.wantSeen("")
	req.Header.Del("Authorization")
	r.do(req)
	r.wantSeen("a request")
}

func TestLimitsByMethodAndPath(t *testing.T) {
	r := newLoginRig(t, policy.Credential{Host: "example.com", Allow: []string{"GET /team/**", "POST /**/git-upload-pack"}}, noContent)
	for request, allowed := range map[string]bool{
		"GET /team/a.git/info/refs?service=git-upload-pack": true,
		"POST /team/a.git/git-upload-pack":                  true,
		"GET /team/@scope%2fname":                           true,
		"POST /team/a.git/git-receive-pack":                 false,
		"POST /a.git/git-receive-pack?/git-upload-pack":     false,
		"POST /a.git/git-receive-pack%3f/git-upload-pack":   false,
		"GET /teammate":              false,
		"GET /team/../admin":         false,
		"GET /team/%2e%2e/admin":     false,
		"GET /team/%252e%252e/admin": false,
		"GET /team/a?_method=DELETE": false,
	} {
		method, path, _ := strings.Cut(request, " ")
		got := r.do(r.request(method, "https://example.com"+path))
		if sent := r.seen.Load() != ""; sent != allowed || (got.status == http.StatusForbidden) == allowed {
			t.Errorf("%s gave %+v, and the server got %q", request, got, r.seen.Load())
		}
	}
}

func TestAnEchoIsMasked(t *testing.T) {
	r := newLoginRig(t, policy.Credential{Host: "example.com"}, func(w http.ResponseWriter, req *http.Request) {
		got := req.Header.Get("Authorization")
		w.Header().Set("X-Echo", got)
		w.Header().Set("X-"+dummy, "in a name")
		defer w.Header().Set(http.TrailerPrefix+"X-Later", got)
		switch req.URL.Path {
		case "/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			fmt.Fprint(packed, "<", got, ">")
			packed.Close()
		case "/bytes":
			for _, c := range "<" + got + ">" {
				fmt.Fprintf(w, "%c", c)
				_ = http.NewResponseController(w).Flush()
			}
		default:
			fmt.Fprint(w, "<", got, ">")
		}
	})
	for _, path := range []string{"/", "/gzip", "/bytes"} {
		bearer, basic := r.request("GET", "https://example.com"+path), r.request("GET", "https://example.com"+path)
		basic.SetBasicAuth("me", r.token)
		for _, req := range []*http.Request{bearer, basic} {
			got := r.do(req)
			sent := r.seen.Load().(string)
			middle := strings.ToLower(sent[len(sent)-16 : len(sent)-4])
			if len(got.body) != len(sent)+2 || !strings.Contains(got.body, "****") || strings.Contains(strings.ToLower(got.body+got.headers), middle) {
				t.Errorf("%s: %+v", path, got)
			}
		}
	}
}

func TestAStoredGzipFileKeepsItsBytesAndHoldsNoEcho(t *testing.T) {
	pack := func(middle string) []byte {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		for i := range 40_000 {
			if fmt.Fprintln(w, i*i); i == 20_000 {
				fmt.Fprint(w, middle)
			}
		}
		must(t, w.Close())
		return packed.Bytes()
	}
	files := map[string][]byte{"/clean": pack(dummy[:8]), "/echo": pack(dummy)}
	r := newLoginRig(t, policy.Credential{Host: "example.com"}, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(files[req.URL.Path])
	})
	fetch := func(path string) ([]byte, error) {
		req := r.request("GET", "https://example.com"+path)
		req.Header.Set("Accept-Encoding", "identity")
		response, err := r.client.Do(req)
		must(t, err)
		defer response.Body.Close()
		return io.ReadAll(response.Body)
	}
	if got, err := fetch("/clean"); err != nil || !bytes.Equal(got, files["/clean"]) {
		t.Errorf("%d bytes arrived for %d, with the error %v", len(got), len(files["/clean"]), err)
	}
	got, broken := fetch("/echo")
	unpack, err := gzip.NewReader(bytes.NewReader(got))
	must(t, err)
	text, _ := io.ReadAll(unpack) // it is cut short
	if broken == nil || bytes.Contains(text, []byte(dummy[:4])) {
		t.Errorf("the echo arrived, or the reply seemed whole: %v", broken)
	}
}

func TestAReplyIsStreamed(t *testing.T) {
	heard := make(chan struct{})
	r := newLoginRig(t, policy.Credential{Host: "example.com"}, func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, "data: first\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-heard:
		case <-req.Context().Done():
		}
		fmt.Fprint(w, "data: second\n")
	})
	response, err := r.client.Do(r.request("GET", "https://example.com/"))
	must(t, err)
	defer response.Body.Close()
	in := bufio.NewReader(response.Body)
	first, _ := in.ReadString('\n')
	close(heard)
	if second, _ := in.ReadString('\n'); first+second != "data: first\ndata: second\n" {
		t.Errorf("got %q and %q", first, second)
	}
}

func TestAWebSocketCarriesTheValueAndNoEchoOfIt(t *testing.T) {
	r := newLoginRig(t, policy.Credential{Host: "example.com"}, func(w http.ResponseWriter, req *http.Request) {
		socket, err := websocket.Accept(w, req, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1})
		if err != nil {
			return
		}
		defer func() { _ = socket.CloseNow() }()
		_, message, _ := socket.Read(req.Context())
		// It ends as the value begins, and must arrive all the same.
		_ = socket.Write(req.Context(), websocket.MessageText, fmt.Appendf(message, " %s d", req.Header.Get("Authorization")))
		_, _, _ = socket.Read(req.Context())
	})
	options := &websocket.DialOptions{
		HTTPClient: r.client, HTTPHeader: http.Header{"Authorization": {r.token}}, CompressionMode: websocket.CompressionContextTakeover,
	}
	socket, _, err := websocket.Dial(t.Context(), "wss://example.com/", options) //nolint:bodyclose // The body is the socket.
	must(t, err)
	defer func() { _ = socket.CloseNow() }()
	must(t, socket.Write(t.Context(), websocket.MessageText, []byte("ping")))
	_, message, err := socket.Read(t.Context())
	if want := "ping " + strings.Repeat("*", len(dummy)) + " d"; err != nil || string(message) != want {
		t.Errorf("got %q, %v", message, err)
	}
	r.wantSeen(dummy)
}

func TestARefusedValueIsRenewedAndTheRequestSentAgain(t *testing.T) {
	const renewed = "dummy-renewed-value"
	r := newLoginRig(t, policy.Credential{Host: "example.com"}, func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "Bearer "+renewed {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.Copy(w, req.Body)
	})
	r.value.Store(renewed)
	req := r.request("POST", "https://example.com/")
	req.Body, req.ContentLength = io.NopCloser(strings.NewReader("question")), int64(len("question"))
	if got := r.do(req); got.status != http.StatusOK || got.body != "question" {
		t.Errorf("%+v", got)
	}
}
