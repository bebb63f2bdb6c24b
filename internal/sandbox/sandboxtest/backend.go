// Package sandboxtest is a fake backend, for tests that need a sandbox and no kernel. It starts no process.
package sandboxtest

import (
	"context"
	"encoding/json"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"bulkhead/backends"
	"bulkhead/internal/config"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// Backend opens sandboxes whose commands all end at once. Set its fields before the first Open.
type Backend struct {
	// Opening, if set, is called as each sandbox opens, and can delay or fail that.
	Opening func(ctx context.Context) error
	// Launching, if set, can fail the start of a process.
	Launching func(start wire.Start) *wire.Failure
	// Running, if set, is called where a command would run, with its script if it is gated. It returns the command's stdout.
	Running func(start wire.Start, script string) (stdout string, exit wire.Exit)

	mu     sync.Mutex
	opened []net.Conn
}

// Name implements backends.Backend.
func (*Backend) Name() string { return "fake" }

// Isolates implements backends.Backend.
func (*Backend) Isolates() bool { return true }

// Open implements backends.Backend.
func (b *Backend) Open(ctx context.Context, _ backends.Spec) (backends.Sandbox, error) {
	if b.Opening != nil {
		if err := b.Opening(ctx); err != nil {
			return nil, err
		}
	}
	ours, theirs := net.Pipe()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.opened = append(b.opened, theirs)
	go b.serve(theirs)
	return sandbox{ours}, nil
}

// Opened returns how many sandboxes have been opened.
func (b *Backend) Opened() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.opened)
}

// Crash ends every sandbox, as if its init had been killed.
func (b *Backend) Crash() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, stream := range b.opened {
		_ = stream.Close()
	}
}

type sandbox struct{ net.Conn }

// Report leaves Missing nil, as a backend may.
func (sandbox) Report() backends.Report {
	return backends.Report{Enforced: map[policy.Guarantee]string{policy.FSWrite: "pretence"}}
}

// serve plays the init. A send fails only when the sandbox has been closed, which ends the loop too.
func (b *Backend) serve(stream net.Conn) {
	defer stream.Close()
	conn := wire.NewConn(stream, stream)
	gated := map[uint32]wire.Start{}
	for {
		frame, err := conn.Receive()
		if err != nil {
			return
		}
		switch frame.Kind {
		case wire.Launch:
			var start wire.Start
			_ = json.Unmarshal(frame.Body, &start)
			if failure := b.launchFailure(start); failure != nil {
				_ = conn.SendJSON(wire.Failed, frame.ID, failure)
				continue
			}
			_ = conn.SendJSON(wire.Reply, frame.ID, wire.Started{PID: 2})
			gated[frame.ID] = start
			if !start.Gated {
				go b.run(conn, frame.ID, start, "")
			}
		case wire.Script:
			if script := string(frame.Body); script != wire.Dismissal {
				go b.run(conn, frame.ID, gated[frame.ID], script)
			}
		case wire.Resume:
			_ = conn.SendJSON(wire.Reply, frame.ID, true)
		case wire.Stop, wire.Cover, wire.Listen, wire.Observe, wire.Pause, wire.Bequeath, wire.Shutdown:
			_ = conn.SendJSON(wire.Reply, frame.ID, struct{}{})
		}
	}
}

func (b *Backend) launchFailure(start wire.Start) *wire.Failure {
	if b.Launching == nil {
		return nil
	}
	return b.Launching(start)
}

func (b *Backend) run(conn *wire.Conn, id uint32, start wire.Start, script string) {
	var stdout string
	var exit wire.Exit
	if b.Running != nil {
		stdout, exit = b.Running(start, script)
	}
	_ = conn.Send(wire.Stdout, id, []byte(stdout))
	_ = conn.SendJSON(wire.Exited, id, exit)
	_ = conn.Send(wire.Drained, id, nil)
}

// Scratch returns directories for Bulkhead's own files, and a policy that the fake backend meets, in a new workspace.
func Scratch(t *testing.T) (config.Dirs, policy.Policy) {
	t.Helper()
	resolved := func() string {
		dir, err := filepath.EvalSymlinks(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		return dir
	}
	dirs := config.Dirs{Home: resolved(), Config: resolved(), State: resolved(), Cache: resolved()}
	return dirs, policy.Policy{Profile: "test", Workspace: resolved(), Access: policy.ReadWrite, Require: []policy.Guarantee{policy.FSWrite}}
}
