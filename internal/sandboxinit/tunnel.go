package sandboxinit

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"

	"bulkhead/internal/sandboxinit/wire"
)

// maxTunnels is far above what the proxy serves at once. Only a sandbox that has taken over its init gets near it.
const maxTunnels = 8192

// Conn is a connection that a command made. It is a socket where the init can hand that over, and otherwise a stream.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// socketTaker is a sandbox whose init may be able to hand sockets over.
type socketTaker interface {
	TakesSockets() bool
	TakeSocket() (conn *net.TCPConn, port int, err error)
}

// Listen has the init listen on ports of the sandbox's loopback. accept owns each connection, on a goroutine of its own.
func (c *Client) Listen(ports []int, accept func(port int, conn Conn)) error {
	c.mu.Lock()
	for _, port := range ports {
		c.accept[port] = func(conn Conn) { accept(port, conn) }
	}
	c.mu.Unlock()
	taker, ok := c.sandbox.(socketTaker)
	return c.ask(wire.Listen, wire.Ports{Numbers: ports, HandOver: ok && taker.TakesSockets()}, nil)
}

// ListenUnix is Listen for a Unix socket in the sandbox, whose path it returns.
func (c *Client) ListenUnix(name string, accept func(*wire.Stream)) (path string, err error) {
	c.mu.Lock()
	tag := -1 - len(c.accept)
	c.accept[tag] = func(conn Conn) { accept(conn.(*wire.Stream)) } // only a port's connection is handed over
	c.mu.Unlock()
	err = c.ask(wire.ListenUnix, wire.UnixSocket{Name: name, Tag: tag}, &path)
	return path, err
}

var errUnexpectedConnection = errors.New("unexpected connection")

func (c *Client) accepted(f wire.Frame) error {
	port, err := strconv.Atoi(string(f.Body))
	if err != nil || f.ID < wire.InitIDs {
		return errUnexpectedConnection
	}
	return c.serve(port, c.conn.Open(f.ID))
}

func (c *Client) handedOver() error {
	taker, ok := c.sandbox.(socketTaker)
	if !ok || !taker.TakesSockets() {
		return errUnexpectedConnection
	}
	conn, port, err := taker.TakeSocket()
	if errors.Is(err, wire.ErrNoRoom) {
		return nil // the command sees its connection closed
	}
	if err != nil {
		return err
	}
	if err = c.serve(port, conn); err != nil {
		_ = conn.Close()
	}
	return err
}

// serve gives a connection to whoever listens on its port.
func (c *Client) serve(port int, conn Conn) error {
	c.mu.Lock()
	accept := c.accept[port]
	c.mu.Unlock()
	if accept == nil || c.tunnels.Add(1) > maxTunnels {
		return errUnexpectedConnection
	}
	go func() {
		defer c.tunnels.Add(-1)
		accept(conn)
	}()
	return nil
}

// Dial connects to a port on the sandbox's loopback.
func (c *Client) Dial(ctx context.Context, port int) (*wire.Stream, error) {
	id := c.newID()
	stream := c.conn.Open(id)
	if err := c.callAs(ctx, id, wire.Dial, port, nil); err != nil {
		_ = stream.Close()
		return nil, err
	}
	return stream, nil
}
