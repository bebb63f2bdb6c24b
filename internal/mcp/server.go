// Package mcp is the MCP server and its tools. It translates calls for the engine, and holds no logic of its own.
//
// A new tool gets a file here, as exec has, and a line in Default.Register in tools.go. The tools of the servers that
// Bulkhead stands in for are under compat.
package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"bulkhead/backends"
	"bulkhead/internal/authorize"
	"bulkhead/internal/engine"
	"bulkhead/internal/logging"
)

// Set is one set of tools: Bulkhead's own, or those of a server that it replaces.
type Set interface {
	// Configure applies the set's own settings, before the engine starts.
	Configure(*engine.Config) error
	// Identity is how the server introduces itself when this set comes first.
	Identity() Identity
	// Register adds the tools. Whatever it starts must end with ctx.
	Register(ctx context.Context, s *Server) error
}

// ProfileSelector is a Set whose own settings can select a built-in profile. --profile overrides it.
type ProfileSelector interface {
	// Profile is called before Configure. It returns the profile, if any, and the setting that selects it, as NAME=VALUE.
	Profile() (profile, setting string)
}

// Identity is a server's introduction.
type Identity struct{ Name, Title, Version, Instructions string }

// Server is an MCP server over one engine.
type Server struct {
	// Engine is for a set's Register, which keeps of it only what its tools call.
	Engine *engine.Engine
	// Protocol is for what Add does not cover, such as resources and prompts.
	Protocol *server.MCPServer
	// Logs passes log records on to the client.
	Logs *logging.Forwarder
	// WatchURL, if set, returns the viewer's address for a job, with a token that can only watch.
	WatchURL func(jobID string) string
	// Stdio, if set, is spoken on stdio in place of MCP.
	Stdio func(ctx context.Context, in io.Reader, out io.Writer) error
	// Handshake, if set, is the client's on stdio, which another server's Greet has answered.
	Handshake []byte
	// Quit makes the server shut down as if its client had left. Quitting is closed once it has been called.
	Quit     func()
	Quitting <-chan struct{}

	hooks      *server.Hooks
	paused     pausedCalls
	calls      atomic.Int32
	clientName atomic.Pointer[string]
	lastCall   atomic.Int64 // in Unix nanoseconds

	installing string            // the set whose Register is running
	owners     map[string]string // the set of each tool
	clash      error
}

// Install registers a set, and fails if one of its tools has the name of another set's.
func (s *Server) Install(ctx context.Context, name string, set Set) error {
	s.installing = name
	err := set.Register(ctx, s)
	return errors.Join(err, s.clash)
}

// LastCall returns when a tool call last began or ended, or else when the server started. While one runs, that is now.
func (s *Server) LastCall() time.Time {
	if s.calls.Load() > 0 {
		return time.Now()
	}
	return time.Unix(0, s.lastCall.Load())
}

// ClientName returns what the latest client called itself, or "".
func (s *Server) ClientName() string { return *cmp.Or(s.clientName.Load(), new("")) }

// mostCalls is how many tool calls may be in progress. Further ones are refused as busy.
const mostCalls = 80

// New returns a server with no tools yet.
func New(e *engine.Engine, id Identity, logs *logging.Forwarder) *Server {
	quitting := make(chan struct{})
	s := &Server{Engine: e, Logs: logs, Quit: sync.OnceFunc(func() { close(quitting) }), Quitting: quitting, owners: map[string]string{}}
	s.lastCall.Store(time.Now().UnixNano())
	s.hooks = new(server.Hooks)
	s.hooks.AddAfterSetLevel(func(_ context.Context, _ any, request *protocol.SetLevelRequest, _ *protocol.EmptyResult) {
		if level, err := logging.ParseLevel(string(request.Params.Level)); err == nil {
			logs.SetLevel(level)
		}
	})
	s.hooks.AddAfterInitialize(func(_ context.Context, _ any, request *protocol.InitializeRequest, _ *protocol.InitializeResult) {
		s.clientName.Store(new(brief(request.Params.ClientInfo.Name, 80)))
	})
	s.Protocol = server.NewMCPServer(id.Name, id.Version, server.WithTitle(id.Title), server.WithInstructions(id.Instructions),
		server.WithToolCapabilities(false), server.WithLogging(), server.WithRecovery(), server.WithHooks(s.hooks))
	s.Protocol.AddNotificationHandler("notifications/initialized", func(context.Context, protocol.JSONRPCNotification) { logs.Attach(s.notifyLog) })
	return s
}

