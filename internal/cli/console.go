package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/term"

	"bulkhead/backends"
	"bulkhead/internal/authorize"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/prestart"
)

// console joins a command to Bulkhead's own standard descriptors. The command never gets the user's terminal itself, or
// a file's descriptor, through which it could type for the user or change the file's mode.
type console struct {
	isTerminal [3]bool
	tty        *os.File    // the controlling terminal, if we are in its foreground
	keyboard   bool        // every key goes to the command
	display    int         // the descriptor of the terminal whose modes are ours to set
	ctrlC      atomic.Bool // it has been typed
	rewind     int64       // where a seekable stdin stood, or -1
	warnings   []string    // for attend to print

	reading sync.Mutex // held around each read of tty
	// screen is held around a question, and around each write to a terminal, so that a command cannot draw over a question.
	// It is never held around a write to a pipe, whose reader may stall for any length of time.
	screen sync.Mutex

	mu     sync.Mutex  // guards the rest, and is never held around the command's output
	cooked *term.State // the terminal's own modes, while it is raw
	taken  bool        // the keyboard has been taken, or may no longer be
	lost   error       // why some output could not be written
}

func (c *console) close() {
	if c.returnKeyboard(); c.tty != nil {
		_ = c.tty.Close()
	}
}

func (c *console) size() jobs.Size {
	for _, fd := range []int{1, 2} {
		if cols, rows, err := term.GetSize(fd); err == nil {
			return jobs.Size{Cols: cols, Rows: rows}
		}
	}
	return jobs.Size{}
}

// heldWriter holds a command's output back while a question is on the screen.
type heldWriter struct {
	console    *console
	file       *os.File
	isTerminal bool
}

func (h heldWriter) Write(p []byte) (int, error) {
	c := h.console
	c.screen.Lock()
	if h.isTerminal {
		defer c.screen.Unlock()
	} else {
		c.screen.Unlock()
	}
	c.takeKeyboard()
	n, err := h.file.Write(p)
	if err != nil && !errors.Is(err, syscall.EPIPE) { // a reader that left has lost nothing that it wanted
		c.mu.Lock()
		defer c.mu.Unlock()
		c.lost = cmp.Or(c.lost, err)
	}
	return n, err
}

func (c *console) lostOutput() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lost
}

func (c *console) connect(r *engine.Request) {
	r.Stdout = heldWriter{c, os.Stdout, c.isTerminal[1]}
	r.Stderr = heldWriter{c, os.Stderr, c.isTerminal[2]}
	a := &engine.Attach{StdinTerminal: c.isTerminal[0] && c.keyboard, StdoutTerminal: c.isTerminal[1], StderrTerminal: c.isTerminal[2], Plain: !c.keyboard}
	if r.Attach = a; a.StdoutTerminal || a.StderrTerminal {
		r.Terminal = new(c.size())
	}
	stdin, _ := os.Stdin.Stat() // the runtime has opened any that were closed
	stdout, _ := os.Stdout.Stat()
	stderr, _ := os.Stderr.Stat()
	null, _ := os.Stat(os.DevNull)
	same := func(a, b os.FileInfo) bool { return !platform.Windows && os.SameFile(a, b) } // there all pipes and devices compare equal
	a.Merged = same(stdout, stderr)
	switch {
	case a.StdinTerminal || stdin == nil || same(stdin, null):
	case c.isTerminal[0]:
		r.OpenStdin = true
	case stdin.Mode()&os.ModeNamedPipe != 0 && prestart.AnonymousPipe(0):
		a.StdinPipe, r.Stdin = os.Stdin, stdinReader{}
	default:
		r.Stdin = stdinReader{}
		if at, err := os.Stdin.Seek(0, io.SeekCurrent); err == nil && stdin.Mode().IsRegular() {
			c.rewind, r.Stdin = at, io.NewSectionReader(os.Stdin, at, 1<<62)
		}
	}
	if c.tty != nil && (c.isTerminal[0] || c.isTerminal[2]) {
		r.Caller = authorize.Caller{Ask: c.ask, AskMeanwhile: c.ask}
	}
}

// stdinReader reads stdin, and keeps the engine from closing it.
type stdinReader struct{}

func (stdinReader) Read(p []byte) (int, error) { return os.Stdin.Read(p) }

