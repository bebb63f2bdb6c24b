package broker

import (
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
)

// The calls that only look at a path. They are trapped so that /tmp and /dev/shm mean the private ones, and nearly
// all are let through after one look at their text.

// ifDiverted calls act if the kernel would find another file than the broker does, and otherwise lets the call through.
func (b *broker) ifDiverted(c *call, t target, act func(place) reply) reply {
	text, err := c.text(t)
	if err != nil || !b.view.worthResolving(text) {
		return proceed()
	}
	p, err := b.locate(c, t, text)
	if err != nil {
		return outcome(err)
	}
	defer p.close()
	if !p.diverted {
		return proceed()
	}
	return act(p)
}

// inspect has look fill a buffer from an O_PATH descriptor of a diverted target, and copies that to address. look
// returns the call's result, and how much of the buffer counts.
func (b *broker) inspect(c *call, t target, address uint64, look func(fd int) (value int, data []byte, err error)) reply {
	return b.ifDiverted(c, t, func(p place) reply {
		fd, err := p.open()
		if err != nil {
			return outcome(err)
		}
		defer unix.Close(fd)
		value, data, err := look(fd)
		if err == nil {
			err = c.write(address, data)
		}
		return result(value, err)
	})
}

// divert has the caller itself repeat the call with the host's path, for a call that the broker cannot make for it.
func (b *broker) divert(c *call, t target) reply {
	return b.ifDiverted(c, t, func(p place) reply { return b.retryAt(c, t, p) })
}

func (b *broker) stat(c *call, t target, address uint64) reply {
	if c.abi.wordSize == 4 { // its structures are not ours
		return b.divert(c, t)
	}
	return b.inspect(c, t, address, func(fd int) (int, []byte, error) {
		var st unix.Stat_t
		return 0, bytesOf(&st), unix.Fstat(fd, &st)
	})
}

func (b *broker) statx(c *call) reply {
	flags := c.int(2)
	return b.inspect(c, c.inDir(0, 1).with(flags), c.args[4], func(fd int) (int, []byte, error) {
		var st unix.Statx_t
		return 0, bytesOf(&st), unix.Statx(fd, "", flags|unix.AT_EMPTY_PATH, c.int(3), &st)
	})
}

func (b *broker) statfs(c *call) reply {
	if c.abi.wordSize == 4 {
		return b.divert(c, inCwd(0))
	}
	return b.inspect(c, inCwd(0), c.args[1], func(fd int) (int, []byte, error) {
		var st unix.Statfs_t
		return 0, bytesOf(&st), unix.Fstatfs(fd, &st)
	})
}

func (b *broker) getxattr(c *call, t target) reply {
	return b.inspect(c, t, c.args[2], func(fd int) (int, []byte, error) {
		name, err := c.xattrName()
		if err != nil {
			return 0, nil, err
		}
		value := make([]byte, min(c.args[3], mostXattr))
		n, err := unix.Getxattr(ownPath(fd), name, value)
		return n, value[:max(0, min(n, len(value)))], err
	})
}

func (b *broker) listxattr(c *call, t target) reply {
	return b.inspect(c, t, c.args[1], func(fd int) (int, []byte, error) {
		names := make([]byte, min(c.args[2], mostXattr))
		n, err := unix.Listxattr(ownPath(fd), names)
		return n, names[:max(0, min(n, len(names)))], err
	})
}

// access also tells the truth about writing, which Landlock leaves it to deny later.
func (b *broker) access(c *call, t target, mode, flags int) reply {
	t = t.with(flags)
	check := func(fd int) error { return unix.Faccessat2(fd, "", uint32(mode), flags|unix.AT_EMPTY_PATH) }
	if mode&unix.W_OK == 0 {
		return b.inspect(c, t, 0, func(fd int) (int, []byte, error) { return 0, nil, check(fd) })
	}
	fd, path, err := b.findFile(c, t)
	if err != nil {
		return outcome(err)
	}
	defer unix.Close(fd)
	if err := check(fd); err != nil {
		return outcome(err)
	}
	granted := b.view.access(path)
	if granted.canWrite() || slices.Contains(mounts.Devices(), path) || isMultiplexer(path) || b.terminals.owns(fd) {
		return outcome(nil)
	}
	return outcome(cannotChange(granted))
}

func (b *broker) readlink(c *call, t target, address uint64, size int) reply {
	text, err := c.text(t)
	// A link such as /proc/self/exe may lead into a private directory, which has to keep its name.
	mayShowPrivate := strings.HasPrefix(text, "/proc/") && b.view.privateUsed.Load()
	if err != nil || size <= 0 || (!mayShowPrivate && !b.view.worthResolving(text)) {
		return proceed()
	}
	p, err := b.locate(c, t.noFollow(), text)
	if err != nil {
		return outcome(err)
	}
	defer p.close()
	link, planned := b.view.link(p.path)
	_, inProcess := processOf(p.path)
	if !planned && !p.diverted && !inProcess {
		return proceed()
	}
	if !planned {
		if link, err = readLinkAt(p.dir, p.name); err != nil {
			return outcome(err)
		}
	}
	if inProcess {
		link = b.view.shownAs(link)
	}
	link = link[:min(len(link), size)]
	return result(len(link), c.write(address, []byte(link)))
}

func (b *broker) getcwd(c *call) reply {
	if !b.view.privateUsed.Load() {
		return proceed()
	}
	path, err := readLinkAt(unix.AT_FDCWD, c.procPath("cwd"))
	shown := b.view.shownAs(path)
	if err != nil || shown == path || strings.HasSuffix(path, deletedSuffix) {
		return proceed()
	}
	data := cString(shown)
	if uint64(len(data)) > c.args[1] {
		return outcome(unix.ERANGE)
	}
	return result(len(data), c.write(c.args[0], data))
}

func cString(text string) []byte { return append([]byte(text), 0) }

func (b *broker) watch(c *call) reply {
	t := inCwd(1)
	if c.args[2]&unix.IN_DONT_FOLLOW != 0 {
		t = t.noFollow()
	}
	return b.divert(c, t)
}

// pointerTo is the address of a buffer for a system call, which may be empty.
func pointerTo(data []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(data)) }
