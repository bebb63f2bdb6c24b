package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"sync"
	"syscall"
	"time"

	"bulkhead/internal/platform"

	protocol "github.com/mark3labs/mcp-go/mcp"
)

// MaxMessage is the largest message that a client may send.
const MaxMessage = 4 << 20

const (
	// mostUnanswered bounds the lines whose replies have not been written. It is far above mostCalls, so only a client
	// that does not read can reach it.
	mostUnanswered = 1024
	// stalledAfter is how long such a client is waited for. Then its requests are dropped, so that its cancellations
	// and the end of its input are still seen.
	stalledAfter = 5 * time.Second
	// lastWords is how long replies have to get out at shutdown.
	lastWords = 2 * time.Second
)

// ServeStdio serves one client until its input ends, ctx does, or Quit is called. A write to a client that has stopped
// reading cannot be interrupted, so it may be left behind, for the process's exit to end.
func (s *Server) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	serve := s.speakMCP
	if s.Stdio != nil {
		serve = s.Stdio
	}
	inputEnded := make(chan struct{})
	if s.Stdio == nil { // another protocol decides for itself what the end of its input means
		in = &watchedReader{Reader: in, ended: sync.OnceFunc(func() { close(inputEnded) })}
	}
	served := make(chan error, 1)
	go func() { served <- serve(ctx, in, out) }()
	select {
	case err := <-served:
		return err
	case <-inputEnded: // the last line may not have been taken in yet, so ctx stays alive
	case <-s.Quitting:
		cancel()
	case <-ctx.Done():
	}
	select {
	case err := <-served:
		return err
	case <-time.After(lastWords):
		return nil
	}
}

// watchedReader tells when it has nothing more to give.
type watchedReader struct {
	io.Reader
	ended func()
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil {
		w.ended()
	}
	return n, err
}

// speakMCP returns once the input or ctx has ended, and every reply is written.
func (s *Server) speakMCP(ctx context.Context, in io.Reader, out io.Writer) error {
	c := s.newClient("stdio")
	if err := s.Protocol.RegisterSession(ctx, c); err != nil {
		return err
	}
	defer s.Protocol.UnregisterSession(ctx, c.id)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.Handshake != nil {
		s.Protocol.HandleMessage(s.Protocol.WithContext(ctx, c), s.Handshake) // the client has had this reply
	}

	written := make(chan error, 1)
	go func() {
		defer cancel()
		defer c.standing.close()
		written <- c.writeLines(out)
	}()
	var replying sync.WaitGroup
	err := c.readLines(ctx, in, &replying)
	cancel()
	replying.Wait()
	c.standing.close()
	if failed := <-written; !errors.Is(failed, syscall.EPIPE) { // a client may leave by closing either pipe
		err = errors.Join(err, failed)
	}
	return err
}

func (c *client) writeLines(out io.Writer) error {
	for {
		var message []byte
		select {
		case message = <-c.standing.messages:
		case notice := <-c.notifications:
			message = encode(notice)
		case <-c.standing.closed:
			return nil
		}
		if _, err := out.Write(append(message, '\n')); err != nil {
			return fmt.Errorf("write to the client: %w", err)
		}
	}
}

// readLines takes in each line in order, and leaves its reply to a goroutine that replying counts.
func (c *client) readLines(ctx context.Context, in io.Reader, replying *sync.WaitGroup) error {
	lines := make(chan Line)
	failed := make(chan error, 1)
	go func() { failed <- ReadLines(ctx, in, lines) }()
	unanswered := backlog{slots: make(chan struct{}, mostUnanswered)}
	defer unanswered.reportDropped()
	for {
		var line Line
		select {
		case line = <-lines:
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		}
		var w *work
		if line.TooLong() {
			w = &work{replies: [][]byte{refuseTooLong(line)}}
		} else {
			w = c.receive(ctx, line.Data, c.ProtocolVersion(), c.standing)
		}
		if w.empty() {
			continue
		}
		if !unanswered.admit(ctx) {
			w.drop()
			continue
		}
		replying.Go(func() {
			defer unanswered.release()
			platform.GrowStack()
			if message := w.run(); message != nil {
				c.standing.send(context.WithoutCancel(ctx), message)
			}
		})
	}
}

// backlog counts the lines that await their reply. Only release may be called from another goroutine.
type backlog struct {
	slots   chan struct{}
	dropped int // since the client last kept up
}

func (b *backlog) admit(ctx context.Context) bool {
	select {
	case b.slots <- struct{}{}:
		b.reportDropped()
		return true
	default:
	}
	if b.dropped == 0 {
		select {
		case b.slots <- struct{}{}:
			return true
		case <-time.After(stalledAfter):
		case <-ctx.Done():
		}
	}
	b.dropped++
	return false
}

func (b *backlog) release() { <-b.slots }

func (b *backlog) reportDropped() {
	if b.dropped > 0 {
		slog.Warn("requests were dropped while the client read no replies", "requests", b.dropped)
		b.dropped = 0
	}
}

// Line is one line of a client's input.
type Line struct {
	// Data is the line, or only the start of one that is too long.
	Data []byte
	tail []byte // the end of a line that is too long
}

// TooLong reports whether the line is over MaxMessage.
func (l Line) TooLong() bool { return len(l.Data) > MaxMessage }

// edgeBytes is how much of each end of an overlong line is searched for its id.
const edgeBytes = 256

// ReadLines sends each line that is not blank, until the input or ctx ends. It holds little more than MaxMessage of one.
func ReadLines(ctx context.Context, in io.Reader, lines chan<- Line) error {
	reader := bufio.NewReaderSize(in, 64<<10)
	for {
		var line Line
		err := bufio.ErrBufferFull
		for errors.Is(err, bufio.ErrBufferFull) {
			var piece []byte
			piece, err = reader.ReadSlice('\n')
			if !line.TooLong() {
				line.Data = append(line.Data, piece...)
			}
			if line.TooLong() {
				line.tail = append(lastBytes(line.tail), lastBytes(piece)...)
			}
		}
		if len(bytes.TrimSpace(line.Data)) > 0 {
			select {
			case lines <- line:
			case <-ctx.Done():
				return nil
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read from the client: %w", err)
		}
	}
}

func lastBytes(data []byte) []byte { return data[max(0, len(data)-edgeBytes):] }

// refuseTooLong answers with the request's id if it can, or the caller would wait for its own timeout. Clients put the
// id first or last.
func refuseTooLong(line Line) []byte {
	const idField = `"id"\s*:\s*(-?\d+|"[\w.:-]*")`
	match := regexp.MustCompile(`^\s*\{[^{]*?` + idField).FindSubmatch(line.Data[:edgeBytes])
	if match == nil {
		match = regexp.MustCompile(idField + `[^{}]*\}\s*$`).FindSubmatch(line.tail)
	}
	var id any
	if match != nil && json.Valid(match[1]) {
		id = json.RawMessage(match[1])
	}
	return errorReply(id, protocol.INVALID_REQUEST, tooLongMessage())
}

func tooLongMessage() string {
	return fmt.Sprintf("the message is over the limit of %d MiB; send large input in parts", MaxMessage>>20)
}
