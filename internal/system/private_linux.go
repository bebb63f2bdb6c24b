package system

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// anyDepth is far deeper than any tree of settings goes.
const anyDepth = 32

// searcher finds private files. It follows no link: a link gives no access that its target does not.
type searcher struct {
	uid    int
	groups []int
	found  []string
	buffer []byte // for directory entries
}

func search(settings, programs []string) []string {
	groups, _ := os.Getgroups() // without them, the owner and the primary group are still checked
	s := searcher{uid: os.Geteuid(), groups: append(groups, os.Getegid()), buffer: make([]byte, 16<<10)}
	for _, root := range settings {
		s.walk(unix.AT_FDCWD, root, root, anyDepth)
	}
	for _, root := range programs {
		s.walk(unix.AT_FDCWD, root, root, programDepth)
	}
	slices.Sort(s.found)
	return s.found
}

// walk searches the directory called name in parent, whose whole path is path, to so many levels.
func (s *searcher) walk(parent int, name, path string, levels int) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return // what we cannot open, commands cannot either
	}
	defer unix.Close(fd)
	for _, entry := range s.list(fd) {
		var st unix.Stat_t
		if unix.Fstatat(fd, entry, &st, unix.AT_SYMLINK_NOFOLLOW) != nil || st.Mode&unix.S_IFMT == unix.S_IFLNK {
			continue
		}
		if s.isPrivate(&st) {
			s.found = append(s.found, path+"/"+entry)
		} else if below := levelsBelow(entry, levels); st.Mode&unix.S_IFMT == unix.S_IFDIR && below > 0 {
			s.walk(fd, entry, path+"/"+entry, below)
		}
	}
}

// list returns the names in a directory, less those known to be links. Every run as root waits for the search, so
// it does without the buffer and the extra system calls that os.File has for each directory.
func (s *searcher) list(dir int) (names []string) {
	// An entry has an inode and an offset, and then these.
	const lengthAt, typeAt, nameAt = 16, 18, 19
	for {
		n, err := unix.Getdents(dir, s.buffer)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return names // after an error, those that were read are still searched
		}
		for rest := s.buffer[:n]; len(rest) > 0; {
			entry := rest[:binary.NativeEndian.Uint16(rest[lengthAt:])]
			rest = rest[len(entry):]
			name, _, _ := bytes.Cut(entry[nameAt:], []byte{0})
			if entry[typeAt] != unix.DT_LNK && string(name) != "." && string(name) != ".." {
				names = append(names, string(name))
			}
		}
	}
}

// levelsBelow says how deep to search a subdirectory, given how deep its parent is searched.
func levelsBelow(name string, levels int) int {
	switch {
	case levels > programDepth:
		return levels - 1
	case holdsSettings(name):
		return anyDepth
	case holdsCode(name):
		return 0
	}
	return levels - 1
}

// isPrivate reports whether we have access to a file that others lack. Others can use a directory that they may enter but
// not list, so its entries are judged one by one.
func (s *searcher) isPrivate(st *unix.Stat_t) bool {
	access := uint32(unix.S_IROTH)
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		access = unix.S_IXOTH
	}
	const toGroup = 3 // bits from the permissions of others to those of the group
	inGroup := st.Mode&(access<<toGroup) != 0 && slices.Contains(s.groups, int(st.Gid))
	return st.Mode&access == 0 && (int(st.Uid) == s.uid || inGroup)
}
