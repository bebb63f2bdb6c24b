package inside

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/wire"
)

const (
	// An exit waits for the end of its output, unless children hold that open. Then it waits until the pipe has been found
	// empty idleChecks times, or has yielded more than it could have held.
	idleChecks    = 20
	checkInterval = 10 * time.Millisecond

	embeddedKillLimit = 2 * time.Second
)

// Embedded is the server's end of the stream to an init that runs in its own process. It takes no Configure.
type Embedded struct {
	*io.PipeReader
	*io.PipeWriter
	ended chan struct{}
}

// Embed starts an init in this process, which confines nothing. It is the host backend of macOS and Windows. It also
// builds on Linux, so that tests there can run the code that macOS gets.
func Embed() *Embedded {
	callsIn, callsOut := io.Pipe()
	answersIn, answersOut := io.Pipe()
	system := new(embedded)
	system.server = newServer(wire.NewConn(callsIn, answersOut), system)
	e := &Embedded{PipeReader: answersIn, PipeWriter: callsOut, ended: make(chan struct{})}
	go func() {
		defer close(e.ended)
		defer answersOut.Close()
		defer callsIn.Close()
		system.server.serve()
	}()
	return e
}

// Close returns once every command has been killed.
func (e *Embedded) Close() error {
	err := errors.Join(e.PipeWriter.Close(), e.PipeReader.Close())
	<-e.ended
	return err
}

// embedded is the system of an init that shares the server's process. It uses only what os and os/exec offer everywhere.
// The rest is in embedded_unix.go and the files for Windows.
type embedded struct{ server *server }

func needsLinux() error {
	return failure(wire.Unsupported, "this needs Linux, and the host is %s", platform.Name())
}

func (*embedded) openTerminal() (terminal, error) { return newTerminal() }

func (*embedded) pipe(flow direction) (theirs, ours *os.File, err error) {
	read, write, err := os.Pipe()
	if flow == toProcess {
		return read, write, err
	}
	return write, read, err
}

func (*embedded) inheritedStdin() (*os.File, error) { return nil, needsLinux() }

func (*embedded) start(p *process, request wire.Start, files []*os.File) error {
	if request.Detach {
		return unsupported("run it as a background job", "on %s no command can outlive the server", platform.Name())
	}
	dir := string(request.Dir)
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return failure(wire.BadDir, "cannot enter %s: it is not a directory", dir)
	}
	cmd, err := command(request)
	if err != nil {
		return err
	}
	cmd.Dir = dir
	cmd.Env = append([]string{}, request.Env...) // nil would hand over all of ours
	cmd.Stdin, cmd.Stdout, cmd.Stderr = files[0], files[1], files[2]
	cmd.ExtraFiles = files[3:]
	started, err := startTree(cmd, p.terminal)
	if errors.Is(err, fs.ErrNotExist) {
		return failure(wire.NotFound, "%v", err)
	}
	if err != nil {
		return failure(wire.NotExecutable, "%v", err)
	}
	p.pid = cmd.Process.Pid
	p.tree = started
	// This init never looks at pending input, and a blocked read or write here ends only when the other end closes.
	_ = p.terminal.slave.Close()
	_ = p.stdinEnd.Close()

	go func() {
		_ = cmd.Wait()    // the state tells how it ended
		p.stopping.Lock() // so that the usage covers the whole of a tree that is being stopped
		defer p.stopping.Unlock()
		p.exited <- started.exit(cmd.ProcessState)
	}()
	return nil
}

// findProgram searches the command's own PATH, from the command's own directory.
func findProgram(request wire.Start) (string, error) {
	name := request.Argv[0]
	search := []string{""}
	for _, entry := range request.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok && filepath.Base(name) == name {
			search = filepath.SplitList(value)
		}
	}
	notFound := failure(wire.NotFound, "%s: command not found", name)
	for _, dir := range search {
		path := filepath.Join(dir, name)
		if !filepath.IsAbs(path) {
			path = filepath.Join(string(request.Dir), path)
		}
		found, err := exec.LookPath(path)
		if err == nil {
			return found, nil
		}
		if errors.Is(err, fs.ErrPermission) {
			notFound = failure(wire.NotExecutable, "%s: permission denied", name)
		}
	}
	return "", notFound
}

func (e *embedded) pump(p *process, out *output) {
	buffer := make([]byte, wire.Chunk)
	for {
		out.valve.wait()
		out.reading.Store(true)
		n, err := out.file.Read(buffer)
		out.reading.Store(false)
		if err != nil || e.server.conn.Send(out.kind, p.id, buffer[:n]) != nil {
			return
		}
		out.sent.Add(int64(n))
	}
}

// foreground cannot tell which program it is, but the terminal's modes tell a password from a command. Modes that cannot
// be read are those of a password prompt, so that what is typed stays out of the log.
func (*embedded) foreground(p *process) (wire.Program, error) {
	program := wire.Program{Lines: true}
	p.terminal.readModes(&program)
	return program, nil
}

func (e *embedded) call(_ context.Context, frame wire.Frame) {
	e.server.answer(frame.ID, nil, needsLinux())
}

func (*embedded) unread(*process) int64 { return 0 }

func (*embedded) flush(p *process) {
	var flushing sync.WaitGroup
	for _, out := range p.outputs {
		flushing.Go(out.awaitIdle)
	}
	flushing.Wait()
}

// awaitIdle returns once all that was written so far has been sent. Time spent on a slow reader does not count.
func (out *output) awaitIdle() {
	sentBefore := out.sent.Load()
	for idle := 0; idle < idleChecks && out.sent.Load()-sentBefore <= pipeCapacity; {
		select {
		case <-out.ended:
			return
		case <-time.After(checkInterval):
			if out.reading.Load() {
				idle++
			}
		}
	}
}

// release forgets the process as soon as its tree is empty, because its number may then go to a stranger.
func (e *embedded) release(p *process) {
	for !p.tree.empty() {
		time.Sleep(time.Second)
	}
	e.server.forget(p)
	p.tree.(*embeddedTree).close()
}

func (*embedded) leftBehind(uint32) tree { return nil }

func (e *embedded) survivors() (ids []uint32) {
	e.server.mu.Lock()
	known := maps.Clone(e.server.processes)
	e.server.mu.Unlock()
	for id, p := range known {
		if !p.tree.empty() {
			ids = append(ids, id)
		}
	}
	return ids
}

func (e *embedded) shutDown(left []*process) {
	var stopping sync.WaitGroup
	for _, p := range left {
		stopping.Go(func() {
			_ = e.server.stop(wire.StopTree{Process: p.id}) // its kill reports no error
			p.removeState()
		})
	}
	stopping.Wait()
}

// kill tries again and again, for what was being forked meanwhile. A process that has become another user's cannot be
// killed, and that is no error.
func (t *embeddedTree) kill() error {
	poll(embeddedKillLimit, func() bool {
		if t.empty() {
			return true
		}
		t.killOnce()
		return false
	})
	return nil
}
