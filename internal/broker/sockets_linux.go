package broker

import (
	"encoding/binary"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
)

// network is the sandbox's sockets.
//
// An address lies in the caller's memory, so the broker has to bind and connect by itself, and Docker gives it no way to
// borrow a descriptor. It therefore makes every socket, and keeps a duplicate for as long as an address can be given:
// a stream's until that is connected or listening, and a datagram socket's until commands have closed theirs. Reading,
// writing and accepting never involve it.
type network struct {
	// open means that the policy gives commands the host's network, so that only Unix sockets are private.
	open bool
	// kernelGuards means that Landlock refuses every destination that commands must not reach.
	kernelGuards bool
	commands     func() []int
	tag          string // starts the real name of each abstract socket

	// renamed and renamedSenders spare the calls that report an address, until some address is not the kernel's.
	renamed        atomic.Bool
	renamedSenders atomic.Bool

	// mu is never held across a call that blocks.
	mu        sync.Mutex
	sockets   map[uint64]*socket // by inode
	ports     map[portName]*port
	files     map[mounts.FileID]*socket
	nowhere   map[int]netip.AddrPort // by family
	accepted  []connection
	sweeper   *time.Timer
	sweepIn   time.Duration
	fullSweep int // the number of sockets at which the released ones are looked for too
}

// socket is what the broker knows of a socket that it made.
type socket struct {
	fd           int // the duplicate, or released
	inode        uint64
	family, kind int
	listening    bool
	// name and peer are its addresses as commands know them, if the kernel would report others.
	name, peer []byte

	holder  string // the entry under /proc through which a command was last seen to hold it
	missing bool   // the last search did not find it

	port        *port
	address     netip.Addr     // that it is bound to
	dualStack   bool           // and IPv4 reaches it
	watch       int            // an epoll that knows whether a released TCP listener is still open
	destination netip.AddrPort // of a connected UDP socket, as commands know it

	realName string // of a Unix socket, as the kernel reports it
	file     int    // holds the inode of its path, so that no socket of the host's gets that number
	fileID   mounts.FileID
}

const released = -1

func (s *socket) isIP() bool { return s.family == unix.AF_INET || s.family == unix.AF_INET6 }

// takesAddresses reports whether each message can name a destination.
func (s *socket) takesAddresses() bool { return s.kind == unix.SOCK_DGRAM || s.kind == unix.SOCK_RAW }

const typeMask = 0xf // the rest of a socket's type is flags

func (b *broker) socket(c *call) reply {
	n := b.network
	family, kind, protocol := c.int(0), c.int(1), c.int(2)
	if n.open && n.kernelGuards && family != unix.AF_UNIX {
		return proceed()
	}
	s, err := n.newSocket(family, kind, protocol)
	if err != nil {
		return outcome(err)
	}
	if err := n.handIn(c, s, kind, unix.SECCOMP_ADDFD_FLAG_SEND, nil); err != nil {
		return outcome(err)
	}
	return answered()
}

// socketpair answers a request for a pair of datagram sockets, each of which can also send to any path.
func (b *broker) socketpair(c *call) reply {
	if c.int(0) != unix.AF_UNIX {
		return outcome(unix.EOPNOTSUPP)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, c.int(1)|unix.SOCK_CLOEXEC, c.int(2))
	if err != nil {
		return outcome(err)
	}
	for i, fd := range pair {
		tell := func(theirs int) error { return c.writeInt(c.args[3]+uint64(4*i), theirs) }
		err = errors.Join(err, b.network.handIn(c, wrap(fd, unix.AF_UNIX, unix.SOCK_DGRAM), c.int(1), 0, tell))
	}
	return outcome(err)
}

