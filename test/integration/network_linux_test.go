package integration

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"bulkhead/policy"
	"bulkhead/test/harness"
)

// mock is a web server on the host's loopback. It redirects to the URL in its query, if there is one.
type mock struct {
	url, address, port string
	connections        atomic.Int32
}

// elsewhere is a loopback address that a sandbox does not take for its own, so it stands for another host.
const elsewhere = "127.0.0.2"

func (r *rig) mock(host string) *mock {
	listener, err := net.Listen("tcp", host+":0")
	r.Must(err)
	m := &mock{address: listener.Addr().String(), port: strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)}
	server := &httptest.Server{Listener: listener, Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if to := request.URL.RawQuery; to != "" {
				http.Redirect(w, request, to, http.StatusFound)
			}
			_, _ = io.WriteString(w, "from the mock")
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				m.connections.Add(1)
			}
		},
	}}
	server.Start()
	r.t.Cleanup(server.Close)
	m.url = server.URL + "/"
	return m
}

// untouched checks that nothing has connected, and then that an unconfined command can.
func (r *rig) untouched(m *mock) {
	r.t.Helper()
	if n := m.connections.Load(); n != 0 {
		r.t.Errorf("%s got %d connections", m.address, n)
	}
	harness.Contains(r.t, r.Shell("./probe get "+m.url), "from the mock")
}

// freePort lies below the range that the kernel hands out, so that no other test's listener takes it meanwhile.
func (r *rig) freePort() string {
	for {
		port := strconv.Itoa(20000 + int(lastPort.Add(1)+int32(os.Getpid()*97))%10000)
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			r.Must(listener.Close())
			return port
		}
	}
}

var lastPort atomic.Int32

func TestOnlyAListedHostIsReached(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		listed, unlisted := r.mock(elsewhere), r.mock(elsewhere)
		allow := []string{"--allow-host", listed.address}
		if result, _ := r.sh("./probe get "+listed.url+" || ./probe get "+unlisted.url, allow...); result.Code == 0 || listed.connections.Load() != 0 {
			t.Errorf("a direct connection: %+v", result)
		}
		for _, scheme := range []string{"http", "socks5"} {
			harness.Contains(t, r.must("./probe get "+listed.url+" "+scheme, allow...), "from the mock")
			for _, url := range []string{unlisted.url, listed.url + "?" + unlisted.url} {
				result, receipt := r.sh("./probe get '"+url+"' "+scheme, allow...)
				d, _ := denial(receipt, "connect", unlisted.address)
				if result.Code == 0 || d.Confidence != "confirmed" || d.Fix != "--allow-host "+unlisted.address {
					t.Errorf("%s by %s: %+v, %+v", url, scheme, result, receipt.Denials)
				}
				if receipt.Network != "allow-list" || !slices.Equal(receipt.HostsRefused, []string{unlisted.address}) ||
					slices.Contains(receipt.HostsReached, listed.address) != (url != unlisted.url) {
					t.Errorf("%s by %s: %+v", url, scheme, receipt)
				}
			}
		}
		r.untouched(unlisted)
		harness.Contains(t, r.Succeed("audit", "export"), listed.address, unlisted.address)
	})
}

func TestAnEmptyOrAbsentListAllowsNothing(t *testing.T) {
	eachTarget(t, sandboxes, func(t *testing.T, r *rig) {
		m := r.mock(elsewhere)
		for _, keys := range []string{"", "allow_hosts = []", "network = 'none'\nhost_ports = []"} {
			result, receipt := r.sh(fmt.Sprintf("./probe get %[1]s || ./probe get %[1]s http", m.url), r.profile("%s", keys)...)
			if result.Code != 1 || receipt.Network != "none" {
				t.Errorf("%q: %+v, network %s", keys, result, receipt.Network)
			}
		}
		for _, flags := range [][]string{{"--allow-host", ""}, r.profile("allow_hosts = ['']")} {
			if result := r.Finish(r.command("run", append(flags, "./probe", "get", m.url)...)); result.Code == 0 {
				t.Errorf("%q: %+v", flags, result)
			}
		}
		r.untouched(m)
	})
}

func TestAnOpenNetworkShowsInTheReceipt(t *testing.T) {
	eachTarget(t, sandboxes, func(t *testing.T, r *rig) {
		abstract, _ := newScene(r.Fixture).listen("unix", "@"+r.Root)
		result, receipt := r.sh("./probe get "+r.mock(elsewhere).url+" && ! ./probe dial unix "+abstract, r.profile("network = 'open'")...)
		if result.Code != 0 || receipt.Network != "open" || receipt.Missing[policy.Network] == "" {
			t.Errorf("%+v\n%+v", result, receipt)
		}
	})
}

func TestListsAreRefusedWithoutALoopback(t *testing.T) {
	eachTarget(t, landlockAlone, func(t *testing.T, r *rig) {
		for _, flags := range [][]string{{"--allow-host", "mock.test"}, {"--host-port", "5432"}, {"--publish", r.freePort()}} {
			harness.Contains(t, r.refused(flags...), "loopback", "user namespaces", "broker")
		}
	})
}

func TestOnlyAGrantedHostPortAnswers(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		granted, other := r.mock("127.0.0.1"), r.mock("127.0.0.1")
		result, receipt := r.sh("./probe get "+granted.url+"; ./probe get "+other.url, "--host-port", granted.port)
		d, _ := denial(receipt, "connect", other.address)
		if result.Stdout != "from the mock" || d.Fix != "--host-port "+other.port {
			t.Errorf("%+v\n%+v", result, receipt.Denials)
		}
		r.untouched(other)
	})
}

func TestAServerIsReachedFromTheHostOnlyOncePublished(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		port := r.freePort()
		fetch := "./probe get http://127.0.0.1:" + port
		for _, flags := range [][]string{nil, {"--publish", port}} {
			c := r.serve(flags...)
			c.Exec("rm -f listening; ./probe serve tcp 127.0.0.1:" + port + " & until [ -e listening ]; do sleep 0.01; done")
			harness.Contains(t, c.Exec(fetch).Str("stdout"), "from inside")
			if outside := r.Finish(r.Program("/bin/sh", "-c", fetch)); (outside.Stdout == "from inside") != (flags != nil) {
				t.Errorf("with %q the host got %+v", flags, outside)
			}
			if dial("tcp", elsewhere+":"+port) == nil {
				t.Error("the port is open on more than 127.0.0.1")
			}
			c.Close()
		}
		if dial("tcp", "127.0.0.1:"+port) == nil {
			t.Error("the port outlived the server")
		}
		harness.Contains(t, r.refused("--publish", r.mock("127.0.0.1").port), "cannot be published")
	})
}

func TestBulkheadsOwnPortIsNeverReached(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		port := r.freePort()
		address := "127.0.0.1:" + port
		c := r.serve("--viewer", address, "--host-port", port, "--allow-host", "127.0.0.1", "--allow-host", "localhost")
		for _, how := range []string{address, address + " http", address + " socks5", "localhost:" + port + " http"} {
			reply := c.Exec("./probe get http://" + how)
			if reply.Int("exit_code") != 1 || !strings.Contains(fmt.Sprint(reply.Get("denials")), "own ports are never reachable") {
				t.Errorf("%s: %s", how, reply.Text)
			}
		}
		r.Must(dial("tcp", address))
	})
}

func TestCommandsTalkOverTheirOwnUnixSockets(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(_ *testing.T, r *rig) {
		r.must(`for socket in /tmp/socket ./socket @socket; do
			./probe serve unix $socket & until [ -e listening ]; do sleep 0.01; done; rm listening; ./probe dial unix $socket
		done`)
	})
}
