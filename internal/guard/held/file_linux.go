package held

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"bulkhead/internal/git"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mounts"
	"bulkhead/internal/watch"
)

// This file reads and writes single files in trees that a sandbox can write. Nothing here follows a link.

// Stamp changes whenever a file does. No command can set a change time back. The zero Stamp is that of no file.
type Stamp struct {
	ID      mounts.FileID
	Changed int64
	Size    int64
	Links   uint64
}

func stampOf(st *unix.Stat_t) Stamp {
	return Stamp{ID: mounts.IDOf(st), Changed: st.Ctim.Nano(), Size: st.Size, Links: uint64(st.Nlink)} //nolint:unconvert // 32 bits on arm64
}

// StampAt is a quick look at a path. It may pass through links, so it can only show that a File is still there.
func StampAt(path string) Stamp {
	var st unix.Stat_t
	if unix.Lstat(path, &st) != nil {
		return Stamp{}
	}
	return stampOf(&st)
}

// File is what was at a path at one moment. The zero File is none.
type File struct {
	judge.Version
	Stamp Stamp
	// Recent says that it was read so soon after a change that another could leave its Stamp as it is.
	Recent bool
}

// Exists reports whether anything was there.
func (f File) Exists() bool { return f.Stamp != Stamp{} }

// Digest identifies the content, the type, and whether it can be executed. It is empty for no file.
func (f File) Digest() string {
	if !f.Exists() {
		return ""
	}
	sum := sha256.Sum256([]byte((f.Mode & (fs.ModeType | 0o100)).String() + f.Text))
	return hex.EncodeToString(sum[:])
}

// Same reports whether two files are known to be alike.
func (f File) Same(other File) bool {
	const compared = fs.ModeType | 0o100
	if f.Unread || other.Unread {
		return f.Stamp == other.Stamp
	}
	return f.Exists() == other.Exists() && f.Mode&compared == other.Mode&compared && f.Text == other.Text
}

// Look reads what is at path. A path that leads through a link has nothing.
func Look(path string) (file File) {
	_ = InParent(path, func(dir int, name string) error {
		file = lookAt(dir, name)
		return nil
	})
	return file
}

func lookAt(dir int, name string) File {
	clock := watch.FileClock()
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return File{}
	}
	handle := os.NewFile(uintptr(fd), name)
	defer handle.Close()
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil {
		return File{}
	}
	file := File{Stamp: stampOf(&st), Recent: watch.Recent(st.Ctim.Nano(), clock)}
	file.Mode = fs.FileMode(st.Mode & 0o777)
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		file.Mode |= fs.ModeDir
	case unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		length, _ := unix.Readlinkat(fd, "", target)
		file.Mode, file.Text = file.Mode|fs.ModeSymlink, string(target[:max(0, length)])
	case unix.S_IFREG:
		file.Unread = true
		if st.Size <= git.MaxConfig {
			file.Text, err = readAll(fd, st.Size)
			file.Unread = err != nil
		}
	default:
		file.Mode |= fs.ModeIrregular
		file.Unread = true
	}
	return file
}

func readAll(handle int, size int64) (string, error) {
	content, err := os.Open(procPath(handle))
	if err != nil {
		return "", err
	}
	defer content.Close()
	data := make([]byte, size+1)
	length, err := io.ReadFull(content, data)
	if int64(length) > size {
		return "", errors.New("it grew while it was read")
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return string(data[:length]), err
}

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// InParent calls do with a handle on the directory that holds path.
func InParent(path string, do func(dir int, name string) error) error {
	dir, err := mounts.OpenExact(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return do(dir, filepath.Base(path))
}

// WithAccess calls do. If that is refused, it gives the owner full rights to the file behind handle for one more try, since
// a command could take them away to keep what it wrote from being seen or removed.
func WithAccess(handle int, do func() error) error {
	err := do()
	var st unix.Stat_t
	if !errors.Is(err, fs.ErrPermission) || unix.Fstat(handle, &st) != nil || unix.Chmod(procPath(handle), st.Mode&0o7777|0o700) != nil {
		return err
	}
	return errors.Join(do(), unix.Chmod(procPath(handle), st.Mode&0o7777))
}

// Swap puts a new file at path, or removes it if file is the zero File, and returns what was there at that very moment.
// So a caller can tell whether a person saved the file after it last looked.
func Swap(path string, file File) (displaced File, err error) {
	err = InParent(path, func(dir int, name string) error {
		return WithAccess(dir, func() error {
			displaced, err = swapAt(dir, name, file)
			return err
		})
	})
	if err != nil {
		return File{}, &fs.PathError{Op: "replace", Path: path, Err: err}
	}
	return displaced, nil
}

func swapAt(dir int, name string, file File) (displaced File, err error) {
	temporary := ".bulkhead-" + rand.Text()
	defer unix.Unlinkat(dir, temporary, 0) //nolint:errcheck // it is gone if the file took its place
	if displaced = lookAt(dir, name); displaced.Mode.IsDir() {
		return File{}, unix.EISDIR
	}
	if !file.Exists() {
		if err := unix.Renameat(dir, name, dir, temporary); !errors.Is(err, unix.ENOENT) {
			return lookAt(dir, temporary), err
		}
		return File{}, nil
	}
	if err := createAt(dir, temporary, file.Version); err != nil {
		return File{}, err
	}
	if unix.Renameat2(dir, temporary, dir, name, unix.RENAME_EXCHANGE) == nil {
		return lookAt(dir, temporary), nil
	}
	// Nothing is there, or the filesystem cannot exchange.
	return lookAt(dir, name), unix.Renameat(dir, temporary, dir, name)
}

func createAt(dir int, name string, version judge.Version) error {
	if version.Mode&fs.ModeSymlink != 0 {
		return unix.Symlinkat(version.Text, dir, name)
	}
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	_, err = file.WriteString(version.Text)
	return errors.Join(err, file.Chmod(version.Mode.Perm()), file.Close())
}

// NewFile returns a File to give to Swap.
func NewFile(mode fs.FileMode, text string) File {
	return File{Version: judge.Version{Mode: mode, Text: text}, Stamp: Stamp{Links: 1}}
}

// MakeParents makes the directories above path.
func MakeParents(path string) error {
	parent := filepath.Dir(path)
	fd, err := mounts.OpenExact(parent)
	if err == nil {
		return unix.Close(fd)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeParents(parent); err != nil {
		return err
	}
	return InParent(parent, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o777) })
}