func (n *network) newSocket(family, kind, protocol int) (*socket, error) {
	plain := map[int]int{unix.SOCK_STREAM: unix.IPPROTO_TCP, unix.SOCK_DGRAM: unix.IPPROTO_UDP}
	usual, isPlain := plain[kind&typeMask]
	switch family {
	case unix.AF_UNIX:
	case unix.AF_NETLINK: // programs list the interfaces with it, and it changes nothing without a capability
		if protocol != unix.NETLINK_ROUTE && !n.open {
			return nil, unix.EPROTONOSUPPORT
		}
	case unix.AF_INET, unix.AF_INET6:
		if !n.open && kind&typeMask == unix.SOCK_RAW {
			return nil, unix.EPERM
		}
		if !n.open && isPlain && protocol != 0 && protocol != usual {
			return nil, unix.EPROTONOSUPPORT
		}
	default:
		return nil, unix.EAFNOSUPPORT
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, err
	}
	s := wrap(fd, family, kind&typeMask)
	if s.isIP() && !n.open {
		if err = unix.ESOCKTNOSUPPORT; isPlain {
			err = s.keepToLoopback()
		}
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return s, nil
}

func wrap(fd, family, kind int) *socket {
	st, _ := place{dir: fd}.stat() // it cannot fail on a socket
	return &socket{fd: fd, inode: st.Ino, family: family, kind: kind, watch: released, file: released}
}

// handIn gives the caller a new socket. The lock keeps its first call waiting until the socket is on record.
func (n *network) handIn(c *call, s *socket, kind int, flags uint32, tell func(theirs int) error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	theirs, err := c.install(s.fd, kind&unix.SOCK_CLOEXEC, flags)
	if err != nil {
		_ = unix.Close(s.fd)
		return err
	}
	s.holder = c.procPath("fd/" + strconv.Itoa(theirs))
	n.sockets[s.inode] = s
	n.sweepSoon()
	if tell != nil {
		return tell(theirs)
	}
	return nil
}

// socketInode identifies the socket that is the call's first argument.
func (c *call) socketInode() (uint64, error) {
	var st unix.Stat_t
	switch err := unix.Stat(c.procPath("fd/"+strconv.Itoa(c.int(0))), &st); {
	case errors.Is(err, unix.ENOENT):
		return 0, unix.EBADF
	case err != nil:
		return 0, err
	case st.Mode&unix.S_IFMT != unix.S_IFSOCK:
		return 0, unix.ENOTSOCK
	}
	return st.Ino, nil
}

// withSocket calls act, under the lock, if the broker still has a duplicate of the call's socket. Otherwise the socket
// is connected or listening, and the result is ifReleased.
func (n *network) withSocket(c *call, ifReleased error, act func(*socket) error) error {
	inode, err := c.socketInode()
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.sockets[inode]
	if s == nil || s.fd == released {
		return ifReleased
	}
	return act(s)
}

// leavesToKernel reports whether the socket is one that the kernel made, which the policy lets go anywhere.
func (n *network) leavesToKernel(c *call) bool {
	if !n.open || !n.kernelGuards {
		return false
	}
	inode, _ := c.socketInode()
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sockets[inode] == nil
}

// readAddress reads a struct sockaddr.
func (c *call) readAddress(address uint64, size int) ([]byte, error) {
	const storageSize = 128
	if size < 2 || size > storageSize {
		return nil, unix.EINVAL
	}
	return c.read(address, size)
}

func familyOf(address []byte) int { return int(binary.NativeEndian.Uint16(address)) }

// addressCall makes bind or connect.
func addressCall(number uintptr, fd int, address []byte) error {
	_, _, errno := unix.Syscall(number, uintptr(fd), uintptr(pointerTo(address)), uintptr(len(address)))
	_, err := checked(0, errno)
	return err
}

func (b *broker) bind(c *call) reply {
	n := b.network
	if n.leavesToKernel(c) {
		return proceed()
	}
	address, err := c.readAddress(c.args[1], c.int(2))
	if err != nil {
		return outcome(err)
	}
	return outcome(n.withSocket(c, unix.EINVAL, func(s *socket) error {
		switch {
		case s.family == unix.AF_UNIX:
			return b.bindUnix(c, s, address)
		case !s.isIP() || n.open:
			err := addressCall(unix.SYS_BIND, s.fd, address)
			if errors.Is(err, unix.EADDRINUSE) && n.dropClosed(slices.Collect(maps.Values(n.sockets))...) { // a duplicate had it
				err = addressCall(unix.SYS_BIND, s.fd, address)
			}
			return err
		}
		local, err := decodeIP(s.family, address)
		if err != nil {
			return err
		}
		return n.bindIP(s, local)
	}))
}

func (b *broker) listen(c *call) reply {
	n := b.network
	if n.leavesToKernel(c) {
		return proceed()
	}
	inode, err := c.socketInode()
	if err != nil {
		return outcome(err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch s := n.sockets[inode]; {
	case s != nil && s.listening:
		return outcome(nil) // the first backlog stays
	case s == nil || s.fd == released:
		return outcome(unix.EINVAL)
	default:
		return outcome(n.listen(s, c.int(1)))
	}
}

func (n *network) listen(s *socket, backlog int) error {
	if s.isIP() && !n.open && s.kind == unix.SOCK_STREAM {
		if err := n.prepareListener(s); err != nil {
			return err
		}
	}
	if err := unix.Listen(s.fd, backlog); err != nil {
		return err
	}
	s.listening = true
	n.release(s)
	return nil
}

func (b *broker) connect(c *call) reply {
	n := b.network
	if n.leavesToKernel(c) {
		return proceed()
	}
	address, err := c.readAddress(c.args[1], c.int(2))
	if err != nil {
		return outcome(err)
	}
	var blocks bool
	var limit time.Duration
	try := func(ifReleased error) error {
		return n.withSocket(c, ifReleased, func(s *socket) error {
			flags, _ := unix.FcntlInt(uintptr(s.fd), unix.F_GETFL, 0)
			if blocks = flags&unix.O_NONBLOCK == 0; blocks {
				limit = socketTimeout(s.fd, unix.SO_SNDTIMEO)
				// The caller shares the flag, but it is waiting for this call.
				_, _ = unix.FcntlInt(uintptr(s.fd), unix.F_SETFL, flags|unix.O_NONBLOCK)
			}
			err := b.connectOnce(c, s, address)
			if blocks {
				_, _ = unix.FcntlInt(uintptr(s.fd), unix.F_SETFL, flags)
			}
			connected := !s.takesAddresses() && s.isConnected()
			if connected {
				n.release(s)
			}
			underWay := errors.Is(err, unix.EINPROGRESS) || errors.Is(err, unix.EALREADY)
			switch {
			case blocks && underWay && connected:
				return nil
			case blocks && underWay:
				return unix.EAGAIN
			}
			return err
		})
	}
	if err = try(unix.EISCONN); blocks && errors.Is(err, unix.EAGAIN) {
		err = c.await(limit, sleep, func() error { return try(nil) })
	}
	return outcome(err)
}

// connectOnce does not block.
func (b *broker) connectOnce(c *call, s *socket, address []byte) error {
	n := b.network
	switch {
	case familyOf(address) == unix.AF_UNSPEC:
		s.peer, s.destination = nil, netip.AddrPort{}
	case s.family == unix.AF_UNIX:
		return b.connectUnix(c, s, address)
	case s.isIP() && !n.open:
		remote, err := decodeIP(s.family, address)
		if err != nil {
			return err
		}
		return n.connectIP(s, remote)
	}
	return addressCall(unix.SYS_CONNECT, s.fd, address)
}

func (s *socket) isConnected() bool {
	_, err := unix.Getpeername(s.fd)
	return err == nil
}

// reportAddress answers getsockname and getpeername.
func (b *broker) reportAddress(c *call, pick func(*socket) []byte) reply {
	n := b.network
	if !n.renamed.Load() {
		return proceed()
	}
	inode, err := c.socketInode()
	if err != nil {
		return proceed()
	}
	var address []byte
	n.mu.Lock()
	if n.sockets[inode] == nil {
		n.identifyAccepted(inode)
	}
	if s := n.sockets[inode]; s != nil {
		address = pick(s)
	}
	n.mu.Unlock()
	if address == nil {
		return proceed()
	}
	return outcome(c.writeAddress(c.args[1], c.args[2], address))
}

// writeAddress fills in a struct sockaddr and its length, as the kernel does.
func (c *call) writeAddress(buffer, sizeAt uint64, address []byte) error {
	size, err := c.readInt(sizeAt)
	if err != nil {
		return err
	}
	if size < 0 {
		return unix.EINVAL
	}
	return errors.Join(c.write(buffer, address[:min(size, len(address))]), c.writeInt(sizeAt, len(address)))
}
