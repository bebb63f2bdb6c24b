package broker

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// unnamedFile is O_TMPFILE without the O_DIRECTORY that it includes.
const unnamedFile = unix.O_TMPFILE &^ unix.O_DIRECTORY

// openFlags are the flags of a call to open.
type openFlags int

func (f openFlags) has(bits int) bool { return int(f)&bits == bits }
func (f openFlags) reads() bool       { return f&unix.O_ACCMODE != unix.O_WRONLY }
func (f openFlags) modifies() bool    { return f&(unix.O_ACCMODE|unix.O_TRUNC|unnamedFile) != 0 }
func (f openFlags) creates() bool     { return f&(unix.O_CREAT|unnamedFile) != 0 }

// needsScreening reports whether Landlock could miss a dangerous form of the call, so that it must not be let through.
func (b *broker) needsScreening(flags openFlags) bool {
	seesTruncation := b.landlock >= abiTruncate || flags&unix.O_ACCMODE == unix.O_WRONLY || flags&unix.O_ACCMODE == unix.O_RDWR
	return (flags.reads() && b.view.screensReads()) || (flags.has(unix.O_TRUNC) && !seesTruncation)
}

func (b *broker) open(c *call, t target, flags openFlags, mode uint64) reply {
	if flags.has(unix.O_NOFOLLOW) || flags.has(unix.O_CREAT|unix.O_EXCL) {
		t = t.noFollow()
	}
	if flags.has(unix.O_PATH) { // it gives no access, and the kernel cannot hand one over
		return b.divert(c, t)
	}
	screened := b.needsScreening(flags)
	text, err := c.text(t)
	if err != nil && screened {
		return outcome(err)
	}
	onlyReads := !flags.modifies() && !flags.creates()
	if err != nil {
		return proceed()
	}
	if onlyReads && !screened && !b.view.worthResolving(text) && !mayBeTerminal(text) && !mayBeRoot(text) && !c.mayBeInProc(t, text) {
		return proceed()
	}
	p, err := b.locate(c, t, text)
	if err != nil {
		return outcome(err)
	}
	defer p.close()
	if r, isTerminal := b.openTerminal(c, p, flags, screened); isTerminal {
		return r
	}

	if p.path == "/" && onlyReads { // Landlock cannot grant its listing without those of all beneath it
		return b.openFor(c, p, flags, mode)
	}

	granted := b.view.access(p.path)
	if slices.Contains(mounts.Devices(), p.path) {
		granted = native
	}
	if !granted.canWrite() && !flags.modifies() && !flags.has(unix.O_EXCL) {
		if _, err := p.stat(); err == nil { // then O_CREAT changes nothing
			flags &^= unix.O_CREAT
			onlyReads = true
		}
	}
	switch {
	case granted == readOnly && onlyReads && policy.Beneath(p.path, "/proc"):
		return b.openInProc(c, p, flags)
	case granted == hidden:
		return b.openHidden(c, p, flags)
	case granted == protected && !onlyReads:
		return outcome(refusal(p, flags.has(unix.O_CREAT|unix.O_EXCL), unix.EROFS))
	case !screened && !p.diverted && (granted != guarded || onlyReads):
		return proceed()
	case !screened && !granted.canWrite():
		return b.retryAt(c, t, p) // a link has led out of the private directory, so Landlock can judge
	case !granted.canRead() || (!onlyReads && !granted.canWrite()):
		if _, err := p.stat(); err != nil && !flags.creates() {
			return outcome(err)
		}
		return outcome(refusal(p, flags.has(unix.O_CREAT|unix.O_EXCL), unix.EACCES))
	}
	return b.openFor(c, p, flags, mode)
}

// mayBeRoot reports whether a path is made of slashes and dots alone.
func mayBeRoot(text string) bool { return text != "" && strings.Trim(text, "/.") == "" }

// refusal is the error for a change that is not allowed. As in the kernel, a call that must make a new entry hears
// first that there is one: `mkdir -p` depends on that.
func refusal(p place, mustBeNew bool, otherwise unix.Errno) error {
	if _, err := p.stat(); err == nil && mustBeNew {
		return unix.EEXIST
	}
	return otherwise
}

// openHidden shows a hidden directory as an empty one, so that a tool that walks the tree does not fail there.
func (b *broker) openHidden(c *call, p place, flags openFlags) reply {
	st, err := p.stat()
	if err != nil || st.Mode&unix.S_IFMT != unix.S_IFDIR || flags.modifies() || flags.creates() || !b.view.fixed(p.path) {
		return outcome(unix.EACCES)
	}
	fd, err := unix.Open(b.view.config.Scratch.empty(), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return outcome(err)
	}
	defer unix.Close(fd)
	return c.give(fd, int(flags))
}

