package broker

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/prestart"
)

// brokerArg is the first argument with which the binary runs as a broker. The directories of its Scratch follow.
const brokerArg = "__broker"

// The broker starts here rather than in main, before packages that take milliseconds to initialise.
func init() {
	if len(os.Args) == 4 && os.Args[1] == brokerArg {
		if err := run(Scratch{Disk: os.Args[2], Memory: os.Args[3]}); err != nil {
			fmt.Fprintln(os.Stderr, "bulkhead broker:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// broker is the state of the process.
type broker struct {
	init      int // its id, and that of its process group
	landlock  int
	view      *view
	network   *network
	terminals terminals
	ipc       ipcObjects
	lifelines lifelines

	writing   sync.RWMutex // read-locked while a file that is open for writing is being handed over
	stopping  sync.Mutex   // held by proceedAlone
	umaskLock sync.RWMutex
	umask     int
}

// run starts the init, and outlasts it. The broker is the init's parent because, under Yama, only an ancestor may read
// a process's memory.
func run(scratch Scratch) error {
	defer scratch.Remove()
	link, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	const commandInput = 3
	files := []uintptr{0, 1, 2, ^uintptr(0), uintptr(link[1])}
	if prestart.AnonymousPipe(commandInput) {
		files[commandInput] = commandInput
	}
	attributes := &syscall.ProcAttr{Dir: "/", Files: files, Sys: &syscall.SysProcAttr{Setpgid: true}}
	initID, err := syscall.ForkExec(prestart.Self, []string{"bulkhead", prestart.InitArg}, attributes)
	if err != nil {
		return fmt.Errorf("start the init: %w", err)
	}
	// The server learns of the init's end from that of its streams.
	for _, fd := range files {
		if fd > 2 {
			_ = unix.Close(int(fd))
		}
	}
	if err := standAside(); err != nil {
		return err
	}

	b := &broker{
		init:      initID,
		terminals: terminals{slaves: map[int]int{}},
		ipc:       ipcObjects{objects: map[ipcID]ipcObject{}},
		lifelines: lifelines{pipes: map[int][2]int{}},
		umask:     -1,
	}
	defer b.ipc.removeAll()
	defer b.lifelines.cut()
	if err := b.lifelines.attach(initID); err != nil {
		return fmt.Errorf("tie the sandbox's life to the broker's: %w", err)
	}
	go b.serveInit(link[0])
	for {
		if _, err := unix.Wait4(initID, nil, 0, nil); err != unix.EINTR { //nolint:errorlint // it is a bare errno
			return err
		}
	}
}

// standAside readies the process for its work, once the init has inherited what it should.
func standAside() error {
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGPIPE, unix.SIGTTOU, unix.SIGXFSZ)
	debug.SetGCPercent(400) // the heap is tiny, and a collection holds up every command
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(null)
	for _, fd := range []int{0, 1} {
		if err := unix.Dup3(null, fd, 0); err != nil {
			return err
		}
	}
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}

// attach starts answering calls.
func (b *broker) attach(s setup, l listener) {
	b.landlock = s.Landlock
	b.view = newView(s.Config, s.Plan)
	b.network = &network{
		open:         s.OpenNet,
		kernelGuards: s.kernelGuardsSockets(),
		commands:     b.commands,
		tag:          fmt.Sprintf("bulkhead-%016x-", rand.Uint64()),
		sockets:      map[uint64]*socket{},
		ports:        map[portName]*port{},
		files:        map[mounts.FileID]*socket{},
		nowhere:      map[int]netip.AddrPort{},
	}
	known, all := abis(), traps(s)
	for _, a := range known {
		a.handlers = map[uint32]handler{}
		for _, t := range all {
			if number, exists := a.numbers[t.name]; exists && t.handle != nil {
				a.handlers[number] = t.handle
			}
		}
	}
	startReceivers(b, l, known)
}
