package broker

import (
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// release closes the duplicate of a stream that can take no further address, so that a command's close is the last.
func (n *network) release(s *socket) {
	_ = unix.Close(s.fd)
	s.fd = released
	if !s.listening {
		n.leavePort(s)
	}
	if !s.listening && s.name == nil && s.peer == nil && s.file == released {
		delete(n.sockets, s.inode)
	}
}

// forget drops a socket that no command holds.
func (n *network) forget(s *socket) {
	n.leavePort(s)
	if s.fd != released && s.takesAddresses() {
		// It may only be in transit between two commands, and a socket that is not on record is trusted to name no
		// destination. This makes that true. The call takes effect even though it reports ENOTCONN.
		_ = unix.Shutdown(s.fd, unix.SHUT_RDWR)
	}
	for _, fd := range []*int{&s.fd, &s.watch, &s.file} {
		if *fd != released {
			_ = unix.Close(*fd)
			*fd = released
		}
	}
	if n.files[s.fileID] == s {
		delete(n.files, s.fileID)
	}
	delete(n.sockets, s.inode)
}

// The broker is not told of a close, since a trapped close could fail. It looks: soon after a socket is made, then
// seldom, and at once when the answer to a call depends on it.
const firstSweep, slowestSweep = 50 * time.Millisecond, 2 * time.Second

func (n *network) sweepSoon() {
	if n.sweeper == nil {
		n.sweeper = time.AfterFunc(firstSweep, n.sweep)
	} else if n.sweepIn != firstSweep {
		n.sweeper.Reset(firstSweep)
	}
	n.sweepIn = firstSweep
}

func (n *network) sweep() {
	n.mu.Lock()
	defer n.mu.Unlock()
	full := len(n.sockets) >= n.fullSweep
	var suspects []*socket
	held := 0
	for _, s := range n.sockets {
		if s.fd != released && !s.takesAddresses() && s.isConnected() { // its handshake ended after its connect
			n.release(s)
		}
		if s.fd != released {
			held++
		}
		if s.fd != released || s.missing || full {
			suspects = append(suspects, s)
		}
	}
	// One that is being passed between commands is found by neither, so it gets a second chance.
	closed := n.findClosed(suspects)
	for _, s := range closed {
		if s.missing {
			n.forget(s)
		}
		s.missing = true
	}
	if full {
		n.fullSweep = 2*(len(n.sockets)-len(closed)) + 256
	}
	if n.sweepIn = min(2*n.sweepIn, slowestSweep); held+len(closed) > 0 {
		n.sweeper.Reset(n.sweepIn)
	}
}

// findClosed returns those of the sockets that no command holds.
func (n *network) findClosed(sockets []*socket) (closed []*socket) {
	var holders map[uint64]string
	for _, s := range sockets {
		var open bool
		if s.watch != released {
			open = s.stillListens()
		} else if open = inodeAt(s.holder) == s.inode; !open {
			if holders == nil {
				holders = n.findHolders()
			}
			s.holder, open = holders[s.inode]
		}
		if open {
			s.missing = false
		} else {
			closed = append(closed, s)
		}
	}
	return closed
}

// dropClosed forgets those of the sockets that no command holds, and reports whether there was one.
func (n *network) dropClosed(sockets ...*socket) bool {
	closed := n.findClosed(n.findClosed(slices.Clone(sockets))) // twice, in case one moved during the search
	for _, s := range closed {
		n.forget(s)
	}
	return len(closed) > 0
}

func (n *network) findHolders() map[uint64]string {
	holders := map[uint64]string{}
	for _, process := range n.commands() {
		dir := "/proc/" + strconv.Itoa(process) + "/fd/"
		for _, fd := range numbered(dir) {
			path := dir + strconv.Itoa(fd)
			holders[inodeAt(path)] = path
		}
	}
	return holders
}

// inodeAt returns the inode of the socket behind an entry of /proc/PID/fd, or 0. It touches no file system.
func inodeAt(path string) uint64 {
	const prefix = "socket:["
	link, _ := readLinkAt(unix.AT_FDCWD, path)
	if len(link) <= len(prefix) || link[:len(prefix)] != prefix {
		return 0
	}
	inode, _ := strconv.ParseUint(link[len(prefix):len(link)-1], 10, 64)
	return inode
}
