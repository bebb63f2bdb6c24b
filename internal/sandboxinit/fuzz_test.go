package sandboxinit

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"bulkhead/internal/sandboxinit/wire"
)

type counter struct{ bytes, drains int }

func (c *counter) Output(_ bool, data []byte) { c.bytes += len(data) }

func (c *counter) Drained() { c.drains++ }

// converse plays an init that starts one process honestly, and then says whatever it likes. The first call's id is 2.
func converse(t *testing.T, said []byte) (wire.Exit, error) {
	ours, theirs := net.Pipe()
	client, sink, started := NewClient(ours), new(counter), make(chan struct{})
	go func() {
		defer theirs.Close()
		conn := wire.NewConn(theirs, theirs)
		for range 2 {
			f, _ := conn.Receive()
			_ = conn.SendJSON(wire.Reply, f.ID, wire.Started{PID: 1})
		}
		go func() { _, _ = io.Copy(io.Discard, theirs) }()
		<-started
		_, _ = theirs.Write(said)
	}()
	p, err := client.Start(wire.Start{Stdin: wire.Pipe}, sink)
	if err := errors.Join(err, client.Listen([]int{80}, func(_ int, s Conn) { _, _ = io.Copy(s, s) })); err != nil {
		t.Fatal(err)
	}
	close(started)
	exit, err := p.Wait()
	<-client.Lost()
	p.draining.Lock()
	defer p.draining.Unlock()
	if sink.bytes > len(said) || sink.drains > 1 || exit.Code < 0 || exit.Code > 255 || (exit.Signal != 0 && exit.Code == 0) {
		t.Errorf("%q gave %+v and %+v", said, exit, sink)
	}
	return exit, err
}

func frames(all ...wire.Frame) []byte {
	var out bytes.Buffer
	for _, f := range all {
		_ = wire.NewConn(nil, &out).Send(f.Kind, f.ID, f.Body)
	}
	return out.Bytes()
}

func exited(body string) wire.Frame { return wire.Frame{Kind: wire.Exited, ID: 2, Body: []byte(body)} }

func honest() []byte {
	return frames(wire.Frame{Kind: wire.Stdout, ID: 2, Body: []byte("out")}, wire.Frame{Kind: wire.Accepted, ID: wire.InitIDs, Body: []byte("80")},
		wire.Frame{Kind: wire.Data, ID: wire.InitIDs, Body: []byte("data")}, wire.Frame{Kind: wire.Ack, ID: 2, Body: []byte{0, 0, 1, 0}},
		wire.Frame{Kind: wire.EOF, ID: wire.InitIDs}, exited(`{"Code":3}`), wire.Frame{Kind: wire.Drained, ID: 2})
}

func TestADishonestInitLosesItsSandbox(t *testing.T) {
	if exit, err := converse(t, honest()); exit.Code != 3 || err != nil {
		t.Fatalf("an honest init gave %+v, %v", exit, err)
	}
	for name, said := range map[string][]byte{
		"a success by signal":   frames(exited(`{"Code":0,"Signal":9}`)),
		"no status":             frames(wire.Frame{Kind: wire.Drained, ID: 2}),
		"a call of its own":     frames(wire.Frame{Kind: wire.Launch, ID: 9}),
		"a socket from afar":    frames(wire.Frame{Kind: wire.HandedOver}),
		"one of our stream ids": frames(wire.Frame{Kind: wire.Accepted, ID: 2, Body: []byte("80")}),
		"data past the window":  frames(wire.Frame{Kind: wire.Data, ID: 2, Body: make([]byte, 1<<20)}),
		"a frame of 4 GiB":      {byte(wire.Stdout), 0, 0, 0, 2, 255, 255, 255, 255},
	} {
		if exit, err := converse(t, append(said, frames(exited(`{"Code":0}`))...)); !errors.Is(err, ErrLost) {
			t.Errorf("after %s the process ended with %+v, %v", name, exit, err)
		}
	}
}

func TestMutatedConversations(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		said := honest()
		said[random.IntN(len(said))] = byte(random.Uint32())
		_, _ = converse(t, said)
	}
}

func FuzzInit(f *testing.F) {
	f.Add(honest())
	f.Fuzz(func(t *testing.T, said []byte) { _, _ = converse(t, said) })
}
