// Package model is a scripted stand-in for a language model. It answers the Anthropic Messages, OpenAI Responses and
// Gemini APIs with one tool call after another, and keeps what the client sends back.
package model

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Closing is the text with which the model ends its turn, and answers any request that offers no tools.
const Closing = "All done."

// Call is one use of a tool.
type Call struct {
	// Namespace groups tools in the Responses API.
	Namespace, Tool string
	// Input is the arguments, or a string for a tool that takes free text.
	Input any
}

// Step chooses a call, given the names of the tools on offer.
type Step func(offered []string) Call

// Request is what a client sent.
type Request struct {
	Method, Host, Path string
	Header             http.Header
	Body               string
}

// Model is an http.Handler.
type Model struct {
	// Accepts, if set, says whether a request's login is good. Any other request gets a 401.
	Accepts func(*http.Request) bool

	mu       sync.Mutex
	script   []Step
	turns    int // requests that offered tools, since the script was set
	heard    []string
	requests []Request
}

// Play replaces the script, and forgets all that was sent.
func (m *Model) Play(script ...Step) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.script, m.turns, m.heard, m.requests = script, 0, nil, nil
}

// Heard returns, for each step that has been answered, all that the client then told the model, as JSON.
func (m *Model) Heard() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.heard)
}

// Requests returns every request so far.
func (m *Model) Requests() []Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// Transcript returns the bodies of all requests.
func (m *Model) Transcript() string {
	var all strings.Builder
	for _, request := range m.Requests() {
		all.WriteString(request.Body + "\n")
	}
	return all.String()
}

func (m *Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a body that is cut short is not JSON, and gets no call
	m.mu.Lock()
	m.requests = append(m.requests, Request{Method: r.Method, Host: r.Host, Path: r.URL.Path, Header: r.Header, Body: string(body)})
	m.mu.Unlock()
	switch {
	case m.Accepts != nil && !m.Accepts(r):
		http.Error(w, `{"type":"error","error":{"type":"authentication_error","code":401,"message":"bad login"}}`, http.StatusUnauthorized)
	case r.Method != http.MethodPost:
		http.NotFound(w, r)
	case strings.HasSuffix(r.URL.Path, "/messages"):
		m.answerMessages(w, body)
	case strings.HasSuffix(r.URL.Path, "/responses"):
		m.answerResponses(w, body)
	case strings.HasSuffix(strings.ToLower(r.URL.Path), "generatecontent"):
		m.answerGemini(w, r, body)
	default:
		http.NotFound(w, r)
	}
}

// next notes what followed the model's last words, and returns the next call, or nil to end the turn.
func (m *Model) next(offered []string, news []json.RawMessage) *Call {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(offered) == 0 { // the client wants a title or a summary
		return nil
	}
	if m.turns > 0 && m.turns <= len(m.script) {
		text, _ := json.Marshal(news) // it has just been decoded
		m.heard = append(m.heard, string(text))
	}
	m.turns++
	if m.turns > len(m.script) {
		return nil
	}
	call := m.script[m.turns-1](offered)
	return &call
}

// sinceModelSpoke returns the messages after the last of the model's own.
func sinceModelSpoke(messages []json.RawMessage) []json.RawMessage {
	for i, raw := range slices.Backward(messages) {
		var message struct{ Role, Type string }
		_ = json.Unmarshal(raw, &message) // anything else is not the model's
		if message.Role == "assistant" || message.Role == "model" || strings.HasSuffix(message.Type, "_call") {
			return messages[i+1:]
		}
	}
	return messages
}

type object = map[string]any

// send writes one server-sent event, named by its type if it has one.
func send(w http.ResponseWriter, event object) {
	w.Header().Set("Content-Type", "text/event-stream")
	if kind, named := event["type"]; named {
		fmt.Fprintf(w, "event: %s\n", kind)
	}
	fmt.Fprintf(w, "data: %s\n\n", encode(event))
}

func encode(value any) string {
	text, _ := json.Marshal(value) // plain data
	return string(text)
}

func newID(prefix string) string { return fmt.Sprint(prefix, "_", time.Now().UnixNano()) }
