package broker

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
)

// linkFD is where the init finds its socket to the broker. Descriptor 3 is a command's standard input.
const linkFD = 4

// setup is all that the broker is told about its sandbox.
type setup struct {
	Config
	Plan     mounts.Plan
	Landlock int // the ABI that commands are confined with
	OpenNet  bool
}

// kernelGuardsSockets reports whether Landlock sees every way in which a socket can name a destination that is denied.
func (s setup) kernelGuardsSockets() bool {
	return s.Landlock >= abiUDP || (s.OpenNet && s.Landlock >= abiUnixPaths)
}

// request is what the init asks of the broker. One field is set.
type request struct {
	Attach   *setup         `json:",omitempty"` // with the listener
	Cover    mounts.Plan    `json:",omitempty"`
	Listen   netip.AddrPort `json:",omitzero"`
	Dial     netip.AddrPort `json:",omitzero"`
	Terminal bool           `json:",omitempty"` // with its slave
	Socket   bool           `json:",omitempty"` // with the file of a Unix socket
}

type response struct{ Error string }

const noDescriptor = -1

// Link is the init's connection to its broker. The broker cannot read the init's memory, so the init asks in so many
// words for what a command would get by a system call.
type Link struct {
	mu sync.Mutex
}

// Attach puts the calling thread, and all that it forks, under the broker. The thread must be locked, and confined by
// Landlock at this ABI to config.Native(plan), with no right to bind or connect unless the network is open.
func (l *Link) Attach(config Config, plan mounts.Plan, landlockABI int, openNet bool) error {
	s := setup{Config: config, Plan: plan, Landlock: landlockABI, OpenNet: openNet}
	listener, err := loadFilter(program(traps(s), abis()))
	switch {
	case errors.Is(err, unix.EBUSY):
		return errors.New("another program already answers this process's system calls")
	case errors.Is(err, unix.EINVAL):
		return errors.New("it needs Linux 5.19 or later")
	case err != nil:
		return fmt.Errorf("load its seccomp filter: %w", err)
	}
	defer unix.Close(listener)
	// This thread's own sendmsg would now wait for the broker.
	done := make(chan error)
	go func() {
		_, err := l.ask(request{Attach: &s}, listener)
		done <- err
	}()
	return <-done
}

// Cover protects further paths.
func (l *Link) Cover(covers mounts.Plan) error {
	_, err := l.ask(request{Cover: covers}, noDescriptor)
	return err
}

// ShareTerminal lets commands open a terminal of the init's by its name.
func (l *Link) ShareTerminal(slave *os.File) error {
	fd, err := unix.Open(slave.Name(), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = l.ask(request{Terminal: true}, fd)
	return err
}

// ShareSocket lets commands connect to a Unix socket on which the init listens.
func (l *Link) ShareSocket(path string) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = l.ask(request{Socket: true}, fd)
	return err
}

// Listen listens on the sandbox's loopback.
func (l *Link) Listen(address netip.AddrPort) (*net.TCPListener, error) {
	file, err := l.ask(request{Listen: address}, noDescriptor)
	if err != nil {
		return nil, fmt.Errorf("listen on %v: %w", address, err)
	}
	defer file.Close()
	listener, err := net.FileListener(file)
	tcp, _ := listener.(*net.TCPListener)
	return tcp, err
}

// Dial connects to the sandbox's loopback.
func (l *Link) Dial(address netip.AddrPort) (*net.TCPConn, error) {
	file, err := l.ask(request{Dial: address}, noDescriptor)
	if err != nil {
		return nil, fmt.Errorf("connect to %v: %w", address, err)
	}
	defer file.Close()
	conn, err := net.FileConn(file)
	tcp, _ := conn.(*net.TCPConn)
	return tcp, err
}

