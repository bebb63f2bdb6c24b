package changes

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

const (
	setID    = unix.S_ISUID | unix.S_ISGID
	permBits = 0o7777
)

// stamp is what lstat says of a path. The zero value means that nothing is there.
type stamp struct {
	Ino, Rdev             uint64
	Size, Mtime, Ctime    int64
	Mode, Links, UID, GID uint32
}

func stampOf(fd int) (stamp, error) {
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	return stamp{
		Ino: st.Ino, Rdev: st.Rdev, Size: st.Size, Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano(),
		Mode: st.Mode, Links: uint32(st.Nlink), UID: st.Uid, GID: st.Gid,
	}, err
}

func (s stamp) format() uint32   { return s.Mode & unix.S_IFMT }
func (s stamp) exists() bool     { return s.Mode != 0 }
func (s stamp) isDir() bool      { return s.format() == unix.S_IFDIR }
func (s stamp) isFile() bool     { return s.format() == unix.S_IFREG }
func (s stamp) isLink() bool     { return s.format() == unix.S_IFLNK }
func (s stamp) isWhiteout() bool { return s.format() == unix.S_IFCHR && s.Rdev == 0 }
func (s stamp) hasContent() bool { return s.isFile() || s.isLink() }

// sameMode compares type and permissions. A directory inherits its setgid bit, so there that bit is the host's affair.
func (s stamp) sameMode(o stamp) bool {
	return s.Mode == o.Mode || s.isDir() && s.Mode&^setID == o.Mode&^setID
}

// untouched says whether now is still the file that s describes.
func (s stamp) untouched(now stamp) bool {
	if s.Links != now.Links {
		// Replacing another name of the same file moves its ctime.
		now.Links, now.Ctime = s.Links, s.Ctime
	}
	return s == now
}

// FileMode converts a mode as stat gives it.
func FileMode(mode uint32) fs.FileMode { return stamp{Mode: mode}.fileMode() }

func (s stamp) fileMode() fs.FileMode {
	mode := fs.FileMode(s.Mode & 0o777)
	for i, bit := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if s.Mode&(unix.S_ISVTX<<i) != 0 {
			mode |= bit
		}
	}
	switch s.format() {
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	case unix.S_IFIFO:
		mode |= fs.ModeNamedPipe
	case unix.S_IFSOCK:
		mode |= fs.ModeSocket
	case unix.S_IFCHR:
		mode |= fs.ModeDevice | fs.ModeCharDevice
	case unix.S_IFBLK:
		mode |= fs.ModeDevice
	}
	return mode
}
