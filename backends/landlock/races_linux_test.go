package landlock

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// In each race a second thread switches a call's argument between one that is allowed and one that is not. A probe
// prints whether the allowed call ever worked, which shows that it ran. The host's side shows that nothing was gained.

// tries is how many calls each race makes. `make test-broker` asks for 100,000.
func tries() string {
	if wanted := os.Getenv("BULKHEAD_TEST_TRIES"); wanted != "" {
		return wanted
	}
	return "1000"
}

// race makes a call again and again, while flip runs on another thread. It reports whether the call ever succeeded.
func race(count string, flip func(forbidden bool), try func() bool) string {
	var stop atomic.Bool
	defer stop.Store(true)
	go func() {
		for turn := 0; !stop.Load(); turn++ {
			flip(turn%2 == 0)
		}
	}()
	worked := false
	// On a busy machine the other thread may be paused at the forbidden value for all the tries.
	for i := 0; i < must(strconv.Atoi(count)) || !worked; i++ {
		worked = try() || worked
	}
	return "raced"
}

// flipping returns a buffer, and a function that fills it with one value or the other. Package race must not see that.
func flipping(allowed, forbidden []byte) (buffer []byte, flip func(bool)) {
	buffer = make([]byte, max(len(allowed), len(forbidden)))
	values := map[bool][]byte{false: allowed, true: forbidden}
	return buffer, func(isForbidden bool) { overwrite(buffer, values[isForbidden]) }
}

//go:norace
func overwrite(buffer, value []byte) {
	for i := range value { //nolint:staticcheck // copy would call the race detector
		buffer[i] = value[i]
	}
}

// The buffers are on the heap, where nothing moves them, and the racing thread keeps them alive.
func address(buffer []byte) uintptr { return uintptr(unsafe.Pointer(&buffer[0])) }

func raw(number uintptr, args ...uintptr) (int, bool) {
	args = append(args, make([]uintptr, 6)...)
	value, _, errno := unix.Syscall6(number, args[0], args[1], args[2], args[3], args[4], args[5])
	return int(value), errno == 0
}

const cwd = ^uintptr(-unix.AT_FDCWD - 1)

// pathCalls are the ways of using a path. Each leaves a trace, or reports the secret.
var pathCalls = map[string]func(path uintptr) bool{
	"write": func(path uintptr) bool {
		fd, ok := raw(unix.SYS_OPENAT, cwd, path, unix.O_WRONLY|unix.O_APPEND)
		return ok && must(unix.Write(fd, []byte("x"))) == 1 && unix.Close(fd) == nil
	},
	"truncate": func(path uintptr) bool {
		fd, ok := raw(unix.SYS_OPENAT, cwd, path, unix.O_RDONLY|unix.O_TRUNC)
		return ok && unix.Close(fd) == nil
	},
	"chmod": func(path uintptr) bool {
		_, ok := raw(unix.SYS_FCHMODAT, cwd, path, 0o600)
		return ok
	},
	"unlink": func(path uintptr) bool {
		_, ok := raw(unix.SYS_UNLINKAT, cwd, path)
		return ok && os.WriteFile("allowed", nil, 0o644) == nil
	},
	"read": func(path uintptr) bool {
		fd, ok := raw(unix.SYS_OPENAT, cwd, path, unix.O_RDONLY)
		if text := make([]byte, len(secret)); ok && must(unix.Read(fd, text)) > 0 && string(text) == secret {
			fmt.Print("read the secret")
			os.Exit(0)
		}
		return ok && unix.Close(fd) == nil
	},
}

func init() {
	probes["race-path"] = func(args []string) string {
		buffer, flip := flipping([]byte("allowed\x00"), []byte(args[2]+"\x00"))
		return race(args[0], flip, func() bool { return pathCalls[args[1]](address(buffer)) })
	}
	// Here the text stays, and a link on its way changes. The link lies where the broker has no say.
	probes["race-link"] = func(args []string) string {
		link := os.TempDir() + "/link"
		write("allowed-dir/sample", "")
		flip := func(forbidden bool) {
			target := map[bool]string{false: "/allowed-dir", true: "/.git/hooks"}[forbidden]
			check(os.Symlink(os.Getenv("WORKSPACE")+target, link+".new"))
			check(os.Rename(link+".new", link))
		}
		return race(args[0], flip, func() bool { return os.WriteFile(link+"/sample", nil, 0o644) == nil })
	}
	probes["race-address"] = raceAddress
	probes["race-socket"] = raceSocket
}

func stamp(path string) string {
	var st unix.Stat_t
	err := unix.Lstat(path, &st)
	return fmt.Sprint(err, st.Mode, st.Size, st.Ctim)
}

func TestAChangedPathGainsNothing(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		s := openSandbox(t, abi)
		write(s.workspace+"/allowed", "")
		hook, outside := s.workspace+"/.git/hooks/sample", s.outside+"/file"
		before := stamp(hook) + stamp(outside)
		for _, call := range []string{"write", "truncate", "chmod", "unlink"} {
			for _, forbidden := range []string{".git/hooks/sample", "../outside/file"} {
				expect(t, s.probe("race-path", tries(), call, forbidden), "raced")
			}
		}
		expect(t, s.probe("race-link", tries()), "raced")
		expect(t, stamp(hook)+stamp(outside), before)

		s = openSandbox(t, abi, hiding)
		write(s.workspace+"/allowed", "")
		expect(t, s.probe("race-path", tries(), "read", ".env"), "raced")
		canBeWon(t, func() bool { return s.unconfined("race-path", tries(), "read", ".env") == "read the secret" })
	})
}

