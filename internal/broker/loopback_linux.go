package broker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// The private loopback is made of sockets on the host's. A port that a command asks for is given some free port of the
// host's, and a connection is made only to a port on which one of the sandbox's own sockets is waiting.

// portName is a port as commands know it.
type portName struct {
	kind   int // SOCK_STREAM or SOCK_DGRAM
	number uint16
}

// port is a port of the sandbox's. Its users share the real one, so the kernel decides which of them may.
type port struct {
	name  portName
	real  uint16
	users []*socket
}

// loopbackIndex is the interface lo, in every network namespace.
const loopbackIndex = 1

// keepToLoopback ties a new socket to lo, which takes a capability to undo. A wildcard address then means only loopback.
func (s *socket) keepToLoopback() error {
	err := unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, loopbackIndex)
	if err != nil || s.kind != unix.SOCK_DGRAM {
		return err
	}
	if s.family == unix.AF_INET6 {
		err = unix.SetsockoptInt(s.fd, unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS, ownTTL)
	}
	return errors.Join(err,
		unix.SetsockoptInt(s.fd, unix.IPPROTO_IP, unix.IP_TTL, ownTTL),
		s.ignoreHost(),
		unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_LOCK_FILTER, 1))
}

// ownTTL marks the sandbox's datagrams. The host's own have its default.
const ownTTL = 211

var hostTTLs = sync.OnceValue(func() (ttls [2]uint32) {
	for i, path := range []string{"/proc/sys/net/ipv4/ip_default_ttl", "/proc/sys/net/ipv6/conf/lo/hop_limit"} {
		ttl, err := strconv.Atoi(string(bytes.TrimSpace(readProc(path))))
		if ttls[i] = uint32(ttl); err != nil || ttl == ownTTL {
			ttls[i] = 64
		}
	}
	return ttls
})

// ignoreHost drops the datagrams that the host's programs send to the real port, unless they set a TTL to get in. TCP
// has no such defence, since new kernels take no filter on its sockets.
func (s *socket) ignoreHost() error {
	const (
		loadByte, and, equal, give = unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, unix.BPF_ALU | unix.BPF_AND, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_RET
		ipHeader                   = 1<<32 - 0x100000 // SKF_NET_OFF
		ttlAt, hopLimitAt          = 8, 7
	)
	program := []unix.SockFilter{
		{Code: loadByte, K: ipHeader},
		{Code: and, K: 0xf0},
		{Code: equal, K: 0x40, Jf: 2},
		{Code: loadByte, K: ipHeader + ttlAt},
		{Code: equal, K: hostTTLs()[0], Jt: 2, Jf: 3},
		{Code: loadByte, K: ipHeader + hopLimitAt},
		{Code: equal, K: hostTTLs()[1], Jf: 1},
		{Code: give, K: 0},
		{Code: give, K: ^uint32(0)},
	}
	return unix.SetsockoptSockFprog(s.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

// decodeIP reads an address that is given to a socket of this family. An IPv4 address comes back as one, even if mapped.
func decodeIP(family int, address []byte) (netip.AddrPort, error) {
	const shortestIPv6 = 24 // without a scope
	switch given := familyOf(address); {
	case len(address) < unix.SizeofSockaddrInet4 || (given == unix.AF_INET6 && len(address) < shortestIPv6):
		return netip.AddrPort{}, unix.EINVAL
	case given == unix.AF_INET || (given == unix.AF_UNSPEC && family == unix.AF_INET):
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(address[4:])), binary.BigEndian.Uint16(address[2:])), nil
	case given == unix.AF_INET6 && family == unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(address[8:])).Unmap(), binary.BigEndian.Uint16(address[2:])), nil
	}
	return netip.AddrPort{}, unix.EAFNOSUPPORT
}

// encodeIP writes an address for a socket of this family.
func encodeIP(family int, address netip.Addr, port uint16) []byte {
	encoded := binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, uint16(family)), port)
	if family == unix.AF_INET {
		return append(append(encoded, address.AsSlice()...), make([]byte, 8)...)
	}
	long := address.As16()
	return slices.Concat(encoded, make([]byte, 4), long[:], make([]byte, 4))
}

func wildcard(family int) netip.Addr {
	if family == unix.AF_INET {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

func loopbackLike(address netip.Addr) netip.Addr {
	if address.Is4() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.IPv6Loopback()
}

func localAddress(fd int) netip.AddrPort {
	switch address, _ := unix.Getsockname(fd); a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	}
	return netip.AddrPort{}
}

// freePort finds a port that no socket of the host's has. A command's socket is not asked to find one: with
// SO_REUSEADDR or SO_REUSEPORT it could be given a share in the host's.
func freePort(kind int) (uint16, error) {
	family := unix.AF_INET6
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0) // it is a new IPv6 socket
	} else {
		family = unix.AF_INET
		if fd, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0); err != nil {
			return 0, err
		}
	}
	defer unix.Close(fd)
	if err := addressCall(unix.SYS_BIND, fd, encodeIP(family, wildcard(family), 0)); err != nil {
		return 0, err
	}
	return localAddress(fd).Port(), nil
}

