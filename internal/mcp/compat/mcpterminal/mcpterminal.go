// Package mcpterminal stands in for RinardNick/mcp-terminal, in all three of its generations.
package mcpterminal

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"

	"bulkhead/backends"
	"bulkhead/internal/authorize"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/rules"
	"bulkhead/policy"
)

// What applies where neither a flag nor a call says.
const defaultTimeout, defaultOutput = 30 * time.Second, 1 << 20

// mostOutput is the largest limit that a call can name.
const mostOutput = 5 << 20

// Set is the set of tools. Its fields are the original's flags, nil where not given. A call can only narrow them.
type Set struct {
	AllowedCommands          []string
	TimeoutMS, MaxOutputSize *int
	// LineProtocol is "plain" or "jsonrpc" for the first generation's protocol in place of MCP.
	LineProtocol string

	engine  runner
	history compat.Outputs
}

// runner is all that this set calls of engine.Engine.
type runner interface {
	compat.Starter
	Policy() policy.Policy
}

// Identity implements mcp.Set.
func (*Set) Identity() mcp.Identity { return mcp.Identity{Name: "terminal", Version: "1.0.0"} }

// Configure implements mcp.Set.
func (t *Set) Configure(c *engine.Config) error {
	switch {
	case t.TimeoutMS != nil && (*t.TimeoutMS < 1 || *t.TimeoutMS > 1<<31-1):
		return fmt.Errorf("--timeout-ms is %d; give 1 to %d", *t.TimeoutMS, 1<<31-1)
	case t.MaxOutputSize != nil && (*t.MaxOutputSize < 1 || *t.MaxOutputSize > 100<<20):
		return fmt.Errorf("--max-output-size is %d; give 1 to %d bytes", *t.MaxOutputSize, 100<<20)
	case t.LineProtocol != "" && t.LineProtocol != "plain" && t.LineProtocol != "jsonrpc":
		return fmt.Errorf("--line-protocol is %q; use plain or jsonrpc", t.LineProtocol)
	}
	compat.Retain(c, *cmp.Or(t.MaxOutputSize, new(mostOutput)))
	p := &c.Policy
	if t.AllowedCommands != nil {
		p.Rules.Allow = append([]string{}, p.Rules.Allow...)
		for _, name := range t.AllowedCommands {
			if name = strings.TrimSpace(name); name != "" {
				p.Rules.Allow = append(p.Rules.Allow, name)
			}
		}
	}
	if t.TimeoutMS != nil {
		stated := time.Duration(*t.TimeoutMS) * time.Millisecond
		p.Timeout = min(stated, cmp.Or(p.Timeout, stated))
	}
	return nil
}

type arguments struct {
	Command         string   `json:"command" required:"true" min:"1" doc:"Text for /bin/sh -c."`
	AllowedCommands []string `json:"allowedCommands" doc:"Only these programs may start, with no shell operators. The server's own list applies as well."`
	TimeoutMS       float64  `json:"timeoutMs" min:"1" max:"300000" doc:"Time limit: 30000, or the server's own."`
	MaxOutputSize   float64  `json:"maxOutputSize" min:"1" max:"5242880" doc:"Limit in bytes on stdout and stderr together: 1048576, or the server's own."`

	SnakeAllowed []string `json:"allowed_commands" doc:"The older spelling of allowedCommands. Here an empty list means no list."`
	SnakeTimeout float64  `json:"timeout_ms" min:"1" max:"300000" doc:"The older spelling of timeoutMs."`
	SnakeOutput  float64  `json:"max_output_size" min:"1" max:"5242880" doc:"The older spelling of maxOutputSize."`
}

// second reports whether the call is in the second generation's spelling, and so expects its form of failure.
func (a arguments) second() bool {
	return a.SnakeAllowed != nil || a.SnakeTimeout != 0 || a.SnakeOutput != 0
}

// listInString takes allowedCommands as some clients send it: JSON inside a string.
func listInString(raw json.RawMessage) json.RawMessage {
	var all map[string]json.RawMessage
	var inner string
	if json.Unmarshal(raw, &all) != nil || json.Unmarshal(all["allowedCommands"], &inner) != nil || !json.Valid([]byte(inner)) {
		return raw
	}
	all["allowedCommands"] = json.RawMessage(inner)
	raw, _ = json.Marshal(all) // each part is valid
	return raw
}

type result struct {
	ExitCode  int    `json:"exitCode"`
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	StartTime string `json:"startTime"`
	EndTime   string `json:"endTime"`
	Command   string `json:"command"`
	compat.Remarks
}

