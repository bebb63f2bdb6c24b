package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	protocol "github.com/mark3labs/mcp-go/mcp"
)

// envelope is as much of a JSON-RPC message as it takes to route it.
type envelope struct {
	ID     protocol.RequestId            `json:"id"`
	Method protocol.MCPMethod            `json:"method"`
	Result json.RawMessage               `json:"result"`
	Error  *protocol.JSONRPCErrorDetails `json:"error"`
}

// An exchange is one request of a client's, from its arrival to its reply.
type exchange struct {
	client  *client
	id      protocol.RequestId
	message []byte
	// out carries the reply, and before that the progress and the questions that belong to this request.
	out *stream
	// ctx ends when the client cancels the request, when the server shuts down, or with the reply.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// asking is held for reading by each open question, so that the exchange can end after their withdrawal.
	asking        sync.RWMutex
	statesSuccess bool
}

type exchangeKey struct{}

// exchangeOf returns nil for a stateless request over HTTP, which the library's own transport serves.
func exchangeOf(ctx context.Context) *exchange {
	current, _ := ctx.Value(exchangeKey{}).(*exchange)
	return current
}

var errCancelledByClient = errors.New("the client cancelled the request")

// work is what is left to do for one line or one HTTP body, once it has been read.
type work struct {
	batch     bool
	malformed bool     // the whole was refused, and replies says why
	replies   [][]byte // those that are known at once
	exchanges []*exchange
}

func (w *work) empty() bool { return len(w.replies)+len(w.exchanges) == 0 }

const (
	// lastRevisionWithBatches is the last that lets a client send a list of messages.
	lastRevisionWithBatches = "2025-03-26"
	mostInBatch             = 1000
)

// receive takes in a message or a batch, and does not block. Notifications and answers take effect before it returns,
// and requests can be cancelled from then on. The caller must run or drop the work.
func (c *client) receive(ctx context.Context, data []byte, revision string, out *stream) *work {
	refuse := func(code int, message string) *work {
		return &work{malformed: true, replies: [][]byte{errorReply(nil, code, message)}}
	}
	if !json.Valid(data) {
		return refuse(protocol.PARSE_ERROR, "Parse error: the message is not JSON")
	}
	w := &work{batch: bytes.HasPrefix(bytes.TrimSpace(data), []byte("["))}
	messages := []json.RawMessage{data}
	if w.batch {
		messages = nil
		_ = json.Unmarshal(data, &messages) // it is a valid list
		if revision > lastRevisionWithBatches {
			return refuse(protocol.INVALID_REQUEST, fmt.Sprintf("revision %.20s has no batches; send each message by itself", revision))
		}
		if len(messages) == 0 || len(messages) > mostInBatch {
			return refuse(protocol.INVALID_REQUEST, fmt.Sprintf("a batch must have 1 to %d messages", mostInBatch))
		}
	}
	ctx = c.server.Protocol.WithContext(ctx, c)
	for _, message := range messages {
		c.route(ctx, message, out, w)
	}
	return w
}

// route acts on one message, or adds it to the work.
func (c *client) route(ctx context.Context, message []byte, out *stream, w *work) {
	var head envelope
	err := json.Unmarshal(message, &head)
	switch {
	case err == nil && head.Method == "" && (head.Result != nil || head.Error != nil):
		c.deliver(head)
	case err != nil || head.Method == "":
		w.malformed = !w.batch
		w.replies = append(w.replies, errorReply(head.ID, protocol.INVALID_REQUEST, "a message must be an object with a method, a result or an error"))
	case head.Method == protocol.MethodNotificationCancelled && head.ID.IsNil():
		c.cancelExchange(message)
	case head.Method == protocol.MethodInitialize && w.batch:
		w.replies = append(w.replies, errorReply(head.ID, protocol.INVALID_REQUEST, "initialize cannot be part of a batch"))
	case head.Method == protocol.MethodInitialize || head.ID.IsNil(): // what follows depends on these
		if reply := c.server.Protocol.HandleMessage(ctx, message); reply != nil {
			w.replies = append(w.replies, encode(reply))
		}
	default:
		e := &exchange{client: c, id: head.ID, message: message, out: out}
		e.ctx, e.cancel = context.WithCancelCause(context.WithValue(ctx, exchangeKey{}, e))
		w.exchanges = append(w.exchanges, e)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.exchanges = append(c.exchanges, e)
	}
}