// livePort returns the port of this name if one of its users is still open.
func (n *network) livePort(name portName) *port {
	if p := n.ports[name]; p != nil {
		n.dropClosed(p.users...)
	}
	return n.ports[name]
}

func (n *network) bindIP(s *socket, local netip.AddrPort) error {
	address := local.Addr()
	if s.port != nil {
		return unix.EINVAL
	}
	if !address.IsLoopback() && !address.IsUnspecified() {
		return unix.EADDRNOTAVAIL
	}
	bindTo := func(p *port) error { return addressCall(unix.SYS_BIND, s.fd, encodeIP(s.family, address, p.real)) }
	p := n.livePort(portName{s.kind, local.Port()})
	var err error
	if p != nil {
		err = bindTo(p)
	} else {
		p, err = n.newPort(portName{s.kind, local.Port()}, bindTo)
	}
	if err != nil {
		return err
	}
	onlyIPv6, _ := unix.GetsockoptInt(s.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY)
	s.port, s.address, s.dualStack = p, address, onlyIPv6 == 0
	p.users = append(p.users, s)
	n.ports[p.name] = p
	n.nameAfterPort(s)
	n.redirectPeers(p.name)
	return nil
}

// newPort binds a socket to a free port of the host's. For number 0 it picks one. A UDP port takes the real
// one's, and a TCP port another, so that the host finds no server at the number that commands know.
func (n *network) newPort(name portName, bindTo func(*port) error) (p *port, err error) {
	const tries = 16 // the host may take the port first
	for range tries {
		p = &port{name: name}
		if p.real, err = freePort(name.kind); err != nil {
			return nil, err
		}
		if name.number == 0 && name.kind == unix.SOCK_DGRAM {
			p.name.number = p.real
		} else if name.number == 0 {
			if p.name.number, err = freePort(name.kind); err != nil {
				return nil, err
			}
		}
		sameNumber := name.kind == unix.SOCK_STREAM && p.name.number == p.real
		if err = unix.EADDRINUSE; !sameNumber && n.livePort(p.name) == nil {
			err = bindTo(p)
		}
		if !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	return p, err
}

func (n *network) bindAnywhere(s *socket) error {
	if s.port != nil {
		return nil
	}
	return n.bindIP(s, netip.AddrPortFrom(wildcard(s.family), 0))
}

// nameAfterPort notes the socket's address, if its port is not the real one.
func (n *network) nameAfterPort(s *socket) {
	if s.port == nil || s.port.real == s.port.name.number {
		return
	}
	s.name = encodeIP(s.family, localAddress(s.fd).Addr(), s.port.name.number)
	n.renamed.Store(true)
	if s.kind == unix.SOCK_DGRAM {
		n.renamedSenders.Store(true)
	}
}

func (n *network) leavePort(s *socket) {
	p := s.port
	if p == nil {
		return
	}
	s.port = nil
	if p.users = slices.DeleteFunc(p.users, func(user *socket) bool { return user == s }); len(p.users) == 0 {
		delete(n.ports, p.name)
	}
	n.redirectPeers(p.name)
}

func (n *network) prepareListener(s *socket) error {
	if err := n.bindAnywhere(s); err != nil || s.watch != released {
		return err
	}
	// An epoll does not keep a file open, and drops it when it closes.
	watch, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	s.watch = watch
	return unix.EpollCtl(watch, unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{})
}

func (s *socket) stillListens() bool {
	hungUp, _ := unix.EpollWait(s.watch, make([]unix.EpollEvent, 1), 0) // by shutdown, which frees the port
	return hungUp == 0 && bytes.Contains(readProc("/proc/self/fdinfo/"+strconv.Itoa(s.watch)), []byte("\ntfd:"))
}

// receives reports whether the kernel would hand the socket what is sent to this address.
func (s *socket) receives(address netip.Addr) bool {
	switch {
	case s.kind == unix.SOCK_STREAM && !s.listening:
		return false
	case !s.address.IsUnspecified():
		return s.address == address
	}
	return s.address.Is4() == address.Is4() || (address.Is4() && s.dualStack)
}

// onLoopback checks a destination, as a network with no other interface would.
func onLoopback(remote netip.AddrPort) (netip.AddrPort, error) {
	address := remote.Addr()
	if address.IsUnspecified() {
		address = loopbackLike(address)
	}
	if !address.IsLoopback() {
		return remote, unix.ENETUNREACH
	}
	return netip.AddrPortFrom(address, remote.Port()), nil
}

// route returns the real port behind a destination, if one of the sandbox's sockets is there.
func (p *port) route(address netip.Addr) (realPort uint16, found bool) {
	if p == nil || !slices.ContainsFunc(p.users, func(s *socket) bool { return s.receives(address) }) {
		return 0, false
	}
	return p.real, true
}

func (n *network) connectIP(s *socket, remote netip.AddrPort) error {
	remote, err := onLoopback(remote)
	if err != nil {
		return err
	}
	realPort, found := n.livePort(portName{s.kind, remote.Port()}).route(remote.Addr())
	if s.kind == unix.SOCK_DGRAM {
		if err := n.bindAnywhere(s); err != nil {
			return err
		}
		return n.aim(s, remote)
	}
	if !found {
		return unix.ECONNREFUSED
	}
	err = addressCall(unix.SYS_CONNECT, s.fd, encodeIP(s.family, remote.Addr(), realPort))
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return err
	}
	n.nameAfterPort(s)
	if realPort != remote.Port() {
		s.peer = encodeIP(s.family, remote.Addr(), remote.Port())
		n.expectAccept(connection{client: localAddress(s.fd), server: remote, realPort: realPort})
	}
	return err
}

