package system

import (
	"io/fs"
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
}

func search(settings, programs []string) []string {
	groups, _ := os.Getgroups() // without them, the owner and the primary group are still checked
	s := searcher{uid: os.Geteuid(), groups: append(groups, os.Getegid())}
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
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	entries, _ := dir.ReadDir(-1) // those that were read are still searched
	for _, entry := range entries {
		var st unix.Stat_t
		if entry.Type() == fs.ModeSymlink || unix.Fstatat(fd, entry.Name(), &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		if s.isPrivate(&st) {
			s.found = append(s.found, path+"/"+entry.Name())
		} else if below := levelsBelow(entry.Name(), levels); entry.IsDir() && below > 0 {
			s.walk(fd, entry.Name(), path+"/"+entry.Name(), below)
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
