// Package agent is this binary's part in a pod, and the link over which the server speaks to it.
//
//	server -- kubectl exec --> relay -- socket --> init, as process 1
//
// The link carries the init's protocol untouched, and beside it the workspace's changes and a heartbeat.
package agent

import (
	"io"
	"net/netip"
	"time"

	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// Arg makes the binary play the role that follows it.
const Arg = "__pod"

// The roles.
const (
	Unpack     = "unpack"     // in the loader: extract the files from stdin
	Keep       = "keep"       // the sandbox container's command
	Relay      = "relay"      // the far end of the link
	Afterwards = "afterwards" // on the host: once stdin ends, become the program that follows
)

// What the loader fills, and both containers mount.
const (
	Dir       = "/.bulkhead"
	Binary    = Dir + "/bulkhead"
	ReadyFile = Dir + "/ready"
)

// Loaded is what Unpack prints when it has succeeded.
const Loaded = "loaded\n"

const (
	// Unclaimed is how long the keeper waits for a server.
	Unclaimed = 5 * time.Minute
	// Silence is how long either end of a link goes without hearing from the other.
	Silence = time.Minute
)

// The link's frames, apart from its streams'.
const (
	KindHello   wire.Kind = iota + 128 // Hello from the server, and Facts in answer
	KindCollect                        // asks for changes on the stream of its id; the body is Kept if the last were
	KindTrouble                        // why a stream of changes is about to be cut short
	kindBeat
)

// Kept is the body of a KindCollect.
const Kept = "kept"

// InitStream carries the init's protocol.
const InitStream = 1

// Hello tells the relay what to do before the init starts.
type Hello struct {
	Workspace string // the tree whose changes to track, if any
	OpenNet   bool
	// Probes are listening, and beyond the policy. Unless there are some and none answers, IP sockets are refused.
	Probes []netip.AddrPort
}

// Facts are what the relay found, before any of the user's code ran.
type Facts struct {
	Env     map[string]string // the image's
	Limits  policy.Resources  // of the container's cgroup
	Reached string            // a probe that answered
	Offline bool              // the kernel refuses the init IP sockets
}

// Link is either end. A connection can break with no word from the network, so both ends beat and listen.
type Link struct {
	*wire.Conn
	watchdog *time.Timer
	beat     *time.Ticker
	ended    chan struct{}
}

// NewLink starts a link, and calls silent if the other end is not heard for Silence. Call Next until it fails.
func NewLink(r io.Reader, w io.Writer, silent func()) *Link {
	l := &Link{watchdog: time.AfterFunc(Silence, silent), beat: time.NewTicker(Silence / 6), ended: make(chan struct{})}
	l.Conn = wire.NewConn(heard{r, func() { l.watchdog.Reset(Silence) }}, w)
	go func() {
		for {
			select {
			case <-l.beat.C:
				_ = l.Send(kindBeat, 0, nil) // Next meets the same broken connection
			case <-l.ended:
				return
			}
		}
	}()
	return l
}

// Next returns the next frame that is not a heartbeat. After an error the link has ended.
func (l *Link) Next() (wire.Frame, error) {
	for {
		f, err := l.Receive()
		if err != nil {
			l.watchdog.Stop()
			l.beat.Stop()
			close(l.ended)
		}
		if err != nil || f.Kind != kindBeat {
			return f, err
		}
	}
}

type heard struct {
	io.Reader
	note func()
}

func (h heard) Read(p []byte) (int, error) {
	defer h.note()
	return h.Reader.Read(p)
}