// cancelExchange obeys notifications/cancelled. One that is malformed, or comes too late, is ignored.
func (c *client) cancelExchange(message []byte) {
	var notice struct {
		Params struct {
			RequestID protocol.RequestId `json:"requestId"`
		} `json:"params"`
	}
	if json.Unmarshal(message, &notice) != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// HTTP callers with no handshake share one client, and may use the same id. The newest request is the likeliest.
	for _, e := range slices.Backward(c.exchanges) {
		if e.id.String() == notice.Params.RequestID.String() {
			e.cancel(errCancelledByClient)
			return
		}
	}
}

// run serves the requests side by side. It returns the one message that answers them, or nil if none is due.
func (w *work) run() []byte {
	replies := make([][]byte, len(w.exchanges))
	var running sync.WaitGroup
	for i, e := range w.exchanges {
		if w.batch {
			running.Go(func() { replies[i] = e.serve() })
		} else {
			replies[i] = e.serve()
		}
	}
	running.Wait()
	// A request of a batch can still be cancelled while its reply waits for the others.
	for i, e := range w.exchanges {
		if e.cancelledByClient() {
			replies[i] = nil
		}
	}
	w.drop()
	replies = slices.DeleteFunc(append(replies, w.replies...), func(reply []byte) bool { return reply == nil })
	switch {
	case len(replies) == 0:
		return nil
	case w.batch:
		return slices.Concat([]byte("["), bytes.Join(replies, []byte(",")), []byte("]"))
	}
	return replies[0]
}

// drop ends the exchanges, whether or not they were served.
func (w *work) drop() {
	for _, e := range w.exchanges {
		e.cancel(nil)
		e.asking.Lock() // waits for the withdrawals
		e.client.mu.Lock()
		e.client.exchanges = slices.DeleteFunc(e.client.exchanges, func(other *exchange) bool { return other == e })
		e.client.mu.Unlock()
		e.asking.Unlock()
	}
}

func (e *exchange) cancelledByClient() bool {
	return errors.Is(context.Cause(e.ctx), errCancelledByClient)
}

func (e *exchange) serve() (reply []byte) {
	defer func() {
		if fault := recover(); fault != nil {
			slog.Error("a request made the server panic", "panic", fault)
			reply = errorReply(e.id, protocol.INTERNAL_ERROR, fmt.Sprint("internal error: ", fault))
		}
	}()
	response := e.client.server.Protocol.HandleMessage(e.ctx, e.message)
	if response == nil {
		return nil
	}
	if success, ok := response.(protocol.JSONRPCResponse); ok && e.statesSuccess {
		success.Result = withIsError(success.Result)
		response = success
	}
	if failure, ok := response.(protocol.JSONRPCError); ok { // the library repeats the name of a tool or a method, however long
		failure.Error.Message = brief(failure.Error.Message, replyBytes)
		response = failure
	}
	reply, err := json.Marshal(response)
	if err != nil {
		return errorReply(e.id, protocol.INTERNAL_ERROR, "the reply could not be encoded: "+err.Error())
	}
	return reply
}

// withIsError adds "isError": false to a tool's result, which the library leaves out.
func withIsError(result any) any {
	var fields map[string]json.RawMessage
	if json.Unmarshal(encode(result), &fields) != nil {
		return result
	}
	if fields["isError"] == nil {
		fields["isError"] = json.RawMessage("false")
	}
	return fields
}

// ask puts a question that makes sense only while this request lasts.
func (e *exchange) ask(ctx context.Context, method protocol.MCPMethod, params, result any) error {
	e.asking.RLock()
	defer e.asking.RUnlock()
	if err := e.ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(e.ctx, cancel)
	defer stop()
	return e.client.ask(ctx, e.out, method, params, result)
}

func errorReply(id any, code int, message string) []byte {
	return encode(map[string]any{"jsonrpc": protocol.JSONRPC_VERSION, "id": id, "error": protocol.NewJSONRPCErrorDetails(code, message, nil)})
}
