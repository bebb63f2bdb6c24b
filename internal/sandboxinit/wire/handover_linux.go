package wire

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Where the init's stdin is a Unix socket to the server, the init hands each connection that it accepts over, so that
// its bytes need not pass through the init. The socket and its port go back along stdin, which carries nothing else in
// that direction, and a HandedOver frame follows.
//
// Sockets only ever leave the sandbox. None of the host's goes in, where it could be connected anew.

const portLen = 2

// HandOver sends a connection that was accepted on a port. It never waits: if it fails, the connection needs a Stream.
func HandOver(stdin, conn syscall.Conn, port int) error {
	return withDescriptor(stdin, func(channel int) error {
		return withDescriptor(conn, func(socket int) error {
			message := binary.BigEndian.AppendUint16(nil, uint16(port))
			return unix.Sendmsg(channel, message, unix.UnixRights(socket), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		})
	})
}

// TakeOver receives what HandOver sent. Any error but ErrNoRoom means that the sender is no honest init.
func TakeOver(stdin syscall.Conn) (conn *net.TCPConn, port int, err error) {
	message := make([]byte, portLen)
	control := make([]byte, unix.CmsgSpace(4))
	var n, controlLen, flags int
	err = withDescriptor(stdin, func(channel int) (err error) {
		n, controlLen, flags, _, err = unix.Recvmsg(channel, message, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	files := filesIn(control[:controlLen])
	for _, file := range files {
		defer file.Close()
	}
	if len(files) == 0 && flags&unix.MSG_CTRUNC != 0 {
		return nil, 0, ErrNoRoom
	}
	if n != portLen || len(files) != 1 || withDescriptor(files[0], checkTCP) != nil {
		return nil, 0, errors.New("what was handed over is not one TCP connection")
	}
	duplicate, err := net.FileConn(files[0])
	if err != nil {
		return nil, 0, ErrNoRoom
	}
	return duplicate.(*net.TCPConn), int(binary.BigEndian.Uint16(message)), nil
}

func filesIn(control []byte) (files []*os.File) {
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote it
	for _, message := range messages {
		descriptors, _ := unix.ParseUnixRights(&message)
		for _, fd := range descriptors {
			files = append(files, os.NewFile(uintptr(fd), "connection"))
		}
	}
	return files
}

func checkTCP(fd int) error {
	option := func(name int) int {
		value, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, name) // zero is none of the values wanted
		return value
	}
	domain := option(unix.SO_DOMAIN)
	if (domain != unix.AF_INET && domain != unix.AF_INET6) || option(unix.SO_TYPE) != unix.SOCK_STREAM {
		return unix.EPROTOTYPE
	}
	return nil
}

func withDescriptor(conn syscall.Conn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var failed error
	err = raw.Control(func(fd uintptr) { failed = use(int(fd)) })
	return errors.Join(err, failed)
}
