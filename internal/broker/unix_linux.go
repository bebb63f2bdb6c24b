package broker

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
)

// Commands reach only the Unix sockets that commands have bound. A path must lead to a file that the broker made, and
// an abstract name is given a prefix that is this sandbox's alone.

const longestName = 108 // sun_path

// decodeUnix returns a path, or an abstract name with its leading NUL, or "" for an address that has neither.
func decodeUnix(address []byte) (string, error) {
	name := string(address[2:])
	if familyOf(address) != unix.AF_UNIX || len(name) > longestName {
		return "", unix.EINVAL
	}
	if !isAbstract(name) {
		name, _, _ = strings.Cut(name, "\x00")
	}
	return name, nil
}

func encodeUnix(name string) []byte {
	address := append(binary.NativeEndian.AppendUint16(nil, unix.AF_UNIX), name...)
	if !isAbstract(name) && len(name) < longestName {
		address = append(address, 0)
	}
	return address
}

func isAbstract(name string) bool { return strings.HasPrefix(name, "\x00") }

func (n *network) realAbstract(name string) string {
	return fmt.Sprintf("\x00%s%x", n.tag, sha256.Sum256([]byte(name)))
}

// boundTo returns the socket on record that has this real name.
func (n *network) boundTo(realName string) *socket {
	for _, s := range n.sockets {
		if s.realName == realName {
			return s
		}
	}
	return nil
}

func (b *broker) bindUnix(c *call, s *socket, address []byte) error {
	n := b.network
	name, err := decodeUnix(address)
	if err != nil {
		return err
	}
	if s.realName != "" {
		return unix.EINVAL
	}
	if name == "" { // the caller wants one chosen, in the kernel's form
		name = fmt.Sprintf("\x00%05x", rand.IntN(1<<20))
	}
	realName := n.realAbstract(name)
	if isAbstract(name) {
		if earlier := n.boundTo(realName); earlier != nil {
			n.dropClosed(earlier)
		}
		err = addressCall(unix.SYS_BIND, s.fd, encodeUnix(realName))
	} else {
		realName, err = b.bindPath(c, s, name)
	}
	if err != nil {
		return err
	}
	if s.realName = realName; realName != name {
		s.name = encodeUnix(name)
		n.renamed.Store(true)
		if s.takesAddresses() {
			n.renamedSenders.Store(true)
		}
	}
	return nil
}

func (b *broker) bindPath(c *call, s *socket, text string) (realName string, err error) {
	p, err := b.locateEntry(c, inCwd(0), text)
	if err != nil {
		return "", err
	}
	defer p.close()
	if _, err := p.stat(); err == nil {
		return "", unix.EADDRINUSE
	}
	if granted := b.view.access(p.path); !granted.canWrite() {
		return "", cannotChange(granted)
	}
	dir, realName := spelling(text, p.path)
	err = b.withUmask(c, func() error {
		// There is no bindat, so the kernel walks the path again, and a command may have changed it since. A thread
		// that can make a socket only beneath the directory that was judged cannot be led astray. The lock on the
		// network keeps the working directory ours.
		return onConfinedThread(ll.AccessFSMakeSock, []grant{{fd: p.dir, rights: ll.AccessFSMakeSock}}, func() error {
			if err := unix.Chdir(dir); err != nil {
				return err
			}
			return errors.Join(addressCall(unix.SYS_BIND, s.fd, encodeUnix(realName)), unix.Chdir("/"))
		})
	})
	if err != nil {
		return "", err
	}
	file, err := p.open()
	if err != nil {
		return realName, nil //nolint:nilerr // it is bound, and has been removed already
	}
	st, _ := place{dir: file}.stat()
	if inode, err := boundInode(s.inode); err == nil && inode != uint32(st.Ino) { // a socket of the host's was moved here
		return realName, unix.Close(file)
	}
	s.file, s.fileID = file, mounts.IDOf(&st)
	b.network.files[s.fileID] = s
	return realName, nil
}

// spelling returns a directory and a name from there that lead to path through no link. The kernel reports a socket's
// name to its peers as it was spelt, so the caller's own text is kept if it can be.
func spelling(text, path string) (dir, name string) {
	plain := !slices.Contains(strings.Split(text, "/"), "..")
	if dir, isSuffix := strings.CutSuffix(path, "/"+filepath.Clean(text)); plain && isSuffix {
		return dir + "/", text
	}
	switch {
	case plain && filepath.Clean(text) == path:
		return "/", text
	case len(path) < longestName:
		return "/", path
	}
	return filepath.Split(path)
}

// routeUnix returns the real address of one of the sandbox's sockets, and that socket if it is on record. The address
// is good until the network's lock is released.
func (b *broker) routeUnix(c *call, address []byte) ([]byte, *socket, error) {
	n := b.network
	name, err := decodeUnix(address)
	if err != nil || name == "" {
		return nil, nil, unix.EINVAL
	}
	if isAbstract(name) {
		if !strings.HasPrefix(name, "\x00"+n.tag) { // recvmsg reports the real name
			name = n.realAbstract(name)
		}
		peer := n.boundTo(name)
		if peer != nil && peer.takesAddresses() && n.dropClosed(peer) {
			peer = nil
		}
		return encodeUnix(name), peer, nil
	}
	p, err := b.locate(c, inCwd(0), name)
	if err != nil {
		return nil, nil, err
	}
	defer p.close()
	st, err := p.stat()
	if err != nil {
		return nil, nil, err
	}
	peer := n.files[mounts.IDOf(&st)]
	switch {
	case peer != nil && (!peer.takesAddresses() || !n.dropClosed(peer)):
		return encodeUnix(ownPath(peer.file)), peer, nil
	case b.view.access(p.path).canWrite():
		return nil, nil, unix.ECONNREFUSED // by which a server knows that a socket is stale
	}
	return nil, nil, unix.EACCES
}

func (b *broker) connectUnix(c *call, s *socket, address []byte) error {
	realAddress, peer, err := b.routeUnix(c, address)
	if err == nil {
		err = addressCall(unix.SYS_CONNECT, s.fd, realAddress)
	}
	if err == nil && peer != nil {
		s.peer = peer.name
	}
	return err
}

// senderUnix returns the source of a datagram as commands know it.
func (n *network) senderUnix(address []byte) []byte {
	name, _ := decodeUnix(address)
	if sender := n.boundTo(name); name != "" && sender != nil && sender.name != nil {
		return sender.name
	}
	return address
}
