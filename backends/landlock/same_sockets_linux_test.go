package landlock

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// chosenPort is one that a program asks for by number.
func chosenPort() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// converse checks that both ends agree on their addresses, that data flows, and that a close is seen.
func converse(t *testing.T, listener net.Listener, network, address string) {
	t.Helper()
	client := must(net.Dial(network, address))
	server := must(listener.Accept())
	defer server.Close()
	expect(t, client.RemoteAddr(), address)
	if network == "tcp" {
		expect(t, server.LocalAddr(), address)
		expect(t, server.RemoteAddr(), client.LocalAddr())
	}
	must(client.Write([]byte("hello")))
	check(client.Close())
	expect(t, string(must(io.ReadAll(server))), "hello")
}

func TestSameTCP(t *testing.T) {
	for _, host := range []string{"127.0.0.1", ""} {
		port := chosenPort()
		for range 2 { // the port is free again once it is closed
			listener := must(net.Listen("tcp", host+":"+port))
			expect(t, listener.Addr().(*net.TCPAddr).Port, port)
			_, err := net.Listen("tcp", "127.0.0.1:"+port)
			expect(t, errors.Is(err, unix.EADDRINUSE), true)
			converse(t, listener, "tcp", "127.0.0.1:"+port)
			if host == "" {
				converse(t, listener, "tcp", "127.0.0.2:"+port)
			}
			check(listener.Close())
			_, err = net.Dial("tcp", "127.0.0.1:"+port)
			expect(t, errors.Is(err, unix.ECONNREFUSED), true)
		}
	}
	if listener, err := net.Listen("tcp", "[::1]:"+chosenPort()); err == nil { // IPv6 may be switched off
		defer listener.Close()
		converse(t, listener, "tcp", listener.Addr().String())
	}
}

func TestSameBlockingSockets(t *testing.T) {
	server := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0))
	defer unix.Close(server)
	check(unix.Listen(server, 1))
	address := &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: must(unix.Getsockname(server)).(*unix.SockaddrInet4).Port}
	client := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0))
	check(unix.Connect(client, address))
	expect(t, unix.Connect(client, address), unix.EISCONN)
	expect(t, must(unix.FcntlInt(uintptr(client), unix.F_GETFL, 0))&unix.O_NONBLOCK, 0)

	accepted, _, err := unix.Accept(server)
	check(err)
	sent := bytes.Repeat([]byte("0123456789"), 1<<20)
	go func() {
		for rest := sent; len(rest) > 0; {
			rest = rest[must(unix.SendmsgN(client, rest, nil, nil, 0)):]
		}
		check(unix.Close(client))
	}()
	file := os.NewFile(uintptr(accepted), "accepted")
	defer file.Close()
	expect(t, bytes.Equal(must(io.ReadAll(file)), sent), true)
}

func exchange(t *testing.T, server, client net.PacketConn) {
	t.Helper()
	buffer := make([]byte, 16)
	must(client.WriteTo([]byte("ping"), server.LocalAddr()))
	n, from, err := server.ReadFrom(buffer)
	expect(t, fmt.Sprint(string(buffer[:n]), from, err), fmt.Sprint("ping", client.LocalAddr(), nil))
	must(server.WriteTo([]byte("pong"), from))
	n, from, err = client.ReadFrom(buffer)
	expect(t, fmt.Sprint(string(buffer[:n]), from, err), fmt.Sprint("pong", server.LocalAddr(), nil))
}

func TestSameUDP(t *testing.T) {
	address := "127.0.0.1:" + chosenPort()
	buffer := make([]byte, 16)
	early := must(net.Dial("udp", address))
	defer early.Close()
	must(early.Write([]byte("lost")))
	_, err := early.Read(buffer)
	expect(t, errors.Is(err, unix.ECONNREFUSED), true)

	for range 2 {
		server := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address))))
		client := must(net.ListenPacket("udp", "127.0.0.1:0"))
		exchange(t, server, client)

		must(early.Write([]byte("found")))
		n, _, _, from, err := server.ReadMsgUDP(buffer, make([]byte, 64))
		expect(t, fmt.Sprint(string(buffer[:n]), from, err), fmt.Sprint("found", early.LocalAddr(), nil))
		_, _, err = server.WriteMsgUDP([]byte("back"), nil, from)
		check(err)
		n, _, _, from, err = early.(*net.UDPConn).ReadMsgUDP(buffer, nil)
		expect(t, fmt.Sprint(string(buffer[:n]), from, err), fmt.Sprint("back", server.LocalAddr(), nil))
		check(errors.Join(server.Close(), client.Close()))
	}
}

func TestSameUnixSockets(t *testing.T) {
	eachPlace(t, func(t *testing.T, dir string) {
		t.Chdir(dir)
		for _, name := range []string{dir + "/socket", "relative", "@" + dir} {
			for range 2 {
				listener := must(net.Listen("unix", name))
				expect(t, listener.Addr(), name)
				converse(t, listener, "unix", name)
				check(listener.Close())
			}
			server, client := must(net.ListenPacket("unixgram", name+"-1")), must(net.ListenPacket("unixgram", name+"-2"))
			exchange(t, server, client)
			check(errors.Join(server.Close(), client.Close()))
			_, err := net.Dial("unixgram", name+"-1")
			expect(t, errors.Is(err, unix.ECONNREFUSED), true)
		}
	})
}

func TestSameDescriptorPassing(t *testing.T) {
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0))
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	listener := must(net.Listen("tcp", "127.0.0.1:"+chosenPort()))
	file := must(listener.(*net.TCPListener).File())
	check(unix.Sendmsg(pair[0], []byte("x"), unix.UnixRights(int(file.Fd())), nil, 0))
	check(errors.Join(file.Close(), listener.Close()))
	time.Sleep(200 * time.Millisecond) // the broker's sweeps find it in no process

	control := make([]byte, 64)
	_, size, _, _, err := unix.Recvmsg(pair[1], make([]byte, 1), control, 0)
	check(err)
	file = os.NewFile(uintptr(must(unix.ParseUnixRights(&must(unix.ParseSocketControlMessage(control[:size]))[0]))[0]), "listener")
	defer file.Close()
	passed := must(net.FileListener(file))
	defer passed.Close()
	converse(t, passed, "tcp", listener.Addr().String())
}

func TestSameInterfaces(t *testing.T) {
	expect(t, must(net.InterfaceByIndex(1)).Name, "lo")
}
