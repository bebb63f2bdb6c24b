// Package channel lets a person's own terminal reach a running server, whose client hides its stderr.
//
// Each server listens on a Unix socket in the state directory, which only the user can open and which is hidden from
// every sandbox. There is no daemon: the sockets are the list of servers. A connection carries one request and its reply,
// each as JSON.
//
// Start with Request. This package only carries requests; internal/operator says which there are.
package channel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
)

// maxRequest bounds what a server reads from one connection.
const maxRequest = 4 << 20

// Request names something that a server can be asked, with the types of its arguments and its reply. Declare one as a
// variable, and both ends share it.
type Request[Arguments, Reply any] struct{ Name string }

type envelope struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

type answer struct {
	Reply json.RawMessage `json:"reply,omitempty"`
	Error string          `json:"error,omitempty"`
}

// Handler answers one kind of request.
type Handler struct {
	name   string
	handle func(ctx context.Context, arguments json.RawMessage) (any, error)
}

// Handler has handle answer the request. Calls may overlap. ctx ends if the sender goes away or the server closes.
func (r Request[Arguments, Reply]) Handler(handle func(ctx context.Context, arguments Arguments) (Reply, error)) Handler {
	return Handler{name: r.Name, handle: func(ctx context.Context, raw json.RawMessage) (any, error) {
		var arguments Arguments
		if err := json.Unmarshal(raw, &arguments); err != nil {
			return nil, fmt.Errorf("the server cannot read the request: %w; %s", err, sameRelease)
		}
		return handle(ctx, arguments)
	}}
}

const sameRelease = "restart its client, so that both are of the same release"

// ErrGone means that no server listens at an address any more.
var ErrGone = errors.New("the server has ended")

// Send asks the server at an address, and waits for its reply until ctx ends.
func (r Request[Arguments, Reply]) Send(ctx context.Context, to Address, arguments Arguments) (reply Reply, err error) {
	raw, err := json.Marshal(arguments)
	if err != nil {
		return reply, err
	}
	conn, err := to.dial(ctx)
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	// A server that turns the sender away says why without reading, so a failure to write is not the end.
	_ = json.NewEncoder(conn).Encode(envelope{Name: r.Name, Arguments: raw})
	var got answer
	switch err := json.NewDecoder(conn).Decode(&got); {
	case err != nil && ctx.Err() != nil:
		return reply, fmt.Errorf("the server did not answer: %w", ctx.Err())
	case errors.Is(err, io.EOF):
		return reply, ErrGone
	case err != nil:
		return reply, fmt.Errorf("read the server's reply: %w", err)
	case got.Error != "":
		return reply, errors.New(got.Error)
	}
	return reply, json.Unmarshal(got.Reply, &reply)
}

// readRequest reads no more than maxRequest.
func readRequest(conn net.Conn) (request envelope, err error) {
	if err := json.NewDecoder(io.LimitReader(conn, maxRequest)).Decode(&request); err != nil {
		return request, fmt.Errorf("the request is not JSON of at most %d MiB: %w", maxRequest>>20, err)
	}
	return request, nil
}
