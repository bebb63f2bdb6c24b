package sandboxinit

import (
	"context"
	"errors"
	"time"

	"bulkhead/internal/sandboxinit/wire"
)

// stallLimit is how long a sink may keep one piece of output before it counts as stalled.
const stallLimit = 100 * time.Millisecond

var errStalled = errors.New("the init's answer is behind output that nobody is reading")

func (c *Client) stalled() bool {
	since := c.inSinkSince.Load()
	return since != nil && time.Since(*since) > stallLimit
}

// ForegroundUnlessStalled is Foreground for a caller that would rather have no answer than wait for a blocked Sink.
func (p *Process) ForegroundUnlessStalled() (program wire.Program, err error) {
	if p.client.stalled() {
		return program, errStalled
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerWithin)
	defer cancel()
	go func() {
		defer cancel()
		for !p.client.stalled() {
			select {
			case <-ctx.Done():
				return
			case <-time.After(stallLimit / 4):
			}
		}
	}()
	err = p.client.call(ctx, wire.Foreground, wire.Target{Process: p.id}, &program)
	return program, err
}