func (s *Server) notifyLog(m logging.Message) {
	data := map[string]any{"message": m.Text, "timestamp": m.Time.UTC().Format(time.RFC3339Nano), "pid": os.Getpid()}
	if len(m.Context) > 0 {
		data["context"] = m.Context
	}
	params := map[string]any{"level": logging.LevelName(m.Level), "data": data}
	if m.Logger != "" {
		params["logger"] = m.Logger
	}
	s.Protocol.SendNotificationToAllClients("notifications/message", params)
}

// Result is a tool's result.
type Result = protocol.CallToolResult

// Tool describes a tool. Its schema comes from the type of its handler's arguments.
type Tool struct {
	Name, Description string
	Annotations       protocol.ToolAnnotation
	OutputSchema      json.RawMessage
	// Lenient ignores unknown arguments, where a contract does.
	Lenient bool
	// StatesSuccess sends isError even when it is false, where a contract does.
	StatesSuccess bool
	// Normalize, if set, rewrites the arguments first, where a contract takes forms that a flat schema cannot state.
	Normalize func(json.RawMessage) json.RawMessage
	// Fail words an error, which may be a *BadArgument. Nil gives a result with a code, a message and a fix.
	Fail func(error) (*Result, error)
}

// Add adds a tool. It is for a set's Register to call.
func Add[Arguments any](s *Server, tool Tool, handle func(context.Context, *Call, Arguments) (*Result, error)) {
	if owner, taken := s.owners[tool.Name]; taken {
		s.clash = fmt.Errorf("the sets %s and %s both have a tool called %s; leave one out of --tools, or run two servers", owner, s.installing, tool.Name)
		return
	}
	s.owners[tool.Name] = s.installing
	schema, _ := json.Marshal(schemaOf(reflect.TypeFor[Arguments](), "")) // plain data
	if tool.Fail == nil {
		tool.Fail = refusalResult
	}
	attempt := func(ctx context.Context, call *Call) (*Result, error) {
		defer s.calls.Add(-1)
		defer func() { s.lastCall.Store(time.Now().UnixNano()) }()
		if s.calls.Add(1) > mostCalls {
			return nil, &backends.Refusal{Code: "busy", Message: fmt.Sprintf("%d calls are in progress", mostCalls), Fix: "send it again when one has returned"}
		}
		var arguments Arguments
		raw := call.request.Params.RawArguments
		if tool.Normalize != nil {
			raw = tool.Normalize(raw)
		}
		// A call that was cancelled before it began still arrives here.
		if err := errors.Join(ctx.Err(), Decode(raw, &arguments, tool.Lenient)); err != nil {
			return nil, err
		}
		return handle(ctx, call, arguments)
	}
	listed := protocol.Tool{Name: tool.Name, Description: tool.Description,
		RawInputSchema: schema, RawOutputSchema: tool.OutputSchema, Annotations: tool.Annotations}
	s.Protocol.AddTool(listed, func(ctx context.Context, request protocol.CallToolRequest) (*Result, error) {
		if current := exchangeOf(ctx); current != nil {
			current.statesSuccess = tool.StatesSuccess
		}
		result, err := s.serveCall(ctx, request, attempt)
		if suspended, ok := errors.AsType[*authorize.Suspended](err); ok {
			return askFirst(suspended.Question), nil
		}
		if err != nil {
			return tool.Fail(err)
		}
		return result, nil
	})
}

// Text returns a result. structured may be nil; if not, each must be complete without the other, since clients show
// the model only one.
func Text(text string, structured any) *Result {
	return &Result{Content: []protocol.Content{protocol.NewTextContent(text)}, StructuredContent: structured}
}

func refusalResult(err error) (*Result, error) {
	refusal := backends.AsRefusal(err)
	if bad, ok := errors.AsType[*BadArgument](err); ok {
		refusal = &backends.Refusal{Code: "bad_argument", Message: bad.Error(), Fix: "correct the argument and call again"}
	}
	body := struct {
		*backends.Refusal
		ReceiptID string `json:"receipt_id,omitempty"`
	}{Refusal: refusal}
	text := fmt.Sprintf("Refused (%s): %.4000s\nFix: %.2000s", refusal.Code, refusal.Message, refusal.Fix)
	if refused, ok := errors.AsType[*engine.Refused](err); ok {
		body.ReceiptID, text = refused.Receipt.ID, text+"\nNothing ran. Receipt: "+refused.Receipt.ID
	}
	result := Text(text, abridged(body))
	result.IsError = true
	return result, nil
}
