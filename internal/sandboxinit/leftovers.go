package sandboxinit

import (
	"context"
	"slices"
	"time"

	"bulkhead/internal/sandboxinit/wire"
)

// keptNames is how many of a sandbox's latest processes can be found by name.
const keptNames = 1 << 14

// namedProcess outlasts the Process, at a cost of a few bytes.
type namedProcess struct {
	id   uint32
	name string
}

// SetName gives the process a name, by which the children that it leaves behind can be found.
func (p *Process) SetName(name string) {
	c := p.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.names = append(c.names[max(0, len(c.names)+1-keptNames):], namedProcess{p.id, name})
}

// Survivors returns the names of the processes that run, or that have left children which do.
func (c *Client) Survivors(ctx context.Context) (names []string, err error) {
	var ids []uint32
	if err := c.call(ctx, wire.Survivors, struct{}{}, &ids); err != nil {
		return nil, err
	}
	slices.Sort(ids)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.names {
		if _, found := slices.BinarySearch(ids, p.id); found {
			names = append(names, p.name)
		}
	}
	return names, nil
}

// StopNamed is Process.Stop for the process of that name. It reports whether this sandbox had one.
func (c *Client) StopNamed(name string, grace time.Duration) bool {
	c.mu.Lock()
	names := c.names
	c.mu.Unlock()
	i := slices.IndexFunc(names, func(p namedProcess) bool { return p.name == name })
	if i >= 0 {
		(&Process{client: c, id: names[i].id}).Stop(grace)
	}
	return i >= 0
}
