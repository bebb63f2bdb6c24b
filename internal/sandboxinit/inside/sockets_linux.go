package inside

import (
	"crypto/rand"
	"net"
	"path/filepath"

	"bulkhead/internal/sandboxinit/wire"
)

// listenUnix makes a Unix socket whose connections are tunnelled to the server, as those of a port are.
func (s *standalone) listenUnix(request wire.UnixSocket) (path string, err error) {
	path = filepath.Join(s.server.stateDir, "."+request.Name+"-"+rand.Text()[:8])
	var listener *net.UnixListener
	listen := func() { listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path}) }
	if s.broker == nil {
		s.spawner.do(listen) // Landlock lets commands connect only to sockets that were made within its domain
	} else if listen(); err == nil {
		err = s.broker.ShareSocket(path)
	}
	if err != nil {
		return "", err
	}
	go s.accept(listener, request.Tag, false)
	return path, nil
}
