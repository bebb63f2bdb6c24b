package mcp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"sync"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
)

// sampleKey names the prompt among a stateless call's requests for input.
const sampleKey = "evaluation"

func samplingParams(system, user string) protocol.CreateMessageParams {
	return protocol.CreateMessageParams{
		SystemPrompt: system,
		MaxTokens:    1024,
		Messages:     []protocol.SamplingMessage{{Role: protocol.RoleUser, Content: protocol.NewTextContent(user)}},
	}
}

// textOf returns the text of a sample, whose content is one block or a list of them.
func textOf(sample *protocol.CreateMessageResult) (string, error) {
	if sample == nil {
		return "", errors.New("the client sent no answer from its model")
	}
	blocks, isList := sample.Content.([]any)
	if !isList {
		blocks = []any{sample.Content}
	}
	var text strings.Builder
	for _, block := range blocks {
		fields, _ := block.(map[string]any)
		if part, ok := fields["text"].(string); ok && fields["type"] == "text" {
			text.WriteString(part)
		}
	}
	if text.Len() == 0 {
		return "", errors.New("the client's model answered with something other than text")
	}
	return text.String(), nil
}

// clientModel is the model of a client of the handshake revisions.
type clientModel struct{ exchange *exchange }

func (m clientModel) Complete(ctx context.Context, system, user string) (string, error) {
	var sample protocol.CreateMessageResult
	if err := m.exchange.ask(ctx, protocol.MethodSamplingCreateMessage, samplingParams(system, user), &sample); err != nil {
		return "", err
	}
	return textOf(&sample)
}

// A stateless client cannot be sent a request. It gets the prompt as the call's result, and sends the call again with
// its model's answer. Meanwhile the call is paused here, so the answer counts only for the prompt that was sent, and the
// evaluator's timeout covers the wait.

// pausableCall is a call that can outlast the request that began it.
type pausableCall struct {
	call     *Call
	cancel   context.CancelFunc
	prompts  chan protocol.CreateMessageParams
	samples  chan *protocol.CreateMessageResult
	finished chan struct{}
	// These are set before finished is closed.
	result *Result
	err    error
}

// Complete implements evaluator.Model.
func (p *pausableCall) Complete(ctx context.Context, system, user string) (string, error) {
	select {
	case p.prompts <- samplingParams(system, user):
	case <-ctx.Done():
		return "", ctx.Err()
	}
	select {
	case sample := <-p.samples:
		return textOf(sample)
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// pausedCalls holds the calls that wait for a sample, each under a secret that works once.
type pausedCalls struct {
	mu      sync.Mutex
	byState map[string]*pausableCall
}

// keepOutcomeFor is how long a client that answers too late can still learn that its call was refused.
const keepOutcomeFor = time.Minute

func (t *pausedCalls) add(p *pausableCall) (state string) {
	state = rand.Text()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byState == nil {
		t.byState = map[string]*pausableCall{}
	}
	t.byState[state] = p
	go func() {
		<-p.finished
		time.AfterFunc(keepOutcomeFor, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			maps.DeleteFunc(t.byState, func(_ string, other *pausableCall) bool { return other == p })
		})
	}()
	return state
}

// take returns the call that a request resumes, or nil. A request for anything else is a new call.
func (t *pausedCalls) take(request protocol.CallToolRequest) *pausableCall {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.byState[request.Params.RequestState]
	if p == nil {
		return nil
	}
	first := p.call.request.Params
	if first.Name != request.Params.Name || !reflect.DeepEqual(first.Arguments, request.Params.Arguments) {
		return nil
	}
	delete(t.byState, request.Params.RequestState)
	return p
}

type handler func(context.Context, *Call) (*Result, error)

// serveCall runs a tool's handler, or resumes one that was paused.
func (s *Server) serveCall(ctx context.Context, request protocol.CallToolRequest, handle handler) (*Result, error) {
	if !server.IsModernRequest(ctx) || capabilitiesOf(ctx).Sampling == nil {
		return handle(ctx, s.newCall(ctx, request))
	}
	p := s.paused.take(request)
	if p == nil {
		p = startPausable(ctx, s.newCall(ctx, request), handle)
	} else {
		p.call.carrier.Store(&carrier{ctx: ctx, meta: request.Params.Meta})
		select {
		case p.samples <- server.SamplingResponse(request.Params.InputResponses, sampleKey):
		case <-p.finished:
		}
	}
	stop := context.AfterFunc(ctx, p.cancel)
	defer stop()
	select {
	case prompt := <-p.prompts:
		return server.NewInputRequestBuilder(s.paused.add(p)).Sample(sampleKey, prompt).ToolResult(), nil
	case <-p.finished:
		return p.result, p.err
	}
}

func startPausable(ctx context.Context, call *Call, handle handler) *pausableCall {
	p := &pausableCall{
		call:     call,
		prompts:  make(chan protocol.CreateMessageParams),
		samples:  make(chan *protocol.CreateMessageResult),
		finished: make(chan struct{}),
	}
	call.pausing = p
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	p.cancel = cancel
	if ctx.Err() != nil {
		cancel()
	}
	go func() {
		defer close(p.finished)
		defer cancel()
		defer func() {
			if fault := recover(); fault != nil { // the library's recovery does not reach this goroutine
				p.err = fmt.Errorf("internal error: %v", fault)
			}
		}()
		p.result, p.err = handle(lasting, call)
	}()
	return p
}
