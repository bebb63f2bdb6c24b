package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"bulkhead/test/harness"
)

// rawServer is a server whose pipes the test handles itself.
type rawServer struct {
	t      *testing.T
	input  io.WriteCloser
	output *bufio.Reader
	pid    int
	ended  chan error
}

func serveRaw(t *testing.T, f *harness.Fixture, flags ...string) rawServer {
	cmd := f.Command(append([]string{"serve"}, flags...)...)
	input, err := cmd.StdinPipe()
	f.Must(err)
	output, written, err := os.Pipe()
	f.Must(err)
	f.Must(output.SetReadDeadline(time.Now().Add(harness.Patience)))
	cmd.Stdout = written
	f.Must(cmd.Start())
	f.Must(written.Close())
	s := rawServer{t: t, input: input, output: bufio.NewReader(output), pid: cmd.Process.Pid, ended: make(chan error, 1)}
	exited := make(chan struct{})
	go func() {
		s.ended <- cmd.Wait()
		close(exited)
	}()
	t.Cleanup(func() {
		_ = input.Close()
		_ = output.Close()
		<-exited
	})
	return s
}

func (s rawServer) send(line string) {
	if _, err := io.WriteString(s.input, line+"\n"); err != nil {
		s.t.Fatal(err)
	}
}

func (s rawServer) roundTrip(line string) string {
	s.send(line)
	reply, err := s.output.ReadString('\n')
	if err != nil {
		s.t.Fatalf("no reply to %.200s: %v", line, err)
	}
	return reply
}

func requestLine(id int, method string, params args) string {
	line, _ := json.Marshal(args{"jsonrpc": "2.0", "id": id, "method": method, "params": params})
	return string(line)
}

func initializeLine(revision string) string {
	return requestLine(0, "initialize", args{"protocolVersion": revision, "capabilities": args{}, "clientInfo": args{"name": "test", "version": "1"}})
}

func execLine(id int, command string) string {
	return requestLine(id, "tools/call", args{"name": "exec", "arguments": args{"command": command, "wait_ms": long}})
}

func TestABatchGetsOneListOfReplies(t *testing.T) {
	s := serveRaw(t, fixture(t))
	s.roundTrip(initializeLine("2025-03-26"))
	s.send(`[{"jsonrpc":"2.0","method":"notifications/initialized"}]`) // gets no reply
	batch := []string{
		execLine(1, "echo one"),
		requestLine(2, "ping", args{}),
		"7",
		execLine(3, "sleep 600"),
		`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":3}}`,
	}
	var replies []harness.Message
	line := s.roundTrip("[" + strings.Join(batch, ",") + "]")
	if err := json.Unmarshal([]byte(line), &replies); err != nil || len(replies) != 3 {
		t.Fatalf("got %s", line)
	}
	expect(t, harness.ReplyOf(replies[0]), args{"stdout": "one\n"})
	if string(replies[1].ID) != "2" || replies[2].Error == nil || replies[2].Error.Code != -32600 {
		t.Errorf("got %s", line)
	}
	harness.Contains(t, s.roundTrip("[]"), "-32600")
	harness.Contains(t, s.roundTrip("["+initializeLine("2025-03-26")+"]"), "-32600")
}

func TestLaterRevisionsHaveNoBatches(t *testing.T) {
	f := fixture(t)
	s := serveRaw(t, f)
	s.roundTrip(initializeLine("2025-06-18"))
	harness.Contains(t, s.roundTrip("["+execLine(1, "touch marker")+"]"), "-32600", "no batches")
	if s.roundTrip(execLine(2, "true")); f.Exists("marker") {
		t.Error("a command of a refused batch ran")
	}
}

func TestAClientThatStopsReadingDoesNotBlockShutdown(t *testing.T) {
	for name, end := range map[string]func(rawServer) error{
		"SIGTERM":      func(s rawServer) error { return syscall.Kill(s.pid, syscall.SIGTERM) },
		"end of input": func(s rawServer) error { return s.input.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture(t)
			s := serveRaw(t, f)
			s.roundTrip(initializeLine("2025-11-25"))
			for id := 1; id <= 100; id++ { // far more than a pipe holds
				s.send(requestLine(id, "tools/list", args{}))
			}
			s.send(execLine(101, "touch started; sleep 600"))
			harness.Eventually(t, "the command started", func() bool { return f.Exists("started") })
			f.Must(end(s))
			select {
			case err := <-s.ended:
				f.Must(err)
			case <-time.After(harness.Patience):
				t.Fatal("the server is still there")
			}
			harness.Contains(t, f.Serve().Call("list_jobs", args{}).Text, "cancelled")
		})
	}
}

