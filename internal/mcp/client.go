package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"
)

// A stream carries messages to a client: it is stdout, or the body of one HTTP response.
type stream struct {
	messages chan []byte
	closed   chan struct{}
	close    func()
}

func newStream() *stream {
	closed := make(chan struct{})
	return &stream{messages: make(chan []byte), closed: closed, close: sync.OnceFunc(func() { close(closed) })}
}

// send reports whether the stream's writer took the message, before the stream closed or ctx ended.
func (s *stream) send(ctx context.Context, message []byte) bool {
	select {
	case s.messages <- message:
		return true
	case <-s.closed:
	case <-ctx.Done():
	}
	return false
}

// client is the other end of stdio, or of one HTTP handshake. It implements the library's server.ClientSession.
//
// The library handles each request, but its own transports answer cancelled requests, refuse batches and cannot take a
// question back. So requests are tracked here, in both directions.
type client struct {
	server *Server
	id     string
	// standing takes the messages that belong to no request in progress. It closes when the client has gone.
	standing *stream
	// notifications are those that may be dropped, such as log records, when the client does not keep up.
	notifications chan protocol.JSONRPCNotification

	mu           sync.Mutex
	initialized  bool
	revision     string
	info         protocol.Implementation
	capabilities protocol.ClientCapabilities
	logLevel     protocol.LoggingLevel
	exchanges    []*exchange // the client's requests in progress, oldest first
	lastAsked    int64
	asked        map[string]chan envelope // our requests that await an answer, by id
}

func (s *Server) newClient(id string) *client {
	const queuedNotifications = 100
	return &client{
		server:        s,
		id:            id,
		standing:      newStream(),
		notifications: make(chan protocol.JSONRPCNotification, queuedNotifications),
		logLevel:      protocol.LoggingLevelError,
		asked:         map[string]chan envelope{},
	}
}

var errClientGone = errors.New("the client has gone")

// ask sends the client a request and decodes the result. The request goes on related while that is open. If ctx ends
// before the answer, the request is withdrawn, so that nobody is left looking at a question that no longer counts.
func (c *client) ask(ctx context.Context, related *stream, method protocol.MCPMethod, params, result any) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	answer := make(chan envelope, 1)
	c.mu.Lock()
	c.lastAsked++
	id := protocol.NewRequestId(c.lastAsked)
	c.asked[id.String()] = answer
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.asked, id.String())
	}()

	request := encode(map[string]any{"jsonrpc": protocol.JSONRPC_VERSION, "id": id, "method": method, "params": params})
	if !related.send(ctx, request) && !c.standing.send(ctx, request) {
		return fmt.Errorf("%s could not be sent to the client", method)
	}
	select {
	case reply := <-answer:
		if reply.Error != nil {
			return fmt.Errorf("the client answered %s with an error: %.500s", method, reply.Error.Message)
		}
		return json.Unmarshal(reply.Result, result)
	case <-c.standing.closed:
		return errClientGone
	case <-ctx.Done():
		c.withdraw(related, id)
		return ctx.Err()
	}
}

func (c *client) withdraw(related *stream, id protocol.RequestId) {
	notice := notification(string(protocol.MethodNotificationCancelled), map[string]any{"requestId": id, "reason": "the answer is no longer needed"})
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if related.send(ctx, encode(notice)) {
		return
	}
	select {
	case c.notifications <- notice:
	default: // the client reads nothing, and a late answer is ignored
	}
}

// deliver hands an answer to the request that awaits it, if one still does.
func (c *client) deliver(answer envelope) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if waiting := c.asked[answer.ID.String()]; waiting != nil {
		delete(c.asked, answer.ID.String())
		waiting <- answer
	}
}

func notification(method string, params map[string]any) protocol.JSONRPCNotification {
	return protocol.JSONRPCNotification{
		JSONRPC:      protocol.JSONRPC_VERSION,
		Notification: protocol.Notification{Method: method, Params: protocol.NotificationParams{AdditionalFields: params}},
	}
}

func encode(message any) []byte {
	data, _ := json.Marshal(message) // plain data
	return data
}

// The rest is how the library reads and records what the handshake said.

func locked[T any](c *client, field *T) T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return *field
}

func setLocked[T any](c *client, field *T, value T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*field = value
}

func (c *client) SessionID() string                                        { return c.id }
func (c *client) NotificationChannel() chan<- protocol.JSONRPCNotification { return c.notifications }
func (c *client) Initialize()                                              { setLocked(c, &c.initialized, true) }
func (c *client) Initialized() bool                                        { return locked(c, &c.initialized) }
func (c *client) ProtocolVersion() string                                  { return locked(c, &c.revision) }
func (c *client) SetProtocolVersion(revision string)                       { setLocked(c, &c.revision, revision) }
func (c *client) GetLogLevel() protocol.LoggingLevel                       { return locked(c, &c.logLevel) }
func (c *client) SetLogLevel(level protocol.LoggingLevel)                  { setLocked(c, &c.logLevel, level) }
func (c *client) GetClientInfo() protocol.Implementation                   { return locked(c, &c.info) }
func (c *client) SetClientInfo(info protocol.Implementation)               { setLocked(c, &c.info, info) }

func (c *client) GetClientCapabilities() protocol.ClientCapabilities {
	return locked(c, &c.capabilities)
}

func (c *client) SetClientCapabilities(capabilities protocol.ClientCapabilities) {
	setLocked(c, &c.capabilities, capabilities)
}
