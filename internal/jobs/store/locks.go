package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	"bulkhead/internal/platform"
)

const (
	formatVersion = 1
	formatLine    = "bulkhead jobs %d\n"
)

// Locks are single bytes of the format file. The kernel releases them when a process dies.
const (
	historyLock = iota // shared to append, exclusive to replace the file
	sweepLock          // one process cleans up at a time
	firstOwner         // each open store holds one byte from here on as proof of life
)

type locks struct {
	path  string
	owner int64

	mu   sync.Mutex
	file *os.File
	info os.FileInfo
}

func newLocks(path string) *locks { return &locks{path: path, owner: firstOwner + rand.Int64N(1<<62)} }

// attach opens the format file, unless the one that is open still has the name. It reports whether it did.
func (l *locks) attach() (attached bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		if named, err := os.Stat(l.path); err == nil && os.SameFile(named, l.info) {
			return false, nil
		}
	}
	if err := os.MkdirAll(filepath.Join(filepath.Dir(l.path), "output"), 0o700); err != nil {
		return false, err
	}
	f, err := os.OpenFile(l.path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return false, err
	}
	info, err := f.Stat()
	if err = errors.Join(err, checkFormat(f), platform.LockByte(f, l.owner, platform.Exclusive)); err != nil {
		f.Close()
		return false, err
	}
	if l.file != nil {
		l.file.Close()
	}
	l.file, l.info = f, info
	return true, nil
}

func (l *locks) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.file.Close()
}

func checkFormat(f *os.File) error {
	buf := make([]byte, 64)
	n, _ := f.ReadAt(buf, 0)
	if n == 0 {
		// A full disk must not keep the store from opening. The next Open writes the line.
		_, _ = f.WriteAt(fmt.Appendf(nil, formatLine, formatVersion), 0)
		return nil
	}
	var version int
	if _, err := fmt.Sscanf(string(buf[:n]), formatLine, &version); err != nil {
		return fmt.Errorf("%s does not belong to a job store; use another directory: %w", f.Name(), err)
	}
	if version > formatVersion {
		return fmt.Errorf("%s has format %d and this Bulkhead reads %d; upgrade Bulkhead", f.Name(), version, formatVersion)
	}
	return nil
}

func (l *locks) set(at int64, kind platform.LockMode) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := platform.LockByte(l.file, at, kind); err != nil {
		return &os.PathError{Op: "lock", Path: l.file.Name(), Err: err}
	}
	return nil
}

// acquire waits only so long, because the holder may be a stopped process.
func (l *locks) acquire(at int64, kind platform.LockMode, patience time.Duration) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Microsecond) {
		if err := l.set(at, kind); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (l *locks) release(at int64) { _ = l.set(at, platform.Unlocked) }

// alive reports whether the store that owner names is still open. In doubt it is.
func (l *locks) alive(owner int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return owner == l.owner || !platform.ByteFree(l.file, owner)
}
