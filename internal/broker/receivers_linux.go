package broker

import (
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// receivers are the threads that answer calls. For each call the kernel wakes every thread that waits, which costs more
// than most calls take. So one thread waits, and another joins in only when that one is held up.
type receivers struct {
	listener listener
	abis     []*abi
	broker   *broker

	waiting atomic.Int32 // threads that are ready for a call
	total   atomic.Int32
	resting chan struct{} // a send wakes a thread that has nothing to do

	active atomic.Bool   // a call has come since the watch last looked
	dozing atomic.Bool   // the watch has stopped looking
	rouse  chan struct{} // and a send starts it again
}

// mostReceivers bounds the threads that commands can tie up in calls that block. Further calls wait their turn.
const mostReceivers = 2048

func startReceivers(b *broker, l listener, abis []*abi) {
	r := &receivers{listener: l, abis: abis, broker: b, resting: make(chan struct{}), rouse: make(chan struct{}, 1)}
	l.switchDirectly()
	r.relieve()
	go r.watch()
}

// relieve makes sure that some thread is there for the next call. A handler calls it before it waits for anything.
func (r *receivers) relieve() {
	if !r.waiting.CompareAndSwap(0, 1) {
		return
	}
	select {
	case r.resting <- struct{}{}:
	default:
		if r.total.Add(1) > mostReceivers {
			r.total.Add(-1)
			r.waiting.Add(-1)
			return
		}
		go r.receive()
	}
}

// watch adds a thread when all are busy, as they are on a slow disk or in a wide build. It sleeps while no calls come.
func (r *receivers) watch() {
	const interval = 4 * time.Millisecond
	for wasBusy := false; ; time.Sleep(interval) {
		busy := r.waiting.Load() == 0
		if busy && wasBusy {
			r.relieve()
		}
		if wasBusy = busy; !r.active.Swap(false) && !busy {
			// A call that came just now has not seen the flag, so look once more.
			if r.dozing.Store(true); !r.active.Load() {
				<-r.rouse
			}
			r.dozing.Store(false)
		}
	}
}

func (r *receivers) noteCall() {
	if r.active.Store(true); r.dozing.Load() {
		select {
		case r.rouse <- struct{}{}:
		default:
		}
	}
}

func (r *receivers) receive() {
	// A signal that interrupted the hand-over of a descriptor would leave the caller with descriptor 0 for an answer.
	// The thread also has to stay the same while it traces a caller.
	runtime.LockOSThread()
	var all unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^uint64(0)
	}
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &all, nil) // it cannot fail with these arguments

	for {
		var n notification
		if _, err := ioctl(int(r.listener), unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)); err != nil {
			if r.listener.orphaned() {
				return
			}
			continue // a signal took the caller away first
		}
		r.waiting.Add(-1)
		r.noteCall()
		c := call{listener: r.listener, receivers: r, id: n.id, thread: int(n.thread), number: n.number, args: n.args}
		for _, known := range r.abis {
			if known.arch == n.arch {
				c.abi = known
			}
		}
		c.answer(c.abi.handlers[c.number](r.broker, &c))
		if !r.waiting.CompareAndSwap(0, 1) {
			<-r.resting
		}
	}
}
