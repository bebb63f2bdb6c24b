package remote_test

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

// begin sends a request whose response the test reads as it comes, and whose connection ends with ctx.
func (c caller) begin(ctx context.Context, body string, headers ...string) (*http.Response, error) {
	request, _ := http.NewRequestWithContext(ctx, "POST", c.url+"/mcp", strings.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	request.Header.Set("Authorization", "Bearer "+c.token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return c.client.Do(request)
}

func (c caller) handshakeAs(revision string, capabilities args) string {
	hello := args{"protocolVersion": revision, "capabilities": capabilities, "clientInfo": args{"name": "test", "version": "1"}}
	return c.do("POST", "/mcp", rpc("initialize", hello)).header.Get("Mcp-Session-Id")
}

func execParams(command string) args {
	return args{"name": "exec", "arguments": args{"command": command, "wait_ms": 50000}}
}

const cancelFirst = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`

func TestADroppedConnectionCancelsOnlyInTheStatelessRevision(t *testing.T) {
	f := harness.New(t)
	c := serve(f)
	// drop sends a command that waits for a file, and hangs up once it runs.
	drop := func(name string, params args, headers ...string) {
		params["arguments"] = args{"command": "touch " + name + "; until [ -e go ]; do sleep .05; done; echo " + name + " is done", "wait_ms": 50000}
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		go func() {
			if response, err := c.begin(ctx, rpc("tools/call", params), headers...); err == nil {
				_ = response.Body.Close()
			}
		}()
		harness.Eventually(t, "the command started", func() bool { return f.Exists(name) })
	}
	job := func(name string) args {
		return c.call("list_jobs", args{"query": name}).Get("jobs").([]any)[0].(args)
	}
	drop("handshake", args{"name": "exec"}, "Mcp-Session-Id", c.handshake())
	const revision, prefix = "2026-07-28", "io.modelcontextprotocol/"
	meta := args{prefix + "protocolVersion": revision, prefix + "clientCapabilities": args{}}
	drop("stateless", args{"name": "exec", "_meta": meta}, "Mcp-Protocol-Version", revision, "Mcp-Method", "tools/call", "Mcp-Name", "exec")
	harness.Eventually(t, "the stateless job was cancelled", func() bool { return job("stateless")["reason"] == "cancelled" })
	c.awaitMetric(`http_requests_open{tenant="default"} 0`)

	f.Write("go", "")
	r := c.call("interact", args{"job_id": job("handshake")["job_id"], "wait_ms": 50000})
	if r.Str("reason") != "exit" || r.Str("stdout") != "handshake is done\n" {
		t.Errorf("got %s", r.Text)
	}
}

func TestCancellingOverHTTPWithdrawsTheQuestionAndSendsNoReply(t *testing.T) {
	f := harness.New(t)
	c := serve(f, "--profile", f.Write(f.Root+"/asking.toml", "extends = 'workspace'\n[rules]\nask = ['touch']\n"))
	id := c.handshakeAs("2025-11-25", args{"elicitation": args{}})
	response, err := c.begin(t.Context(), rpc("tools/call", execParams("touch marker")), "Mcp-Session-Id", id)
	f.Must(err)
	defer response.Body.Close()
	events := bufio.NewReader(response.Body)
	var question harness.Message
	for question.Method != "elicitation/create" {
		line, err := events.ReadString('\n')
		f.Must(err)
		_ = json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &question) // not every line holds a message
	}
	c.expect(202, c.do("POST", "/mcp", cancelFirst, "Mcp-Session-Id", id))
	rest, err := io.ReadAll(events)
	f.Must(err)
	harness.Contains(t, string(rest), "notifications/cancelled", `"requestId":`+string(question.ID))
	if strings.Contains(string(rest), `"result"`) || f.Exists("marker") {
		t.Errorf("got %s", rest)
	}
}

func TestBatchesOverHTTP(t *testing.T) {
	c := serve(harness.New(t))
	batch := "[" + rpc("tools/call", execParams("echo one")) + `,{"jsonrpc":"2.0","id":2,"method":"ping"}]`
	id := c.handshakeAs("2025-03-26", args{})
	a := c.do("POST", "/mcp", batch, "Mcp-Session-Id", id)
	var replies []harness.Message
	if err := json.Unmarshal([]byte(a.body), &replies); err != nil || len(replies) != 2 || harness.ReplyOf(replies[0]).Str("stdout") != "one\n" {
		t.Errorf("got %d %s", a.status, a.body)
	}
	c.expect(202, c.do("POST", "/mcp", "["+cancelFirst+"]", "Mcp-Session-Id", id))
	c.expect(400, c.do("POST", "/mcp", batch, "Mcp-Session-Id", c.handshake()), "no batches")
}
