package egress

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	pipeSize = 1 << 20
	// burstGap is how long a source may be silent before its burst is over.
	burstGap = 100 * time.Millisecond
)

// bursts bounds the pipes in use. The kernel gives a user 64 MiB of them, and then only tiny ones, to commands too. That
// is why net.TCPConn's own splicing, which keeps such a pipe for each connection, will not do.
var bursts = make(chan struct{}, 8)

// spliceBurst moves up to limit bytes inside the kernel, for as long as they keep coming. It moves none unless both peers
// are plain TCP connections. Nothing of from's may be buffered. The next read finds the end of the input, if it has come.
func spliceBurst(to, from *peer, limit int64) (moved int64, err error) {
	source, sourceIsTCP := from.conn.(*net.TCPConn)
	target, targetIsTCP := to.conn.(*net.TCPConn)
	if !sourceIsTCP || !targetIsTCP {
		return 0, nil
	}
	select {
	case bursts <- struct{}{}:
		defer func() { <-bursts }()
	default:
		return 0, nil
	}
	through, ok := newPipe()
	if !ok {
		return 0, nil
	}
	defer through.close()
	defer source.SetReadDeadline(time.Time{}) //nolint:errcheck // it fails only once the connection is closed

	for moved < limit {
		n, err := through.fill(source, int(min(limit-moved, pipeSize)))
		if n == 0 || err != nil {
			return moved, err
		}
		from.heard.Store(true)
		if err := through.drain(target, n); err != nil {
			return moved, err
		}
		moved += int64(n)
	}
	return moved, nil
}

type kernelPipe struct{ out, in int }

func newPipe() (p kernelPipe, ok bool) {
	var ends [2]int
	if unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return p, false
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeSize) // a smaller one is only slower
	return kernelPipe{out: ends[0], in: ends[1]}, true
}

func (p kernelPipe) close() {
	_ = unix.Close(p.out)
	_ = unix.Close(p.in)
}

// fill takes up to most bytes into the empty pipe. It takes none if the burst is over, or if splicing is not to be had.
func (p kernelPipe) fill(source *net.TCPConn, most int) (int, error) {
	raw, err := source.SyscallConn()
	if err != nil {
		return 0, err
	}
	if err := source.SetReadDeadline(time.Now().Add(burstGap)); err != nil {
		return 0, err
	}
	n, err := whenReady(raw.Read, func(socket int) (int64, error) {
		return unix.Splice(socket, nil, p.in, nil, most, unix.SPLICE_F_NONBLOCK)
	})
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		return 0, nil
	}
	return n, err
}

// drain sends the bytes that the pipe holds.
func (p kernelPipe) drain(target *net.TCPConn, held int) error {
	raw, err := target.SyscallConn()
	for held > 0 && err == nil {
		var n int
		n, err = whenReady(raw.Write, func(socket int) (int64, error) {
			return unix.Splice(p.out, nil, socket, nil, held, unix.SPLICE_F_NONBLOCK)
		})
		held -= n
	}
	return err
}

// whenReady repeats a call on a socket until it does not have to wait. await is the Read or Write of a syscall.RawConn.
func whenReady(await func(func(fd uintptr) bool) error, call func(socket int) (int64, error)) (int, error) {
	var n int64
	var failed error
	err := await(func(fd uintptr) (done bool) {
		for n, failed = call(int(fd)); errors.Is(failed, syscall.EINTR); {
			n, failed = call(int(fd))
		}
		return !errors.Is(failed, syscall.EAGAIN)
	})
	if err == nil {
		err = failed
	}
	return int(max(n, 0)), err
}
