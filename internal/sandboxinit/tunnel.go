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
	c.accept = accept
	c.mu.Unlock()
	return c.ask(wire.Listen, ports, nil)
}

func (c *Client) accepted(f wire.Frame) error {
	c.mu.Lock()
	accept := c.accept
	c.mu.Unlock()
	port, err := strconv.Atoi(string(f.Body))
	if err != nil || accept == nil || f.ID < wire.InitIDs || c.tunnels.Add(1) > maxTunnels {
		return errors.New("unexpected connection")
	}
	stream := c.conn.Open(f.ID)
	go func() {
		defer c.tunnels.Add(-1)
		accept(port, stream)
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
