package broker

import (
	"encoding/binary"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// Questions to the kernel about single sockets. See sock_diag(7).

const noCookie = ^uint32(0)

func askAboutSocket(request []byte) ([]byte, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if _, err := unix.Write(fd, append(bytesOf(&header), request...)); err != nil {
		return nil, err
	}
	buffer := make([]byte, 1024)
	n, _, err := unix.Recvfrom(fd, buffer, unix.MSG_DONTWAIT) // the kernel has answered within the write
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseNetlinkMessage(buffer[:n])
	if err != nil || len(messages) == 0 || messages[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return nil, unix.ENOENT
	}
	return messages[0].Data, nil
}

// tcpID is struct inet_diag_sockid.
type tcpID struct {
	localPort, remotePort [2]byte
	local, remote         [16]byte
	device                uint32
	cookie                [2]uint32
}

// findTCP returns one end of a connection on loopback. Its inode is 0 until it has been accepted.
func findTCP(local, remote netip.AddrPort) (family int, inode uint64, err error) {
	request := struct {
		family, protocol uint8
		_                uint16
		states           uint32
		id               tcpID
	}{family: unix.AF_INET6, protocol: unix.IPPROTO_TCP, id: tcpID{device: loopbackIndex, cookie: [2]uint32{noCookie, noCookie}}}
	if local.Addr().Is4() {
		request.family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.id.localPort[:], local.Port())
	binary.BigEndian.PutUint16(request.id.remotePort[:], remote.Port())
	copy(request.id.local[:], local.Addr().AsSlice())
	copy(request.id.remote[:], remote.Addr().AsSlice())
	data, err := askAboutSocket(bytesOf(&request))
	if err != nil {
		return 0, 0, err
	}
	var answer struct {
		family, state uint8
		_             uint16
		_             tcpID
		_             [4]uint32
		inode         uint32
	}
	copy(bytesOf(&answer), data)
	switch answer.state {
	case unix.BPF_TCP_ESTABLISHED, unix.BPF_TCP_SYN_RECV, unix.BPF_TCP_CLOSE_WAIT:
	default: // with no such connection the kernel describes the listener
		if answer.inode == 0 || answer.state == unix.BPF_TCP_LISTEN {
			return 0, 0, unix.ENOENT
		}
	}
	return int(answer.family), uint64(answer.inode), nil
}

// boundInode returns the low half of the inode number of the file that a Unix socket is bound to.
func boundInode(socketInode uint64) (uint32, error) {
	const showFile, fileAttribute, answerSize = 0x2, 1, 16 // UDIAG_SHOW_VFS, UNIX_DIAG_VFS, struct unix_diag_msg
	request := struct {
		family              uint8
		_                   [3]uint8
		states, inode, show uint32
		cookie              [2]uint32
	}{family: unix.AF_UNIX, inode: uint32(socketInode), show: showFile, cookie: [2]uint32{noCookie, noCookie}}
	data, err := askAboutSocket(bytesOf(&request))
	if err != nil {
		return 0, err
	}
	// Of the attributes that were asked for, this is the only one, so it comes first.
	if len(data) < answerSize+8 || binary.NativeEndian.Uint16(data[answerSize+2:]) != fileAttribute {
		return 0, unix.ENOENT
	}
	return binary.NativeEndian.Uint32(data[answerSize+4:]), nil
}
