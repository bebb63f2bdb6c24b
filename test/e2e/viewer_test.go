package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"bulkhead/test/harness"
)

// withViewer returns a server, and the address that it printed.
func withViewer(t *testing.T, f *harness.Fixture, flags ...string) (*harness.Client, *url.URL) {
	c := f.Serve(append(flags, "--viewer", "127.0.0.1:0")...)
	harness.Eventually(t, "the address was printed", func() bool { return strings.Contains(c.Stderr(), "?token=") })
	address, err := url.Parse(regexp.MustCompile(`http\S+`).FindString(c.Stderr()))
	f.Must(err)
	return c, address
}

func statusOf(t *testing.T, method, address string, header ...string) int {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader("{}"))
	for i := 0; i < len(header); i += 2 {
		if request.Header.Set(header[i], header[i+1]); header[i] == "Host" {
			request.Host = header[i+1]
		}
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

// ask sends a request that must succeed to a viewer, and decodes the answer into result.
func ask(t *testing.T, viewer *url.URL, method, path, body string, result any) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), method, "http://"+viewer.Host+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+viewer.Query().Get("token"))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK || json.Unmarshal(answer, result) != nil {
		t.Fatalf("%s %s gives %d: %s", method, path, response.StatusCode, answer)
	}
}

func shownBy[T any](t *testing.T, viewer *url.URL, path string) (result T) {
	t.Helper()
	ask(t, viewer, http.MethodGet, path, "", &result)
	return result
}

func post(t *testing.T, viewer *url.URL, path, body string) {
	t.Helper()
	ask(t, viewer, http.MethodPost, path, body, new(any))
}

func TestEveryRouteOfTheViewerIsGuarded(t *testing.T) {
	c, control := withViewer(t, fixture(t))
	id := c.Exec("true").Str("job_id")
	upgrade := []string{"Connection", "Upgrade", "Upgrade", "websocket", "Sec-WebSocket-Version", "13", "Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA=="}
	for _, path := range []string{"/", "/static/main.js", "/api/jobs", "/api/audit", "/api/events", "/api/jobs/" + id + "/output", "/api/jobs/" + id + "/stream"} {
		bare := "http://" + control.Host + path
		good := bare + "?" + control.RawQuery
		if code := statusOf(t, "GET", good, upgrade...); code >= 300 {
			t.Errorf("%s with the token gives %d", path, code)
		}
		for what, code := range map[string]int{
			"no token":         statusOf(t, "GET", bare, upgrade...),
			"a foreign Host":   statusOf(t, "GET", good, append(upgrade, "Host", "rebound.example")...),
			"a foreign Origin": statusOf(t, "GET", good, append(upgrade, "Origin", "http://page.example")...),
		} {
			if code != http.StatusUnauthorized && code != http.StatusForbidden {
				t.Errorf("%s with %s gives %d", path, what, code)
			}
		}
	}
	harness.Eventually(t, "guessing was slowed", func() bool {
		return statusOf(t, "GET", "http://"+control.Host+"/?token=guess") == http.StatusTooManyRequests
	})
}

func TestTheModelsTokenCanOnlyWatch(t *testing.T) {
	c, control := withViewer(t, fixture(t))
	r := c.Call("exec", args{"command": "read x; echo got $x", "pty": true, "wait_ms": long})
	lacks(t, r.Text, control.Query().Get("token"))
	watch, _ := url.Parse(r.Str("viewer_url"))
	job := "/api/jobs/" + r.Str("job_id")
	for route, want := range map[string]int{
		"GET " + job: 200, "GET " + job + "/log": 200, "GET " + job + "/output": 200, "GET " + job + "/log?skip=-1": 409,
		"POST " + job + "/stop": 403, "POST " + job + "/take-over": 403, "POST " + job + "/hand-back": 403, "POST " + job + "/undo": 403,
		"POST /api/changes/apply": 403, "POST /api/changes/merge": 403, "POST /api/approvals/x": 403,
		"GET /api/grants": 403, "POST /api/grants/allow": 403, "POST /api/grants/revoke": 403,
		"GET /api/audit": 403, "GET /api/audit/verify": 403, "GET /api/alerts": 403,
	} {
		method, path, _ := strings.Cut(route, " ")
		if code := statusOf(t, method, "http://"+watch.Host+path, "Authorization", "Bearer "+watch.Query().Get("token")); code != want {
			t.Errorf("%s gives %d, want %d", route, code, want)
		}
	}
	socket, _, err := websocket.Dial(t.Context(), "ws://"+watch.Host+job+"/stream?"+watch.RawQuery, nil) //nolint:bodyclose // the socket owns it
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.CloseNow() }()
	post(t, control, job+"/take-over", "{}") // even then, the keys are not the watcher's
	_ = socket.Write(t.Context(), websocket.MessageText, []byte(`{"type":"input","data":"watcher\r"}`))
	for _, said, err := socket.Read(t.Context()); err == nil && !strings.Contains(string(said), "only watch"); {
		_, said, err = socket.Read(t.Context())
	}
	post(t, control, job+"/hand-back", "{}")
	harness.Contains(t, c.Call("interact", args{"job_id": r.Str("job_id"), "input": "agent\n", "wait_ms": long}).Text, "got agent")
}

func TestABrowserThatReadsNothingHoldsNoJobUp(t *testing.T) {
	c, control := withViewer(t, fixture(t))
	id := c.Call("exec", args{"command": "read x; yes | head -c 100000000", "stdin": "", "wait_ms": long}).Str("job_id")
	socket, _, err := websocket.Dial(t.Context(), "ws://"+control.Host+"/api/jobs/"+id+"/stream?"+control.RawQuery, nil) //nolint:bodyclose // the socket owns it
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.CloseNow() }()
	expect(t, c.Call("interact", args{"job_id": id, "input": "\n", "wait_ms": long}), args{"exit_code": 0})
}