func TestACancelledRequestGetsNoReply(t *testing.T) {
	f := fixture(t)
	c := f.Serve()
	id, reply := c.Begin("tools/call", args{"name": "exec", "arguments": args{"command": "touch started; sleep 600", "wait_ms": long}})
	harness.Eventually(t, "the command started", func() bool { return f.Exists("started") })
	c.Notify("notifications/cancelled", args{"requestId": id})
	harness.Eventually(t, "the job ended", func() bool { return strings.Contains(c.Call("list_jobs", args{}).Text, "cancelled") })
	if c.Close(); len(reply) > 0 {
		t.Errorf("got %s", (<-reply).Result)
	}
}

func TestACancelledWaitLeavesTheOutputUnread(t *testing.T) {
	f := fixture(t)
	c := f.Serve()
	job := c.Call("exec", args{"command": "until [ -e go ]; do sleep .05; done; echo precious; touch printed; sleep 600", "wait_ms": 0}).Str("job_id")
	id, _ := c.Begin("tools/call", args{"name": "interact", "arguments": args{"job_id": job, "wait_ms": long}})
	f.Write("go", "")
	harness.Eventually(t, "it printed", func() bool { return c.Call("read_output", args{"job_id": job}).Str("output") != "" })
	c.Notify("notifications/cancelled", args{"requestId": id})
	c.Request("ping", args{})
	expect(t, c.Call("interact", args{"job_id": job, "until": "precious", "wait_ms": long}), args{"stdout": "precious\n"})
}

func TestAQuestionNamesItsCommandFirstAndIsWithdrawnWithItsCall(t *testing.T) {
	f := fixture(t)
	c := f.ServeFor(args{"elicitation": args{}}, nil, "--profile", profile(f, askForTouch))
	id, reply := c.Begin("tools/call", args{"name": "exec", "arguments": args{"command": "touch \"marker\"\necho more"}})
	harness.Eventually(t, "the client was asked", func() bool { return len(c.Unasked("elicitation/create")) == 1 })
	question := c.Unasked("elicitation/create")[0]
	var form struct{ Message string }
	f.Must(json.Unmarshal(question.Params, &form))
	firstLine, _, _ := strings.Cut(form.Message, "\n")
	harness.Contains(t, firstLine, `touch "marker"\necho more`)

	c.Notify("notifications/cancelled", args{"requestId": id})
	harness.Eventually(t, "the question was withdrawn", func() bool { return len(c.Unasked("notifications/cancelled")) == 1 })
	harness.Contains(t, string(c.Unasked("notifications/cancelled")[0].Params), `"requestId":`+string(question.ID))

	late, _ := json.Marshal(args{"jsonrpc": "2.0", "id": question.ID, "result": answer(true)})
	c.SendLine(string(late))
	c.Exec("true")
	if c.Close(); f.Exists("marker") || len(reply)+len(c.Unasked("")) > 0 {
		t.Error("a late answer ran the command, or was replied to")
	}
}

func TestAFormGoesOnlyToAClientThatShowsForms(t *testing.T) {
	f := fixture(t)
	path := profile(f, askForTouch)
	approve := func(string, args) any { return answer(true) }
	onlyURLs := args{"elicitation": args{"url": args{}}}
	touch := args{"command": "touch marker", "wait_ms": long}
	refused(t, f.ServeFor(onlyURLs, approve, "--profile", path).Call("exec", touch), "approval_unavailable")
	c := f.Connect(f.Command("serve", "--profile", path), nil)
	refused(t, harness.ReplyOf(stateless(c, "tools/call", onlyURLs, args{"name": "exec", "arguments": touch})), "approval_unavailable")

	both := args{"elicitation": args{"url": args{}, "form": args{}}}
	expect(t, f.ServeFor(both, approve, "--profile", path).Call("exec", touch), args{"exit_code": 0})
}

// sampleInParts is a model's answer as a list of blocks.
func sampleInParts(verdict string) args {
	text := fmt.Sprintf(`{"verdict": %q, "reasoning": "as the test says"}`, verdict)
	return args{"role": "assistant", "model": "m", "content": []args{{"type": "text", "text": text[:9]}, {"type": "text", "text": text[9:]}}}
}

const bySampling = "[evaluator]\nprovider = \"sampling\"\n"

func TestASampleMayBeAListOfBlocks(t *testing.T) {
	f := fixture(t)
	c := f.ServeFor(args{"sampling": args{}}, func(string, args) any { return sampleInParts("allow") }, "--profile", profile(f, bySampling))
	expect(t, c.Exec("echo hi"), args{"stdout": "hi\n"})
}

