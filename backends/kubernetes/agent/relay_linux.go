package agent

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

// relay is what the server execs. When it ends, the init sees the end of its stream, and the pod ends with the init.
func relay() error {
	// Commands run as the same user, and must not borrow this process's stream or its sockets.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	link := NewLink(os.Stdin, os.Stdout, func() { os.Exit(1) })
	stream := link.Open(InitStream)
	f, err := link.Next()
	if err != nil {
		return err
	}
	var hello Hello
	if err := json.Unmarshal(f.Body, &hello); err != nil {
		return err
	}
	facts := Facts{Env: imageEnv(os.Environ()), Limits: readLimits("/sys/fs/cgroup"), Reached: reached(hello.Probes)}
	var tracker *Tracker
	if hello.Workspace != "" {
		if tracker, err = Track(hello.Workspace); err != nil {
			return err
		}
	}
	conn, err := meetKeeper(!hello.OpenNet && (len(hello.Probes) == 0 || facts.Reached != ""), &facts)
	if err != nil {
		return fmt.Errorf("reach the pod's first process: %w", err)
	}
	if err := link.SendJSON(KindHello, 0, facts); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(conn, stream)
		_ = conn.CloseWrite()
	}()
	go func() {
		_, _ = io.Copy(stream, conn)
		_ = stream.CloseWrite()
	}()
	var collecting sync.Mutex
	for {
		f, err := link.Next()
		if err != nil {
			return nil //nolint:nilerr // the server has gone
		}
		out, kept := link.Open(f.ID), string(f.Body) == Kept
		go func() {
			collecting.Lock()
			defer collecting.Unlock()
			sendChanges(link, out, tracker, kept)
		}()
	}
}

func sendChanges(link *Link, out *wire.Stream, tracker *Tracker, kept bool) {
	defer out.Close()
	if kept {
		tracker.Advance()
	}
	buffer := bufio.NewWriterSize(out, wire.Chunk)
	err := tracker.Changes(buffer)
	if err == nil {
		err = buffer.Flush()
	}
	// A failure to send shows as a stream that was cut short.
	if err == nil {
		_ = out.CloseWrite()
	} else {
		_ = link.Send(KindTrouble, 0, []byte(err.Error()))
	}
}

// meetKeeper waits for the keeper, which may not be listening yet when the cluster calls its container running.
func meetKeeper(filter bool, facts *Facts) (*net.UnixConn, error) {
	conn, err := net.DialUnix("unix", nil, rendezvous())
	for deadline := time.Now().Add(Silence); err != nil; conn, err = net.DialUnix("unix", nil, rendezvous()) {
		if time.Now().After(deadline) {
			return nil, err
		}
		time.Sleep(20 * time.Millisecond)
	}
	mode := []byte{online}
	if filter {
		mode[0] = offline
	}
	if _, err := conn.Write(mode); err != nil {
		return nil, err
	}
	_, err = io.ReadFull(conn, mode)
	facts.Offline = err == nil && mode[0] == offline
	return conn, err
}