// openFor opens a place that has been judged, and hands the descriptor to the caller.
func (b *broker) openFor(c *call, p place, flags openFlags, mode uint64) reply {
	fd := -1
	try := func() (err error) {
		// Opening a FIFO, or a file with a lease, blocks. The broker must not, or it would miss the caller's signals.
		fd, err = b.openPlace(c, p, flags|unix.O_NONBLOCK, mode)
		if errors.Is(err, unix.ENXIO) && !flags.has(unix.O_NONBLOCK) && isFIFO(p) {
			return unix.EAGAIN
		}
		return err
	}
	if flags.has(unix.O_NONBLOCK) {
		if err := try(); err != nil {
			return outcome(err)
		}
		return b.handOver(c, fd, flags)
	}
	if err := c.await(0, sleep, try); err != nil {
		return outcome(err)
	}
	var err error
	if flags&unix.O_ACCMODE == unix.O_RDONLY && isFIFO(place{dir: fd}) {
		err = c.await(0, untilReady(fd, unix.POLLIN), func() error { return hasHadWriter(fd) })
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, int(flags)&^unix.O_ASYNC)
	}
	if err != nil {
		_ = unix.Close(fd)
		return outcome(err)
	}
	return b.handOver(c, fd, flags)
}

// handOver gives the caller fd, and closes it.
func (b *broker) handOver(c *call, fd int, flags openFlags) reply {
	if flags.modifies() {
		b.writing.RLock()
		defer b.writing.RUnlock()
	}
	defer unix.Close(fd)
	return c.give(fd, int(flags))
}

// knownFlags are those that open acts on. It ignores the rest, which openat2 would refuse.
const knownFlags = unix.O_ACCMODE | unix.O_CREAT | unix.O_EXCL | unix.O_TRUNC | unix.O_APPEND | unix.O_NONBLOCK | unix.O_SYNC |
	unix.O_DIRECT | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_NOATIME | unix.O_TMPFILE

func (b *broker) openPlace(c *call, p place, flags openFlags, mode uint64) (fd int, err error) {
	how := unix.OpenHow{Flags: uint64(flags&knownFlags) | unix.O_CLOEXEC | unix.O_NOCTTY, Resolve: unix.RESOLVE_NO_SYMLINKS}
	dir, name := p.dir, p.entry()
	if p.name == "" {
		dir, name, how.Resolve = unix.AT_FDCWD, ownPath(p.dir), 0
	}
	if !flags.creates() {
		return unix.Openat2(dir, name, &how)
	}
	how.Mode = mode & 0o7777
	err = b.withUmask(c, func() error {
		fd, err = unix.Openat2(dir, name, &how)
		return err
	})
	return fd, err
}

// withUmask runs create under the caller's umask. Masking the mode by hand would be wrong beneath a default ACL, and
// the umask belongs to all the broker's threads, so a call with another one waits until it is alone.
func (b *broker) withUmask(c *call, create func() error) error {
	wanted := c.umask()
	b.umaskLock.RLock()
	if b.umask == wanted {
		defer b.umaskLock.RUnlock()
		return create()
	}
	b.umaskLock.RUnlock()

	b.umaskLock.Lock()
	defer b.umaskLock.Unlock()
	unix.Umask(wanted)
	b.umask = wanted
	return create()
}

func isFIFO(p place) bool {
	st, err := p.stat()
	return err == nil && st.Mode&unix.S_IFMT == unix.S_IFIFO
}

// hasHadWriter gives EAGAIN for as long as an open of the FIFO for reading would block.
func hasHadWriter(fifo int) error {
	events := []unix.PollFd{{Fd: int32(fifo), Events: unix.POLLIN}}
	if ready, _ := unix.Poll(events, 0); ready > 0 {
		return nil
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	defer unix.Close(ends[0])
	defer unix.Close(ends[1])
	// tee consumes nothing. It finds an end of file if there is no writer, and would block if there is a silent one.
	if n, err := unix.Tee(fifo, ends[1], 1, unix.SPLICE_F_NONBLOCK); n == 0 && err == nil {
		return unix.EAGAIN
	}
	return nil
}

func mayBeTerminal(text string) bool {
	return strings.HasPrefix(text, "/dev/") || (strings.HasPrefix(text, "/proc/") && strings.Contains(text, "/fd/"))
}

func (b *broker) truncate(c *call, t target, length int64) reply {
	return b.changeFile(c, t, func(fd int) error {
		var limit unix.Rlimit
		if err := unix.Prlimit(c.thread, unix.RLIMIT_FSIZE, nil, &limit); err != nil {
			return err
		}
		if st, _ := (place{dir: fd}).stat(); length > st.Size && uint64(length) > limit.Cur {
			_ = unix.Tgkill(c.process(), c.thread, unix.SIGXFSZ) // as the kernel does
			return unix.EFBIG
		}
		return unix.Truncate(ownPath(fd), length)
	})
}
