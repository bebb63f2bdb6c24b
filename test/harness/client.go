package harness

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Args are a tool's arguments, or any other JSON object.
type Args = map[string]any

// Message is a JSON-RPC message.
type Message struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
	Result json.RawMessage `json:"result"`
	Error  *struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	} `json:"error"`
}

// Client speaks MCP to `bulkhead serve` with no library, so that tests see just what is sent. It is safe for concurrent use.
type Client struct {
	Cmd *exec.Cmd
	// Hello is the result of initialize.
	Hello Args

	f       *Fixture
	stdin   io.WriteCloser
	answer  func(method string, params Args) any
	ended   chan struct{}
	writing sync.Mutex

	mu      sync.Mutex
	lastID  int
	waiting map[string]chan Message
	others  []Message
	stderr  bytes.Buffer
}

// Serve starts a server, and shakes hands as a client that offers nothing.
func (f *Fixture) Serve(args ...string) *Client {
	f.T.Helper()
	return f.ServeFor(Args{}, nil, args...)
}

// ServeFor is Serve for a client with these capabilities. answer gives the result of each of the server's own requests.
func (f *Fixture) ServeFor(capabilities Args, answer func(method string, params Args) any, args ...string) *Client {
	f.T.Helper()
	c := f.Connect(f.Command(append([]string{"serve"}, args...)...), answer)
	c.Greet(capabilities)
	return c
}

// Greet shakes hands.
func (c *Client) Greet(capabilities Args) {
	c.f.T.Helper()
	hello := c.Request("initialize", Args{"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": Args{"name": "test", "version": "1"}})
	c.f.Must(json.Unmarshal(hello.Result, &c.Hello))
	c.Notify("notifications/initialized", Args{})
}

// Connect starts a server, and sends it nothing. The end of the test closes it.
func (f *Fixture) Connect(cmd *exec.Cmd, answer func(method string, params Args) any) *Client {
	f.T.Helper()
	c := &Client{Cmd: cmd, f: f, answer: answer, ended: make(chan struct{}), waiting: map[string]chan Message{}}
	var err error
	c.stdin, err = cmd.StdinPipe()
	f.Must(err)
	stdout, err := cmd.StdoutPipe()
	f.Must(err)
	cmd.Stderr = stderrOf{c}
	f.Must(cmd.Start())
	go c.receive(stdout)
	f.T.Cleanup(func() { c.Close() })
	return c
}

type stderrOf struct{ c *Client }

func (s stderrOf) Write(p []byte) (int, error) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	return s.c.stderr.Write(p)
}

// Stderr returns what the server has printed there so far.
func (c *Client) Stderr() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stderr.String()
}

func (c *Client) receive(stdout io.Reader) {
	defer close(c.ended)
	for lines := bufio.NewReader(stdout); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			_ = c.Cmd.Wait()
			return
		}
		var m Message
		if err := json.Unmarshal(line, &m); err != nil {
			c.f.T.Errorf("stdout holds something other than protocol: %.200q", line)
		}
		c.mu.Lock()
		if reply := c.waiting[string(m.ID)]; reply != nil && m.Method == "" {
			delete(c.waiting, string(m.ID))
			reply <- m
		} else {
			c.others = append(c.others, m)
		}
		c.mu.Unlock()
		if m.Method != "" && m.ID != nil && c.answer != nil {
			go func() {
				var params Args
				_ = json.Unmarshal(m.Params, &params)
				c.send(Args{"id": m.ID, "result": c.answer(m.Method, params)})
			}()
		}
	}
}

// Unasked returns the messages with this method that answered no request. Stray errors have the method "".
func (c *Client) Unasked(method string) []Message {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.others), func(m Message) bool { return m.Method != method })
}

// SendLine sends any text as a line. A server that has ended shows in the wait for its reply.
func (c *Client) SendLine(line string) {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, _ = io.WriteString(c.stdin, line+"\n")
}

func (c *Client) send(message Args) {
	message["jsonrpc"] = "2.0"
	line, _ := json.Marshal(message)
	c.SendLine(string(line))
}

// Notify sends a notification.
func (c *Client) Notify(method string, params any) { c.send(Args{"method": method, "params": params}) }

