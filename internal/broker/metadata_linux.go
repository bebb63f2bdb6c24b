package broker

import (
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
)

// Landlock does not see changes to modes, owners, times and attributes, so none of these calls is ever let through.

// findFile returns an O_PATH descriptor of the target, and its path.
func (b *broker) findFile(c *call, t target) (fd int, path string, err error) {
	if t.arg == noPath && t.dir < 0 {
		return -1, "", unix.EBADF
	}
	text, err := c.text(t)
	if err != nil {
		return -1, "", err
	}
	p, err := b.locate(c, t, text)
	if err != nil {
		return -1, "", err
	}
	if p.name == "" {
		return p.dir, p.path, nil
	}
	defer p.close()
	fd, err = p.open()
	return fd, p.path, err
}

// changeFile applies change to an O_PATH descriptor of the target, if commands may write that.
func (b *broker) changeFile(c *call, t target, change func(fd int) error) reply {
	fd, path, err := b.findFile(c, t)
	if err != nil {
		return outcome(err)
	}
	defer unix.Close(fd)
	if granted := b.view.access(path); !granted.canWrite() && !b.terminals.owns(fd) {
		return outcome(cannotChange(granted))
	}
	return outcome(change(fd))
}

// changeFileAt is changeFile for a call that takes AT_ flags.
func (b *broker) changeFileAt(c *call, t target, flags int, change func(fd int) error) reply {
	if flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return outcome(unix.EINVAL)
	}
	return b.changeFile(c, t.with(flags), change)
}

func (b *broker) chmod(c *call, t target, mode uint64, flags int) reply {
	return b.changeFileAt(c, t, flags, func(fd int) error {
		if st, _ := (place{dir: fd}).stat(); st.Mode&unix.S_IFMT == unix.S_IFLNK {
			return unix.EOPNOTSUPP
		}
		return unix.Chmod(ownPath(fd), uint32(mode))
	})
}

// chown takes the owner and the group from the argument at ownerArg and the next.
func (b *broker) chown(c *call, t target, ownerArg, flags int) reply {
	return b.changeFileAt(c, t, flags, func(fd int) error {
		return unix.Fchownat(fd, "", c.int(ownerArg), c.int(ownerArg+1), unix.AT_EMPTY_PATH)
	})
}

// timeFormat is how a call gives a file's two times.
type timeFormat struct {
	fieldSize int
	// unit is how many nanoseconds the fraction counts, or 0 if there are whole seconds only.
	unit int64
}

func (c *call) utimbuf() timeFormat  { return timeFormat{fieldSize: c.abi.wordSize} }
func (c *call) timeval() timeFormat  { return timeFormat{fieldSize: c.abi.wordSize, unit: 1000} }
func (c *call) timespec() timeFormat { return timeFormat{fieldSize: c.abi.wordSize, unit: 1} }

func (f timeFormat) size() int {
	if f.unit == 0 {
		return 2 * f.fieldSize
	}
	return 4 * f.fieldSize
}

func (f timeFormat) decode(data []byte) ([]unix.Timespec, error) {
	next := func() int64 {
		field := data[:f.fieldSize]
		if data = data[f.fieldSize:]; f.fieldSize == 4 {
			return int64(int32(binary.NativeEndian.Uint32(field)))
		}
		return int64(binary.NativeEndian.Uint64(field))
	}
	times := make([]unix.Timespec, 2)
	for i := range times {
		if times[i].Sec = next(); f.unit == 0 {
			continue
		}
		fraction := next()
		if f.unit > 1 && (fraction < 0 || fraction >= 1e9/f.unit) {
			return nil, unix.EINVAL
		}
		times[i].Nsec = fraction * f.unit
	}
	return times, nil
}

func (b *broker) setTimes(c *call, t target, address uint64, format timeFormat, flags int) reply {
	if c.args[t.arg] == 0 && t.dir != unix.AT_FDCWD {
		t.arg = noPath
	}
	var times []unix.Timespec // nil means now
	if address != 0 {
		data, err := c.read(address, format.size())
		if err == nil {
			times, err = format.decode(data)
		}
		if err != nil {
			return outcome(err)
		}
	}
	r := b.changeFileAt(c, t, flags, func(fd int) error { return unix.UtimesNanoAt(unix.AT_FDCWD, ownPath(fd), times, 0) })
	if r == outcome(unix.EACCES) && times == nil && b.isDevice(c, t) {
		return outcome(nil) // scripts touch /dev/null when it stands for a log
	}
	return r
}

func (b *broker) isDevice(c *call, t target) bool {
	fd, path, err := b.findFile(c, t)
	if err != nil {
		return false
	}
	_ = unix.Close(fd)
	return slices.Contains(mounts.Devices(), path)
}

// mostXattr is XATTR_SIZE_MAX, which also bounds a list of names.
const mostXattr = 64 << 10

func (c *call) xattrName() (string, error) {
	name, err := c.readString(c.args[1])
	if errors.Is(err, unix.ENAMETOOLONG) {
		return "", unix.ERANGE
	}
	return name, err
}

func (b *broker) setxattr(c *call, t target) reply {
	name, err := c.xattrName()
	if err != nil {
		return outcome(err)
	}
	if c.args[3] > mostXattr {
		return outcome(unix.E2BIG)
	}
	value, err := c.read(c.args[2], int(c.args[3]))
	if err != nil {
		return outcome(err)
	}
	return b.changeFile(c, t, func(fd int) error { return unix.Setxattr(ownPath(fd), name, value, c.int(4)) })
}

func (b *broker) removexattr(c *call, t target) reply {
	name, err := c.xattrName()
	if err != nil {
		return outcome(err)
	}
	return b.changeFile(c, t, func(fd int) error { return unix.Removexattr(ownPath(fd), name) })
}

// The requests of ioctl that change a file through a descriptor that is open only for reading.
const (
	setFlags     = unix.FS_IOC_SETFLAGS
	setFlags32   = 0x40046602
	setExtFlags  = 0x401c5820 // FS_IOC_FSSETXATTR
	extFlagsSize = 28
)

// setInodeFlags answers the requests that chattr makes.
func (b *broker) setInodeFlags(c *call) reply {
	request, size := uintptr(setFlags), 4
	if uint32(c.args[1]) == setExtFlags {
		request, size = setExtFlags, extFlagsSize
	}
	argument, err := c.read(c.args[2], size)
	if err != nil {
		return outcome(err)
	}
	return b.changeFile(c, c.descriptor(0), func(fd int) error {
		if st, _ := (place{dir: fd}).stat(); st.Mode&unix.S_IFMT != unix.S_IFREG && st.Mode&unix.S_IFMT != unix.S_IFDIR {
			return unix.ENOTTY
		}
		file, err := unix.Open(ownPath(fd), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(file)
		padded := append(argument, make([]byte, 8)...) // the request's number promises a long
		_, err = ioctl(file, request, unsafe.Pointer(&padded[0]))
		return err
	})
}
