package mcpexec

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/jobs/text"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/record"
)

const (
	interrupt, endOfInput = "\x03", "\x04"
	// settling is how long a program that has just been started gets to begin reading.
	settling = 2 * time.Second
)

func (s *server) send(ctx context.Context, call *mcp.Call, a struct {
	sessionID
	Input   string `json:"input" required:"true"`
	Newline bool   `json:"addNewline" default:"true"`
}) (any, error) {
	const what = "The input could not be sent"
	one, err := s.interactiveJob(a.ID)
	if err != nil {
		return failure(what, "", err)
	}
	d := s.document()
	d.heading(2, "Input Sent")
	d.field("Session ID", d.code(a.ID))
	d.paragraph("read_session_output has the response.")

	input := jobs.Input{Data: []byte(a.Input)}
	switch terminal := one.job.Terminal(); {
	case !terminal && a.Input == interrupt:
		return failure(what, d.String(), s.engine.Signal(one.job, syscall.SIGINT))
	case !terminal && a.Input == endOfInput:
		input = jobs.Input{Close: true}
	case a.Newline && terminal:
		input.Data = append(input.Data, '\r')
	case a.Newline:
		input.Data = append(input.Data, '\n')
	}
	one.mu.Lock()
	command, rest := compat.SplitTyped(one.line, string(input.Data), one.job.Terminal())
	one.mu.Unlock()
	deliver := func(ctx context.Context) error {
		err := s.engine.Send(ctx, one.job, input)
		if err == nil {
			one.mu.Lock()
			defer one.mu.Unlock()
			one.line = rest
		}
		return err
	}
	if strings.TrimSpace(command) == "" || one.job.Ended() || !one.shellReads(ctx) {
		return failure(what, d.String(), deliver(ctx))
	}
	request := engine.Request{Command: command, Cwd: one.job.Receipt().Cwd, Purpose: one.request.Purpose}
	request.Labels = kindOf(request).labels()
	result, err := s.guarded(ctx, call, request, func(ctx context.Context, _ *mcp.Call, request engine.Request) (string, error) {
		receipt, err := s.engine.Authorize(ctx, request)
		if err == nil {
			err = deliver(ctx)
		}
		if err == nil {
			s.rememberTyped(request, receipt)
		}
		return d.String(), err
	})
	return failure(what, result, err)
}

// rememberTyped puts a command that was permitted in history, once it has been sent.
func (s *server) rememberTyped(request engine.Request, receipt backends.Receipt) {
	receipt.Cwd = request.Cwd
	receipt.Ended = time.Now()
	receipt.Outcome = backends.Outcome{Status: jobs.Exited, Reason: store.ReasonTyped}
	s.newEntry(record.Command{ID: receipt.ID, Purpose: request.Purpose, Labels: request.Labels}).Save(receipt, nil)
}

// shellReads reports whether input would be run as a command. It would not if another program is waiting for it, or if
// the terminal is asking for a password. What is typed ahead of a busy shell does reach the shell.
func (one *interactiveJob) shellReads(ctx context.Context) bool {
	first, _, _ := strings.Cut(one.request.Text(), " ")
	underShell := isShell(first)
	if program, err := one.job.Foreground(); !underShell && (err != nil || !isShell(program.Name)) {
		return false
	}
	// The shell that is there now may be about to give way to the program that the last line named.
	ctx, cancel := context.WithTimeout(ctx, settling)
	defer cancel()
	waiting := one.job.AwaitInput(ctx) == nil
	program, err := one.job.Foreground()
	switch {
	case err != nil, program.PID == 0, !waiting:
		return underShell
	case one.job.Terminal() && program.Lines && !program.Echo:
		return false
	}
	return isShell(program.Name)
}

func (s *server) read(_ context.Context, _ *mcp.Call, a sessionID) (any, error) {
	one, err := s.interactiveJob(a.ID)
	if err != nil {
		return a.failed(err)
	}
	one.job.Touch()
	now := s.settings()
	result := one.describe() // first, so that "finished" never comes with output still to read
	if one.job.Terminal() {
		back, _, err := s.scrollback(a.ID)
		lines := strings.Split(strings.TrimRight(now.Output.clean(back[:text.Complete(back)]), "\r\n"), "\n")
		result["terminalViewerUrl"], result["bufferLines"] = s.viewerURL(a.ID), min(len(lines), now.Viewer.BufferSize)
		result["recentOutput"], _ = excerpt(strings.Join(latest(lines, 10), "\n"), "", 0, now.Output.MaxLength)
		result["message"] = "These are the terminal's last lines. The viewer shows all of it."
		if err != nil {
			return a.failed(err)
		}
		return result, nil
	}
	running := result["status"] == "running"
	result = pick(result, object{"sessionId": true, "sessionType": true, "status": true, "exitCode": true})
	one.mu.Lock()
	defer one.mu.Unlock()
	var dropped int64
	for i, stream := range []string{record.Stdout, record.Stderr} {
		chunk, err := compat.Tail(s.history, a.ID, stream, one.offsets[i], now.Sessions.BufferBytes)
		if err != nil {
			return a.failed(fmt.Errorf("its output could not be read: %w", err))
		}
		data := chunk.Data
		if running {
			data = data[:text.Complete(data)]
		}
		kept := lastLines(data, now.Sessions.BufferLines)
		next := chunk.Offset + int64(len(data))
		dropped += next - int64(len(kept)) - one.offsets[i]
		result[stream], one.offsets[i] = now.Output.clean(kept), next
	}
	result["hasMore"], result["droppedBytes"] = running, dropped
	return result, nil
}

// scrollback returns a terminal's last lines, raw, and the offset at which they start.
func (s *server) scrollback(id string) (lines []byte, offset int64, err error) {
	chunk, err := compat.Tail(s.history, id, record.Stdout, 0, 1<<20)
	lines = lastLines(chunk.Data, s.settings().Viewer.BufferSize)
	return lines, chunk.Next - int64(len(lines)), err
}

// lastLines takes zero to mean all of them.
func lastLines(data []byte, count int) []byte {
	end := len(bytes.TrimSuffix(data, []byte("\n")))
	for range count {
		if end = bytes.LastIndexByte(data[:end], '\n'); end < 0 {
			return data
		}
	}
	if count == 0 {
		return data
	}
	return data[end+1:]
}
