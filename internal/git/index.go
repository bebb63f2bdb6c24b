package git

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Entry is one path in an index.
type Entry struct {
	Path string
	// Inode is the low half of the file's inode number when git last looked at it.
	Inode uint32
	// Gitlink means that the path is another repository, which git enters to tell whether it has changed.
	Gitlink bool

	// fixed is the part of the entry before its path. It lasts only until the next entry is read.
	fixed []byte
}

// An entry starts with ten numbers, of which the sixth is the inode and the seventh the mode. Its object's id and its flags follow.
const statSize, flagsSize = 40, 2

// Holds reports whether the entry's object is a blob of this content.
func (e Entry) Holds(content string) bool {
	id := e.fixed[statSize : len(e.fixed)-flagsSize]
	hash := sha1.New() //nolint:gosec // git's choice
	if len(id) == sha256.Size {
		hash = sha256.New()
	}
	fmt.Fprintf(hash, "blob %d\x00%s", len(content), content)
	return bytes.Equal(hash.Sum(nil), id)
}

// Entries lists the index of the repository, in order. It ends early, and silently, where git would refuse the index.
// A split index is followed by its shared parts, and an entry that replaces one of theirs has no Path.
func (r Repository) Entries() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		hashSize := 20
		if Last(ReadConfig(r.ConfigPath()).Settings, "extensions.objectformat").Value == "sha256" {
			hashSize = 32
		}
		more := true
		read := func(name string) {
			f, err := openRegular(filepath.Join(r.GitDir, name))
			if err != nil {
				return
			}
			defer f.Close()
			_ = readIndex(f, hashSize, func(entry Entry) bool {
				more = yield(entry)
				return more
			})
		}
		if read("index"); !more {
			return
		}
		siblings, _ := os.ReadDir(r.GitDir) // without a listing there is only the index itself
		for _, sibling := range siblings {
			if more && strings.HasPrefix(sibling.Name(), "sharedindex.") {
				read(sibling.Name())
			}
		}
	}
}

// Gitlinks returns the paths, relative to the work tree, at which the index may have a gitlink.
func (r Repository) Gitlinks() (paths []string) {
	anyPath := false
	for entry := range r.Entries() {
		anyPath = anyPath || entry.Gitlink && entry.Path == ""
		if (entry.Gitlink || anyPath) && entry.Path != "" {
			paths = append(paths, entry.Path)
		}
	}
	return slices.Compact(paths)
}

var errIndex = errors.New("not an index that git can read")

// readIndex reads versions 2, 3 and 4 of the format, until yield returns false.
func readIndex(from io.Reader, hashSize int, yield func(Entry) bool) error {
	const (
		largest     = 1 << 30
		longestPath = 16 << 10
		extended    = 0x4000
		lengthBits  = 0x0fff
		gitlinkMode = 0o160000
	)
	in := bufio.NewReaderSize(io.LimitReader(from, largest), longestPath)
	var header [12]byte
	if _, err := io.ReadFull(in, header[:]); err != nil || string(header[:4]) != "DIRC" {
		return errIndex
	}
	version := binary.BigEndian.Uint32(header[4:])
	fixed := make([]byte, statSize+hashSize+flagsSize)
	var path []byte
	for range binary.BigEndian.Uint32(header[8:]) {
		if _, err := io.ReadFull(in, fixed); err != nil {
			return errIndex
		}
		size := len(fixed)
		flags := binary.BigEndian.Uint16(fixed[size-2:])
		if flags&extended != 0 {
			_, _ = in.Discard(2) // the next read reports a short file
			size += 2
		}
		shared := 0
		if version == 4 {
			dropped := readOffset(in)
			if len(path) > 0 && dropped > len(path) {
				return errIndex
			}
			shared = max(0, len(path)-dropped)
		}
		// Git goes by the stated length, and looks for the NUL only in a path too long to state.
		var rest []byte
		var err error
		if length := int(flags & lengthBits); length == lengthBits {
			rest, err = in.ReadSlice(0)
		} else if rest, err = in.Peek(max(0, length-shared) + 1); err == nil {
			_, err = in.Discard(len(rest))
		}
		if err != nil || shared+len(rest) > longestPath {
			return errIndex
		}
		path = append(path[:shared], rest[:len(rest)-1]...)
		if version != 4 {
			_, _ = in.Discard(-(size + len(rest)) & 7) // entries are padded to a multiple of eight bytes
		}
		name, _, _ := strings.Cut(string(path), "\x00")
		mode := binary.BigEndian.Uint32(fixed[24:])
		if !yield(Entry{Path: name, Inode: binary.BigEndian.Uint32(fixed[20:]), Gitlink: mode&0o170000 == gitlinkMode, fixed: fixed}) {
			return nil
		}
	}
	return nil
}

// readOffset reads git's variable-length number, in which each further byte also adds one.
func readOffset(in io.ByteReader) int {
	const largest = 1 << 20
	value := -1
	for value < largest {
		c, err := in.ReadByte()
		value = (value+1)<<7 | int(c&0x7f)
		if err != nil || c&0x80 == 0 {
			break
		}
	}
	return value
}
