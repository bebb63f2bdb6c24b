package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"sync"
	"syscall"
	"time"

	"bulkhead/internal/platform"
)

const (
	maxLine = 16 << 20
	// reserveBytes of disk are kept allocated past the end of the history: room for some hundreds of records
	// once something else has filled the disk.
	reserveBytes = 1 << 20
	// maxPendingBytes bounds the records that wait in memory once the reserve is gone too.
	maxPendingBytes = 16 << 20

	sumLen = len("01234567 ")
)

// stored is a record as history holds it.
type stored struct {
	Record
	Owner int64 `json:"owner"`
}

// encodeLine returns "\nCHECKSUM RECORD\tRECEIPT\n". The leading newline parts it from a line that a crash cut
// short, and the receipt stands apart so that indexing need not parse it.
func encodeLine(r Record, owner int64) ([]byte, error) {
	receipt := r.Receipt
	r.Receipt = nil
	record, err := json.Marshal(stored{r, owner})
	if err != nil {
		return nil, err
	}
	buf := bytes.NewBuffer(make([]byte, 1+sumLen, sumLen+len(record)+len(receipt)+3))
	buf.Write(record)
	buf.WriteByte('\t')
	if len(receipt) > 0 {
		if err := json.Compact(buf, receipt); err != nil {
			return nil, fmt.Errorf("receipt: %w", err)
		}
	}
	buf.WriteByte('\n')
	line := buf.Bytes()
	if len(line) > maxLine {
		return nil, fmt.Errorf("the record has %d bytes and the limit is %d", len(line), maxLine)
	}
	copy(line, "\n"+checksum(line[1+sumLen:len(line)-1]))
	return line, nil
}

func checksum(body []byte) string { return fmt.Sprintf("%08x ", crc32.ChecksumIEEE(body)) }

// splitLine returns nothing for a line that fails its checksum.
func splitLine(line []byte) (record, receipt []byte) {
	line = bytes.Trim(line, "\n")
	if len(line) < sumLen || string(line[:sumLen]) != checksum(line[sumLen:]) {
		return nil, nil
	}
	record, receipt, _ = bytes.Cut(line[sumLen:], []byte("\t"))
	return record, receipt
}

// decodeLine is not ok for a blank, torn or damaged line. The receipt shares line's memory.
func decodeLine(line []byte) (s stored, ok bool) {
	record, receipt := splitLine(line)
	ok = json.Unmarshal(record, &s) == nil && validID(s.ID)
	if len(receipt) > 0 {
		s.Receipt = receipt
	}
	return s, ok
}

// A journal is the writing side of the history file.
type journal struct {
	path  string
	locks *locks

	mu           sync.Mutex
	file         *os.File // nil once closed
	reserved     int64    // the file has disk allocated up to here
	pending      map[string][]byte
	pendingBytes int
	// running holds the lines of this process's running jobs, for a history that has to be started anew.
	running map[string][]byte
}

func (j *journal) reopen() error {
	f, err := platform.OpenFile(j.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if j.file != nil {
		j.file.Close()
	}
	j.file, j.reserved = f, 0
	return nil
}

func (j *journal) save(id string, line []byte, status string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.file == nil {
		return os.ErrClosed
	}
	delete(j.running, id)
	if status == running {
		j.running[id] = line
	}
	patience := 20 * time.Millisecond
	if len(j.pending) > 0 {
		patience = 0
	}
	err := j.append(line, patience)
	earlier, replaces := j.pending[id]
	if err != nil && !replaces && j.pendingBytes+len(line) > maxPendingBytes {
		return fmt.Errorf("%d records already wait in memory; free some disk space: %w", len(j.pending), err)
	}
	j.pendingBytes -= len(earlier)
	delete(j.pending, id)
	if err != nil {
		j.pending[id] = line
		j.pendingBytes += len(line)
	}
	return nil
}

// repeatRunning queues the running jobs' lines to be written again.
func (j *journal) repeatRunning() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for id, line := range j.running {
		if _, waits := j.pending[id]; !waits && j.file != nil {
			j.pending[id] = line
			j.pendingBytes += len(line)
		}
	}
}

func (j *journal) append(line []byte, patience time.Duration) error {
	if err := j.locks.acquire(historyLock, platform.Shared, patience); err != nil {
		return err
	}
	defer j.locks.release(historyLock)
	info, err := j.current()
	if err != nil {
		return err
	}
	if info.Size()+reserveBytes/2 > j.reserved {
		j.reserved = reserve(j.file, info.Size())
	}
	_, err = j.file.Write(line)
	return err
}

// current makes sure that the open file is the history, which a sweep may have replaced.
func (j *journal) current() (os.FileInfo, error) {
	info, err := j.file.Stat()
	if err != nil {
		return nil, err
	}
	if named, err := os.Stat(j.path); err == nil && os.SameFile(named, info) {
		return info, nil
	}
	if err := j.reopen(); err != nil {
		return nil, err
	}
	return j.file.Stat()
}

// reserve allocates disk past size and returns up to where, or 0. Without it, records wait in memory sooner.
func reserve(f *os.File, size int64) int64 {
	if !platform.Reserve(f, size, reserveBytes) {
		return 0
	}
	return size + reserveBytes
}

// flush writes the records that wait in memory.
func (j *journal) flush(patience time.Duration) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for id, line := range j.pending {
		if err := j.append(line, patience); err != nil {
			return fmt.Errorf("%d job records are not on disk: %w", len(j.pending), err)
		}
		delete(j.pending, id)
		j.pendingBytes -= len(line)
	}
	return nil
}

func (j *journal) waiting() (map[string][]byte, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.file == nil {
		return nil, os.ErrClosed
	}
	return maps.Clone(j.pending), nil
}

// compact replaces the history with the lines in keep, followed by all that was appended from end on. Only the
// holder of sweepLock calls it. Appends are held up for the last step alone.
func (j *journal) compact(keep []entry, end int64) error {
	old, err := platform.OpenFile(j.path, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer old.Close()
	next, err := platform.OpenFile(j.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(j.path + ".new")
	defer next.Close()
	size, err := copyLines(next, old, keep)
	if err != nil {
		return err
	}
	// Replacing the file gives up its reserve, which on a nearly full disk is worth more than a shorter history.
	if reserve(next, size) == 0 && j.hasReserve() {
		return fmt.Errorf("compact %s: %w", j.path, syscall.ENOSPC)
	}
	if err := next.Sync(); err != nil {
		return err
	}
	if _, err := old.Seek(end, io.SeekStart); err != nil {
		return err
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.locks.acquire(historyLock, platform.Exclusive, 100*time.Millisecond); err != nil {
		return err
	}
	defer j.locks.release(historyLock)
	if _, err := io.Copy(next, old); err != nil {
		return err
	}
	return platform.Replace(j.path+".new", j.path)
}

func (j *journal) hasReserve() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.reserved > 0
}

func copyLines(dst io.Writer, src io.ReaderAt, lines []entry) (size int64, err error) {
	buf := make([]byte, 32<<10)
	for _, e := range lines {
		// Hiding dst's ReadFrom keeps CopyBuffer to the one buffer.
		n, err := io.CopyBuffer(struct{ io.Writer }{dst}, io.NewSectionReader(src, e.offset, int64(e.length)), buf)
		if err != nil {
			return 0, err
		}
		size += n
	}
	return size, nil
}

func (j *journal) close() error {
	err := j.flush(time.Second)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.file.Close()
	j.file, j.pending = nil, nil
	return err
}
