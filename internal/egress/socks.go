package egress

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"slices"
	"syscall"
	"time"
)

// From RFC 1928.
const (
	socksVersion = 5

	socksNoLogin  = 0
	socksNoMethod = 0xff

	socksCommandConnect = 1

	socksIPv4 = 1
	socksName = 3
	socksIPv6 = 4

	socksSucceeded   = 0
	socksForbidden   = 2
	socksUnreachable = 4
	socksRefused     = 5
	socksBadCommand  = 7
	socksBadAddress  = 8
)

var errSOCKS = errors.New("unsupported SOCKS request")

func (p *Proxy) serveSOCKS(ctx context.Context, client *peer, deadline *time.Timer) {
	to, err := socksHandshake(client.in, client)
	if err != nil || !deadline.Stop() {
		return
	}
	far, r, err := p.tunnel(ctx, to)
	if err != nil {
		deadline.Reset(headerTimeout)
		_ = socksReply(client, socksCode(err))
		return
	}
	defer far.Close()
	if socksReply(client, socksSucceeded) == nil {
		p.relay(ctx, client, far, r)
	}
}

// socksHandshake reads up to the end of a CONNECT request, and turns down any other. Every length is one byte, so
// it takes at most 519.
func socksHandshake(in *bufio.Reader, out io.Writer) (destination, error) {
	var err error
	take := func(n byte) []byte { // After an error it gives zeros.
		b := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(in, b)
		}
		return b
	}

	methods := take(take(2)[1])
	if err != nil {
		return destination{}, err
	}
	if !slices.Contains(methods, socksNoLogin) {
		_, err = out.Write([]byte{socksVersion, socksNoMethod})
		return destination{}, errors.Join(errSOCKS, err)
	}
	_, err = out.Write([]byte{socksVersion, socksNoLogin})

	var to destination
	request := take(4)
	switch request[3] {
	case socksIPv4:
		to.host = netip.AddrFrom4([4]byte(take(4))).String()
	case socksIPv6:
		to.host = netip.AddrFrom16([16]byte(take(16))).String()
	case socksName:
		to.host = string(take(take(1)[0]))
	default:
		if err == nil {
			err = errors.Join(errSOCKS, socksReply(out, socksBadAddress))
		}
	}
	to.port = int(binary.BigEndian.Uint16(take(2)))
	if err == nil && (request[0] != socksVersion || request[1] != socksCommandConnect) {
		err = errors.Join(errSOCKS, socksReply(out, socksBadCommand))
	}
	return to, err
}

func socksCode(err error) byte {
	switch {
	case errors.As(err, new(refusal)):
		return socksForbidden
	case errors.Is(err, syscall.ECONNREFUSED):
		return socksRefused
	}
	return socksUnreachable
}

// socksReply leaves the bound address zero, since the host's own is none of the sandbox's business.
func socksReply(out io.Writer, code byte) error {
	_, err := out.Write([]byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0})
	return err
}
