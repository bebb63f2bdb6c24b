package store

import (
	"io"
	"log/slog"
	"os"
	"time"

	"bulkhead/internal/platform"
)

// roomWanted is how much output one call of MakeRoom removes, if there is that much.
const roomWanted = 8 << 20

// MakeRoom is for a full disk. It removes the output of the oldest jobs that have ended, and reports whether there was any.
// Their records stay.
func (s *Store) MakeRoom() bool {
	if time.Now().UnixNano() < s.noRoomUntil.Load() {
		return false
	}
	freed := s.Evict(roomWanted)
	if freed == 0 {
		s.noRoomUntil.Store(time.Now().Add(time.Second).UnixNano())
		return false
	}
	slog.Warn("the state disk is full, so the oldest jobs' output was removed", "dir", s.dir, "bytes", freed)
	return true
}

// Evict removes the output of jobs that have ended, oldest first, until it has freed so many bytes. It returns how many.
func (s *Store) Evict(wanted int64) (freed int64) {
	jobs, _, _ := s.oldestFirst() // on a failure, those that are known will do
	for _, job := range jobs {
		if freed >= wanted {
			break
		}
		if size := s.diskUse(job.id); size > 0 && !job.running && !s.writing(job.id) && s.expire(job.id) == nil {
			freed += size
		}
	}
	return freed
}

// diskUse counts whole blocks, which is what removing a job's output frees.
func (s *Store) diskUse(id string) (size int64) {
	for _, stream := range streams() {
		if info, err := os.Stat(s.path(id, stream)); err == nil {
			size += platform.DiskUse(info)
		}
	}
	return size
}

// reattach starts the store anew if its directory has been deleted or moved. Running jobs carry over with their output.
// Jobs that had ended do not: whoever removed them may have meant to.
func (s *Store) reattach() {
	select {
	case <-s.stop:
		return
	default:
	}
	// After a failure records wait in memory, and the next call tries again.
	if attached, _ := s.locks.attach(); !attached {
		return
	}
	slog.Warn("the job history was deleted or moved, so a new one was started", "dir", s.dir)
	s.journal.repeatRunning()
	_ = s.journal.flush(0)
	for _, o := range s.outputs() {
		o.mu.Lock()
		o.rehome()
		o.mu.Unlock()
	}
}

// rehome copies the stream to where readers look for it, if its file is no longer there. The caller holds o.mu.
func (o *Output) rehome() {
	if o.file == nil || isAt(o.file, o.store.path(o.key.id, o.key.stream)) {
		return
	}
	if _, err := os.Lstat(o.store.path(o.key.id, expiredMark)); err == nil {
		return // another process deleted it on request
	}
	fresh, err := o.create()
	if err != nil {
		return
	}
	if _, err := io.Copy(fresh, io.NewSectionReader(o.file, 0, headerSize+o.layout.head+o.layout.ring)); err != nil {
		fresh.Close()
		_ = os.Remove(fresh.Name()) // half a copy would read as damaged
		return
	}
	o.file.Close()
	o.file = fresh
}
