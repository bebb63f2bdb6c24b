package sandbox

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/egress"
)

// retryEvery is how often a port that is taken is tried again.
const retryEvery = time.Second

// publishedPorts are the ports of a sandbox that are to be on the host's loopback. One that is taken, most often by
// another server of the same project, is published as soon as it is free.
type publishedPorts struct {
	dial func(ctx context.Context, port int) (egress.Conn, error)

	mu     sync.Mutex
	byPort map[int]*publishedPort
	timer  *time.Timer
	closed bool
}

type publishedPort struct {
	listener io.Closer // nil while err is set
	err      error
	told     bool // a job has heard of err
}

// set publishes these ports, and no others.
func (p *publishedPorts) set(ports []int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	wanted := map[int]*publishedPort{}
	for _, port := range ports {
		wanted[port] = &publishedPort{}
	}
	for port, published := range p.byPort {
		if wanted[port] != nil {
			wanted[port] = published
		} else if published.listener != nil {
			_ = published.listener.Close() // it is closed either way
		}
	}
	p.byPort = wanted
	p.listen()
}

// retry tries the ports that were taken again.
func (p *publishedPorts) retry() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listen()
}

// listen is called with p.mu held.
func (p *publishedPorts) listen() {
	if p.timer != nil {
		p.timer.Stop()
	}
	anyTaken := false
	for port, published := range p.byPort {
		if published.listener == nil {
			published.listener, published.err = egress.Publish(port, func(ctx context.Context) (egress.Conn, error) { return p.dial(ctx, port) })
		}
		anyTaken = anyTaken || published.err != nil
	}
	if anyTaken {
		p.timer = time.AfterFunc(retryEvery, p.retry)
	}
}

// failures returns why each port that is not published is not.
func (p *publishedPorts) failures() map[int]error {
	p.mu.Lock()
	defer p.mu.Unlock()
	failed := map[int]error{}
	for port, published := range p.byPort {
		if published.err != nil {
			failed[port] = published.err
		}
	}
	return failed
}

// news tries again, and then describes each failure that no job has heard of.
func (p *publishedPorts) news() (notices []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listen()
	for _, port := range slices.Sorted(maps.Keys(p.byPort)) {
		if published := p.byPort[port]; published.err != nil && !published.told {
			published.told = true
			notices = append(notices, describeUnpublished(port, published.err))
		}
	}
	return notices
}

func describeUnpublished(port int, err error) string {
	if egress.IsTaken(err) {
		return fmt.Sprintf("port %d is taken on the host, so localhost:%[1]d there does not lead to this sandbox; it will once the port is free", port)
	}
	return err.Error()
}

func (p *publishedPorts) close() {
	p.set(nil)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
}

// Unpublished says, for each port that the pool's warm sandbox could not publish, why that is.
func (p *Pool) Unpublished() map[int]string {
	reasons := map[int]string{}
	if warm, _ := p.current(); warm != nil {
		for port, err := range warm.ports.failures() {
			reasons[port] = describeUnpublished(port, err)
		}
	}
	return reasons
}
