package authorize

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"bulkhead/internal/platform"
)

const maxAnswer = 256

// Prompt words r for a person. Each field is quoted on one line, with control
// and bidirectional characters escaped, so it cannot redraw or fake the prompt.
func (r Request) Prompt() string {
	var b strings.Builder
	b.WriteString("Bulkhead needs your approval.\n")
	for _, field := range [][2]string{{"reason", r.Reason}, {"risk", r.Risk}, {"directory", r.Dir}, {r.Kind, r.Subject}} {
		if field[1] != "" {
			fmt.Fprintf(&b, "  %-10s %q\n", field[0]+":", field[1])
		}
	}
	// Padding could push the part that matters off the screen.
	if len(r.Subject) > 400 {
		fmt.Fprintf(&b, "This %s is %d bytes long. Read it from its start.\n", r.Kind, len(r.Subject))
	}
	return b.String()
}

// AskTerminal shows r on tty and reads one line: only "y" or "yes" approves. It
// gives up when ctx ends or after Lifetime. The caller closes tty, which ends
// the read of a terminal that has no deadlines.
func AskTerminal(ctx context.Context, tty io.ReadWriter, r Request) (bool, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, Lifetime, ErrExpired)
	defer cancel()
	file, _ := tty.(*os.File)
	if file != nil {
		discardTypeAhead(file)
	}
	question := "Allow it once? [y/N] "
	if r.Kind == KindHost {
		question = "Allow it until the command ends? [y/N] "
	}
	if _, err := io.WriteString(tty, r.Prompt()+question); err != nil {
		return false, fmt.Errorf("ask on the terminal: %w", err)
	}
	var line string
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = readLine(tty)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return false, fmt.Errorf("read the answer from the terminal: %w", err)
		}
		answer := strings.ToLower(strings.TrimSpace(line))
		return answer == "y" || answer == "yes", nil
	case <-ctx.Done():
		// A read left behind would take input that is meant for someone else.
		if file != nil && file.SetReadDeadline(time.Now()) == nil {
			<-done
			_ = file.SetReadDeadline(time.Time{})
		}
		_, _ = io.WriteString(tty, "\n") // the terminal may be gone
		return false, context.Cause(ctx)
	}
}

// discardTypeAhead keeps a "y" typed before the question from answering it.
func discardTypeAhead(tty *os.File) {
	if conn, err := tty.SyscallConn(); err == nil {
		// This fails only where tty is no terminal, and so has no type-ahead.
		_ = conn.Control(func(fd uintptr) { _ = platform.DiscardInput(fd) })
	}
}

// readLine reads byte by byte, because what follows belongs to the command. An
// answer that is never finished counts as empty.
func readLine(r io.Reader) (string, error) {
	var line []byte
	var b [1]byte
	for len(line) < maxAnswer {
		if _, err := io.ReadFull(r, b[:]); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return "", err
		}
		if b[0] == '\n' || b[0] == '\r' {
			return string(line), nil
		}
		line = append(line, b[0])
	}
	return "", nil
}
