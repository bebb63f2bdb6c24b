package broker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// call is a system call that waits for its answer.
//
// The thread's number could pass to another process if the caller is killed. That gains nobody anything: Landlock
// keeps the broker from the memory and the descriptors of every process outside the sandbox.
type call struct {
	listener  listener
	receivers *receivers
	id        uint64
	thread    int
	abi       *abi
	number    uint32
	args      [6]uint64

	status []byte // /proc/THREAD/status, once it has been read
}

// int returns an argument that is a C int.
func (c *call) int(arg int) int { return int(int32(c.args[arg])) }

// long returns an argument that is as wide as the caller's pointers, and signed.
func (c *call) long(arg int) int64 {
	if c.abi.wordSize == 4 {
		return int64(c.int(arg))
	}
	return int64(c.args[arg])
}

// word decodes the i'th pointer-sized field of a structure of the caller's.
func (c *call) word(data []byte, i int) uint64 {
	if c.abi.wordSize == 4 {
		return uint64(binary.NativeEndian.Uint32(data[4*i:]))
	}
	return binary.NativeEndian.Uint64(data[8*i:])
}

func (c *call) appendWord(data []byte, value uint64) []byte {
	if c.abi.wordSize == 4 {
		return binary.NativeEndian.AppendUint32(data, uint32(value))
	}
	return binary.NativeEndian.AppendUint64(data, value)
}

func (c *call) procPath(rest string) string { return "/proc/" + strconv.Itoa(c.thread) + "/" + rest }

func (c *call) read(address uint64, size int) ([]byte, error) {
	data := make([]byte, size)
	return data, c.copy(fromCaller, address, data)
}

func (c *call) write(address uint64, data []byte) error {
	return c.copy(toCaller, address, data)
}

func (c *call) readInt(address uint64) (int, error) {
	data, err := c.read(address, 4)
	return int(int32(binary.NativeEndian.Uint32(data))), err
}

func (c *call) writeInt(address uint64, value int) error {
	return c.write(address, binary.NativeEndian.AppendUint32(nil, uint32(value)))
}

// readString reads a C string of at most PATH_MAX bytes. No read crosses a page, since the next may not be mapped.
func (c *call) readString(address uint64) (string, error) {
	const step = 256
	var text []byte
	for len(text) < unix.PathMax {
		const smallestPage = 4096
		chunk, err := c.read(address, min(step, smallestPage-int(address%smallestPage)))
		if err != nil {
			return "", err
		}
		chunk, _, ended := bytes.Cut(chunk, []byte{0})
		if text = append(text, chunk...); ended && len(text) < unix.PathMax {
			return string(text), nil
		}
		address += uint64(len(chunk))
	}
	return "", unix.ENAMETOOLONG
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// readProc reads a small file under /proc, with fewer system calls than os.ReadFile makes. It gives nil on an error.
func readProc(path string) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	for size := 2048; ; size *= 8 {
		data := make([]byte, size)
		if n, _ := unix.Pread(fd, data, 0); n < size {
			return data[:max(n, 0)]
		}
	}
}

// field returns the number after "name:" in a file such as /proc/PID/status, whose first line is never the one wanted.
func field(file []byte, name string, base int) (value uint64, found bool) {
	_, rest, _ := bytes.Cut(file, []byte("\n"+name+":"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	value, err := strconv.ParseUint(string(bytes.TrimSpace(line)), base, 64)
	return value, err == nil
}

func (c *call) statusField(name string, base int) (uint64, bool) {
	if c.status == nil {
		c.status = readProc(c.procPath("status"))
	}
	return field(c.status, name, base)
}

// process returns the id of the caller's process, or 0 if that has ended.
func (c *call) process() int {
	id, _ := c.statusField("Tgid", 10)
	return int(id)
}

func (c *call) umask() int {
	mask, found := c.statusField("Umask", 8)
	if !found {
		return 0o077
	}
	return int(mask)
}

// errRestart is the kernel's ERESTARTSYS: the call starts again after the signal, or fails with EINTR, as the signal's
// handler has asked. It must be given only to a thread that has a signal to take.
const errRestart = unix.Errno(512)

// await calls try until that gives something other than EAGAIN, for a call that would block. Once the broker has
// received a call, only SIGKILL wakes the caller, so await watches for other signals on its behalf. pause must return
// within the time given, and may return sooner. A zero limit is none.
func (c *call) await(limit time.Duration, pause func(time.Duration), try func() error) error {
	began := time.Now()
	var seenShared uint64
	for delay := 200 * time.Microsecond; ; delay = min(2*delay, 10*time.Millisecond) {
		if err := try(); !errors.Is(err, unix.EAGAIN) || (limit > 0 && time.Since(began) > limit) {
			return err
		}
		c.receivers.relieve()
		if !c.listener.waiting(c.id) {
			return unix.ESRCH
		}
		c.status = nil
		blocked, _ := c.statusField("SigBlk", 16)
		own, _ := c.statusField("SigPnd", 16)
		shared, _ := c.statusField("ShdPnd", 16)
		// A signal to the process goes to its first thread if that accepts it. One that stays pending has no other taker.
		stuck := shared & seenShared &^ blocked
		switch {
		case own&^blocked != 0 || (stuck != 0 && c.thread == c.process()):
			return errRestart
		case stuck != 0 && stuck&^blockedIn(c.process()) == 0:
			return unix.EINTR
		}
		seenShared = shared
		pause(delay)
	}
}

// blockedIn returns the signals that a process's first thread leaves to the others.
func blockedIn(process int) uint64 {
	blocked, _ := field(readProc("/proc/"+strconv.Itoa(process)+"/status"), "SigBlk", 16)
	return blocked
}

func sleep(d time.Duration) {
	duration := unix.NsecToTimespec(d.Nanoseconds())
	_ = unix.Nanosleep(&duration, nil) // waking early does no harm
}

// untilReady is a pause for await that ends when a descriptor has one of these events.
func untilReady(fd int, events int16) func(time.Duration) {
	return func(d time.Duration) {
		timeout := unix.NsecToTimespec(d.Nanoseconds())
		_, _ = unix.Ppoll([]unix.PollFd{{Fd: int32(fd), Events: events}}, &timeout, nil) // the next try tells
	}
}

// numbered lists the entries of a directory whose names are numbers.
func numbered(dir string) (numbers []int) {
	entries, _ := os.ReadDir(dir) // a process that has ended has none
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
