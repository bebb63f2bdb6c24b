package broker

import (
	"errors"

	"golang.org/x/sys/unix"
)

// The calls that receive are trapped only so that a datagram's source is the address that its sender asked for.

func (b *broker) recvfrom(c *call) reply {
	m := message{name: extent{address: c.args[4]}, data: []extent{{c.args[1], c.args[2]}}}
	return b.receive(c, c.int(3), func() (message, error) { return m, nil }, func(n int) reply { return result(n, nil) })
}

func (b *broker) recvmsg(c *call) reply {
	read := func() (message, error) { return c.readMessage(c.args[1]) }
	return b.receive(c, c.int(2), read, func(n int) reply { return result(n, nil) })
}

// recvmmsg receives one message, which every caller has to expect.
func (b *broker) recvmmsg(c *call) reply {
	if uint32(c.args[2]) == 0 {
		return proceed()
	}
	header, length := c.mmsghdr(0)
	read := func() (message, error) { return c.readMessage(header) }
	return b.receive(c, c.int(3)&^unix.MSG_WAITFORONE, read, func(n int) reply { return result(1, c.writeInt(length, n)) })
}

func (b *broker) receive(c *call, flags int, read func() (message, error), finish func(received int) reply) reply {
	n := b.network
	if !n.renamedSenders.Load() || flags&unix.MSG_ERRQUEUE != 0 {
		return proceed()
	}
	s, fd, err := n.datagramSocket(c)
	if s == nil || err != nil {
		return proceed()
	}
	defer unix.Close(fd)
	m, err := read()
	// Descriptors must arrive in the caller, and ancillary data in its own layout.
	controlDiffers := m.control.size > 0 && (s.family == unix.AF_UNIX || c.abi.wordSize != 8)
	if err != nil || m.name.address == 0 || s.family == unix.AF_NETLINK || controlDiffers {
		return proceed()
	}
	const longestDatagram = 256 << 10
	name, data, control := make([]byte, unix.SizeofSockaddrAny), make([]byte, m.size(longestDatagram)), make([]byte, min(m.control.size, mostControl))
	var received int
	var header unix.Msghdr
	try := func() (err error) {
		received, header, err = messageCall(unix.SYS_RECVMSG, fd, name, data, control, flags)
		return err
	}
	if err = try(); errors.Is(err, unix.EAGAIN) && blocks(fd, flags) {
		err = c.await(socketTimeout(fd, unix.SO_RCVTIMEO), untilReady(fd, unix.POLLIN), try)
	}
	if err != nil {
		return outcome(err)
	}
	if name = name[:header.Namelen]; len(name) > 0 {
		n.mu.Lock()
		if s.isIP() {
			name = n.senderIP(s.family, name)
		} else {
			name = n.senderUnix(name)
		}
		n.mu.Unlock()
	}
	err = m.eachPart(data[:min(received, len(data))], c.write)
	if m.header == 0 {
		err = errors.Join(err, c.writeAddress(m.name.address, c.args[5], name))
	} else {
		at := func(field int) uint64 { return m.header + uint64(field*c.abi.wordSize) }
		err = errors.Join(err,
			c.writeAddress(m.name.address, at(nameSizeField), name),
			c.write(m.control.address, control[:header.Controllen]),
			c.write(at(controlSizeField), c.appendWord(nil, header.Controllen)),
			c.writeInt(at(flagsField), int(header.Flags)))
	}
	if err != nil {
		return outcome(err)
	}
	return finish(received)
}
