package inside

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"bulkhead/internal/sandboxinit/wire"
)

var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// listen passes every connection to these ports on the sandbox's loopback to the server.
func (s *standalone) listen(ports wire.Ports) error {
	for _, port := range ports.Numbers {
		for _, address := range loopbacks {
			listener, err := s.listenOnLoopback(netip.AddrPortFrom(address, uint16(port)))
			if err == nil {
				go s.accept(listener, port, ports.HandOver)
			} else if address.Is4() { // IPv6 may be switched off
				return err
			}
		}
	}
	return nil
}

// halfCloser is a TCP or a Unix connection.
type halfCloser interface {
	io.ReadWriteCloser
	CloseWrite() error
}

func (s *standalone) accept(listener net.Listener, port int, handOver bool) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, until a connection ends
			continue
		}
		if handOver && wire.HandOver(os.Stdin, conn.(syscall.Conn), port) == nil {
			_ = conn.Close() // the server's copy keeps it open
			_ = s.server.conn.Send(wire.HandedOver, 0, nil)
			continue
		}
		id := s.accepted.Add(1) | wire.InitIDs
		stream := s.server.conn.Open(id)
		_ = s.server.conn.Send(wire.Accepted, id, strconv.AppendInt(nil, int64(port), 10)) // a lost server fails the stream too
		go join(conn.(halfCloser), stream)
	}
}

// dial joins stream id to a port on the sandbox's loopback. Dev servers listen on either address.
func (s *standalone) dial(ctx context.Context, id uint32, port int) (err error) {
	for _, address := range loopbacks {
		conn, failed := s.dialOnLoopback(ctx, netip.AddrPortFrom(address, uint16(port)))
		if failed == nil {
			go join(conn, s.server.conn.Open(id))
			return nil
		}
		err = errors.Join(err, failed)
	}
	return err
}

// join copies both ways, passing on each half-close, and closes both at the end or at the first error.
func join(conn halfCloser, stream *wire.Stream) {
	closeBoth := func() { _, _ = conn.Close(), stream.Close() }
	defer closeBoth()
	carry := func(from io.Reader, to halfCloser) {
		buffer := chunks.Get().(*[wire.Chunk]byte)
		defer chunks.Put(buffer)
		if _, err := io.CopyBuffer(struct{ io.Writer }{to}, from, buffer[:]); err != nil || to.CloseWrite() != nil {
			closeBoth()
		}
	}
	var outward sync.WaitGroup
	outward.Go(func() { carry(struct{ io.Reader }{conn}, stream) }) // bare, to keep io.Copy to our buffer
	carry(stream, conn)
	outward.Wait()
}
