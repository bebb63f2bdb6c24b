package mcpexec

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"bulkhead/test/harness"
)

func (s *server) viewerAddress() string {
	s.t.Helper()
	return "127.0.0.1:" + find(s.t, s.text("get_terminal_viewer_status", nil), `\*\*Port:\*\* (\d+)`)
}

// get fetches a page that must have this status. The headers are pairs.
func get(t *testing.T, status int, url string, headers ...string) string {
	t.Helper()
	request, _ := http.NewRequest(http.MethodGet, url, nil)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != status || response.Header.Get("Cache-Control") != "no-store" {
		t.Errorf("%s gave %d, not %d: %v %.200s", url, response.StatusCode, status, response.Header, body)
	}
	return string(body)
}

func dial(t *testing.T, url string) (context.Context, *websocket.Conn) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	conn, _, err := websocket.Dial(ctx, url, nil) //nolint:bodyclose // the connection owns it
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.CloseNow() })
	return ctx, conn
}

func closesWith(t *testing.T, url string, code websocket.StatusCode) {
	t.Helper()
	ctx, conn := dial(t, url)
	if _, _, err := conn.Read(ctx); websocket.CloseStatus(err) != code {
		t.Errorf("%s: %v, not %v", url, err, code)
	}
}

func TestViewerRoutes(t *testing.T) {
	s := start(t, "TERMINAL_VIEWER_ENABLED=true", "TERMINAL_VIEWER_AUTH_TOKEN=dummy", "TERMINAL_VIEWER_BUFFER_SIZE=5")
	id := s.session("start_terminal_session", args{"command": "seq 100 120"})
	s.await(id, "\n120\n")
	base, token := "http://"+s.viewerAddress(), "?token=dummy"
	page := base + "/terminal/" + id + "/view"
	parse(t, get(t, 200, base+"/health", "Authorization", "Bearer dummy")).has(args{"status": "healthy", "uptime": present{}, "sessions": 1, "connections": 0})
	parse(t, get(t, 200, base+"/api/sessions"+token)).has(args{"total": 1, "sessions.0.sessionId": id, "sessions.0.command": "seq 100 120",
		"sessions.0.startTime": present{}, "sessions.0.status": "running", "sessions.0.viewerCount": 0, "sessions.0.url": page + token})
	get(t, 200, base+find(t, get(t, 200, page, "Authorization", "Bearer dummy"), `"(/static/[\w/.]+\?token=dummy)"`))
	parse(t, get(t, 404, base+"/api/sessions/none/status"+token)).has(args{"error": present{}})
	get(t, 404, base+"/terminal/none/view"+token)
	closesWith(t, base+"/terminal/none"+token, websocket.StatusPolicyViolation)

	ctx, conn := dial(t, base+"/terminal/"+id+token)
	until := func(want string) (seen string) {
		for !strings.Contains(seen, want) {
			frame := value{t: t}
			s.f.Must(wsjson.Read(ctx, conn, &frame.data))
			seen += frame.has(args{"sessionId": id, "timestamp": present{}}).str(frame.str("type"))
		}
		return seen
	}
	lacks(t, until("119\r\n120"), "110\r\n")
	parse(t, get(t, 200, base+"/api/sessions/"+id+"/status"+token)).has(args{"sessionId": id, "status": "running", "lastActivity": present{}, "viewerCount": 1})
	harness.Contains(t, s.text("get_terminal_viewer_status", nil), "**Uptime:**", page+token, "viewers: 1", "**Active Sessions:** 1")
	s.f.Must(wsjson.Write(ctx, conn, args{"type": "data", "data": "touch typed\r"}))
	s.f.Must(wsjson.Write(ctx, conn, args{"type": "resize", "size": args{"cols": 133, "rows": 44}}))
	s.send(id, `until [ "$(stty size)" = "44 133" ]; do sleep 0.1; done; echo é$((6*7)); exit`)
	until("é42")
	if until("finished"); s.f.Exists("typed") {
		t.Error("a watcher typed")
	}

	get(t, 403, base+"/api/approvals"+token)
	get(t, 403, base+"/health"+token, "Host", "other.invalid")
	get(t, 403, base+"/health"+token, "Origin", "http://other.invalid")
	closesWith(t, base+"/terminal/"+id, websocket.StatusPolicyViolation)
	for i := range 19 {
		parse(t, get(t, 401, []string{page, base + "/health?token=wrong", base + "/static/style.css"}[i%3])).has(args{"error": present{}})
	}
	get(t, 429, page)
	closesWith(t, base+"/terminal/"+id, websocket.StatusTryAgainLater)
	get(t, 200, page+token)
}

