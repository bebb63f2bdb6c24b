package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"bulkhead/internal/egress/hosts"
)

// Forward joins conn to a port on the host's loopback, if that is one of Config.HostPorts, until either or ctx ends.
// It closes conn.
func (p *Proxy) Forward(ctx context.Context, conn Conn, hostPort int) {
	client := newPeer(ctx, conn)
	defer client.Close()
	to := destination{"localhost", hostPort}
	if p.admit(to.host, to.port) != nil {
		return
	}
	defer p.release()

	flag := fmt.Sprint("--host-port ", hostPort)
	decision := hosts.Decision{Allowed: true, Rule: flag}
	switch {
	case p.config.OwnPort(hostPort):
		decision = ownPortDecision()
	case !p.allowed.hasHostPort(hostPort) || !validPort(hostPort):
		decision = hosts.Decision{Rule: "not a granted host port", Fix: flag}
	}
	if !decision.Allowed {
		_ = p.record(to, decision) // a raw stream has no way to tell the client
		return
	}
	// The connection does not say by which name the client meant the host's loopback. A credential's name settles it.
	for _, name := range []string{"::1", "127.0.0.1", "localhost"} {
		if p.config.Credentials.Covers(name, hostPort) {
			to.host = name
		}
	}
	r := route{to: to, addrs: fixedAddresses(to.host), rule: decision.Rule, forwarded: true}
	far, err := p.connect(ctx, r, true)
	if err != nil {
		return // The client sees its connection close, which is all that a raw stream can say.
	}
	defer far.Close()
	p.relay(ctx, client, far, r)
}

// IsTaken reports whether Publish failed because another program has the port.
func IsTaken(err error) bool { return errors.Is(err, syscall.EADDRINUSE) }

func validPort(port int) bool { return 0 < port && port < 1<<16 }

// acceptPause is the wait after a failed accept, which most likely means that descriptors have run out.
const acceptPause = 100 * time.Millisecond

// Publish listens on the host's 127.0.0.1:port and joins each connection to the one that dial opens in the sandbox.
// dial must return when its context ends. Closing the result ends every connection and waits for them.
func Publish(port int, dial func(context.Context) (Conn, error)) (io.Closer, error) {
	if !validPort(port) {
		return nil, fmt.Errorf("publish port %d: a port is a number from 1 to 65535", port)
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return nil, fmt.Errorf("publish port %d: %w; choose a free port above 1023", port, err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	pub := &published{listener: listener, cancel: cancel}
	pub.running.Go(func() { pub.accept(ctx, dial) })
	return pub, nil
}

type published struct {
	listener *net.TCPListener
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

func (p *published) Close() error {
	err := p.listener.Close()
	p.cancel()
	p.running.Wait()
	return err
}

func (p *published) accept(ctx context.Context, dial func(context.Context) (Conn, error)) {
	// With every slot taken, further connections wait in the kernel's queue.
	slots := make(chan struct{}, maxConnections)
	for {
		slots <- struct{}{}
		conn, err := p.listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			<-slots
			time.Sleep(acceptPause)
			continue
		}
		p.running.Go(func() {
			carryIn(ctx, conn, dial)
			<-slots
		})
	}
}

func carryIn(ctx context.Context, conn Conn, dial func(context.Context) (Conn, error)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outside := newPeer(ctx, conn)
	defer outside.Close()
	// A timer rather than a deadline, so that the context stays good for the life of what dial returns.
	slow := time.AfterFunc(connectTimeout, cancel)
	stream, err := dial(ctx)
	slow.Stop()
	if err != nil {
		return
	}
	inside := newPeer(ctx, stream)
	defer inside.Close()
	join(outside, inside)
}