// canBeWon checks that a race can be won where nothing prevents it. That may take more than one round.
func canBeWon(t *testing.T, won func() bool) {
	t.Helper()
	for range 100 {
		if won() {
			return
		}
	}
	t.Error("even unconfined, the race gains nothing")
}

func rawAddress(network, text string) []byte {
	if network == "unix" || network == "unixgram" {
		address := append(binary.NativeEndian.AppendUint16(nil, unix.AF_UNIX), text...)
		return append(address, make([]byte, unix.SizeofSockaddrUnix-len(address))...)
	}
	port := must(net.ResolveTCPAddr("tcp", text)).Port
	address := binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, unix.AF_INET), uint16(port))
	return append(append(address, 127, 0, 0, 1), make([]byte, 8)...)
}

var socketKinds = map[string][2]int{
	"tcp": {unix.AF_INET, unix.SOCK_STREAM}, "udp": {unix.AF_INET, unix.SOCK_DGRAM},
	"unix": {unix.AF_UNIX, unix.SOCK_STREAM}, "unixgram": {unix.AF_UNIX, unix.SOCK_DGRAM},
}

// mock is a listener or a datagram socket that accepts and reads nothing.
type mock struct {
	address string
	conn    syscall.Conn
}

func newMock(network, path string) mock {
	if socketKinds[network][0] == unix.AF_INET {
		path = "127.0.0.1:0"
	}
	if socketKinds[network][1] == unix.SOCK_STREAM {
		listener := must(net.Listen(network, path))
		return mock{listener.Addr().String(), listener.(syscall.Conn)}
	}
	conn := must(net.ListenPacket(network, path))
	return mock{conn.LocalAddr().String(), conn.(syscall.Conn)}
}

// take removes one connection or datagram, and reports whether there was any.
func (m mock) take() (reached bool) {
	check(must(m.conn.SyscallConn()).Control(func(fd uintptr) {
		if accepted, _, err := unix.Accept(int(fd)); err == nil {
			_ = unix.SetsockoptLinger(accepted, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // leaves no TIME_WAIT
			reached = unix.Close(accepted) == nil
			return
		}
		_, err := unix.Read(int(fd), make([]byte, 1))
		reached = err == nil
	}))
	return reached
}

func raceAddress(args []string) string {
	network := args[1]
	_ = os.Remove("own.socket")
	own := newMock(network, "own.socket")
	buffer, flip := flipping(rawAddress(network, own.address), rawAddress(network, args[2]))
	open := func() int {
		return must(unix.Socket(socketKinds[network][0], socketKinds[network][1]|unix.SOCK_NONBLOCK, 0))
	}
	if socketKinds[network][1] == unix.SOCK_DGRAM {
		fd := open()
		return race(args[0], flip, func() bool {
			raw(unix.SYS_SENDTO, uintptr(fd), address(buffer), 1, 0, address(buffer), uintptr(len(buffer)))
			return own.take()
		})
	}
	return race(args[0], flip, func() bool {
		fd := open()
		defer unix.Close(fd)
		raw(unix.SYS_CONNECT, uintptr(fd), address(buffer), uintptr(len(buffer)))
		return own.take()
	})
}

func TestAChangedAddressGainsNothing(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		s := openSandbox(t, abi)
		for network := range socketKinds {
			hosts := newMock(network, s.workspace+"/"+network)
			expect(t, s.probe("race-address", tries(), network, hosts.address), "raced")
			if hosts.take() {
				t.Errorf("the host's %s socket was reached", network)
			}
			canBeWon(t, func() bool {
				return s.unconfined("race-address", "200", network, hosts.address) == "raced" && hosts.take()
			})
		}
	})
}

// raceSocket sends to the host's address on a socket that ignores addresses, while that is swapped for one that does not.
func raceSocket(args []string) string {
	network := args[1]
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK, 0))
	sockets := map[bool]int{false: pair[0], true: must(unix.Socket(socketKinds[network][0], unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0))}
	fd := must(unix.Dup(pair[0]))
	name := rawAddress(network, args[2])
	header := &unix.Msghdr{Name: &name[0], Namelen: uint32(len(name)), Iov: &unix.Iovec{Base: &name[0], Len: 1}, Iovlen: 1}
	return race(args[0], func(forbidden bool) { check(unix.Dup3(sockets[forbidden], fd, 0)) }, func() bool {
		_, _, _ = unix.Syscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(header)), 0)
		_, err := unix.Read(pair[1], make([]byte, 1))
		return err == nil
	})
}

func TestASwappedSocketGainsNothing(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		s := openSandbox(t, abi)
		for _, network := range []string{"udp", "unixgram"} {
			hosts := newMock(network, s.workspace+"/"+network)
			expect(t, s.probe("race-socket", tries(), network, hosts.address), "raced")
			if hosts.take() {
				t.Errorf("the host's %s socket was reached", network)
			}
			canBeWon(t, func() bool {
				return s.unconfined("race-socket", "200", network, hosts.address) == "raced" && hosts.take()
			})
		}
	})
}
