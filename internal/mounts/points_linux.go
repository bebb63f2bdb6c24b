package mounts

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/remedy"
	"bulkhead/policy"
)

// Prepare returns the plan for a policy, as Build does, once it has made the mount points and links that the plan needs
// in the private home. They are made here, and not by a backend, because commands own that directory and may have left
// anything in the way.
//
// What is on disk suits a sandbox with mounts and one without alike, since both may be open at once.
func Prepare(p policy.Policy) (Plan, error) {
	grants, err := Grants(p)
	if err != nil {
		return nil, err
	}
	if p.Home.Dir != "" {
		if err := makePoints(p.Home.Dir, pointsOf(grants, p.Home)); err != nil {
			return nil, remedy.Errorf("remove "+p.Home.Dir, "prepare the private home: %w", err)
		}
	}
	return grants.build(p)
}

func makePoints(dir string, points Plan) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := register(root, points); err != nil {
		return err
	}
	for _, point := range points {
		if isMade(dir, point) {
			continue
		}
		// Another start may be making the same point.
		if err := makePoint(root, point); err != nil && !isMade(dir, point) {
			return err
		}
	}
	return nil
}

func isMade(dir string, point Mount) bool {
	path := filepath.Join(dir, point.Target)
	if point.Kind == Link {
		text, _ := os.Readlink(path)
		return text == point.Source
	}
	flags := uint64(unix.O_PATH | unix.O_CLOEXEC)
	if point.Dir {
		flags |= unix.O_DIRECTORY
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	return point.Dir || (unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG)
}

// makePoint gives a point a mode that makes its use fail wherever nothing is mounted on it. Otherwise a granted file
// would read as empty there, and what is written to a granted directory would stay in the private home.
func makePoint(root *os.Root, point Mount) error {
	if err := makeParents(root, point.Target); err != nil {
		return err
	}
	if info, err := root.Lstat(point.Target); err == nil {
		fits := (point.Dir && info.IsDir()) || (!point.Dir && info.Mode().IsRegular())
		if point.Kind != Link && fits {
			return nil
		}
		if text, _ := root.Readlink(point.Target); point.Kind == Link && text == point.Source {
			return nil
		}
		if err := clearAway(root, point.Target, info); err != nil {
			return err
		}
	}
	switch {
	case point.Kind == Link:
		return root.Symlink(point.Source, point.Target)
	case point.Dir && point.Writable:
		return root.Mkdir(point.Target, 0o500)
	case point.Dir:
		return root.Mkdir(point.Target, 0o700)
	}
	file, err := root.OpenFile(point.Target, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return file.Close()
}

// makeParents sees to it that every directory above name is one, and can be written.
func makeParents(root *os.Root, name string) error {
	dir := filepath.Dir(name)
	if dir == "." {
		return nil
	}
	if err := makeParents(root, dir); err != nil {
		return err
	}
	if info, err := root.Lstat(dir); err == nil {
		if info.IsDir() && info.Mode().Perm()&0o700 == 0o700 {
			return nil
		}
		if info.IsDir() {
			return root.Chmod(dir, info.Mode().Perm()|0o700)
		}
		if err := clearAway(root, dir, info); err != nil {
			return err
		}
	}
	if err := root.Mkdir(dir, 0o700); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// clearAway removes a link or what is empty, and renames anything else, so that nothing that commands stored is lost.
func clearAway(root *os.Root, name string, info fs.FileInfo) error {
	holdsData := info.Mode().IsRegular() && info.Size() > 0
	if !holdsData && root.Remove(name) == nil {
		return nil
	}
	return root.Rename(name, fmt.Sprintf("%s.moved-%d", name, time.Now().UnixNano()))
}

// registerVersion starts the register of a private home, a file beside it that lists the points made there. NUL
// separates the names.
const registerVersion = "bulkhead mount points 1"

// registers holds a shared lock on the register of each home that this process has used, for as long as it lives.
var registers struct {
	sync.Mutex
	open map[string]*os.File
}

// register notes the points, and removes those of earlier sandboxes that are no longer wanted. To remove a mount point
// is to unmount it in every sandbox, so that is done only when no other one can be open.
func register(root *os.Root, points Plan) error {
	registers.Lock()
	defer registers.Unlock()
	fd, err := unix.Open(root.Name()+registerSuffix, unix.O_RDWR|unix.O_CREAT|unix.O_APPEND|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("open %s: %w", root.Name()+registerSuffix, err)
	}
	file := os.NewFile(uintptr(fd), root.Name()+registerSuffix)
	err = updateRegister(root, file, points)
	if earlier := registers.open[root.Name()]; earlier != nil {
		_ = earlier.Close()
	}
	if registers.open == nil {
		registers.open = map[string]*os.File{}
	}
	registers.open[root.Name()] = file
	return err
}

func updateRegister(root *os.Root, file *os.File, points Plan) error {
	wanted := []string{registerVersion}
	for _, point := range points {
		wanted = append(wanted, point.Target)
	}
	// On a filesystem that has no locks, nothing is ever removed.
	alone := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil
	defer func() { _ = unix.Flock(int(file.Fd()), unix.LOCK_SH) }()
	text, err := io.ReadAll(io.LimitReader(file, 1<<20))
	if err != nil {
		return err
	}
	listed := strings.FieldsFunc(string(text), func(c rune) bool { return c == 0 })
	if stale := without(listed, wanted); alone && len(stale) > 0 && listed[0] == registerVersion {
		for _, name := range stale {
			removePoint(root, name)
		}
		if err := file.Truncate(0); err != nil {
			return err
		}
		listed = nil
	}
	if added := without(wanted, listed); len(added) > 0 {
		_, err = file.WriteString(strings.Join(added, "\x00") + "\x00")
	}
	return err
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

// removePoint removes a point with the links that LinkGrants put in it, and the directories that this leaves empty.
// Whatever commands have stored there stays.
func removePoint(root *os.Root, name string) {
	info, err := root.Lstat(name)
	if err != nil || (info.Mode().IsRegular() && !IsPoint(info.Mode())) {
		return
	}
	if info.IsDir() {
		if links, err := root.Readlink(filepath.Join(name, linkedMark)); err == nil {
			for _, entry := range names(filepath.Join(root.Name(), name)) {
				if text, _ := root.Readlink(filepath.Join(name, entry)); text == filepath.Join(links, entry) {
					_ = root.Remove(filepath.Join(name, entry))
				}
			}
			_ = root.Remove(filepath.Join(name, linkedMark))
		}
	}
	for name != "." && root.Remove(name) == nil {
		if name = filepath.Dir(name); !isDirectory(root, name) {
			return
		}
	}
}

func isDirectory(root *os.Root, name string) bool {
	info, err := root.Lstat(name)
	return err == nil && info.IsDir()
}

// linkedMark is a link in a mount point, to the directory whose entries LinkGrants has linked there.
const linkedMark = ".bulkhead-linked"

// LinkGrants stands in for the read-only mounts of the private home, in a sandbox that cannot mount: it fills each mount
// point with links to the entries of what is granted, or with a copy if that is a file. A mount covers either.
// A link that cannot be made costs commands a convenience and nothing more.
func LinkGrants(p policy.Policy) {
	grants, err := Grants(p)
	if err != nil || p.Home.Dir == "" {
		return
	}
	root, err := os.OpenRoot(p.Home.Dir)
	if err != nil {
		return
	}
	defer root.Close()
	for _, point := range pointsOf(grants, p.Home) {
		if point.Kind != Bind || point.Writable || point.Source == p.Workspace {
			continue
		}
		if !point.Dir {
			// What the operator grants may be a secret, and a copy would outlast the grant.
			_, hidden := p.StandIns[point.Source]
			if !hidden && !slices.ContainsFunc(p.Read, func(path string) bool { return RealPath(path) == point.Source }) {
				copyToPoint(root, point)
			}
			continue
		}
		linked := names(filepath.Join(p.Home.Dir, point.Target))
		if !slices.Contains(linked, linkedMark) {
			_ = root.Symlink(point.Source, filepath.Join(point.Target, linkedMark))
		}
		for _, name := range names(point.Source) {
			if _, found := slices.BinarySearch(linked, name); !found {
				_ = root.Symlink(filepath.Join(point.Source, name), filepath.Join(point.Target, name))
			}
		}
	}
}

// copyToPoint writes a small file into its mount point. It does so in place, since to replace the point would unmount it
// in other sandboxes.
func copyToPoint(root *os.Root, point Mount) {
	const largest = 1 << 20
	theirs, err := os.Stat(point.Source)
	if err != nil || !theirs.Mode().IsRegular() || theirs.Size() > largest {
		return
	}
	ours, err := root.Lstat(point.Target)
	if err != nil || !IsPoint(ours.Mode()) || (ours.Mode() != 0 && ours.ModTime().After(theirs.ModTime())) {
		return
	}
	text, err := os.ReadFile(point.Source)
	if err != nil || root.Chmod(point.Target, 0o600) != nil {
		return
	}
	if file, err := root.OpenFile(point.Target, os.O_WRONLY|os.O_TRUNC|unix.O_NONBLOCK, 0); err == nil {
		_, _ = file.Write(text)
		_ = file.Chmod(theirs.Mode().Perm()&0o100 | 0o400)
		_ = file.Close()
	}
}

// names lists a directory in order. What cannot be listed is empty.
func names(dir string) []string {
	entries, _ := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}
