package undo

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/mounts"
	"bulkhead/internal/platform"
	"bulkhead/internal/watch"
)

// A workspace's store is a directory that several processes share, any of which may die at any moment:
//
//	format    the version and the workspace's path; also the file that processes lock
//	index     frames: the whole picture of the workspace, and then the edits to it
//	history   frames: steps and jobs
//	content   the bytes of files
//	repository  where the git directory is, if that is kept and lies outside the workspace
//	running/  for each process, the jobs that it has begun and not ended
const formatVersion = 1

// lockPatience covers another process's first checkpoint. The holder may also be a stopped process.
const lockPatience = 2 * time.Minute

// Store is one process's handle on the checkpoints of a workspace. It is safe for concurrent use.
type Store struct {
	options Options
	dir     string
	// turn is a lock that can be waited for with a context. It covers all the fields below.
	turn chan struct{}

	format  *os.File // nil until the files are open
	opened  fs.FileInfo
	history *os.File
	content content
	slot    *os.File

	indexFile *os.File // nil if memory must be read from disk again
	index     index
	// indexSize is how much of the index file is in memory, and wholeSize how much of that is its first frame.
	indexSize, wholeSize int64

	// mark is when the index was last known to match the workspace. The zero mark has the next checkpoint look at everything.
	mark marks
	// repositoryWatcher, if set, follows the repository outside the workspace.
	repositoryWatcher *watch.Tree
	// running are this process's jobs whose ends are not yet in history.
	running []record
	// prepared is when Prepare last took a checkpoint.
	prepared time.Time
	// hasRun says that a sandbox of this process's may be alive.
	hasRun bool
	// retryAt is when it is next worth trying what there was no room for, or a workspace that was too large.
	retryAt  time.Time
	tooLarge bool
}

// Open returns the store of a workspace. It writes no file until it is used.
func Open(options Options) (*Store, error) {
	options.Limits = options.Limits.orDefault()
	options.Exclude = append([]string{options.Dir}, options.Exclude...)
	key := sha256.Sum256([]byte(options.Workspace))
	s := &Store{options: options, dir: filepath.Join(options.Dir, fmt.Sprintf("%x", key[:12])), turn: make(chan struct{}, 1)}
	s.findRepository()
	return s, nil
}

func (l Limits) orDefault() Limits {
	return Limits{
		MaxBytes:     cmp.Or(l.MaxBytes, DefaultMaxBytes),
		MaxFileBytes: cmp.Or(l.MaxFileBytes, DefaultMaxFileBytes),
		MaxAge:       cmp.Or(l.MaxAge, DefaultMaxAge),
	}
}

// Exists reports whether a checkpoint of the workspace has ever been begun, and is still kept.
func (s *Store) Exists() bool {
	_, err := os.Stat(s.path("format"))
	return err == nil
}

// Close releases the store. A job that has not ended counts as interrupted from then on.
func (s *Store) Close() error {
	s.turn <- struct{}{}
	defer s.release()
	if s.slot != nil && len(s.running) == 0 {
		_ = os.Remove(s.slot.Name()) // or the next checkpoint removes it
	}
	s.closeFiles()
	if s.repositoryWatcher != nil {
		_ = s.repositoryWatcher.Close() // nothing was written
		s.repositoryWatcher = nil
	}
	return nil
}

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Store) acquire(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Store) release() { <-s.turn }

// attached says whether the open files are still the store, which a person may delete or move at any time.
func (s *Store) attached() bool {
	if s.format == nil {
		return false
	}
	named, err := os.Stat(s.path("format"))
	return err == nil && os.SameFile(named, s.opened)
}

func (s *Store) closeFiles() {
	for _, f := range []**os.File{&s.format, &s.history, &s.content.file, &s.slot} {
		if *f != nil {
			(*f).Close()
			*f = nil
		}
	}
	s.forget()
}

// forget drops what is in memory, which may be ahead of the disk.
func (s *Store) forget() {
	if s.indexFile != nil {
		s.indexFile.Close()
	}
	s.indexFile, s.index, s.mark = nil, index{}, marks{}
}

// locked calls f with the other processes shut out and the index read. The caller has the turn.
func (s *Store) locked(ctx context.Context, f func() error) error {
	for {
		if !s.attached() {
			if err := s.openFormat(); err != nil {
				return err
			}
		}
		if err := lockFile(ctx, s.format); err != nil {
			return err
		}
		if s.attached() { // it may have been removed during the wait
			break
		}
	}
	defer platform.Lock(s.format, platform.Unlocked) //nolint:errcheck // unlocking an open file cannot fail
	if err := s.openFiles(); err != nil {
		return err
	}
	if err := s.load(); err != nil {
		s.forget()
		return err
	}
	return f()
}