func (l *Link) ask(r request, fd int) (*os.File, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := sendOver(linkFD, r, fd); err != nil {
		return nil, err
	}
	var answer response
	received, err := receiveOver(linkFD, &answer)
	if err == nil && answer.Error != "" {
		err = errors.New(answer.Error)
	}
	if received == noDescriptor {
		return nil, err
	}
	return os.NewFile(uintptr(received), "socket"), err
}

// sendOver sends a length, which carries fd if there is one, and then value as JSON.
func sendOver(link int, value any, fd int) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var rights []byte
	if fd != noDescriptor {
		rights = unix.UnixRights(fd)
	}
	for rest := append(binary.NativeEndian.AppendUint32(nil, uint32(len(body))), body...); len(rest) > 0; rights = nil {
		n, err := unix.SendmsgN(link, rest, rights, nil, unix.MSG_NOSIGNAL)
		if err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

func receiveOver(link int, value any) (fd int, err error) {
	length, control := make([]byte, 4), make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := unix.Recvmsg(link, length, control, unix.MSG_CMSG_CLOEXEC)
	if err != nil || n < len(length) {
		return noDescriptor, errors.Join(io.ErrUnexpectedEOF, err)
	}
	fd = noDescriptor
	if controlSize > 0 {
		fd = int(binary.NativeEndian.Uint32(control[unix.CmsgLen(0):]))
	}
	body := make([]byte, binary.NativeEndian.Uint32(length))
	for rest := body; len(rest) > 0; rest = rest[n:] {
		if n, err = unix.Read(link, rest); n <= 0 {
			return fd, errors.Join(io.ErrUnexpectedEOF, err)
		}
	}
	return fd, json.Unmarshal(body, value)
}

// serveInit answers the init's requests until it ends.
func (b *broker) serveInit(link int) {
	for {
		var r request
		fd, err := receiveOver(link, &r)
		if err != nil {
			return
		}
		var answer response
		given, err := b.grant(r, fd)
		if err != nil {
			answer.Error = err.Error()
		}
		err = sendOver(link, answer, given)
		if given != noDescriptor {
			_ = unix.Close(given)
		}
		if err != nil {
			return
		}
	}
}

func (b *broker) grant(r request, fd int) (given int, err error) {
	switch {
	case r.Attach != nil:
		b.attach(*r.Attach, listener(fd))
	case r.Terminal:
		err = b.terminals.adopt(fd)
	case r.Socket:
		err = b.network.adoptForInit(fd)
	case r.Listen.IsValid():
		return b.network.socketForInit(r.Listen, b.network.listenForInit)
	case r.Dial.IsValid():
		return b.network.socketForInit(r.Dial, b.network.dialForInit)
	default:
		err = b.view.cover(r.Cover)
	}
	return noDescriptor, err
}

func (n *network) socketForInit(address netip.AddrPort, use func(*socket, netip.AddrPort) error) (int, error) {
	family := unix.AF_INET6
	if address.Addr().Is4() {
		family = unix.AF_INET
	}
	s, err := n.newSocket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return noDescriptor, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	given, err := unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = use(s, address)
	}
	if !s.listening {
		n.forget(s)
	}
	if err != nil {
		_ = unix.Close(given)
		return noDescriptor, err
	}
	return given, nil
}

func (n *network) adoptForInit(file int) error {
	st, err := place{dir: file}.stat()
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	id := mounts.IDOf(&st)
	n.files[id] = &socket{fd: released, family: unix.AF_UNIX, kind: unix.SOCK_STREAM, file: file, fileID: id}
	return nil
}

func (n *network) listenForInit(s *socket, address netip.AddrPort) error {
	if err := n.bindIP(s, address); err != nil {
		return err
	}
	n.sockets[s.inode] = s
	return n.listen(s, unix.SOMAXCONN)
}

func (n *network) dialForInit(s *socket, address netip.AddrPort) error {
	if err := n.connectIP(s, address); !errors.Is(err, unix.EINPROGRESS) {
		return err
	}
	return nil
}
