package store

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/platform"
)

const (
	expiredMark = "expired"
	// maxUnwritten is how much of a stream's end stays in memory while the disk is full.
	maxUnwritten = 64 << 10
	retryEvery   = 250 * time.Millisecond
)

func streams() []string { return []string{"stdout", "stderr"} }

type streamKey struct{ id, stream string }

func (s *Store) outputDir() string { return filepath.Join(s.dir, "output") }

func (s *Store) path(id, suffix string) string { return filepath.Join(s.outputDir(), id+"."+suffix) }

// An Output retains one stream of a live job. It is safe for concurrent use.
type Output struct {
	store *Store
	key   streamKey

	mu        sync.Mutex
	file      *os.File // made at the first byte, and locked so that no sweep removes it
	layout    layout
	unwritten []byte // the end of the stream, if the disk refused it
	retryAt   time.Time
	closed    bool
}

// Output returns the writer for "stdout" or "stderr" of a new job. The caller closes it. One for an id or a stream
// that could never be read only counts its bytes.
func (s *Store) Output(id, stream string) *Output {
	key := streamKey{id, stream}
	s.mu.Lock()
	defer s.mu.Unlock()
	if o := s.live[key]; o != nil {
		return o
	}
	head := s.quota.JobBytes / 2
	o := &Output{store: s, key: key, layout: layout{head: head, ring: s.quota.JobBytes - head}}
	if o.closed = !validID(id) || !slices.Contains(streams(), stream); !o.closed {
		s.live[key] = o
	}
	return o
}

func (s *Store) outputs() []*Output {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.live))
}

func (s *Store) liveOutput(id, stream string) *Output {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live[streamKey{id, stream}]
}

// Size returns the number of bytes ever written, retained or not.
func (o *Output) Size() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.layout.total
}

// Write never fails: what cannot be kept is dropped and counted.
func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.unwritten) > 0 && time.Now().After(o.retryAt) {
		o.retry()
	}
	o.layout.total += int64(len(p))
	if o.closed || len(p) == 0 {
		return len(p), nil
	}
	rest := p
	if len(o.unwritten) == 0 {
		rest = o.persist(p)
	}
	if len(rest) > 0 {
		rest = rest[max(0, len(rest)-maxUnwritten):]
		o.unwritten = append(o.unwritten[max(0, len(o.unwritten)+len(rest)-maxUnwritten):], rest...)
	}
	return len(p), nil
}

func (o *Output) retry() {
	if len(o.unwritten) > 0 {
		o.unwritten = o.persist(o.unwritten)
	}
}

// persist writes p, the last bytes of the stream, and returns the part that the disk refused.
func (o *Output) persist(p []byte) []byte {
	p, err := o.write(p)
	for platform.DiskFull(err) && o.store.MakeRoom() {
		p, err = o.write(p)
	}
	if len(p) == 0 {
		return nil
	}
	o.retryAt = time.Now().Add(retryEvery)
	return p
}

func (o *Output) write(p []byte) (rest []byte, err error) {
	if err := o.open(); err != nil {
		return p, err
	}
	l := &o.layout
	start := l.total - int64(len(p))
	l.drop(l.end, start)
	l.end = start
	rest, err = o.writeData(p)
	return rest, errors.Join(err, l.write(o.file))
}

func (o *Output) open() (err error) {
	if o.file != nil {
		return nil
	}
	if o.file, err = o.create(); err != nil {
		return err
	}
	// Data must never be in a file with a blank header, which would read as lost.
	if err = o.layout.write(o.file); err != nil {
		_ = o.file.Truncate(headerSize + o.layout.total)
		o.file.Close()
		o.file = nil
	}
	return err
}

func (o *Output) create() (*os.File, error) {
	path := o.store.path(o.key.id, o.key.stream)
	create := func() (*os.File, error) { return platform.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600) }
	f, err := create()
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		f, err = create()
	}
	if err == nil {
		// Without the lock only the job's running record protects the file, which is no reason to drop output.
		_ = platform.Lock(f, platform.Shared)
	}
	return f, err
}

func (o *Output) writeData(p []byte) (rest []byte, err error) {
	l := &o.layout
	for len(p) > 0 {
		if excess := int64(len(p)) - l.ring; excess > 0 && l.end >= l.head {
			l.drop(l.head, l.end+excess)
			l.end, p = l.end+excess, p[excess:]
		}
		offset, room := l.place(l.end)
		n := min(int64(len(p)), room)
		if !l.drop(l.head, l.end+n-l.ring) {
			o.store.written.Add(n)
			o.store.sweepIfDue()
		} else if err := l.write(o.file); err != nil {
			return p, err
		}
		if _, err := o.file.WriteAt(p[:n], offset); err != nil {
			return p, err
		}
		l.end, p = l.end+n, p[n:]
	}
	return nil, nil
}

// Close ends the stream; later writes are only counted. It never fails.
func (o *Output) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil
	}
	o.rehome()
	o.retry()
	if o.file != nil {
		o.file.Close()
	}
	o.closed, o.file, o.unwritten = true, nil, nil
	o.store.mu.Lock()
	defer o.store.mu.Unlock()
	delete(o.store.live, o.key)
	return nil
}

// DeleteOutput removes a job's output, and whatever it prints from now on. The record stays.
func (s *Store) DeleteOutput(id string) error {
	if err := s.known(id); err != nil {
		return err
	}
	for _, stream := range streams() {
		if o := s.liveOutput(id, stream); o != nil {
			o.Close()
		}
	}
	return s.expire(id)
}

func (s *Store) expire(id string) error {
	// The mark comes first so that no reader takes the job for a silent one. If the disk is too full for even an
	// empty file, removing the output makes room.
	mark := func() error { return os.WriteFile(s.path(id, expiredMark), nil, 0o600) }
	markErr := mark()
	for _, suffix := range append(streams(), timelineSuffix) {
		if err := os.Remove(s.path(id, suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("delete output: %w", err)
		}
	}
	if markErr != nil {
		return mark()
	}
	return nil
}

// OutputSize returns how many bytes of a job's output are on disk, both streams together.
func (s *Store) OutputSize(id string) (int64, error) {
	if err := s.known(id); err != nil {
		return 0, err
	}
	var size int64
	for _, stream := range streams() {
		info, err := os.Stat(s.path(id, stream))
		if err == nil {
			size += retained(info)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
	}
	return size, nil
}

// known returns ErrNotFound unless the job is live here or has a record.
func (s *Store) known(id string) error {
	if s.isLive(id) {
		return nil
	}
	_, err := s.Get(id)
	return err
}

func (s *Store) isLive(id string) bool {
	return slices.ContainsFunc(streams(), func(stream string) bool { return s.liveOutput(id, stream) != nil })
}