func TestATypedLineIsNoJobInTheViewer(t *testing.T) {
	s := start(t, "TERMINAL_VIEWER_ENABLED=true", "TERMINAL_VIEWER_AUTH_TOKEN=dummy")
	id := s.session("start_terminal_session", args{})
	s.text("send_to_session", args{"sessionId": id, "input": "echo $((6 * 7))"})
	s.await(id, "42")
	harness.Contains(t, s.text("get_history", nil), "echo $((6 * 7))")
	parse(t, get(t, 200, "http://"+s.viewerAddress()+"/api/jobs?token=dummy")).has(args{"total": 1, "jobs.0.id": id})
}

func TestViewerComesAndGoes(t *testing.T) {
	s := start(t, "TERMINAL_VIEWER_ENABLE_AUTH=false")
	resources := func(want args) { parse(t, string(s.Request("resources/list", args{}).Result)).has(want) }
	resources(args{"resources.0": nil})
	harness.Contains(t, s.text("get_terminal_viewer_status", nil), "disabled")
	started := s.text("start_terminal_session", nil)
	url := find(t, started, `\*\*Viewer URL:\*\* (\S+)`)
	page, token, _ := strings.Cut(url, "?token=")
	get(t, 200, url)
	get(t, 401, page)
	harness.Eventually(t, "the token was printed", func() bool { return strings.Contains(s.Stderr(), "Terminal viewer auth token (generated): "+token) })
	s.fails("update_resource_limits", args{"maxFileSize": 0}, "person's approval")

	const uri = "terminal-viewer://sessions"
	resources(args{"resources.0.uri": uri})
	parse(t, parse(t, string(s.Request("resources/read", args{"uri": uri}).Result)).str("contents.0.text")).has(args{"sessions.0.url": url})
	prompt := parse(t, string(s.Request("prompts/get", args{"name": "terminal", "arguments": args{"command": "top", "cwd": "/tmp"}}).Result)).has(args{"messages.#": 1, "messages.0.role": "user"})
	harness.Contains(t, prompt.str("messages.0.content.text"), "start_terminal_session", `"command": "top"`, `"cwd": "/tmp"`)

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	s.f.Must(err)
	port := taken.Addr().(*net.TCPAddr).Port
	s.fails("update_terminal_viewer", args{"port": port}, "could not start")
	s.json("get_configuration", nil).has(args{"configuration.terminalViewer.port": 0})
	get(t, 200, "http://"+s.viewerAddress()+"/health?token="+token)
	s.f.Must(taken.Close())
	s.json("update_terminal_viewer", args{"port": port}).has(args{"terminalViewer.port": port, "terminalViewer.enableAuth": true})
	get(t, 200, "http://"+taken.Addr().String()+"/health?token="+token)

	harness.Contains(t, s.text("toggle_terminal_viewer", args{"enabled": false}), "disabled")
	resources(args{"resources.0": nil})
	freed, err := net.Listen("tcp", taken.Addr().String())
	s.f.Must(err)
	defer freed.Close()
	harness.Contains(t, s.text("toggle_terminal_viewer", args{"enabled": true, "port": 0}), "running", "127.0.0.1", "**Active Sessions:** 1")
}

func TestApprovalInTheViewer(t *testing.T) {
	s := start(t, "TERMINAL_VIEWER_ENABLED=true")
	harness.Eventually(t, "the link was printed", func() bool { return strings.Contains(s.Stderr(), "the viewer is at") })
	control, base := find(t, s.Stderr(), `the viewer is at \S+(\?token=\w+)`), "http://"+s.viewerAddress()
	lacks(t, s.text("get_terminal_viewer_status", nil)+s.text("get_configuration", nil), strings.TrimPrefix(control, "?token="))

	_, reply := s.Begin("tools/call", args{"name": "update_resource_limits", "arguments": args{"maxFileSize": 200}})
	var question value
	harness.Eventually(t, "the question was listed", func() bool {
		question = parse(t, get(t, 200, base+"/api/approvals"+control)).at("0")
		return question.data != nil
	})
	question.has(args{"kind": "configuration", "subject": `set {"security":{"resourceLimits":{"maxFileSize":200}}}`})
	s.run("true", "✅") // a change that waits holds up no command
	response, err := http.Post(base+"/api/approvals/"+question.str("ref")+control, "application/json", strings.NewReader(`{"approved":true}`))
	s.f.Must(err)
	defer response.Body.Close()
	parse(t, harness.ReplyOf(<-reply).Text).has(args{"resourceLimits.maxFileSize": 200})
}
