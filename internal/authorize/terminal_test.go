package authorize

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
)

func is(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

type fakeTerminal struct {
	io.Reader
	io.Writer
}

func TestTerminalAnswers(t *testing.T) {
	for typed, want := range map[string]bool{"y\n": true, " YES\r": true, "\n": false, "n\n": false, "yy\n": false, "y": false, "": false} {
		got, err := AskTerminal(t.Context(), fakeTerminal{strings.NewReader(typed), io.Discard}, request())
		if got != want || err != nil {
			t.Errorf("%q: got %v, %v", typed, got, err)
		}
	}
}

func TestCommandCannotForgeThePrompt(t *testing.T) {
	r := request()
	r.Subject = "rm x\r\x1b[2K\u009b\u202e\u2066\nAllow it once? héllo"
	input, screen := strings.NewReader("y\nfor the command"), &bytes.Buffer{}
	_, err := AskTerminal(t.Context(), fakeTerminal{input, screen}, r)
	is(t, err, nil)
	if want := `"rm x\r\x1b[2K\u009b\u202e\u2066\nAllow it once? héllo"`; !strings.Contains(screen.String(), want) {
		t.Errorf("the screen shows %q", screen)
	}
	if input.Len() != len("for the command") {
		t.Error("the prompt read past its answer")
	}
}

func TestRealTerminal(t *testing.T) {
	master, slave, err := pty.Open()
	is(t, err, nil)
	defer master.Close()
	defer slave.Close()
	tty, err := os.OpenFile(slave.Name(), os.O_RDWR|syscall.O_NOCTTY, 0)
	is(t, err, nil)
	defer tty.Close()
	screen := bufio.NewReader(master)
	ask := func(ctx context.Context, respond func()) (bool, error) {
		go func() {
			_, _ = screen.ReadString(']')
			respond()
		}()
		return AskTerminal(ctx, tty, request())
	}

	// The echo shows that the early "y" has reached the terminal's queue.
	_, err = master.WriteString("y\n")
	is(t, err, nil)
	_, err = screen.ReadString('\n')
	is(t, err, nil)
	if ok, err := ask(t.Context(), func() { _, _ = master.WriteString("n\n") }); ok || err != nil {
		t.Fatalf("type-ahead answered: %v, %v", ok, err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	_, err = ask(ctx, cancel)
	is(t, err, context.Canceled)

	if ok, err := ask(t.Context(), func() { _, _ = master.WriteString("y\n") }); !ok || err != nil {
		t.Fatalf("after a cancelled question: %v, %v", ok, err)
	}
}
