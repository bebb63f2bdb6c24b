package inside

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"bulkhead/internal/mounts"
)

// What the init does by itself in a sandbox with namespaces, and asks of the broker in one without.

func (s *standalone) cover(covers mounts.Plan) error {
	if s.broker != nil {
		return s.broker.Cover(covers)
	}
	return s.spawner.administer(covers)
}

func (s *standalone) listenOnLoopback(address netip.AddrPort) (*net.TCPListener, error) {
	if s.broker != nil {
		return s.broker.Listen(address)
	}
	return net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
}

func (s *standalone) dialOnLoopback(ctx context.Context, address netip.AddrPort) (*net.TCPConn, error) {
	if s.broker != nil {
		return s.broker.Dial(address)
	}
	return new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, address)
}

// openSharedTerminal opens a terminal that commands can reopen by name, as `> /dev/stderr` does.
func (s *standalone) openSharedTerminal() (terminal, error) {
	t, err := newNonblockingTerminal()
	if err != nil {
		return terminal{}, err
	}
	if err := s.broker.ShareTerminal(t.slave); err != nil {
		return terminal{}, errors.Join(err, t.master.Close(), t.slave.Close())
	}
	return t, nil
}

// realPath returns where the init finds what commands know by this path. The broker cannot read the init's memory, so
// it does not lead the init's own calls into the private /tmp.
func (s *standalone) realPath(path string) string {
	if s.broker == nil {
		return path
	}
	return s.config.Broker.RealPath(s.config.Plan, path)
}
