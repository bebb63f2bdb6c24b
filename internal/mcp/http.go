package mcp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net/http"
	"slices"
	"sync"

	protocol "github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
)

// mostClients bounds the handshakes that are remembered. Few clients end theirs, so the one unused for longest gives way.
// Nothing is lost with it: jobs belong to the engine, and its client shakes hands again.
const mostClients = 256

// HTTP is the streamable HTTP transport of one server. It checks no token, Host or Origin: put it behind a web.Gate.
type HTTP struct {
	server *Server
	// life ends the calls of the revisions with a handshake. A dropped connection does not, since in those it is no
	// cancellation.
	life context.Context
	// stateless serves the revision that has no handshake, in which closing the connection is the way to cancel.
	stateless *server.StreamableHTTPServer
	// anonymous stands for all who send no session id. The token says who calls; a handshake adds only what they offer.
	anonymous *client

	mu      sync.Mutex
	clients []*client // the one used last comes last
}

// HTTP returns a transport for clients with and without a handshake. Calls in progress end with ctx.
func (s *Server) HTTP(ctx context.Context) *HTTP {
	h := &HTTP{server: s, life: ctx, anonymous: s.newClient("")}
	h.anonymous.Initialize()
	h.stateless = server.NewStreamableHTTPServer(s.Protocol, server.WithMaxRequestBodyBytes(MaxMessage),
		server.WithDisableLocalhostProtection(true), server.WithStreamableHTTPLogger(slog.Default()))
	return h
}

func (h *HTTP) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	revision := r.Header.Get(protocol.HeaderProtocolVersion)
	hasSession := r.Header.Get(server.HeaderKeySessionID) != ""
	switch {
	case r.Method == http.MethodPost && protocol.IsModernProtocol(revision):
		h.stateless.ServeHTTP(w, r)
	case r.Method == http.MethodPost:
		h.post(w, r)
	case !hasSession || protocol.IsModernProtocol(revision) || (r.Method != http.MethodGet && r.Method != http.MethodDelete):
		w.Header().Set("Allow", "POST")
		http.Error(w, "POST a JSON-RPC message; GET and DELETE need the Mcp-Session-Id of a handshake", http.StatusMethodNotAllowed)
	default:
		c := h.clientOf(w, r)
		if c != nil && r.Method == http.MethodGet {
			listen(w, r, c)
		} else if c != nil {
			h.forget(c)
		}
	}
}

// clientOf returns who sent a request, or else answers it and returns nil.
func (h *HTTP) clientOf(w http.ResponseWriter, r *http.Request) *client {
	if revision := r.Header.Get(protocol.HeaderProtocolVersion); revision != "" && !protocol.IsValidProtocolVersion(revision) {
		http.Error(w, fmt.Sprintf("Unsupported protocol version: %.40s", revision), http.StatusBadRequest)
		return nil
	}
	c := h.find(r.Header.Get(server.HeaderKeySessionID))
	if c == nil {
		http.Error(w, "there is no such session; initialize again", http.StatusNotFound)
	}
	return c
}

func (h *HTTP) post(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxMessage))
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		writeJSON(w, http.StatusRequestEntityTooLarge, errorReply(nil, protocol.INVALID_REQUEST, tooLongMessage()))
		return
	}
	if err != nil {
		writeJSON(w, http.StatusBadRequest, errorReply(nil, protocol.PARSE_ERROR, "the body could not be read: "+err.Error()))
		return
	}
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		http.Error(w, "the Content-Type must be application/json", http.StatusBadRequest)
		return
	}
	var head struct {
		Method protocol.MCPMethod `json:"method"`
		Params struct {
			Meta *protocol.Meta `json:"_meta"`
		} `json:"params"`
	}
	_ = json.Unmarshal(body, &head) // receive says what is wrong with a body
	switch {
	case protocol.IsModernProtocol(head.Params.Meta.ProtocolVersion()): // the library explains the missing header
		r.Body = io.NopCloser(bytes.NewReader(body))
		h.stateless.ServeHTTP(w, r)
	case head.Method == protocol.MethodInitialize:
		h.shakeHands(w, r, body)
	default:
		if c := h.clientOf(w, r); c != nil {
			h.answer(w, r, c, body)
		}
	}
}

