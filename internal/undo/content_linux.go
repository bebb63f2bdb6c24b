package undo

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// blockSize aligns large files in the store, so that a filesystem with reflinks can share their blocks.
const blockSize = 4096

type digest = [sha256.Size]byte

// content is the one file that holds the bytes of every version, end to end. Nothing in it moves: the disk behind a version
// that is no longer needed is given back by punching a hole.
//
// Git's objects are copied like any other file. A hard link would be cheaper, but a command could then overwrite the only copy.
type content struct {
	file *os.File
	// end is where the next version goes. unwritten holds the bytes just before it.
	end       int64
	unwritten []byte
}

func (c *content) add(data []byte) (offset int64, err error) {
	offset = c.end
	c.unwritten = append(c.unwritten, data...)
	c.end += int64(len(data))
	if len(c.unwritten) >= smallFile {
		err = c.flush()
	}
	return offset, err
}

func (c *content) flush() error {
	if len(c.unwritten) == 0 {
		return nil
	}
	_, err := c.file.WriteAt(c.unwritten, c.end-int64(len(c.unwritten)))
	c.unwritten = c.unwritten[:0]
	return err
}

// sourceError is a failure to read a file of the workspace, as opposed to one to write the store.
type sourceError struct{ error }

type sourceReader struct{ io.Reader }

func (r sourceReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = sourceError{err}
	}
	return n, err
}

// addFile stores the first e.size bytes of a large file, and sets e's offset, size and sum from what it stored.
func (c *content) addFile(source *os.File, e *entry) error {
	if err := c.flush(); err != nil {
		return err
	}
	e.offset = (c.end + blockSize - 1) / blockSize * blockSize
	hash := sha256.New()
	clone := unix.FileCloneRange{Src_fd: int64(source.Fd()), Src_length: uint64(e.size), Dest_offset: uint64(e.offset)}
	var err error
	if unix.IoctlFileCloneRange(int(c.file.Fd()), &clone) == nil {
		e.size, err = io.Copy(hash, io.NewSectionReader(c.file, e.offset, e.size))
	} else {
		to := io.MultiWriter(hash, io.NewOffsetWriter(c.file, e.offset))
		e.size, err = io.CopyBuffer(to, sourceReader{io.NewSectionReader(source, 0, e.size)}, make([]byte, 256<<10))
	}
	if err != nil {
		return err
	}
	if e.sum = digest(hash.Sum(nil)); e.size > 0 {
		c.end = e.offset + e.size
	}
	return nil
}

func sumOf(source *os.File, size int64) (sum digest, err error) {
	hash := sha256.New()
	_, err = io.CopyBuffer(hash, io.NewSectionReader(source, 0, size), make([]byte, 256<<10))
	return digest(hash.Sum(nil)), err
}

// copyTo writes a version. It fails, at the end, if the bytes are not those that were stored.
func (c *content) copyTo(w io.Writer, e *entry) error {
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(hash, w), io.NewSectionReader(c.file, e.offset, e.size)); err != nil {
		return err
	}
	if digest(hash.Sum(nil)) != e.sum {
		return errDamaged
	}
	return nil
}

func (c *content) read(e *entry) ([]byte, error) {
	buffer := bytes.NewBuffer(make([]byte, 0, e.size))
	err := c.copyTo(buffer, e)
	return buffer.Bytes(), err
}

// punch gives back the disk behind the whole blocks between two offsets of a file.
func punch(f *os.File, from, to int64) error {
	from = (from + blockSize - 1) / blockSize * blockSize
	to = to / blockSize * blockSize
	if from >= to {
		return nil
	}
	return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, to-from)
}