func lockFile(ctx context.Context, f *os.File) error {
	deadline := time.Now().Add(lockPatience)
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		err := platform.Lock(f, platform.Exclusive)
		switch {
		case !errors.Is(err, platform.ErrLocked):
			return err
		case time.Now().After(deadline):
			return fmt.Errorf("another Bulkhead has held %s for %s", f.Name(), lockPatience)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

func (s *Store) openFormat() (err error) {
	s.closeFiles()
	f, err := os.OpenFile(s.path("format"), os.O_RDWR|os.O_CREATE, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(s.dir, 0o700); err == nil {
			f, err = os.OpenFile(s.path("format"), os.O_RDWR|os.O_CREATE, 0o600)
		}
	}
	if err != nil {
		return err
	}
	if s.opened, err = f.Stat(); err != nil {
		return errors.Join(err, f.Close())
	}
	s.format = f
	return nil
}

func readFormat(dir string) (version, workspace string) {
	data, _ := os.ReadFile(filepath.Join(dir, "format")) // it is empty until the store's first use
	version, workspace, _ = strings.Cut(string(data), "\n")
	return version, strings.TrimSuffix(workspace, "\n")
}

func (s *Store) openFiles() (err error) {
	if s.slot != nil {
		return nil
	}
	switch version, _ := readFormat(s.dir); version {
	case strconv.Itoa(formatVersion):
	case "":
		if _, err := s.format.WriteAt(fmt.Appendf(nil, "%d\n%s\n", formatVersion, s.options.Workspace), 0); err != nil {
			return err
		}
		sweep(s.options.Dir, s.options.Limits, s.dir)
	default:
		return fmt.Errorf("%s has format %.20q and this Bulkhead reads format %d; upgrade Bulkhead", s.dir, version, formatVersion)
	}
	for name, f := range map[string]**os.File{"history": &s.history, "content": &s.content.file} {
		if *f != nil {
			continue
		}
		if *f, err = os.OpenFile(s.path(name), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
			return err
		}
	}
	return s.openSlot()
}

// load reads what other processes have added to the index, and clears away what a crash left.
func (s *Store) load() error {
	named, err := os.Stat(s.path("index"))
	if s.indexFile != nil {
		if held, _ := s.indexFile.Stat(); err != nil || !os.SameFile(held, named) {
			s.indexFile.Close()
			s.indexFile = nil
		}
	}
	if err != nil {
		s.mark = marks{}
	}
	if s.indexFile == nil {
		if s.indexFile, err = os.OpenFile(s.path("index"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
			return err
		}
		if named, err = s.indexFile.Stat(); err != nil {
			return err
		}
		s.index, s.indexSize, s.wholeSize = index{}, 0, 0
	}
	if unread := named.Size() - s.indexSize; unread > 0 {
		if err := s.readIndex(unread); err != nil {
			return err
		}
	}
	return s.reconcile()
}

func (s *Store) readIndex(unread int64) error {
	data := make([]byte, unread)
	if _, err := s.indexFile.ReadAt(data, s.indexSize); err != nil {
		return err
	}
	used, err := s.index.replay(data)
	if err != nil {
		return fmt.Errorf("%w; `bulkhead clean --checkpoints` starts it anew", err)
	}
	if s.indexSize == 0 && used > 0 {
		s.wholeSize = frameSize(data)
	}
	s.indexSize += int64(used)
	if used < len(data) {
		return s.indexFile.Truncate(s.indexSize)
	}
	return nil
}

// reconcile makes the history and the content as long as the ledger says. They are longer after a crash, and can be
// shorter after a power cut, since small checkpoints do not wait for the disk.
func (s *Store) reconcile() error {
	content, err1 := s.content.file.Stat()
	history, err2 := s.history.Stat()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	x := &s.index
	s.content.end, s.content.unwritten = x.contentEnd, nil
	if history.Size() < x.historyEnd || content.Size() < x.contentEnd {
		x.historyEnd = s.lastWholeFrame(min(history.Size(), x.historyEnd))
		x.root.each(".", func(_ string, n *node) {
			if n.stored() && n.offset+n.size > content.Size() {
				n.skipped, n.racy = noRoom, true
			}
		})
		s.mark = marks{}
		if err := s.writeWholeIndex(); err != nil {
			return err
		}
	}
	if content.Size() != x.contentEnd {
		err1 = s.content.file.Truncate(x.contentEnd)
	}
	if history.Size() != x.historyEnd {
		err2 = s.history.Truncate(x.historyEnd)
	}
	return errors.Join(err1, err2)
}

// appendHistory adds a frame, which counts once the index is next written.
func (s *Store) appendHistory(frame []byte) error {
	_, err := s.history.WriteAt(frame, s.index.historyEnd)
	s.index.historyEnd += int64(len(frame))
	return err
}

// commit writes the ledger and the index's edits. It writes the whole index once the edits would slow a cold start.
func (s *Store) commit(edits []change) error {
	const fewEdits = 256 << 10
	s.index.contentEnd = s.content.end
	editsSize := s.indexSize - s.wholeSize + int64(len(edits))*entrySize
	if s.indexSize == 0 || editsSize > max(fewEdits, s.wholeSize/4) {
		if err := s.writeWholeIndex(); !platform.DiskFull(err) {
			return err
		}
	}
	return s.appendIndex(edits)
}

func (s *Store) appendIndex(edits []change) error {
	frame := s.index.edits(edits)
	_, err := s.indexFile.WriteAt(frame, s.indexSize)
	s.indexSize += int64(len(frame))
	return err
}

func (s *Store) writeWholeIndex() error {
	frame := s.index.whole()
	write := atomicfile.WriteSynced // an index that a power cut emptied would take all history with it
	if s.index.historyEnd == 0 {
		write = atomicfile.Write
	}
	leftovers, _ := filepath.Glob(filepath.Join(mounts.Quote(s.dir), ".*")) // of a write that was killed
	for _, leftover := range leftovers {
		_ = os.Remove(leftover)
	}
	if err := write(s.path("index"), frame, 0o600); err != nil {
		return err
	}
	f, err := os.OpenFile(s.path("index"), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	s.indexFile.Close()
	s.indexFile, s.indexSize, s.wholeSize = f, int64(len(frame)), int64(len(frame))
	return nil
}

// sync waits for the disk, in the order that leaves the store whole at each moment.
func (s *Store) sync() error {
	return errors.Join(s.content.file.Sync(), s.history.Sync(), s.indexFile.Sync())
}
