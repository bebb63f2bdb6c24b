package jobs

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/jobs/text"
	"bulkhead/internal/sandboxinit/wire"
)

const (
	// MaxInput is the most that one call may send.
	MaxInput = 1 << 20
	// MaxCols is the width of the largest terminal.
	MaxCols = 500
	// MaxRows is its height.
	MaxRows = 200
	// stallAfter is how long Send waits for room when the job has not read what it was sent before.
	stallAfter = 2 * time.Second
)

// Program is the process in a terminal's foreground.
type Program = wire.Program

type inputState struct {
	sent    int64
	writing chan struct{} // closed when the last write has gone out
	closed  bool
	pending int    // bytes of a line that the terminal has not handed over
	echo    string // the last line sent, which a terminal shows again
}

// Input is something to send to a job.
type Input struct {
	Data  []byte
	Keys  []string // named keys, sent after Data
	Close bool     // then end the input
	// Expect, if set, is the name, path or pid of the only program that may get the input. "sessionleader:" and
	// "loginshell:" stand for the program that the terminal was started with.
	Expect string
	// Person marks input from someone who has taken the terminal over.
	Person bool
	// Record, if set, is told of the input before it is sent, and stops it by failing. secret means that the terminal
	// would not show it, so it must not be kept.
	Record func(data []byte, secret bool) error
}

func refuse(code, fix, format string, args ...any) error {
	return &backends.Refusal{Code: code, Message: fmt.Sprintf(format, args...), Fix: fix}
}

func (j *Job) stream() *wire.Stream {
	if j.process.Keyboard != nil {
		return j.process.Keyboard
	}
	return j.process.Stdin
}

// Send sends input. A refusal means that none of it was sent.
func (j *Job) Send(ctx context.Context, in Input) error {
	keys, err := text.Keys(in.Keys, j.screen != nil && j.screen.ApplicationCursor())
	if err != nil {
		return refuse("bad_argument", "use one of those names, or send the text as input", "%v", err)
	}
	typed := j.process.Keyboard != nil
	if !typed {
		if strings.ContainsAny(string(keys), "\x03\x04\x1a\x1b") {
			return refuse("not_a_terminal", "use signal or close_stdin, or run the command with pty", "job %s has no terminal, so control keys mean nothing to it", j.ID)
		}
		keys = []byte(strings.ReplaceAll(string(keys), "\r", "\n"))
	}
	data := append(in.Data[:len(in.Data):len(in.Data)], keys...)
	if err := j.accepts(in, len(data), in.Close && typed); err != nil {
		return err
	}
	// Through a pipe, a program has no way to say that what a person types is a password.
	secret := in.Person && !typed
	if in.Expect != "" || typed {
		foreground := j.process.Foreground
		if in.Person && in.Expect == "" { // Ctrl-C must get through however stalled the output is
			foreground = j.process.ForegroundUnlessStalled
		}
		program, err := foreground()
		if in.Expect != "" {
			if err := checkProgram(in.Expect, program, err); err != nil {
				return err
			}
		}
		if typed {
			// Editors and shells turn echo off only to do it themselves, but a person's typing gets the benefit of the doubt.
			secret = err != nil || (!program.Echo && (program.Lines || in.Person))
			if data, err = j.forTerminal(data, in, program.Lines); err != nil {
				return err
			}
			in.Close = false
		}
	}
	if in.Record != nil && len(data) > 0 {
		if err := in.Record(data, secret); err != nil {
			return err
		}
	}
	return j.write(ctx, Input{Data: data, Close: in.Close, Person: in.Person})
}

// forTerminal fits input to a terminal. One that hands over lines drops the end of a long one in silence, and has no end of
// input but the key for it, which after part of a line only hands that part over.
func (j *Job) forTerminal(data []byte, in Input, lines bool) ([]byte, error) {
	const longestLine, endKey = 4095, 'D' & 0x1f
	j.mu.Lock()
	defer j.mu.Unlock()
	pending := j.in.pending
	for _, b := range data {
		if pending++; !lines || strings.IndexByte("\r\n\x03\x04\x15", b) >= 0 {
			pending = 0
		} else if pending > longestLine && !in.Person {
			return nil, refuse("line_too_long", "send shorter lines, or run the command without pty", "the terminal takes at most %d bytes in a line, so nothing was sent", longestLine)
		}
	}
	if j.in.pending = pending; in.Close {
		data, j.in.pending = append(data, []byte{endKey, endKey}[:1+min(pending, 1)]...), 0
	}
	return data, nil
}

