package sandboxinit

import (
	"context"
	"errors"
	"strconv"

	"bulkhead/internal/sandboxinit/wire"
)

// maxTunnels is far above what the proxy serves at once. Only a sandbox that has taken over its init gets near it.
const maxTunnels = 8192

// Listen has the init listen on ports of the sandbox's loopback. accept owns each connection, on a goroutine of its own.
func (c *Client) Listen(ports []int, accept func(port int, conn *wire.Stream)) error {
	c.mu.Lock()
	for _, port := range ports {
		c.accept[port] = func(conn *wire.Stream) { accept(port, conn) }
	}
	c.mu.Unlock()
	return c.ask(wire.Listen, ports, nil)
}

// ListenUnix is Listen for a Unix socket in the sandbox, whose path it returns.
func (c *Client) ListenUnix(name string, accept func(*wire.Stream)) (path string, err error) {
	c.mu.Lock()
	tag := -1 - len(c.accept)
	c.accept[tag] = accept
	c.mu.Unlock()
	err = c.ask(wire.ListenUnix, wire.UnixSocket{Name: name, Tag: tag}, &path)
	return path, err
}

func (c *Client) accepted(f wire.Frame) error {
	port, err := strconv.Atoi(string(f.Body))
	c.mu.Lock()
	accept := c.accept[port]
	c.mu.Unlock()
	if err != nil || accept == nil || f.ID < wire.InitIDs || c.tunnels.Add(1) > maxTunnels {
		return errors.New("unexpected connection")
	}
	stream := c.conn.Open(f.ID)
	go func() {
		defer c.tunnels.Add(-1)
		accept(stream)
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
