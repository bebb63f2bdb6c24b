package broker

import (
	"fmt"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// terminals are the pseudo-terminals that belong to the sandbox. Landlock cannot grant a file that does not exist yet,
// and a grant of /dev/pts would include the user's other terminals, so the broker opens them.
type terminals struct {
	mu sync.Mutex
	// slaves holds an O_PATH descriptor for each number. It keeps nothing open, and it stops working when the master
	// closes, so it never leads to a later terminal of the host's that gets the same number.
	slaves map[int]int
}

// adopt takes over an O_PATH descriptor of a slave.
func (t *terminals) adopt(slave int) error {
	st, err := place{dir: slave}.stat()
	if err != nil {
		_ = unix.Close(slave)
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for number, fd := range t.slaves {
		if old, err := (place{dir: fd}).stat(); err != nil || old.Nlink == 0 || old.Rdev == st.Rdev {
			_ = unix.Close(fd)
			delete(t.slaves, number)
		}
	}
	t.slaves[terminalNumber(st.Rdev)] = slave
	return nil
}

// terminalNumber returns N for the device /dev/pts/N, and a negative number for any other.
func terminalNumber(device uint64) int {
	const slaveMajor = 136
	if unix.Major(device) != slaveMajor {
		return -1
	}
	return int(unix.Minor(device))
}

// owns reports whether fd is one of the sandbox's terminals.
func (t *terminals) owns(fd int) bool {
	st, err := place{dir: fd}.stat()
	if err != nil || st.Mode&unix.S_IFMT != unix.S_IFCHR {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	slave, known := t.slaves[terminalNumber(st.Rdev)]
	if !known {
		return false
	}
	ours, err := place{dir: slave}.stat()
	return err == nil && ours.Nlink > 0 && ours.Dev == st.Dev && ours.Ino == st.Ino
}

func (t *terminals) open(number int, flags openFlags) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	slave, known := t.slaves[number]
	if !known {
		return -1, unix.EACCES
	}
	return unix.Open(ownPath(slave), terminalFlags(flags), 0)
}

func terminalFlags(flags openFlags) int {
	return int(flags)&(unix.O_ACCMODE|unix.O_NONBLOCK|unix.O_APPEND|unix.O_DIRECTORY) | unix.O_NOCTTY | unix.O_CLOEXEC
}

func isMultiplexer(path string) bool { return path == "/dev/ptmx" || path == "/dev/pts/ptmx" }

// openTerminal answers an open if its place is a terminal.
func (b *broker) openTerminal(c *call, p place, flags openFlags, screened bool) (r reply, isTerminal bool) {
	if isMultiplexer(p.path) {
		return b.openMaster(c, flags), true
	}
	if p.path == "/dev/tty" && screened { // which for the broker would mean its own
		number := controllingTerminal(c)
		if number < 0 {
			return outcome(unix.ENXIO), true
		}
		return b.openSlave(c, number, flags|unix.O_NOCTTY), true
	}
	name, isSlave := strings.CutPrefix(p.path, "/dev/pts/")
	number, err := strconv.Atoi(name)
	if !isSlave || err != nil {
		return reply{}, false
	}
	if _, err := p.stat(); err != nil {
		return outcome(err), true
	}
	return b.openSlave(c, number, flags), true
}

func (b *broker) openMaster(c *call, flags openFlags) reply {
	master, err := unix.Open("/dev/ptmx", terminalFlags(flags), 0)
	if err != nil {
		return outcome(err)
	}
	defer unix.Close(master)
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_PATH|unix.O_CLOEXEC)
	if errno != 0 {
		return outcome(errno)
	}
	if err := b.terminals.adopt(int(slave)); err != nil {
		return outcome(err)
	}
	return c.give(master, int(flags))
}

func (b *broker) openSlave(c *call, number int, flags openFlags) reply {
	slave, err := b.terminals.open(number, flags)
	if err != nil {
		return outcome(err)
	}
	defer unix.Close(slave)
	session, _ := unix.Getsid(c.thread)
	if flags.has(unix.O_NOCTTY) || !flags.reads() || session != c.process() || controllingTerminal(c) >= 0 {
		return c.give(slave, int(flags))
	}
	// The open makes this the terminal of a session that has none, which only its leader can ask for.
	theirs, err := c.install(slave, int(flags), 0)
	if err != nil {
		return outcome(err)
	}
	opened := result(theirs, nil)
	t, err := seize(c, func() { c.answer(opened) })
	if err != nil {
		return opened
	}
	t.syscall(c.abi.ioctl, [6]uint64{uint64(theirs), unix.TIOCSCTTY}) // like the open, it may find the terminal taken
	t.release(opened)
	return answered()
}

// openPeer answers TIOCGPTPEER, which opens the slave of a master.
func (b *broker) openPeer(c *call) reply {
	number, isMaster := field(readProc(c.procPath("fdinfo/"+strconv.Itoa(c.int(0)))), "tty-index", 10)
	if !isMaster {
		return proceed()
	}
	return b.openSlave(c, int(number), openFlags(c.int(2)))
}

// controllingTerminal returns the number of the caller's, or a negative one.
func controllingTerminal(c *call) int {
	stat := string(readProc(c.procPath("stat")))
	var state string
	var parent, group, session int
	var device uint64
	if _, err := fmt.Sscan(stat[strings.LastIndexByte(stat, ')')+1:], &state, &parent, &group, &session, &device); err != nil {
		return -1
	}
	return terminalNumber(device)
}
