// Package prestart starts an init before anyone has asked for one, so that its start-up overlaps Bulkhead's own. That is a
// guess at what the landlock backend will ask for. A wrong guess costs only time: an init does nothing until it is
// configured, and ends when its input does.
//
// Go initialises ready packages in the order of their paths. This one imports next to nothing, so that it is ready first.
package prestart

import (
	"bytes"
	"os"
	"reflect"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
)

const (
	// Self is this very binary, even if its file has been replaced since it started.
	Self = "/proc/self/exe"
	// InitArg is the one argument with which the binary runs as a sandbox's init.
	InitArg = "__init"
)

// Init is a started init.
type Init struct {
	PID int
	// Pipes are our ends of its stdin, stdout and stderr.
	Pipes [3]*os.File

	attributes *syscall.SysProcAttr
	stdin      *os.File
}

var pending atomic.Pointer[chan *Init]

// Start makes the guess, in the background.
func Start() {
	started := make(chan *Init, 1)
	pending.Store(&started)
	go func() {
		guess := &Init{attributes: Namespaced(AllNamespaces)}
		if AnonymousPipe(0) {
			guess.stdin = os.Stdin
		}
		guess.attributes.Setsid = true
		ours, theirs, err := Pipes()
		if guess.Pipes = ours; err == nil {
			// Not os.StartProcess, which first spends a fork on a test of the kernel.
			guess.PID, err = syscall.ForkExec(Self, []string{"bulkhead", InitArg},
				&syscall.ProcAttr{Dir: "/", Files: []uintptr{theirs[0].Fd(), theirs[1].Fd(), theirs[2].Fd(), guess.stdin.Fd()}, Sys: guess.attributes})
		}
		if closeAll(theirs); err != nil { // the backend will meet the same failure, and explain it
			closeAll(guess.Pipes)
			guess = nil
		}
		started <- guess
		faultInHeap() // after the fork, which would make each page fault again
	}()
}

// Take returns the prestarted init, if it has just these attributes and extra descriptors. Any other is ended.
func Take(attributes *syscall.SysProcAttr, extra []*os.File) *Init {
	started := pending.Swap(nil)
	if started == nil {
		return nil
	}
	guess := <-*started
	if guess == nil || (reflect.DeepEqual(attributes, guess.attributes) && slices.Equal(extra, []*os.File{guess.stdin})) {
		return guess
	}
	closeAll(guess.Pipes)
	_ = syscall.Kill(guess.PID, syscall.SIGKILL)
	guess.Wait()
	return nil
}

// Wait reaps the init.
func (i *Init) Wait() {
	if process, err := os.FindProcess(i.PID); err == nil {
		_, _ = process.Wait()
	}
}

// Discard ends the prestarted init, if there is one, and returns once it is gone.
func Discard() { Take(nil, nil) }

// Pipes returns both ends of a stdin, a stdout and a stderr. The first two are sockets, which move bulk data with less
// work than pipes do.
func Pipes() (ours, theirs [3]*os.File, err error) {
	ours[2], theirs[2], err = os.Pipe()
	for i := 0; i < 2 && err == nil; i++ {
		var ends [2]int
		if ends, err = syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0); err == nil {
			_ = syscall.SetNonblock(ends[0], true) // so that closing ours wakes its reader; the descriptor is good
			ours[i], theirs[i] = os.NewFile(uintptr(ends[0]), "sandbox"), os.NewFile(uintptr(ends[1]), "server")
		}
	}
	if err != nil {
		closeAll(ours)
		closeAll(theirs)
	}
	return ours, theirs, err
}

func closeAll(files [3]*os.File) {
	for _, f := range files {
		_ = f.Close() // a nil file only returns an error
	}
}

// AnonymousPipe reports whether fd is a pipe with no name, which a command can hold without gaining anything else.
func AnonymousPipe(fd int) bool {
	const pipefs = 0x50495045
	var st syscall.Statfs_t
	return syscall.Fstatfs(fd, &st) == nil && st.Type == pipefs
}

// AllNamespaces is what the landlock backend tries first.
const AllNamespaces = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS | syscall.CLONE_NEWPID

// The capabilities by number, since the package that names them is initialised late.
const capSetGID, capSetUID, capSetPCap, capNetAdmin, capSysChroot, capSysAdmin = 6, 7, 8, 12, 18, 21

// Namespaced returns the attributes of an init that has these namespaces, and our own ids.
func Namespaced(namespaces uintptr) *syscall.SysProcAttr {
	all := mapsOthers()
	return &syscall.SysProcAttr{
		Cloneflags:  namespaces,
		UidMappings: mapping(os.Geteuid(), "/proc/self/uid_map", all),
		GidMappings: mapping(os.Getegid(), "/proc/self/gid_map", all),
		// Ambient, so that they outlast the exec for a user other than root. The init drops them for commands.
		AmbientCaps: []uintptr{capSysAdmin, capSysChroot, capNetAdmin, capSetPCap},
	}
}

// mapping keeps our id as it is. Root may map every id, so that files keep their owners' names.
func mapping(id int, ownMap string, all bool) (ranges []syscall.SysProcIDMap) {
	if all {
		text, _ := os.ReadFile(ownMap)
		for line := range slices.Chunk(bytes.Fields(text), 3) {
			first, _ := strconv.Atoi(string(line[0]))
			size, _ := strconv.Atoi(string(line[len(line)-1]))
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
		}
	}
	if len(ranges) == 0 {
		return []syscall.SysProcIDMap{{ContainerID: id, HostID: id, Size: 1}}
	}
	return ranges
}

func mapsOthers() bool {
	if os.Geteuid() != 0 {
		return false
	}
	const needed = 1<<capSetUID | 1<<capSetGID
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := bytes.Cut(status, []byte("\nCapEff:\t"))
	effective, _ := strconv.ParseUint(string(rest[:min(16, len(rest))]), 16, 64)
	return effective&needed == needed
}
