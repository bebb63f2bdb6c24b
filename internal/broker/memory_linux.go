package broker

import (
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// direction says which way data moves between the broker and a caller's memory.
type direction int

const (
	fromCaller direction = iota
	toCaller
)

// copiesDirectly reports whether process_vm_readv is allowed. Docker before version 23 refuses it, and leaves /proc/PID/mem,
// which takes three system calls in place of one.
var copiesDirectly = sync.OnceValue(func() bool {
	var from, to byte
	remote := []unix.RemoteIovec{{Base: uintptr(pointerTo(bytesOf(&from))), Len: 1}}
	_, err := unix.ProcessVMReadv(os.Getpid(), []unix.Iovec{{Base: &to, Len: 1}}, remote, 0)
	return err == nil
})

func (c *call) copy(way direction, address uint64, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	move := copyThroughProc
	if copiesDirectly() {
		move = copyDirectly
	}
	n, err := move(c.thread, way, address, data)
	if err == nil && n < len(data) {
		return unix.EFAULT
	}
	return err
}

func copyDirectly(thread int, way direction, address uint64, data []byte) (int, error) {
	local := []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}
	if way == toCaller {
		return unix.ProcessVMWritev(thread, local, remote, 0)
	}
	return unix.ProcessVMReadv(thread, local, remote, 0)
}

func copyThroughProc(thread int, way direction, address uint64, data []byte) (int, error) {
	flags, move := unix.O_RDONLY, unix.Pread
	if way == toCaller {
		flags, move = unix.O_WRONLY, unix.Pwrite
	}
	fd, err := unix.Open("/proc/"+strconv.Itoa(thread)+"/mem", flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, unix.EPERM // as the direct way says of a process that is not dumpable
	}
	defer unix.Close(fd)
	n, err := move(fd, data, int64(address))
	if err != nil {
		return 0, unix.EFAULT
	}
	return n, nil
}
