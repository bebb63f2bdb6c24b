package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"bulkhead/internal/authorize"
	"bulkhead/internal/evaluator"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/text"
)

// Call is one call of a tool.
type Call struct {
	server  *Server
	request protocol.CallToolRequest
	// carrier is the request that will get the reply. That is the first, unless the call has paused for a sample.
	carrier atomic.Pointer[carrier]
	// pausing is the client's model, if the client is stateless and offers one.
	pausing evaluator.Model
}

type carrier struct {
	ctx  context.Context
	meta *protocol.Meta
}

func (s *Server) newCall(ctx context.Context, request protocol.CallToolRequest) *Call {
	call := &Call{server: s, request: request}
	call.carrier.Store(&carrier{ctx: ctx, meta: request.Params.Meta})
	return call
}

// Arguments returns the arguments as they were sent, for a tool that must know which of them were.
func (c *Call) Arguments() (sent map[string]any) {
	_ = json.Unmarshal(c.request.Params.RawArguments, &sent) // Decode has passed them, or there are none
	return sent
}

// capabilitiesOf returns what the sender of a request has said it offers.
func capabilitiesOf(ctx context.Context) protocol.ClientCapabilities {
	if server.IsModernRequest(ctx) {
		return *server.RequestProtocolInfoFromContext(ctx).ClientCapabilities // the library refuses a request without them
	}
	if current := exchangeOf(ctx); current != nil {
		return current.client.GetClientCapabilities()
	}
	return protocol.ClientCapabilities{}
}

// Caller returns the ways back to the client that it has said it offers. Any other would wait for ever.
func (c *Call) Caller(ctx context.Context) (caller authorize.Caller) {
	offers := capabilitiesOf(ctx)
	if server.IsModernRequest(ctx) {
		if showsForms(offers) {
			caller.Ask = c.askByRetry
		}
		caller.Model = c.pausing
		return caller
	}
	current := exchangeOf(ctx)
	if showsForms(offers) {
		caller.Ask = current.askBefore
		caller.AskMeanwhile = askMeanwhile(current.client, current.out)
	}
	if offers.Sampling != nil {
		caller.Model = clientModel{current}
	}
	return caller
}

// awaited reports whether the reply can still reach the client.
func (c *Call) awaited() bool {
	ctx := c.carrier.Load().ctx
	current := exchangeOf(ctx)
	if current == nil {
		return ctx.Err() == nil
	}
	select {
	case <-current.out.closed:
		return false
	default:
		return !current.cancelledByClient()
	}
}

const progressEvery = time.Second

// Wait is job.Wait, with progress notifications if the client asked for them.
func (c *Call) Wait(ctx context.Context, job *jobs.Job, limit time.Duration, until *text.Pattern) (waitingForInput bool) {
	if to := c.carrier.Load(); to.meta != nil && to.meta.ProgressToken != nil {
		var reporting sync.WaitGroup
		defer reporting.Wait() // no progress may follow the result
		waiting, stop := context.WithCancel(to.ctx)
		defer stop()
		reporting.Go(func() { c.reportProgress(waiting, to.meta.ProgressToken, job.ID, limit) })
	}
	return job.Wait(ctx, limit, until)
}

func (c *Call) reportProgress(ctx context.Context, token protocol.ProgressToken, jobID string, limit time.Duration) {
	const method = "notifications/progress"
	began := time.Now()
	ticks := time.Tick(progressEvery)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		params := map[string]any{
			"progressToken": token,
			"progress":      time.Since(began).Milliseconds(),
			"total":         limit.Milliseconds(),
			"message":       fmt.Sprintf("job %s is running", jobID),
		}
		if current := exchangeOf(ctx); current != nil {
			current.out.send(ctx, encode(notification(method, params)))
		} else {
			_ = c.server.Protocol.SendNotificationToClient(ctx, method, params) // only ever a courtesy
		}
	}
}
