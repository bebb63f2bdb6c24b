package wire

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"

	"bulkhead/internal/sandboxinit/prestart"
)

func TestOnlyATCPConnectionIsTakenOver(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ours, theirs, err := prestart.Pipes()
	must(err)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	must(err)
	defer client.Close()
	accepted, err := listener.AcceptTCP()
	must(err)

	must(HandOver(theirs[0], accepted, 3128))
	must(accepted.Close())
	taken, port, err := TakeOver(ours[0])
	must(err)
	_, err = io.WriteString(taken, "hello")
	must(errors.Join(err, taken.Close()))
	if got, _ := io.ReadAll(client); string(got) != "hello" || port != 3128 {
		t.Errorf("read %q from port %d", got, port)
	}

	for name, file := range map[string]*os.File{"nothing": nil, "a pipe": theirs[2], "a Unix socket": theirs[1]} {
		if file != nil {
			must(HandOver(theirs[0], file, 3128))
		}
		if _, _, err := TakeOver(ours[0]); err == nil || errors.Is(err, ErrNoRoom) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
