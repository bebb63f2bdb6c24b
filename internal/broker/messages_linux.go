package broker

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// message is where the parts of a struct msghdr lie in the caller's memory.
type message struct {
	name, control extent
	data          []extent
	// header is the address of the msghdr itself, or 0 for sendto and recvfrom.
	header uint64
}

type extent struct{ address, size uint64 }

// The fields of a struct msghdr, each of which takes one word.
const (
	nameField = iota
	nameSizeField
	dataField
	dataCountField
	controlField
	controlSizeField
	flagsField
	headerFields
)

const (
	mostExtents = 1024 // UIO_MAXIOV
	mostControl = 64 << 10
	// mostData bounds what the broker holds for one call. No datagram is as long, and a stream takes the rest later.
	mostData = 16 << 20
)

func (c *call) readMessage(header uint64) (message, error) {
	fields, err := c.read(header, headerFields*c.abi.wordSize)
	if err != nil {
		return message{}, err
	}
	m := message{
		header:  header,
		name:    extent{c.word(fields, nameField), uint64(uint32(c.word(fields, nameSizeField)))},
		control: extent{c.word(fields, controlField), c.word(fields, controlSizeField)},
	}
	count := c.word(fields, dataCountField)
	if count > mostExtents {
		return message{}, unix.EMSGSIZE
	}
	vector, err := c.read(c.word(fields, dataField), 2*int(count)*c.abi.wordSize)
	for i := range int(count) {
		m.data = append(m.data, extent{c.word(vector, 2*i), c.word(vector, 2*i+1)})
	}
	return m, err
}

func (m message) size(most uint64) (size uint64) {
	for _, part := range m.data {
		size = min(size+min(part.size, most), most)
	}
	return size
}

// eachPart pairs the parts of the message with those of data.
func (m message) eachPart(data []byte, move func(address uint64, part []byte) error) error {
	for _, part := range m.data {
		size := min(part.size, uint64(len(data)))
		if err := move(part.address, data[:size]); err != nil {
			return err
		}
		data = data[size:]
	}
	return nil
}

// messageCall makes sendmsg or recvmsg, without blocking, and returns the header as the kernel left it.
func messageCall(number uintptr, fd int, name, data, control []byte, flags int) (int, unix.Msghdr, error) {
	part := unix.Iovec{Base: unsafe.SliceData(data), Len: uint64(len(data))}
	header := unix.Msghdr{
		Name: unsafe.SliceData(name), Namelen: uint32(len(name)),
		Iov: &part, Iovlen: 1,
		Control: unsafe.SliceData(control), Controllen: uint64(len(control)),
	}
	value, _, errno := unix.Syscall(number, uintptr(fd), uintptr(unsafe.Pointer(&header)), uintptr(flags|unix.MSG_DONTWAIT))
	n, err := checked(value, errno)
	return n, header, err
}

func blocks(fd, flags int) bool {
	status, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return flags&unix.MSG_DONTWAIT == 0 && status&unix.O_NONBLOCK == 0
}

// datagramSocket returns the call's socket if the broker has it and it takes addresses, with a descriptor to close.
func (n *network) datagramSocket(c *call) (found *socket, fd int, err error) {
	err = n.withSocket(c, nil, func(s *socket) (err error) {
		if s.takesAddresses() {
			found = s
			fd, err = unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0)
		}
		return err
	})
	return found, fd, err
}

// sender sends one message for the caller.
type sender func(message) (int, error)

func (b *broker) sendto(c *call) reply {
	return b.send(c, c.int(3), func(send sender) reply {
		return result(send(message{name: extent{c.args[4], uint64(uint32(c.args[5]))}, data: []extent{{c.args[1], c.args[2]}}}))
	})
}

func (b *broker) sendmsg(c *call) reply {
	m, err := c.readMessage(c.args[1])
	if b.network.kernelGuards && (err != nil || m.name.address == 0) {
		return proceed()
	}
	if err != nil {
		return outcome(err)
	}
	return b.send(c, c.int(2), func(send sender) reply { return result(send(m)) })
}

// mmsghdr returns the address of an element of the call's vector, and that of its length.
func (c *call) mmsghdr(i int) (header, length uint64) {
	header = c.args[1] + uint64(i*(headerFields+1)*c.abi.wordSize)
	return header, header + uint64(headerFields*c.abi.wordSize)
}

func (b *broker) sendmmsg(c *call) reply {
	return b.send(c, c.int(3), func(send sender) reply {
		count := int(min(uint32(c.args[2]), mostExtents))
		for i := range count {
			header, length := c.mmsghdr(i)
			m, err := c.readMessage(header)
			var sent int
			if err == nil {
				sent, err = send(m)
			}
			if err == nil {
				err = c.writeInt(length, sent)
			}
			if err != nil && i == 0 {
				return outcome(err)
			}
			if err != nil {
				return result(i, nil)
			}
		}
		return result(count, nil)
	})
}

