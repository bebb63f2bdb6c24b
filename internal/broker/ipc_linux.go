package broker

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// ipcKind is one of the three kinds of System V object.
type ipcKind struct {
	get, control uintptr // system calls
	flagsArg     int     // of get
}

var (
	sharedMemory = ipcKind{get: unix.SYS_SHMGET, control: unix.SYS_SHMCTL, flagsArg: 2}
	semaphores   = ipcKind{get: unix.SYS_SEMGET, control: unix.SYS_SEMCTL, flagsArg: 2}
	queues       = ipcKind{get: unix.SYS_MSGGET, control: unix.SYS_MSGCTL, flagsArg: 1}
)

// ipcObjects are the System V objects that the sandbox has made. To the kernel each is a private one, and their keys
// exist only here. An id is passed in a register, so a call that names one of them can be let through.
type ipcObjects struct {
	mu      sync.Mutex
	objects map[ipcID]ipcObject
}

type ipcID struct {
	kind ipcKind
	id   int
}

type ipcObject struct {
	key  int
	size uint64 // bytes or semaphores
}

func (o *ipcObjects) get(c *call, kind ipcKind) reply {
	key, flags := c.int(0), c.int(kind.flagsArg)
	var size uint64
	if kind != queues {
		size = c.args[1]
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, object := range o.objects {
		switch {
		case key == unix.IPC_PRIVATE || name.kind != kind || object.key != key || !o.exists(name):
		case flags&unix.IPC_CREAT != 0 && flags&unix.IPC_EXCL != 0:
			return outcome(unix.EEXIST)
		case size > object.size:
			return outcome(unix.EINVAL)
		default:
			return result(name.id, nil)
		}
	}
	if key != unix.IPC_PRIVATE && flags&unix.IPC_CREAT == 0 {
		return outcome(unix.ENOENT)
	}
	// The host's other users can guess an id, so only the owner's permissions are kept.
	args := [3]uintptr{unix.IPC_PRIVATE, uintptr(size)}
	args[kind.flagsArg] = uintptr(flags &^ 0o077)
	id, _, errno := unix.Syscall(kind.get, args[0], args[1], args[2])
	if errno != 0 {
		return outcome(errno)
	}
	o.objects[ipcID{kind, int(id)}] = ipcObject{key: key, size: size}
	return result(int(id), nil)
}

// exists forgets an object that has gone. A segment goes unseen, with its last user, and the host may then get its id.
func (o *ipcObjects) exists(name ipcID) bool {
	if _, known := o.objects[name]; !known || name.kind != sharedMemory {
		return known
	}
	var segment unix.SysvShmDesc
	if _, err := unix.SysvShmCtl(name.id, unix.IPC_STAT, &segment); err != nil || int(segment.Cpid) != os.Getpid() {
		delete(o.objects, name)
		return false
	}
	return true
}

// use answers a call whose first argument is an id.
func (o *ipcObjects) use(c *call, kind ipcKind) reply {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.exists(ipcID{kind, c.int(0)}) {
		return outcome(unix.EINVAL)
	}
	return proceed()
}

func (o *ipcObjects) control(c *call, kind ipcKind, command int) reply {
	// Commands that take an index into the host's table, and not an id: the STAT and STAT_ANY of each kind.
	byIndex := map[ipcKind][2]int{sharedMemory: {13, 15}, semaphores: {18, 20}, queues: {11, 13}}[kind]
	const wideStructures = 0x100 // IPC_64, which 32-bit programs add
	switch command &^ wideStructures {
	case byIndex[0], byIndex[1]:
		return outcome(unix.EINVAL)
	case unix.IPC_RMID:
		o.mu.Lock()
		defer o.mu.Unlock()
		return outcome(o.remove(ipcID{kind, c.int(0)}))
	}
	return o.use(c, kind)
}

func (o *ipcObjects) remove(name ipcID) error {
	if !o.exists(name) {
		return unix.EINVAL
	}
	// IPC_RMID is 0, so it does not matter that semctl takes its command one place later.
	if _, _, errno := unix.Syscall6(name.kind.control, uintptr(name.id), unix.IPC_RMID, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	o.objects[name] = ipcObject{key: unix.IPC_PRIVATE} // a segment can be used until its last user has left
	if name.kind != sharedMemory || !o.exists(name) {
		delete(o.objects, name)
	}
	return nil
}

// removeAll is for the sandbox's end. It keeps the lock, so that nothing is made afterwards.
func (o *ipcObjects) removeAll() {
	o.mu.Lock()
	for name := range o.objects {
		_ = o.remove(name) // there is nobody left to tell
	}
}