// attend passes keys and signals to the job until it ends.
func (c *console) attend(ctx context.Context, e *engine.Engine, job *jobs.Job, signals *signals) {
	if c.keyboard {
		c.takeKeyboard()
		defer c.returnKeyboard()
		go c.relayKeys(ctx, e, job)
	} else if c.isTerminal[0] {
		go relayLines(ctx, e, job)
	}
	c.printWarnings()
	signals.relay(job, c.size)
	if c.rewind >= 0 { // as in `while read line; do bulkhead run ...; done <file`
		_, _ = os.Stdin.Seek(c.rewind+job.InputRead(), io.SeekStart)
	}
}

// takeKeyboard makes the terminal raw, once. A command can print before attend is reached,
// and its prompt for a password must not show while the user's terminal would still echo the answer.
func (c *console) takeKeyboard() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.keyboard && !c.taken {
		c.taken = true
		c.setRawLocked(true)
	}
}

// returnKeyboard restores the terminal for good: later output does not make it raw again.
func (c *console) returnKeyboard() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.taken = true
	c.setRawLocked(false)
}

// warn is say for a command that has started. attend prints the text once keys are passing, since stderr may be stalled.
func (c *console) warn(format string, args ...any) {
	c.warnings = append(c.warnings, fmt.Sprintf(format, args...))
}

func (c *console) printWarnings() {
	if len(c.warnings) > 0 && c.isTerminal[2] {
		c.screen.Lock()
		defer c.screen.Unlock()
	}
	for _, text := range c.warnings {
		say("warning: %s", text)
		if c.keyboard && c.isTerminal[2] {
			_, _ = os.Stderr.WriteString("\r") // a raw terminal adds none
		}
	}
}

func (c *console) setRawLocked(raw bool) (was bool) {
	if was = c.cooked != nil; was {
		_ = term.Restore(c.display, c.cooked) // the terminal may be gone
		c.cooked = nil
	}
	if raw {
		c.cooked, _ = term.MakeRaw(c.display)
	}
	return was
}

func (c *console) relayKeys(ctx context.Context, e *engine.Engine, job *jobs.Job) {
	for buffer := make([]byte, 4096); ; {
		c.reading.Lock()
		n, err := c.tty.Read(buffer)
		c.reading.Unlock()
		if bytes.IndexByte(buffer[:n], 'C'&0x1f) >= 0 {
			c.ctrlC.Store(true)
		}
		if n > 0 {
			send(ctx, e, job, jobs.Input{Data: append([]byte(nil), buffer[:n]...), Person: true})
		}
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}

// relayLines reads the terminal only when the command wants input, since in `bulkhead run -- git log | less` the keys are
// not ours. Where the kernel hides that, it has to read ahead.
func relayLines(ctx context.Context, e *engine.Engine, job *jobs.Job) {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	hidden := !platform.Linux || strings.TrimSpace(string(scope)) >= "2" || e.Policy().Runtime == "runsc"
	for hidden || job.AwaitInput(ctx) == nil {
		buffer := make([]byte, 4096)
		n, err := os.Stdin.Read(buffer)
		if send(ctx, e, job, jobs.Input{Data: buffer[:n], Close: err != nil, Person: true}); err != nil {
			return
		}
	}
}

// send waits for a command that is slow to read. Any other failure means that it can take no more.
func send(ctx context.Context, e *engine.Engine, job *jobs.Job, in jobs.Input) {
	for err := e.Send(ctx, job, in); err != nil && backends.AsRefusal(err).Code == "input_full"; {
		err = e.Send(ctx, job, in)
	}
}

// ask takes the terminal from the command for as long as the question lasts.
func (c *console) ask(ctx context.Context, question authorize.Question) (authorize.Answer, error) {
	c.screen.Lock()
	defer c.screen.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.tty.SetReadDeadline(time.Now())
	c.reading.Lock()
	defer c.reading.Unlock()
	_ = c.tty.SetReadDeadline(time.Time{})
	defer c.setRawLocked(c.setRawLocked(false))
	approved, err := authorize.AskTerminal(ctx, c.tty, question.Request)
	return authorize.Answer{Approved: approved, Lasting: true, Via: "terminal"}, err
}
