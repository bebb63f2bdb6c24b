package channel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"bulkhead/internal/config"
)

const (
	// maxConnections are served at once. The rest wait in the kernel's queue.
	maxConnections = 128
	// patience is how long a sender may take to write its request, or to read the reply.
	patience = 10 * time.Second
)

// Server is one process's end of the channel.
type Server struct {
	address  Address
	listener *net.UnixListener
	handlers map[string]Handler
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// Listen answers requests with these handlers until Close is called.
func Listen(dirs config.Dirs, handlers ...Handler) (*Server, error) {
	address, err := newAddress(dirs)
	if err != nil {
		return nil, err
	}
	listener, err := address.listen()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &Server{address: address, listener: listener, handlers: map[string]Handler{}, cancel: cancel}
	for _, handler := range handlers {
		s.handlers[handler.name] = handler
	}
	s.running.Go(func() { s.accept(ctx) })
	s.running.Go(func() { sweep(ctx, dirs) })
	return s, nil
}

// Close removes the socket, and returns once every handler has.
func (s *Server) Close() {
	_ = os.Remove(string(s.address)) // if that fails, a later server sweeps it away
	_ = s.listener.Close()
	s.cancel()
	s.running.Wait()
}

func (s *Server) accept(ctx context.Context) {
	slots := make(chan struct{}, maxConnections)
	for {
		slots <- struct{}{}
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of descriptors, until a connection ends
			<-slots
			time.Sleep(100 * time.Millisecond)
			continue
		}
		s.running.Go(func() {
			s.serve(ctx, conn)
			<-slots
		})
	}
}

func (s *Server) serve(ctx context.Context, conn *net.UnixConn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	var result answer
	reply, err := s.dispatch(ctx, conn, cancel)
	if err == nil {
		result.Reply, err = json.Marshal(reply)
	}
	if err != nil {
		result.Error = err.Error()
	}
	_ = conn.SetWriteDeadline(time.Now().Add(patience))
	_ = json.NewEncoder(conn).Encode(result) // a sender that has gone needs no reply
}

// dispatch calls senderLeft if the connection ends while the handler is at work.
func (s *Server) dispatch(ctx context.Context, conn *net.UnixConn, senderLeft func()) (any, error) {
	if err := checkPeer(conn); err != nil {
		return nil, err
	}
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	request, err := readRequest(conn)
	if err != nil {
		return nil, err
	}
	handler, known := s.handlers[request.Name]
	if !known {
		return nil, fmt.Errorf("the server does not know the request %.40q; %s", request.Name, sameRelease)
	}
	_ = conn.SetReadDeadline(time.Time{})
	s.running.Go(func() {
		_, _ = io.Copy(io.Discard, conn)
		senderLeft()
	})
	return handler.handle(ctx, request.Arguments)
}