func (h *HTTP) shakeHands(w http.ResponseWriter, r *http.Request, body []byte) {
	c := h.server.newClient(rand.Text())
	reply := c.receive(r.Context(), body, c.ProtocolVersion(), c.standing).run()
	if reply == nil {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	if c.Initialized() {
		h.remember(c)
		w.Header().Set(server.HeaderKeySessionID, c.id)
	}
	writeJSON(w, http.StatusOK, reply)
}

// answer replies with JSON, or with a stream of events if other messages must go first.
func (h *HTTP) answer(w http.ResponseWriter, r *http.Request, c *client, body []byte) {
	out := newStream()
	defer out.close()
	revision := cmp.Or(c.ProtocolVersion(), r.Header.Get(protocol.HeaderProtocolVersion))
	work := c.receive(h.life, body, revision, out)
	if work.empty() {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	if work.malformed {
		writeJSON(w, http.StatusBadRequest, work.run())
		return
	}
	replied := make(chan []byte, 1)
	go func() { replied <- work.run() }()
	response := events{w: w}
	for {
		select {
		case message := <-out.messages:
			response.write(message)
		case notice := <-c.notifications:
			response.write(encode(notice))
		case reply := <-replied:
			switch {
			case reply == nil: // it was cancelled, and gets a stream with no reply in it
				response.open()
			case response.opened:
				response.write(reply)
			default:
				writeJSON(w, http.StatusOK, reply)
			}
			return
		case <-r.Context().Done():
			return
		}
	}
}

// listen sends the messages that belong to no request, for as long as the client keeps its GET open.
func listen(w http.ResponseWriter, r *http.Request, c *client) {
	response := events{w: w}
	response.open()
	for {
		select {
		case message := <-c.standing.messages:
			response.write(message)
		case notice := <-c.notifications:
			response.write(encode(notice))
		case <-c.standing.closed:
			return
		case <-r.Context().Done():
			return
		}
	}
}

// events is a response of server-sent events. A write that fails ends the request's context, so no error is returned.
type events struct {
	w      http.ResponseWriter
	opened bool
}

func (e *events) open() {
	if e.opened {
		return
	}
	e.opened = true
	e.w.Header().Set("Content-Type", "text/event-stream")
	e.w.Header().Set("Cache-Control", "no-cache")
	_ = http.NewResponseController(e.w).Flush()
}

func (e *events) write(message []byte) {
	e.open()
	_, _ = fmt.Fprintf(e.w, "event: message\ndata: %s\n\n", message)
	_ = http.NewResponseController(e.w).Flush()
}

func writeJSON(w http.ResponseWriter, status int, message []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(message, '\n')) // the client may have gone
}

// find returns the client with this session id, or nil, and counts it as used.
func (h *HTTP) find(id string) *client {
	if id == "" {
		return h.anonymous
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.clients, func(c *client) bool { return c.id == id })
	if i < 0 {
		return nil
	}
	found := h.clients[i]
	h.clients = append(slices.Delete(h.clients, i, i+1), found)
	return found
}

func (h *HTTP) remember(c *client) {
	_ = h.server.Protocol.RegisterSession(h.life, c) // it fails only for an id that is in use
	h.mu.Lock()
	h.clients = append(h.clients, c)
	excess := slices.Clone(h.clients[:max(0, len(h.clients)-mostClients)])
	h.mu.Unlock()
	for _, stale := range excess {
		h.forget(stale)
	}
}

// forget ends a handshake, with its streams and its open questions. Its calls and jobs go on.
func (h *HTTP) forget(c *client) {
	h.mu.Lock()
	h.clients = slices.DeleteFunc(h.clients, func(other *client) bool { return other == c })
	h.mu.Unlock()
	h.server.Protocol.UnregisterSession(h.life, c.id)
	c.standing.close()
}

// EndStreams ends the streams on which clients listen, which would otherwise last for ever.
func (h *HTTP) EndStreams(ctx context.Context) {
	h.mu.Lock()
	clients := slices.Clone(h.clients)
	h.mu.Unlock()
	for _, c := range clients {
		h.forget(c)
	}
	h.stateless.CloseSessions(ctx)
}