// Begin sends a request, and returns its id and where its reply will come.
func (c *Client) Begin(method string, params any) (int, <-chan Message) {
	reply := make(chan Message, 1)
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	key, _ := json.Marshal(id)
	c.waiting[string(key)] = reply
	c.mu.Unlock()
	c.send(Args{"id": id, "method": method, "params": params})
	return id, reply
}

// Ended is closed once the server has exited.
func (c *Client) Ended() <-chan struct{} { return c.ended }

// Request sends a request and waits for its reply.
func (c *Client) Request(method string, params any) Message {
	c.f.T.Helper()
	_, reply := c.Begin(method, params)
	select {
	case m := <-reply:
		return m
	case <-c.ended:
		if len(reply) > 0 {
			return <-reply
		}
	case <-time.After(Patience):
	}
	c.f.T.Fatalf("no reply to %s %.300v; stderr: %s", method, params, c.Stderr())
	return Message{}
}

// Close ends the server's input, waits for it to exit, and returns its status.
func (c *Client) Close() int {
	_ = c.stdin.Close()
	select {
	case <-c.ended:
	case <-time.After(Patience):
		_ = c.Cmd.Process.Kill()
		<-c.ended
		c.f.T.Errorf("the server outlived its client; stderr: %s", c.Stderr())
	}
	if strings.Contains(c.Stderr(), "DATA RACE") {
		c.f.T.Error(c.Stderr())
	}
	return c.Cmd.ProcessState.ExitCode()
}

// Stop is Close for a server that takes a signal to end.
func (c *Client) Stop() {
	_ = c.Cmd.Process.Signal(syscall.SIGTERM)
	c.Close()
}

// Kill ends the server with SIGKILL, and waits until it is gone.
func (c *Client) Kill() {
	_ = c.Cmd.Process.Kill()
	c.Close()
}

// Reply is a tool's result.
type Reply struct {
	Text    string
	Data    Args // structuredContent
	IsError bool
}

// Get follows a path such as isolation.backend through Data.
func (r Reply) Get(path string) any {
	var value any = r.Data
	for key := range strings.SplitSeq(path, ".") {
		object, _ := value.(Args)
		value = object[key]
	}
	return value
}

// Str is Get for a string.
func (r Reply) Str(path string) string {
	text, _ := r.Get(path).(string)
	return text
}

// Int is Get for a number. It is -1 for anything else.
func (r Reply) Int(path string) int {
	if number, ok := r.Get(path).(float64); ok {
		return int(number)
	}
	return -1
}

// ReplyOf reads the result of tools/call.
func ReplyOf(m Message) Reply {
	var result struct {
		Content           []struct{ Text string }
		StructuredContent Args
		IsError           bool
	}
	_ = json.Unmarshal(m.Result, &result)
	r := Reply{Data: result.StructuredContent, IsError: result.IsError}
	for _, block := range result.Content {
		r.Text += block.Text
	}
	return r
}

// Call calls a tool. A protocol error fails the test; a refusal does not.
func (c *Client) Call(tool string, args Args) Reply {
	c.f.T.Helper()
	m := c.Request("tools/call", Args{"name": tool, "arguments": args})
	if m.Error != nil {
		c.f.T.Fatalf("%s %.300v: %+v", tool, args, *m.Error)
	}
	return ReplyOf(m)
}

// Exec runs a command, fails the test if it is refused, and waits for it to end. The output of all the calls is joined.
func (c *Client) Exec(command string) Reply {
	c.f.T.Helper()
	r := c.Call("exec", Args{"command": command, "wait_ms": 50000})
	for deadline := time.Now().Add(Patience); r.Str("status") == "running" && time.Now().Before(deadline); {
		next := c.Call("interact", Args{"job_id": r.Str("job_id"), "wait_ms": 50000})
		next.Data["stdout"], next.Data["stderr"] = r.Str("stdout")+next.Str("stdout"), r.Str("stderr")+next.Str("stderr")
		r = next
	}
	if r.Str("status") != "exited" {
		c.f.T.Fatalf("exec %.300q: %s", command, r.Text)
	}
	return r
}
