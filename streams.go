package bulkhead

import (
	"cmp"
	"errors"
	"io"
	"reflect"
	"strings"
	"sync/atomic"

	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/sandboxinit/wire"
)

// StdinPipe returns a pipe to the command's stdin. Close it to end the input. It fails once the command has ended.
func (c *Cmd) StdinPipe() (io.WriteCloser, error) {
	if c.Stdin != nil || c.started {
		return nil, errors.New("bulkhead: Stdin is already set, or the command has started")
	}
	reader, writer := io.Pipe()
	c.Stdin = reader
	c.streams.stdinPipe = reader
	return writer, nil
}

// StdoutPipe returns a pipe from the command's stdout. It ends when the command does. As in os/exec, finish reading
// before you call Wait, which closes it. Closing it earlier gives the command a SIGPIPE.
func (c *Cmd) StdoutPipe() (io.ReadCloser, error) { return c.outputPipe(&c.Stdout) }

// StderrPipe is StdoutPipe for stderr.
func (c *Cmd) StderrPipe() (io.ReadCloser, error) { return c.outputPipe(&c.Stderr) }

func (c *Cmd) outputPipe(stream *io.Writer) (io.ReadCloser, error) {
	if *stream != nil || c.started {
		return nil, errors.New("bulkhead: the stream is already set, or the command has started")
	}
	reader, writer := io.Pipe()
	*stream = ownPipe{writer}
	c.streams.outputPipes = append(c.streams.outputPipes, writer)
	return reader, nil
}

// ownPipe is the writing end of a pipe that a Cmd made, and so must close.
type ownPipe struct{ *io.PipeWriter }

// streams joins a command to its caller's reader and writers.
type streams struct {
	stdinPipe   *io.PipeReader
	outputPipes []*io.PipeWriter
	stdin       input
	outputs     []output
}

type output struct {
	relay  *jobs.Relay
	writer io.Writer
}

// input keeps the engine from closing the caller's reader, and remembers how it failed.
type input struct {
	reader io.Reader
	err    atomic.Pointer[error]
}

func (in *input) Read(p []byte) (int, error) {
	n, err := in.reader.Read(p)
	if errors.Is(err, io.ErrClosedPipe) { // as a pipe of ours is when a command ends
		return n, io.EOF
	}
	if err != nil && !errors.Is(err, io.EOF) {
		in.err.Store(&err)
	}
	return n, err
}

func (s *streams) connect(request *engine.Request, stdin io.Reader, stdout, stderr io.Writer) {
	if text, isText := stdin.(*strings.Reader); isText && text.Len() == int(text.Size()) {
		request.Stdin = text // the engine audits and judges input that is known beforehand
	} else if stdin != nil {
		s.stdin.reader = stdin
		request.Stdin = &s.stdin
	}
	request.Stdout = s.relay(wire.Stdout, stdout)
	if stdout != nil && reflect.ValueOf(stdout).Comparable() && stdout == stderr {
		request.Attach = &engine.Attach{Merged: true}
		return
	}
	request.Stderr = s.relay(wire.Stderr, stderr)
}

func (s *streams) relay(stream wire.Kind, writer io.Writer) io.Writer {
	if writer == nil {
		return nil
	}
	relay := jobs.NewRelay(stream, writer)
	s.outputs = append(s.outputs, output{relay: relay, writer: writer})
	return relay
}

// run passes the job's output on, and ends each pipe once the job has ended.
func (s *streams) run(job *jobs.Job) {
	for _, out := range s.outputs {
		out.relay.Run(job)
		go func() {
			<-job.Done()
			<-out.relay.End()
			if pipe, ours := out.writer.(ownPipe); ours {
				_ = pipe.Close()
			}
		}()
	}
	if s.stdinPipe != nil {
		go func() {
			<-job.Done()
			_ = s.stdinPipe.Close()
		}()
	}
}

// wait follows the job's end. It returns once the last output is written, with the first failure to copy.
func (s *streams) wait() (err error) {
	s.closePipes() // nobody may be reading them
	for _, out := range s.outputs {
		<-out.relay.End()
		if _, ours := out.writer.(ownPipe); !ours {
			err = cmp.Or(err, out.relay.Err())
		}
	}
	if failure := s.stdin.err.Load(); failure != nil {
		return cmp.Or(err, *failure)
	}
	return err
}

func (s *streams) closePipes() {
	for _, pipe := range s.outputPipes {
		_ = pipe.Close()
	}
	if s.stdinPipe != nil {
		_ = s.stdinPipe.Close()
	}
}
