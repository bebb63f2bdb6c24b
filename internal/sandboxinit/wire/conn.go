// Package wire is the protocol between the server and the init inside a sandbox. Both ends are the same binary.
//
// A frame is a kind (1 byte), an id and a length (4 bytes each, big-endian), and a body.
//
//	server                                init
//	Configure(Config)             ->
//	                              <-      Reply(Evidence)         none of the user's code has run yet
//	Launch(Start)                 ->
//	                              <-      Reply(Started)
//	Script, Data, Signal, Resize  ->
//	                              <-      Stdout, Stderr ...
//	                              <-      Exited(Exit)            after all that the process itself wrote
//	                              <-      Stdout, Stderr ...      from children that it left behind
//	                              <-      Drained
//	Shutdown, or end of stream    ->      kills everything
//	                              <-      Reply
package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"sync"
)

// Kind is a frame's type.
type Kind byte

// Calls, which get a Reply or a Failed with the same id.
const (
	Configure  Kind = iota + 1 // Config -> Evidence
	Launch                     // Start -> Started; the call's id names the process from then on
	Stop                       // StopTree -> nothing, once the tree is gone
	Survivors                  // nothing -> the ids of the processes whose trees are not empty
	Foreground                 // Target -> Program
	AwaitInput                 // Target -> nothing, once the process blocks on its input; Cancel ends it early
	Cover                      // mounts.Plan -> nothing
	Listen                     // Ports -> nothing; each connection to one of them brings an Accepted or a HandedOver
	ListenUnix                 // UnixSocket -> its path; each connection brings an Accepted with its tag
	Dial                       // a port on the sandbox's loopback -> nothing; the call's id names the stream
	Observe                    // nothing -> Activity
	Pause                      // nothing -> nothing, once every command is stopped
	Resume                     // nothing -> whether they all stayed stopped
	Bequeath                   // Will -> nothing
	Shutdown
	Reply
	Failed // Failure
)

// Notices, which get no answer. Their id names a process, a stream or, for Cancel, a call.
const (
	Cancel Kind = iota + 32
	Script      // bytes for the process's descriptor 3, which is then closed
	Signal      // a number, for the foreground process group
	Resize      // Size
	Mute        // the kind of output, Stdout or Stderr, that nobody is reading any more
	Stdout
	Stderr
	Exited // Exit
	Drained
	Accepted // the port; the id names a new stream, from InitIDs up
	Data     // the four kinds of a Stream
	Ack
	EOF
	Reset
	Hold       // the kind of output that the server can take no more of for now
	Flow       // the kind of output that it can take again
	HandedOver // nothing; a connection waits to be taken, as handover_linux.go describes
)

const (
	headerLen = 9
	// MaxBody fits the largest argument list that the kernel takes by default.
	MaxBody = 4 << 20
	// InitIDs is where the ids that the init chooses begin.
	InitIDs = 1 << 31
	// Chunk is the most output or stream data in one frame.
	Chunk = 64 << 10
)

// Frame is one message. Body is valid until the next Receive.
type Frame struct {
	Kind Kind
	ID   uint32
	Body []byte
}

// Conn frames a byte stream. One goroutine receives; any may send.
type Conn struct {
	r  *bufio.Reader
	in []byte

	sending sync.Mutex
	w       io.Writer
	out     []byte

	mu      sync.Mutex
	streams map[uint32]*Stream
	closed  bool
}

// NewConn returns a Conn that reads r and writes w.
func NewConn(r io.Reader, w io.Writer) *Conn {
	return &Conn{r: bufio.NewReader(r), w: w, streams: map[uint32]*Stream{}}
}

// Send writes one frame.
func (c *Conn) Send(kind Kind, id uint32, body []byte) error {
	if len(body) > MaxBody {
		return fmt.Errorf("message of %d bytes is over the limit of %d", len(body), MaxBody)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	c.out = append(c.out[:0], byte(kind))
	c.out = binary.BigEndian.AppendUint32(c.out, id)
	c.out = binary.BigEndian.AppendUint32(c.out, uint32(len(body)))
	c.out = append(c.out, body...)
	_, err := c.w.Write(c.out)
	return err
}

// SendJSON writes one frame whose body is v.
func (c *Conn) SendJSON(kind Kind, id uint32, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return c.Send(kind, id, body)
}

// Receive returns the next frame that does not belong to a Stream. After an error every Stream is closed.
func (c *Conn) Receive() (Frame, error) {
	for {
		f, err := c.next()
		if err == nil && (f.Kind < Data || f.Kind > Reset) {
			return f, nil
		}
		if err == nil {
			err = c.deliver(f)
		}
		if err != nil {
			c.CloseStreams()
			return Frame{}, err
		}
	}
}

func (c *Conn) next() (Frame, error) {
	var header [headerLen]byte
	if _, err := io.ReadFull(c.r, header[:]); err != nil {
		return Frame{}, err
	}
	size := binary.BigEndian.Uint32(header[5:])
	if size > MaxBody {
		return Frame{}, fmt.Errorf("frame of %d bytes is over the limit of %d", size, MaxBody)
	}
	if int(size) > cap(c.in) {
		c.in = make([]byte, size)
	}
	f := Frame{Kind: Kind(header[0]), ID: binary.BigEndian.Uint32(header[1:]), Body: c.in[:size]}
	_, err := io.ReadFull(c.r, f.Body)
	return f, err
}
