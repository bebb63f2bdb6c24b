// Package inside is the init that runs in every sandbox. Importing it makes a binary able to be one.
//
// Only one thread, the spawner, is confined, and every command is forked from it. The others keep what they need to
// restore a protection or end a process tree. Commands cannot borrow that: the init is not dumpable, so it can be
// neither traced nor read through /proc.
package inside

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
)

// The init starts here rather than in main, before packages that take milliseconds to initialise.
func init() {
	if len(os.Args) == 2 && os.Args[1] == wire.InitArg {
		if err := serve(wire.NewConn(os.Stdin, os.Stdout)); err != nil {
			fmt.Fprintln(os.Stderr, "bulkhead init:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// server is the state of the init.
type server struct {
	conn    *wire.Conn
	config  wire.Config
	spawner *spawner
	scratch string // where state files go
	temp    string // removed at the end
	shell   string

	detached sync.WaitGroup
	accepted atomic.Uint32 // counts connections, to name their streams

	mu        sync.Mutex
	byID      map[uint32]*process
	byPID     map[int]*process
	calls     map[uint32]context.CancelFunc
	terminals []terminal // opened ahead of Landlock
	closing   bool
	forked    chan struct{} // wakes the reaper when it has run out of children
}

func serve(conn *wire.Conn) error {
	s := &server{conn: conn, byID: map[uint32]*process{}, byPID: map[int]*process{}, calls: map[uint32]context.CancelFunc{}, forked: make(chan struct{}, 1)}
	// Handled rather than ignored, since commands would inherit an ignored signal. SIGPIPE is here because a dead server
	// must lead to the clean-up below.
	var meanwhile sync.WaitGroup
	meanwhile.Go(func() {
		signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGPIPE)
		wire.Prime(&wire.Evidence{}, &wire.Start{}, &wire.Started{}, &wire.Exit{})
	})
	if err := errors.Join(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), closeOnExec()); err != nil {
		return err
	}
	f, err := conn.Receive()
	if err != nil {
		return nil //nolint:nilerr // the server changed its mind, or died
	}
	if err := json.Unmarshal(f.Body, &s.config); err != nil {
		return err
	}
	evidence, err := s.setUp()
	meanwhile.Wait()
	if s.answer(f.ID, evidence, err); err == nil {
		go s.reap()
		time.AfterFunc(shedAfter, shed)
		// The end of the stream is how the init learns of the server's death, SIGKILL included. A parent-death signal
		// would also fire when the Go thread that forked us retires.
		for f, err = conn.Receive(); err == nil && f.Kind != wire.Shutdown; f, err = conn.Receive() {
			s.dispatch(f)
		}
	}
	if f.Kind != wire.Shutdown {
		s.detached.Wait()
	}
	s.shutDown()
	if f.Kind == wire.Shutdown {
		s.answer(f.ID, nil, nil)
	}
	return nil
}

// closeOnExec keeps descriptors that leaked into the server, or that the backend needed, from reaching commands.
func closeOnExec() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	return err
}

// dispatch never blocks, so that a signal gets through however full the output pipe is.
func (s *server) dispatch(f wire.Frame) {
	f.Body = bytes.Clone(f.Body)
	if f.Kind < wire.Reply {
		ctx, cancel := context.WithCancel(context.Background())
		s.mu.Lock()
		s.calls[f.ID] = cancel
		s.mu.Unlock()
		go func() {
			defer s.cancel(f.ID)
			s.call(ctx, f)
		}()
		return
	}
	if f.Kind == wire.Cancel {
		s.cancel(f.ID)
		return
	}
	p, err := s.process(f.ID)
	if err != nil {
		return // it ended while the frame was on its way
	}
	switch f.Kind {
	case wire.Script:
		go p.release(f.Body)
	case wire.Signal:
		p.signal(unix.Signal(f.Body[0]))
	case wire.Mute:
		for _, out := range p.outputs {
			if out.kind == wire.Kind(f.Body[0]) {
				go out.file.Close() // so that the process gets its SIGPIPE, as from any reader that left
			}
		}
	case wire.Resize:
		var size wire.Size
		if json.Unmarshal(f.Body, &size) == nil && p.terminal.master != nil {
			p.terminal.resize(size)
		}
	}
}

func (s *server) call(ctx context.Context, f wire.Frame) {
	switch f.Kind {
	case wire.Launch:
		var p *process
		handle(s, f, func(start wire.Start) (started any, err error) {
			if p, err = s.launch(f.ID, start); err != nil {
				return nil, err
			}
			return wire.Started{PID: p.pid, StatePath: p.statePath()}, nil
		})
		if p != nil {
			go s.supervise(p) // after the reply, so that the server hears of a process before its output
		}
	case wire.Stop:
		handle(s, f, func(stop wire.StopTree) (any, error) { return nil, s.stop(stop) })
	case wire.Foreground:
		handle(s, f, func(t wire.Target) (any, error) { return s.foreground(t) })
	case wire.AwaitInput:
		handle(s, f, func(t wire.Target) (any, error) { return nil, s.awaitInput(ctx, t) })
	case wire.Listen:
		handle(s, f, func(ports []int) (any, error) { return nil, s.listen(ports) })
	case wire.Dial:
		handle(s, f, func(port int) (any, error) { return nil, s.dial(ctx, f.ID, port) })
	case wire.Cover:
		handle(s, f, func(covers mounts.Plan) (any, error) { return nil, s.spawner.administer(covers) })
	default:
		s.answer(f.ID, nil, fmt.Errorf("unexpected call %d", f.Kind))
	}
}

func handle[T any](s *server, f wire.Frame, do func(T) (any, error)) {
	var request T
	var result any
	err := json.Unmarshal(f.Body, &request)
	if err == nil {
		result, err = do(request)
	}
	s.answer(f.ID, result, err)
}

// answer drops a failure to send: the receiving loop sees the same broken stream, and ends the sandbox.
func (s *server) answer(id uint32, result any, err error) {
	if err == nil {
		_ = s.conn.SendJSON(wire.Reply, id, result)
		return
	}
	failure := wire.Failure{Message: err.Error()}
	if coded, ok := errors.AsType[*wire.Failure](err); ok {
		failure.Code = coded.Code
	}
	_ = s.conn.SendJSON(wire.Failed, id, failure)
}

func failure(code, format string, args ...any) error {
	return &wire.Failure{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (s *server) cancel(id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.calls[id]; cancel != nil {
		cancel()
		delete(s.calls, id)
	}
}

func (s *server) process(id uint32) (*process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.byID[id]; p != nil {
		return p, nil
	}
	return nil, errors.New("the process has ended")
}

func (s *server) shutDown() {
	s.mu.Lock()
	s.closing = true
	s.mu.Unlock()
	// Every descendant has an ancestor that is our child. In a process namespace our exit kills any that this misses.
	if !errors.Is(unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD) {
		_ = killAll(func() []procInfo { return descendants(os.Getpid()) })
	}
	if s.temp != "" {
		_ = os.RemoveAll(s.temp)
	}
}
