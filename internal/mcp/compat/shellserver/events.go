package shellserver

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
)

const (
	pageQuery = "id,start_line,line_count,include_ansi,include_foreground_process"

	heartbeatEvery = 10 * time.Second
	// gather lets a burst of output become one event.
	gather = 50 * time.Millisecond
)

type pageArguments struct {
	ID         string `json:"id"`
	Start      int    `json:"start_line" min:"0"`
	Count      int    `json:"line_count" default:"200" min:"1" max:"10000"`
	Raw        bool   `json:"include_ansi"`
	Foreground bool   `json:"include_foreground_process"`
}

// terminalPage leaves the cursor alone, so that someone who watches takes nothing from the agent.
func (t *Set) terminalPage(_ context.Context, _ *mcp.Call, a pageArguments) (any, error) {
	term, err := t.terminal(a.ID)
	if err != nil {
		return nil, err
	}
	return t.pageBody(term, term.lines.peek(a.Start, a.Count), a), nil
}

func (t *Set) pageBody(term *terminal, page page, a pageArguments) object {
	body := pageInfo(page)
	if body["terminal_id"], body["output"] = term.id, page.text(a.Raw); a.Foreground {
		body["foreground_process"] = t.info(term)["foreground_process"]
	}
	return body
}

// flushed sends each write at once.
type flushed struct{ w http.ResponseWriter }

func eventStream(w http.ResponseWriter) flushed {
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = flushed{w}.Write(nil) // the headers
	return flushed{w}
}

func (f flushed) Write(p []byte) (int, error) {
	control := http.NewResponseController(f.w)
	_ = control.SetWriteDeadline(time.Now().Add(time.Minute)) // a reader that has stalled is dropped
	n, err := f.w.Write(p)
	if err == nil {
		err = control.Flush()
	}
	return n, err
}

// send ignores a failure, which also ends the request's context.
func (f flushed) send(event string, data any) {
	_, _ = fmt.Fprintf(f, "event: %s\ndata: %s\n\n", event, compat.JSON(data, ""))
}

func (t *Set) followTerminal(w http.ResponseWriter, r *http.Request) (any, error) {
	var a pageArguments
	if err := decodeQuery(r, pageQuery, &a); err != nil {
		return nil, err
	}
	term, err := t.terminal(a.ID)
	if err != nil {
		return nil, err
	}
	ctx, events, job, partial := r.Context(), eventStream(w), t.engine.Job(a.ID), ""
	for heartbeat := time.Tick(heartbeatEvery); ctx.Err() == nil; {
		var changed <-chan struct{}
		if job != nil {
			changed = job.Changed()
		}
		ended := job == nil || job.Ended()
		page := term.lines.peek(a.Start, a.Count)
		if whole := page.next - page.start; whole > 0 || (len(page.lines) > 0 && page.lines[0] != partial) {
			events.send("terminal_output", t.pageBody(term, page, a))
			a.Start, partial = page.next, append(page.lines, "")[whole]
		}
		if page.more {
			continue
		} else if ended {
			events.send("end", object{"reason": "closed"})
			break
		}
		select {
		case <-changed:
			time.Sleep(gather)
		case <-heartbeat:
			events.send("heartbeat", object{"timestamp": compat.Time(time.Now())})
		case <-ctx.Done():
		}
	}
	return nil, nil
}

func (t *Set) followRemote(w http.ResponseWriter, r *http.Request, id string) (any, error) {
	source, err := t.remote.Events(r.Context(), id)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	events := eventStream(w)
	if _, broken := io.Copy(events, source); broken != nil {
		events.send("error", object{"message": broken.Error()})
	}
	return nil, nil
}
