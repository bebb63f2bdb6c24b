package watch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// event is one report from the kernel. An empty name means the watched directory itself, or an overflow.
type event struct {
	watch int
	mask  uint32
	name  string
}

// inotify is one instance. Its owner's lock must cover add, remove and drain, and none of them may follow close.
//
// The usual libraries deliver events through a channel. Here a caller must be able to take in everything that has happened
// up to now, before a command starts or a reply is sent, and so needs the descriptor itself.
type inotify struct {
	fd     int
	file   *os.File
	buffer []byte
}

func openInotify(bufferSize int) (*inotify, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("inotify: %w; raise fs.inotify.max_user_instances", err)
	}
	return &inotify{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), buffer: make([]byte, bufferSize)}, nil
}

func (in *inotify) add(dir string, mask uint32) (watch int, err error) {
	return unix.InotifyAddWatch(in.fd, dir, mask|unix.IN_ONLYDIR)
}

func (in *inotify) remove(watch int) {
	_, _ = unix.InotifyRmWatch(in.fd, uint32(watch)) // a deleted directory has lost its watch already
}

func (in *inotify) queuedBytes() int {
	n, _ := unix.IoctlGetInt(in.fd, unix.TIOCINQ) // cannot fail on an open instance
	return n
}

// await blocks until events are queued. It returns false once the instance is closed.
func (in *inotify) await() bool {
	conn, err := in.file.SyscallConn()
	return err == nil && conn.Read(func(uintptr) bool { return in.queuedBytes() > 0 }) == nil
}

// drain handles the events that are queued now, and no later ones, so that it ends however busy a command is.
func (in *inotify) drain(handle func(event)) {
	for left := in.queuedBytes(); left > 0; {
		n, err := unix.Read(in.fd, in.buffer)
		if err != nil {
			return
		}
		left -= n
		for data := in.buffer[:n]; len(data) > 0; {
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(data[12:]))
			handle(event{
				watch: int(int32(binary.NativeEndian.Uint32(data))),
				mask:  binary.NativeEndian.Uint32(data[4:]),
				name:  string(bytes.TrimRight(data[unix.SizeofInotifyEvent:end], "\x00")),
			})
			data = data[end:]
		}
	}
}

func (in *inotify) close() error { return in.file.Close() }
