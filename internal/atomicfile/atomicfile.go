// Package atomicfile replaces a file in one step, so that a reader sees all of the old content or all of the new.
//
// The data goes to a temporary file in the same directory, which is then renamed. A link at the file's name is replaced,
// not followed. The directory must exist. A failure leaves the old file as it was, and no temporary one.
package atomicfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
)

// Write is [os.WriteFile] in one step. It does not wait for the disk, so a power cut may lose the data.
func Write(path string, data []byte, perm fs.FileMode) error {
	return replaceAt(path, content{data: data, perm: perm})
}

// WriteSynced is like [Write], but the data is on the disk before it takes the name. After a power cut the file is
// therefore the old one or the new one, and never empty.
func WriteSynced(path string, data []byte, perm fs.FileMode) error {
	return replaceAt(path, content{data: data, perm: perm, sync: true})
}

// WriteIn is like [Write] for a directory that a sandbox can change: no link can lead it out of root.
func WriteIn(root *os.Root, name string, data []byte, perm fs.FileMode) error {
	return replace(root, name, content{data: data, perm: perm})
}

// ReadIn returns up to limit bytes of a file that a sandbox may have replaced with anything. It waits for no FIFO. ok is false
// unless the file is a regular one that could be read.
func ReadIn(root *os.Root, name string, limit int) (text string, ok bool) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", false
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", false
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)))
	return string(data), err == nil
}

type content struct {
	data []byte
	perm fs.FileMode
	sync bool
}

// replaceAt goes through os.Root because on Windows only its Rename can replace a file that is open.
func replaceAt(path string, c content) error {
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer root.Close()
	return replace(root, filepath.Base(path), c)
}

func replace(root *os.Root, name string, c content) error {
	// The name is random so that writers need no lock.
	temporary := filepath.Join(filepath.Dir(name), fmt.Sprintf(".tmp-%016x", rand.Uint64()))
	file, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, c.perm)
	if err != nil {
		return fmt.Errorf("write %s: %w", filepath.Join(root.Name(), name), err)
	}
	_, err = file.Write(c.data)
	if err == nil && c.sync {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err == nil {
		err = root.Rename(temporary, name)
	}
	if err != nil {
		_ = root.Remove(temporary) // the first error is the one to report
		return fmt.Errorf("write %s: %w", filepath.Join(root.Name(), name), err)
	}
	return nil
}
