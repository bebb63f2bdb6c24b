package broker

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Nobody can change directory or run a program on another's behalf. For such a call on a private path, the broker
// traces the caller for a moment and has it make the call again with the host's path. The second call is trapped and
// judged like any other, so a detour grants nothing.

// retryAt repeats the call with the host's path of a place.
func (b *broker) retryAt(c *call, t target, p place) reply {
	path := p.path
	if p.slash {
		path += "/"
	}
	return b.detour(c, len(path)+1, func(block uint64) ([]byte, [6]uint64) {
		args := c.args
		args[t.arg] = block
		return cString(path), args
	})
}

// detour repeats the call with other arguments. prepare gets the address of size bytes in the caller, and returns
// what to put there and the arguments.
func (b *broker) detour(c *call, size int, prepare func(block uint64) ([]byte, [6]uint64)) reply {
	t, err := seize(c, func() { c.answer(outcome(unix.EINTR)) })
	if errors.Is(err, errTraced) {
		return outcome(unix.EPERM)
	}
	if err != nil {
		return answered() // it was killed
	}
	block, giveBack, err := t.borrow(size)
	if err != nil {
		t.release(outcome(err))
		return answered()
	}
	data, args := prepare(block)
	r := outcome(c.write(block, data))
	if r == outcome(nil) {
		r = t.syscall(c.number, args)
	}
	if !t.replaced {
		giveBack()
	}
	t.release(r)
	return answered()
}

// tracee is a caller that is stopped at the end of its call. Only the thread that seized it may use it.
type tracee struct {
	*call
	saved    registers
	mask     uint64      // its blocked signals
	held     unix.Signal // one that could not be blocked, to be delivered afterwards
	replaced bool        // it has run another program
}

var errTraced = errors.New("a debugger has the thread")

// seize stops the caller, which finish must answer.
func seize(c *call, finish func()) (*tracee, error) {
	if err := interrupt(c.thread); err != nil {
		return nil, errTraced
	}
	c.receivers.relieve() // its next call is trapped too
	finish()
	t := &tracee{call: c}
	if _, err := t.wait(); err != nil {
		return nil, err
	}
	// No handler may run while the registers are not the program's own.
	all := ^uint64(0)
	err := errors.Join(t.saved.load(t.thread), t.signalMask(unix.PTRACE_GETSIGMASK, &t.mask), t.signalMask(unix.PTRACE_SETSIGMASK, &all))
	if err != nil {
		detach(t.thread, 0)
	}
	return t, err
}

// interrupt makes a thread stop before it next runs any code of its own.
func interrupt(thread int) error {
	const options = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACEEXEC
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(thread), 0, options, 0, 0); errno != 0 {
		return errno
	}
	_ = unix.PtraceInterrupt(thread) // if it has just ended, wait says so
	return nil
}

// detach lets a stopped thread go. One that was killed meanwhile has to be collected, or its parent never hears of it.
func detach(thread int, signal unix.Signal) {
	for {
		if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(thread), 0, uintptr(signal), 0, 0); errno == 0 {
			return
		}
		var status unix.WaitStatus
		if _, err := unix.Wait4(thread, &status, unix.WALL, nil); err != nil || !status.Stopped() {
			return
		}
	}
}

func (t *tracee) signalMask(request uintptr, mask *uint64) error {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, request, uintptr(t.thread), unsafe.Sizeof(*mask), uintptr(unsafe.Pointer(mask)), 0, 0)
	_, err := checked(0, errno)
	return err
}

// wait returns at the thread's next stop, and says whether that is on entering or leaving a system call.
func (t *tracee) wait() (atSyscall bool, err error) {
	var status unix.WaitStatus
	// A thread that runs a program takes its process's number, so wait for any. This thread traces no other.
	thread, err := unix.Wait4(-1, &status, unix.WALL|unix.WNOTHREAD, nil)
	if err != nil || !status.Stopped() {
		return false, unix.ESRCH
	}
	t.thread = thread
	const syscallStop = unix.SIGTRAP | 0x80
	switch event := int(status >> 16); {
	case status.StopSignal() == syscallStop:
		return true, nil
	case event == unix.PTRACE_EVENT_EXEC:
		t.replaced = true
	case event == 0:
		t.held = status.StopSignal()
	}
	return false, nil
}

// syscall has the thread make a system call.
func (t *tracee) syscall(number uint32, args [6]uint64) reply {
	// With its signals blocked only a stop can interrupt it, after which it is made again.
	for {
		prepared := t.saved.forCall(t.abi, number, args)
		if err := prepared.store(t.thread); err != nil {
			return outcome(err)
		}
		for stops := 0; stops < 2; {
			_ = unix.PtraceSyscall(t.thread, 0) // if it was killed, wait says so
			atSyscall, err := t.wait()
			if err != nil {
				return outcome(err)
			}
			if atSyscall {
				stops++
			}
		}
		var after registers
		if err := after.load(t.thread); err != nil {
			return outcome(err)
		}
		const mostErrno = 4095
		switch value := after.result(t.abi); {
		case value >= 0 || value < -mostErrno:
			return reply{value: value}
		case unix.Errno(-value) < errRestart:
			return outcome(unix.Errno(-value))
		}
	}
}

// borrow finds room for size bytes in the thread's memory.
func (t *tracee) borrow(size int) (block uint64, giveBack func(), err error) {
	// Beneath the stack pointer is best, since a mapping would stay with the parent of a vfork. A goroutine's stack has
	// only 800 bytes to spare, of which the first 128 may be in use.
	const redZone, spare = 128, 640
	block = (t.saved.stack() - redZone - uint64(size)) &^ 15
	if size <= spare {
		if before, err := t.read(block, size); err == nil {
			return block, func() { _ = t.write(block, before) }, nil
		}
	}
	const noFile = ^uint64(0)
	r := t.syscall(t.abi.mmap, [6]uint64{0, uint64(size), unix.PROT_READ | unix.PROT_WRITE, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS, noFile, 0})
	if r.errno != 0 {
		return 0, nil, unix.Errno(-r.errno)
	}
	block = uint64(r.value)
	if t.abi.wordSize == 4 {
		block = uint64(uint32(block))
	}
	return block, func() { t.syscall(t.abi.munmap, [6]uint64{block, uint64(size)}) }, nil
}

// release lets the thread go on as if its own call had given r. Nothing here can fail unless it was killed.
func (t *tracee) release(r reply) {
	if !t.replaced {
		t.saved.setResult(r.value + int64(r.errno))
		_ = t.saved.store(t.thread)
	}
	_ = t.signalMask(unix.PTRACE_SETSIGMASK, &t.mask)
	if t.held != 0 {
		_ = unix.Kill(t.thread, t.held)
	}
	detach(t.thread, 0)
}
