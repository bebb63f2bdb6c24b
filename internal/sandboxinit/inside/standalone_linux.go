package inside

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/broker"
	"bulkhead/internal/mounts"
	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/wire"
)

// The init starts here rather than in main, before packages that take milliseconds to initialise.
func init() {
	if len(os.Args) != 2 || os.Args[1] != wire.InitArg {
		return
	}
	if err := runStandalone(wire.NewConn(platform.Polled(os.Stdin), os.Stdout)); err != nil {
		fmt.Fprintln(os.Stderr, "bulkhead init:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// standalone is the system of an init that is a Linux process of its own.
//
// Only one thread, the spawner, is confined, and every command is forked from it. The others keep what they need to
// restore a protection or end a process tree. Commands cannot borrow that: the init is not dumpable, so it can be
// neither traced nor read through /proc.
type standalone struct {
	server  *server
	config  wire.Config
	spawner *spawner
	broker  *broker.Link // nil without one
	temp    string       // removed at the end
	shell   string
	floods  struct {
		sync.Mutex
		count int
	}

	activity  activity
	terminals []terminal    // opened before Landlock was applied; guarded by the server's lock
	accepted  atomic.Uint32 // counts connections, to name their streams
}

// runStandalone waits for Configure, closes the sandbox off, and serves.
func runStandalone(conn *wire.Conn) error {
	platform.GrowStack()
	runtime.GOMAXPROCS(1) // it only passes messages on, and a second thread woken for each would be in the command's way
	s := &standalone{}
	s.activity.shells = map[int]thread{}
	s.server = newServer(conn, s)

	childEnded := make(chan os.Signal, 1)
	var preparing sync.WaitGroup
	preparing.Go(func() {
		// Handled rather than ignored, since commands would inherit an ignored signal. SIGPIPE is here because a dead
		// server must lead to the clean-up.
		signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGPIPE)
		signal.Notify(childEnded, unix.SIGCHLD)
		wire.Prime(&wire.Evidence{}, &wire.Start{}, &wire.Started{}, &wire.Exit{})
	})
	err := errors.Join(
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
		unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0),
		closeOnExec(),
	)
	if err != nil {
		return err
	}
	configure, err := conn.Receive()
	if err != nil {
		return nil //nolint:nilerr // the server changed its mind, or died
	}
	if err := json.Unmarshal(configure.Body, &s.config); err != nil {
		return err
	}
	evidence, err := s.setUp()
	preparing.Wait()
	s.server.answer(configure.ID, evidence, err)
	if err != nil {
		s.server.shutDown()
		return nil //nolint:nilerr // the server has been told
	}
	go s.reap(childEnded)
	time.AfterFunc(shedAfter, shed)
	// A package's initialiser is tied to the main thread, to which every frame would have to be handed.
	var serving sync.WaitGroup
	serving.Go(s.server.serve)
	serving.Wait()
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

func (s *standalone) call(ctx context.Context, frame wire.Frame) {
	switch frame.Kind {
	case wire.AwaitInput:
		handle(s.server, frame, func(target wire.Target) (any, error) { return nil, s.awaitInput(ctx, target) })
	case wire.Listen:
		handle(s.server, frame, func(ports wire.Ports) (any, error) { return nil, s.listen(ports) })
	case wire.ListenUnix:
		handle(s.server, frame, func(socket wire.UnixSocket) (any, error) { return s.listenUnix(socket) })
	case wire.Dial:
		handle(s.server, frame, func(port int) (any, error) { return nil, s.dial(ctx, frame.ID, port) })
	case wire.Cover:
		handle(s.server, frame, func(covers mounts.Plan) (any, error) { return nil, s.cover(covers) })
	case wire.Observe:
		s.server.answer(frame.ID, s.observe(), nil)
	case wire.Pause:
		s.pause()
		s.server.answer(frame.ID, nil, nil)
	case wire.Resume:
		s.server.answer(frame.ID, s.resume(), nil)
	case wire.Bequeath:
		s.bequeath(frame)
	default:
		s.server.answer(frame.ID, nil, fmt.Errorf("unexpected call %d", frame.Kind))
	}
}

// shutDown goes by descent and not by the table, so that it also ends what forgotten processes left behind.
func (s *standalone) shutDown([]*process) {
	// Every descendant has an ancestor that is our child. In a process namespace our exit kills any that this misses.
	err := unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil)
	if !errors.Is(err, unix.ECHILD) {
		_ = killAll(func() []procInfo { return descendants(os.Getpid()) })
	}
	s.writeTestament()
	if s.temp != "" {
		_ = os.RemoveAll(s.temp)
	}
}