// Register implements mcp.Set.
func (t *Set) Register(_ context.Context, s *mcp.Server) error {
	t.engine = s.Engine
	t.history = s.Engine.History
	if t.LineProtocol != "" {
		s.Stdio = t.serveLines
	}
	s.OnUnknownTool(func(name string) (*mcp.Result, error) { return nil, fmt.Errorf("%s: %.100s", "Unknown tool", name) })
	tool := mcp.Tool{Name: "run_command", Lenient: true, Normalize: listInString, Fail: fail,
		Description: "Run a shell command to its end, within limits on time and output. Returns its exit code, output and times."}
	mcp.Add(s, tool, func(ctx context.Context, call *mcp.Call, a arguments) (*mcp.Result, error) {
		r, receipt, err := t.run(ctx, a, call.Caller(ctx))
		refusal, refused := errors.AsType[*backends.Refusal](err)
		switch {
		case refused && a.second() && refusal.Code == jobs.Timeout:
			out := mcp.Text(refusal.Message, nil)
			out.IsError = true
			return out, nil
		case refused && a.second():
			now := compat.Time(time.Now())
			r = result{ExitCode: 126, Stderr: message(refusal), StartTime: now, EndTime: now, Command: a.Command}
		case err != nil:
			return nil, err
		}
		return compat.Stamp(mcp.Text(compat.JSON(r, "  "), nil), receipt), nil
	})
	return nil
}

func (t *Set) run(ctx context.Context, a arguments, caller authorize.Caller) (result, backends.Receipt, error) {
	ceiling := t.engine.Policy().Timeout
	asked := time.Duration(cmp.Or(a.TimeoutMS, a.SnakeTimeout) * float64(time.Millisecond))
	timeout, output := cmp.Or(asked, ceiling, defaultTimeout), int(cmp.Or(a.MaxOutputSize, a.SnakeOutput))
	if timeout = min(timeout, cmp.Or(ceiling, timeout)); t.MaxOutputSize != nil {
		output = min(cmp.Or(output, *t.MaxOutputSize), *t.MaxOutputSize)
	}
	output = cmp.Or(output, defaultOutput)
	request := engine.Request{Command: a.Command, Shell: "/bin/sh", Timeout: timeout, Caller: caller}
	if a.AllowedCommands != nil {
		request.Rules = &policy.Rules{Allow: a.AllowedCommands}
	} else if len(a.SnakeAllowed) > 0 {
		request.Rules = &policy.Rules{Allow: a.SnakeAllowed}
	}
	ran, err := compat.Run(ctx, t.engine, t.history, request, compat.Bound{Bytes: output, Together: true})
	receipt := ran.Receipt
	if refused, ok := errors.AsType[*engine.Refused](err); ok {
		return result{}, refused.Receipt, named(refused.Refusal, a.Command)
	}
	switch {
	case err != nil:
	case ran.Omitted != [2]int64{}:
		err = &backends.Refusal{Code: "output_limit", Message: fmt.Sprintf("Output size exceeded %d bytes", output)}
	case receipt.Outcome.Reason == jobs.Timeout:
		err = &backends.Refusal{Code: jobs.Timeout, Message: fmt.Sprintf("Command execution timed out after %dms", timeout.Milliseconds())}
	default:
		return result{ExitCode: *receipt.Outcome.ExitCode, Stdout: ran.Stdout, Stderr: ran.Stderr, StartTime: compat.Time(receipt.Started),
			EndTime: compat.Time(receipt.Ended), Command: a.Command, Remarks: compat.RemarksOf(receipt)}, receipt, nil
	}
	return result{}, receipt, err
}

// named gives the allow list's refusals the words that the original's callers match on.
func named(refusal *backends.Refusal, command string) *backends.Refusal {
	worded := backends.Refusal{Code: refusal.Code, Fix: refusal.Error()}
	switch refusal.Code {
	case rules.CodeOperator:
		worded.Message = "Shell operators not allowed"
	case rules.CodeNotAllowed:
		program, _, _ := strings.Cut(strings.TrimSpace(command), " ")
		if unlisted, ok := errors.AsType[*rules.UnlistedError](refusal); ok { // it may be one that the first would start
			program = unlisted.Program
		}
		worded.Message = fmt.Sprintf("Command '%.120s' not allowed", program)
	default:
		return refusal
	}
	return &worded
}

func message(refusal *backends.Refusal) string {
	if refusal.Code == rules.CodeOperator || refusal.Code == rules.CodeNotAllowed {
		return refusal.Message
	}
	return refusal.Error()
}

func fail(err error) (*mcp.Result, error) {
	if bad, ok := errors.AsType[*mcp.BadArgument](err); ok {
		return nil, mcp.ProtocolError(protocol.INTERNAL_ERROR, "Invalid arguments: "+bad.Path+": "+bad.Problem, nil)
	}
	refusal := backends.AsRefusal(err)
	return nil, mcp.ProtocolError(protocol.INTERNAL_ERROR, message(refusal), refusal)
}