// send answers a call that may name a destination. each makes the call with the sender that it is given.
//
// On a stream the destination is ignored, but another thread could put a datagram socket at the same descriptor once
// the broker has looked. So unless Landlock would catch that, the call is let through only if no other thread can run.
func (b *broker) send(c *call, flags int, each func(sender) reply) reply {
	n := b.network
	alone := false
	if !n.kernelGuards {
		threads, _ := c.statusField("Threads", 10)
		alone = threads == 1
	}
	s, fd, err := n.datagramSocket(c)
	switch {
	case err != nil:
		return outcome(err)
	case s != nil:
		defer unix.Close(fd)
		return each(func(m message) (int, error) { return b.sendDatagram(c, s, fd, m, flags) })
	case n.kernelGuards || alone:
		return proceed()
	}
	if fd, err = c.borrow(c.int(0)); err != nil {
		return b.proceedAlone(c, func() bool {
			s, fd, err := n.datagramSocket(c)
			if s != nil && err == nil {
				_ = unix.Close(fd)
			}
			return s == nil && err == nil
		})
	}
	defer unix.Close(fd)
	return each(func(m message) (int, error) { return c.sendOnStream(fd, m, flags) })
}

// borrow returns a duplicate of one of the caller's descriptors. Docker refuses that.
func (c *call) borrow(fd int) (int, error) {
	process, err := unix.PidfdOpen(c.process(), 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(process)
	return unix.PidfdGetfd(process, fd, 0)
}

// payload is the broker's copy of a message.
type payload struct {
	data, control []byte
	borrowed      []int
	// leavesLoopback means that the control data chooses another interface.
	leavesLoopback bool
}

func (p *payload) close() {
	for _, fd := range p.borrowed {
		_ = unix.Close(fd)
	}
}

func (c *call) readPayload(m message, most uint64) (p *payload, err error) {
	p = &payload{data: make([]byte, m.size(most))}
	err = m.eachPart(p.data, func(address uint64, part []byte) error { return c.copy(fromCaller, address, part) })
	if err != nil || m.control.size == 0 {
		return p, err
	}
	if m.control.size > mostControl {
		return p, unix.ENOBUFS
	}
	control, err := c.read(m.control.address, int(m.control.size))
	if err != nil {
		return p, err
	}
	items, err := parseControl(control, c.abi.wordSize)
	for _, item := range items {
		if err == nil {
			err = c.addControl(p, item)
		}
	}
	return p, err
}

// controlItem is one item of ancillary data. See cmsg(3).
type controlItem struct {
	level, kind int
	data        []byte
}

func parseControl(control []byte, wordSize int) (items []controlItem, err error) {
	headerSize := wordSize + 8
	for len(control) >= headerSize {
		size := uint64(binary.NativeEndian.Uint32(control))
		if wordSize == 8 {
			size = binary.NativeEndian.Uint64(control)
		}
		if size < uint64(headerSize) || size > uint64(len(control)) {
			return nil, unix.EINVAL
		}
		level, kind := binary.NativeEndian.Uint32(control[wordSize:]), binary.NativeEndian.Uint32(control[wordSize+4:])
		items = append(items, controlItem{level: int(int32(level)), kind: int(int32(kind)), data: control[headerSize:size]})
		padded := (int(size) + wordSize - 1) &^ (wordSize - 1)
		control = control[min(padded, len(control)):]
	}
	return items, nil
}

// addControl checks an item, and adds it in the form that means the same when the broker sends it.
func (c *call) addControl(p *payload, item controlItem) error {
	data := slices.Clone(item.data)
	onLoopback := func(indexAt int) bool {
		return len(data) >= indexAt+4 && binary.NativeEndian.Uint32(data[indexAt:]) <= loopbackIndex
	}
	switch [2]int{item.level, item.kind} {
	case [2]int{unix.SOL_SOCKET, unix.SCM_RIGHTS}:
		const mostRights = 253 // SCM_MAX_FD
		for i := 0; i+4 <= len(data); i += 4 {
			if len(p.borrowed) == mostRights {
				return unix.EINVAL
			}
			fd, err := c.borrow(int(int32(binary.NativeEndian.Uint32(data[i:]))))
			if err != nil {
				return err
			}
			p.borrowed = append(p.borrowed, fd)
			binary.NativeEndian.PutUint32(data[i:], uint32(fd))
		}
	case [2]int{unix.SOL_SOCKET, unix.SCM_CREDENTIALS}:
		return nil // the kernel accepts only the sender's own, and attaches those anyway
	case [2]int{unix.IPPROTO_IP, unix.IP_PKTINFO}:
		p.leavesLoopback = p.leavesLoopback || !onLoopback(0)
	case [2]int{unix.IPPROTO_IPV6, unix.IPV6_PKTINFO}, [2]int{unix.IPPROTO_IPV6, unix.IPV6_2292PKTINFO}:
		p.leavesLoopback = p.leavesLoopback || !onLoopback(16)
	}
	header := unix.Cmsghdr{Len: uint64(unix.CmsgLen(len(data))), Level: int32(item.level), Type: int32(item.kind)}
	p.control = slices.Concat(p.control, bytesOf(&header), data, make([]byte, unix.CmsgSpace(len(data))-int(header.Len)))
	return nil
}

// sendFlags are the caller's, as the broker may use them. Its copy of the data is gone when the call returns.
func sendFlags(flags int) int { return flags&^unix.MSG_ZEROCOPY | unix.MSG_NOSIGNAL }

func (b *broker) sendDatagram(c *call, s *socket, fd int, m message, flags int) (sent int, err error) {
	var name []byte
	if m.name.address != 0 && m.name.size != 0 {
		if name, err = c.readAddress(m.name.address, int(m.name.size)); err != nil {
			return 0, err
		}
	}
	p, err := c.readPayload(m, mostData)
	defer p.close()
	if err != nil {
		return 0, err
	}
	if p.leavesLoopback && !b.network.open {
		return 0, unix.ENODEV
	}
	try := func() error {
		b.network.mu.Lock()
		defer b.network.mu.Unlock()
		realName, err := b.routeDatagram(c, s, name)
		if err == nil {
			sent, _, err = messageCall(unix.SYS_SENDMSG, fd, realName, p.data, p.control, sendFlags(flags))
		}
		return err
	}
	if err = try(); errors.Is(err, unix.EAGAIN) && blocks(fd, flags) {
		err = c.await(socketTimeout(fd, unix.SO_SNDTIMEO), sleep, try)
	}
	return sent, err
}

func (b *broker) routeDatagram(c *call, s *socket, name []byte) ([]byte, error) {
	n := b.network
	switch {
	case s.fd == released:
		return nil, unix.EBADF
	case name != nil && s.family == unix.AF_UNIX:
		realName, _, err := b.routeUnix(c, name)
		return realName, err
	case !s.isIP() || n.open:
		return name, nil
	}
	if err := n.bindAnywhere(s); err != nil || name == nil {
		return nil, err
	}
	remote, err := decodeIP(s.family, name)
	if err == nil && remote.Port() == 0 {
		err = unix.EINVAL
	}
	if err == nil {
		remote, err = onLoopback(remote)
	}
	if err == nil {
		remote, err = n.datagramRoute(remote)
	}
	if err != nil {
		return nil, err
	}
	return encodeIP(s.family, remote.Addr(), remote.Port()), nil
}

// sendOnStream sends on a borrowed socket, with no destination.
func (c *call) sendOnStream(fd int, m message, flags int) (sent int, err error) {
	kind, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	if err != nil {
		return 0, err
	}
	if kind != unix.SOCK_STREAM && kind != unix.SOCK_SEQPACKET {
		return 0, unix.EPIPE // it was swapped in, or it has been forgotten and shut down
	}
	waits := blocks(fd, flags)
	most := uint64(mostData)
	if !waits && kind == unix.SOCK_STREAM {
		most = 512 << 10 // what does not fit would be copied for nothing
	}
	p, err := c.readPayload(m, most)
	defer p.close()
	if err != nil {
		return 0, err
	}
	try := func() error {
		n, _, err := messageCall(unix.SYS_SENDMSG, fd, nil, p.data[sent:], p.control, sendFlags(flags))
		if err != nil {
			return err
		}
		if sent, p.control = sent+n, nil; sent < len(p.data) {
			return unix.EAGAIN
		}
		return nil
	}
	if err = try(); errors.Is(err, unix.EAGAIN) && waits {
		err = c.await(socketTimeout(fd, unix.SO_SNDTIMEO), untilReady(fd, unix.POLLOUT), try)
	}
	if sent > 0 {
		return sent, nil
	}
	if errors.Is(err, unix.EPIPE) && flags&unix.MSG_NOSIGNAL == 0 {
		_ = unix.Tgkill(c.process(), c.thread, unix.SIGPIPE) // as the kernel does
	}
	return 0, err
}

// socketTimeout returns a socket's SO_SNDTIMEO or SO_RCVTIMEO.
func socketTimeout(fd, option int) time.Duration {
	timeout, err := unix.GetsockoptTimeval(fd, unix.SOL_SOCKET, option)
	if err != nil {
		return 0
	}
	return time.Duration(timeout.Nano())
}