func (j *Job) accepts(in Input, size int, endKey bool) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	sends := size > 0 || endKey
	switch {
	case size > MaxInput:
		return refuse("too_large", "send it in parts", "the input is over 1 MiB")
	case j.receipt.Outcome.Status != Running && sends:
		return refuse("job_ended", "read its output, or start a new command", "job %s has ended", j.ID)
	case (j.stream() == nil || j.in.closed) && sends:
		return refuse("stdin_closed", `run the command again with stdin set to "", or with pty`, "the stdin of job %s is closed", j.ID)
	case !in.Person:
		return j.refuseIfTakenOver()
	}
	return nil
}

func checkProgram(expect string, program Program, err error) error {
	const fix = "look at the screen, then send again with the right expect_program"
	if err != nil || program.PID == 0 {
		return refuse("program_unknown", fix, "no one foreground program could be established, so nothing was sent")
	}
	const nameLimit = 15 // the kernel keeps no more of a name
	matches := expect == program.Path || expect[:min(len(expect), nameLimit)] == program.Name || strings.HasSuffix(program.Path, "/"+expect)
	if pid, err := strconv.Atoi(strings.TrimPrefix(expect, "pid:")); err == nil {
		matches = pid == program.PID
	} else if expect == "sessionleader:" || expect == "loginshell:" {
		matches = program.PID == program.Leader
	}
	if !matches {
		return refuse("wrong_program", fix, "the foreground program is %.64q (pid %d, %.256q), not %q, so nothing was sent", program.Name, program.PID, program.Path, expect)
	}
	return nil
}

// write queues one write behind the last, so that a job which reads nothing holds at most one.
func (j *Job) write(ctx context.Context, in Input) error {
	data, end := in.Data, in.Close
	if j.stream() == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stallAfter)
	defer cancel()
	j.mu.Lock()
	for j.in.writing != nil {
		earlier := j.in.writing
		j.mu.Unlock()
		select {
		case <-earlier:
		case <-ctx.Done():
			return refuse("input_full", "wait for it to catch up, or stop it", "job %s has not read its earlier input", j.ID)
		}
		j.mu.Lock()
	}
	defer j.mu.Unlock()
	if err := j.refuseIfTakenOver(); err != nil && !in.Person { // it may have been taken during the wait
		return err
	}
	written := make(chan struct{})
	j.in.writing, j.in.closed, j.active = written, j.in.closed || end, time.Now()
	j.in.sent += int64(len(data))
	if line := strings.TrimRight(string(data), "\r\n"); j.Terminal() && len(line) < matchContext {
		j.in.echo = line
	}
	go func() {
		_, _ = j.stream().Write(data) // fails only once the job has ended
		if end {
			_ = j.stream().CloseWrite()
		}
		j.mu.Lock()
		defer j.mu.Unlock()
		j.in.writing = nil
		close(written)
	}()
	return nil
}

// answerQuery sends the screen's reply to a program that asked where the cursor is.
func (j *Job) answerQuery(reply []byte) {
	<-j.bound
	// The reply comes from the terminal, so a takeover does not hold it back. A program that is not reading is not waiting for it.
	_ = j.write(context.Background(), Input{Data: reply, Person: true})
}

// Feed copies r to the job's piped stdin, and then closes both.
func (j *Job) Feed(r io.Reader) {
	j.mu.Lock()
	j.in.closed = true
	j.mu.Unlock()
	go func() {
		if closer, ok := r.(io.Closer); ok {
			defer closer.Close()
		}
		_, _ = io.Copy(j.process.Stdin, r) // the job may end first
		_ = j.process.Stdin.CloseWrite()
	}()
}

// AwaitInput returns nil once the job has read all that was sent and is blocked for more.
func (j *Job) AwaitInput(ctx context.Context) error {
	j.mu.Lock()
	sent := j.in.sent
	j.mu.Unlock()
	return j.process.AwaitInput(ctx, sent, false)
}

// Foreground says which program would get input now.
func (j *Job) Foreground() (Program, error) { return j.process.Foreground() }

// CheckSize refuses a size that no terminal can have.
func CheckSize(size Size) error {
	if size.Cols < 1 || size.Cols > MaxCols || size.Rows < 1 || size.Rows > MaxRows {
		return refuse("bad_argument", fmt.Sprintf("use 1 to %d cols and 1 to %d rows", MaxCols, MaxRows), "a terminal cannot be %d by %d", size.Cols, size.Rows)
	}
	return nil
}

// Resize changes the size of the job's terminal.
func (j *Job) Resize(size Size) error {
	if !j.Terminal() {
		return refuse("not_a_terminal", "run the command with pty", "job %s has no terminal to resize", j.ID)
	}
	if err := j.CheckNotTakenOver(); err != nil {
		return err
	}
	if j.screen != nil {
		if err := CheckSize(size); err != nil {
			return err
		}
		j.screen.Resize(size.Cols, size.Rows)
	}
	if j.options.Resizing != nil {
		j.options.Resizing(j.State().Size, size)
	}
	j.process.Resize(size)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.size = size
	j.notify()
	return nil
}
