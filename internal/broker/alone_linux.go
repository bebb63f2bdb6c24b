package broker

import (
	"bytes"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// proceedAlone lets a call through while the caller's other threads are stopped, if it is still safe then. Only they
// share its descriptors. This is the last resort, where Landlock is too old and pidfd_getfd is refused.
func (b *broker) proceedAlone(c *call, stillSafe func() bool) reply {
	c.receivers.relieve()
	b.stopping.Lock()
	defer b.stopping.Unlock()
	replies := make(chan reply)
	go func() {
		// The thread ends with this goroutine, which releases the threads that never came to a stop.
		runtime.LockOSThread()
		replies <- b.stopAndProceed(c, stillSafe)
	}()
	return <-replies
}

func (b *broker) stopAndProceed(c *call, stillSafe func() bool) reply {
	traced := map[int]bool{}
	releaseOthers := func() {
		for thread := range traced {
			if thread != c.thread {
				_ = unix.PtraceDetach(thread) // it fails for one that has not stopped
			}
		}
	}
	defer releaseOthers()
	const patience = 2 * time.Second
	for began := time.Now(); !b.stopThreads(c, traced); sleep(20 * time.Microsecond) {
		if time.Since(began) > patience { // a debugger has one of them
			return outcome(unix.EPERM)
		}
	}
	if !stillSafe() {
		return outcome(unix.EBADF)
	}
	// The caller has been told to stop too. It makes its call first, but does not block in it.
	c.answer(proceed())
	var status unix.WaitStatus
	_, _ = unix.Wait4(c.thread, &status, unix.WALL, nil) // if it has ended, so has its call
	releaseOthers()
	var after registers
	if after.load(c.thread) == nil && after.result(c.abi) == -int64(errRestart) {
		sleep(time.Millisecond) // it would have blocked, and is about to try again
	}
	detach(c.thread, 0)
	return answered()
}

// stopThreads interrupts the caller's threads, and reports whether none of them can change a descriptor any more.
func (b *broker) stopThreads(c *call, traced map[int]bool) bool {
	dir := "/proc/" + strconv.Itoa(c.process()) + "/task/"
	still := true
	threads := numbered(dir)
	for _, thread := range threads {
		stat := readProc(dir + strconv.Itoa(thread) + "/stat")
		state := stat[bytes.LastIndexByte(stat, ')')+1:]
		switch {
		case bytes.HasPrefix(state, []byte(" Z")):
		case !traced[thread]:
			traced[thread] = interrupt(thread) == nil
			still = false
		case !bytes.HasPrefix(state, []byte(" t")):
			// A thread that waits for the broker cannot stop yet, but it will before it makes another call.
			waitingIn, _, _ := bytes.Cut(readProc(dir+strconv.Itoa(thread)+"/syscall"), []byte(" "))
			number, err := strconv.Atoi(string(waitingIn))
			still = still && err == nil && c.abi.handlers[uint32(number)] != nil
		}
	}
	// A thread may have started another just before it stopped.
	count, _ := field(readProc(c.procPath("status")), "Threads", 10)
	return still && traced[c.thread] && int(count) == len(threads)
}