func TestAStatelessClientsModelCanEvaluate(t *testing.T) {
	f := fixture(t)
	c := f.Connect(f.Command("serve", "--profile", profile(f, bySampling)), nil)
	call := func(command, state string, responses args) (harness.Reply, string) {
		params := args{"name": "exec", "arguments": args{"command": command, "wait_ms": long}, "inputResponses": responses, "requestState": state}
		m := stateless(c, "tools/call", args{"sampling": args{}, "elicitation": args{}}, params)
		var result struct{ RequestState string }
		f.Must(json.Unmarshal(m.Result, &result))
		if result.RequestState != "" {
			harness.Contains(t, string(m.Result), "input_required", command)
		}
		return harness.ReplyOf(m), result.RequestState
	}
	says := func(verdict string) args { return args{"evaluation": sampleInParts(verdict)} }

	_, forA := call("touch a", "", says("allow"))
	_, forB := call("touch b", forA, says("allow"))
	if forA == "" || forB == "" || f.Exists("a") || f.Exists("b") {
		t.Fatal("a verdict counted ahead of its prompt, or for another command")
	}
	denied, _ := call("touch b", forB, says("deny"))
	refused(t, denied, "evaluator_denied")

	_, forA = call("touch a", forA, says("add_more_history"))
	allowed, _ := call("touch a", forA, says("allow"))
	expect(t, allowed, args{"exit_code": 0})
	_, again := call("touch a", forA, says("allow"))
	if again == "" {
		t.Fatal("a verdict worked twice")
	}
	unanswered, _ := call("touch a", again, args{})
	refused(t, unanswered, "evaluator_failed")

	_, forC := call("touch c", "", args{})
	_, question := call("touch c", forC, says("user_confirm"))
	approved, _ := call("touch c", question, args{"approval": answer(true)})
	if expect(t, approved, args{"exit_code": 0}); !f.Exists("a") || f.Exists("b") || !f.Exists("c") {
		t.Error("the wrong commands ran")
	}
}

// costly has no short cut, and takes many minutes over a line of megabytes.
var costly = "x" + strings.Repeat(".{0,1000}", 9) + "[0-9]"

const oneLongLine = "head -c 8000000 /dev/zero | tr '\\0' x"

func TestCostlyPatternsEndWithTheirCall(t *testing.T) {
	f := fixture(t)
	c := f.Serve()
	job := c.Exec(oneLongLine + "; echo error: at last").Str("job_id")
	harness.Contains(t, c.Call("read_output", args{"job_id": job, "grep": ".{0,1000}error:"}).Str("output"), "error: at last")
	refused(t, c.Call("exec", args{"command": "true", "until": strings.Repeat("a|", 500_000)}), "bad_argument", "until", "16 KiB")

	// The wait's own limit ends the matching, and then the output flows.
	waited := c.Call("exec", args{"command": oneLongLine, "until": costly, "wait_ms": 300})
	expect(t, c.Call("interact", args{"job_id": waited.Str("job_id"), "wait_ms": long}), args{"exit_code": 0})

	_, reply := c.Begin("tools/call", args{"name": "read_output", "arguments": args{"job_id": job, "grep": costly}})
	c.Request("ping", args{})
	c.Close()
	// Shutdown would leave a search behind that did not end, and then there would be no reply.
	if len(reply) == 0 {
		t.Error("the search outlived its client")
	}
}

func TestTheStructuredFormIsBoundedToo(t *testing.T) {
	f := fixture(t)
	c := f.Serve()
	bounded := func(tool string, arguments args) harness.Reply {
		t.Helper()
		r := c.Call(tool, arguments)
		structured, _ := json.Marshal(r.Data)
		if len(structured) > 10_000 || len(r.Text) > 10_000 {
			t.Errorf("%s gave %d bytes of text and %d structured", tool, len(r.Text), len(structured))
		}
		return r
	}
	job := c.Exec("true #" + strings.Repeat("é", 100_000)).Str("job_id")
	expect(t, bounded("sandbox_info", args{"job_id": job}), args{"id": job, "truncated": true, "outcome.exit_code": 0})
	if whole := bounded("sandbox_info", args{"job_id": c.Exec("true").Str("job_id")}); whole.Get("truncated") != nil {
		t.Errorf("an ordinary receipt was cut: %s", whole.Text)
	}

	name := strings.Repeat("n", 200)
	denied := bounded("exec", args{"wait_ms": long, "command": "for i in $(seq 200); do touch " + name + "$i; done; " +
		"for i in $(seq 20); do touch /usr/" + name + "$i; done; head -c 9000 /dev/zero | tr '\\0' x; false"})
	if denials, _ := denied.Get("denials").([]any); len(denials) == 0 {
		t.Errorf("no denial is left: %s", denied.Text)
	}
	if listed := bounded("changes", args{}); listed.Int("total") != 200 || listed.Int("omitted") < 100 {
		t.Errorf("got %s", listed.Text)
	}
	for range 20 {
		c.Call("exec", args{"command": "true #" + strings.Repeat("語", 300), "purpose": strings.Repeat("語", 100), "wait_ms": 0})
	}
	bounded("list_jobs", args{})
	bounded("exec", args{"command": "true", "cwd": strings.Repeat("d/", 50_000)})
	bounded("exec", args{"command": "true", "profile": strings.Repeat("p", 100_000)})
	if unknown, _ := json.Marshal(c.Request("tools/call", args{"name": strings.Repeat("t", 100_000)})); len(unknown) > 10_000 {
		t.Errorf("an unknown tool gave %d bytes", len(unknown))
	}
}