// aim connects a UDP socket. While nothing of the sandbox's is at its destination, it is connected to a closed port.
func (n *network) aim(s *socket, remote netip.AddrPort) error {
	to, err := n.datagramRoute(remote)
	if err == nil {
		err = addressCall(unix.SYS_CONNECT, s.fd, encodeIP(s.family, to.Addr(), to.Port()))
	}
	if err != nil {
		return err
	}
	s.destination, s.peer = remote, nil
	if to != remote {
		s.peer = encodeIP(s.family, remote.Addr(), remote.Port())
		n.renamed.Store(true)
	}
	n.nameAfterPort(s)
	return nil
}

// redirectPeers is called when a port gains or loses a user, and before a user is closed. A connected UDP socket
// sends with no call that is trapped, so it must never be left aimed at a port that the host could get.
func (n *network) redirectPeers(name portName) {
	if name.kind != unix.SOCK_DGRAM {
		return
	}
	for _, s := range n.sockets {
		if s.destination.IsValid() && s.destination.Port() == name.number && n.aim(s, s.destination) != nil {
			_ = unix.Shutdown(s.fd, unix.SHUT_WR)
		}
	}
}

// datagramRoute returns where a datagram really goes.
func (n *network) datagramRoute(remote netip.AddrPort) (netip.AddrPort, error) {
	if realPort, found := n.ports[portName{unix.SOCK_DGRAM, remote.Port()}].route(remote.Addr()); found {
		return netip.AddrPortFrom(remote.Addr(), realPort), nil
	}
	family := unix.AF_INET6
	if remote.Addr().Is4() {
		family = unix.AF_INET
	}
	if closed, known := n.nowhere[family]; known {
		return closed, nil
	}
	// A socket that is connected to itself keeps its port from the host, and to everybody else the port looks closed.
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return remote, err
	}
	err = addressCall(unix.SYS_BIND, fd, encodeIP(family, loopbackLike(remote.Addr()), 0))
	closed := localAddress(fd)
	if err == nil {
		err = addressCall(unix.SYS_CONNECT, fd, encodeIP(family, closed.Addr(), closed.Port()))
	}
	if err != nil {
		_ = unix.Close(fd)
		return remote, err
	}
	n.nowhere[family] = closed
	return closed, nil
}

// connection is one that was made to a port which is not the real one, and whose other end has not been seen yet.
type connection struct {
	client, server netip.AddrPort
	realPort       uint16
}

func (n *network) expectAccept(made connection) {
	const most = 4096 // few servers ever ask for a connection's address
	if len(n.accepted) == most {
		n.accepted = n.accepted[1:]
	}
	n.accepted = append(n.accepted, made)
}

// identifyAccepted puts a socket on record if it is the server's end of such a connection.
func (n *network) identifyAccepted(inode uint64) {
	for i := len(n.accepted) - 1; i >= 0 && n.sockets[inode] == nil; i-- {
		made := n.accepted[i]
		family, found, err := findTCP(netip.AddrPortFrom(made.server.Addr(), made.realPort), made.client)
		if err == nil && found == 0 {
			continue // it is still in the listener's queue
		}
		n.accepted = slices.Delete(n.accepted, i, i+1)
		if err == nil {
			n.sockets[found] = &socket{
				fd: released, watch: released, file: released, inode: found, family: family, kind: unix.SOCK_STREAM,
				name: encodeIP(family, made.server.Addr(), made.server.Port()),
			}
		}
	}
}

// senderIP returns the source of a datagram as commands know it.
func (n *network) senderIP(family int, address []byte) []byte {
	source, err := decodeIP(family, address)
	for name, p := range n.ports {
		if err == nil && name.kind == unix.SOCK_DGRAM && p.real == source.Port() {
			return encodeIP(family, source.Addr(), name.number)
		}
	}
	return address
}
