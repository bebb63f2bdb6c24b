package mcpterminal

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	protocol "github.com/mark3labs/mcp-go/mcp"

	"bulkhead/backends"
	"bulkhead/internal/authorize"
	"bulkhead/internal/mcp"
	"bulkhead/internal/rules"
)

type object = map[string]any

// executionError is the first generation's code for a command that was refused or stopped.
const executionError = -32000

func advertisement() object {
	text := object{"type": "string"}
	return object{"protocol": "1.0.0", "name": "terminal", "version": "1.1.0", "capabilities": object{"execute": object{
		"description": "Run a shell command to its end",
		"parameters":  object{"command": object{"type": "string", "description": "Text for /bin/sh -c"}},
		"returns": object{"type": "object", "properties": object{
			"exitCode": object{"type": "number"}, "stdout": text, "stderr": text, "startTime": text, "endTime": text}},
	}}}
}

// serveLines speaks the first generation's protocol: one object a line, answered in order. The end of the input lets the
// requests before it finish, so that the server can sit in a pipeline.
func (t *Set) serveLines(ctx context.Context, in io.Reader, out io.Writer) error {
	hello, encoder := advertisement(), json.NewEncoder(out)
	if t.LineProtocol == "jsonrpc" {
		hello = object{"jsonrpc": "2.0", "method": "capabilities", "params": hello}
	}
	lines := make(chan mcp.Line)
	ended := make(chan error, 1)
	go func() { ended <- mcp.ReadLines(ctx, in, lines) }()
	for reply := hello; ; {
		if err := encoder.Encode(reply); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case err := <-ended:
			return err
		case line := <-lines:
			reply = t.answer(ctx, line.Data)
		}
	}
}

// answer replies in the form of the request: the README's, or the JSON-RPC of the generation's last release.
func (t *Set) answer(ctx context.Context, line []byte) object {
	var request struct {
		JSONRPC, Type, Method string
		ID                    json.RawMessage
		Data, Params          json.RawMessage
	}
	rpc := t.LineProtocol == "jsonrpc"
	failure := func(code int, message string) object {
		if rpc {
			return object{"jsonrpc": "2.0", "id": request.ID, "error": object{"code": code, "message": message}}
		}
		return object{"type": "error", "data": object{"message": message}}
	}
	if len(line) > mcp.MaxMessage {
		return failure(protocol.INVALID_REQUEST, fmt.Sprintf("the line is over the limit of %d MiB", mcp.MaxMessage>>20))
	} else if err := json.Unmarshal(line, &request); err != nil {
		return failure(protocol.PARSE_ERROR, "the line is not a JSON object: "+err.Error())
	}
	verb, payload := request.Type, request.Data
	if rpc = request.JSONRPC != ""; rpc {
		verb, payload = request.Method, request.Params
	}
	var a arguments
	if verb != "execute" {
		return failure(protocol.METHOD_NOT_FOUND, fmt.Sprintf("unknown request %.40q; there is only execute", verb))
	} else if err := mcp.Decode(payload, &a, true); err != nil {
		return failure(protocol.INVALID_PARAMS, err.Error())
	}
	r, _, err := t.run(ctx, a, authorize.Caller{})
	switch {
	case err != nil && backends.AsRefusal(err).Code == rules.CodeNotAllowed:
		return failure(executionError, "command not allowed")
	case err != nil:
		return failure(executionError, message(backends.AsRefusal(err)))
	case rpc:
		return object{"jsonrpc": "2.0", "id": request.ID, "result": r}
	}
	return object{"type": "result", "data": r}
}
