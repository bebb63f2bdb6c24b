package store

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/platform"
)

const (
	sweepEvery = time.Hour
	// strayAge is how long output may be without a record, which another process may be holding in memory.
	strayAge = time.Hour
)

// maintain retries what a full disk refused and enforces the quotas, away from the commands' own path.
func (s *Store) maintain() {
	defer close(s.stopped)
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for first := true; ; first = false {
		select {
		case <-s.stop:
			return
		case <-s.wake:
			s.tidy()
		case <-tick.C:
			// A failure leaves the records waiting for the next tick, and Close reports it.
			s.reattach()
			if platform.DiskFull(s.journal.flush(0)) {
				s.MakeRoom()
			}
			for _, o := range s.outputs() {
				o.mu.Lock()
				o.retry()
				o.mu.Unlock()
			}
			// The first sweep applies quotas that have been lowered since the last run.
			if first || s.overdue() || s.debt() >= 1 {
				s.tidy()
			}
		}
	}
}

// debt is what this process has added since it last swept, in units of the slack that quotas are allowed: a
// twentieth of the jobs (each saved twice) or of the bytes.
func (s *Store) debt() float64 {
	return 10*float64(s.saves.Load())/float64(s.quota.MaxJobs) + 20*float64(s.written.Load())/float64(s.quota.TotalBytes)
}

func (s *Store) sweepIfDue() {
	if s.debt() >= 1 {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

// overdue reports whether no process has swept for long. The format file's time is that of the last sweep.
func (s *Store) overdue() bool {
	info, err := os.Stat(s.locks.path)
	return err == nil && time.Since(info.ModTime()) > min(sweepEvery, s.quota.MaxAge/2)
}

// sweepOwed is asked at Close. Short-lived processes never reach a whole debt, so each sweeps with a chance equal
// to its share, and together they sweep as often as one server would.
func (s *Store) sweepOwed() bool { return s.overdue() || rand.Float64() < s.debt() }

func (s *Store) tidy() {
	if err := s.sweep(time.Now()); err != nil {
		slog.Warn("cannot clean up job history", "dir", s.dir, "error", err)
	}
}

func (s *Store) sweep(now time.Time) error {
	s.reattach()
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	if err := s.locks.set(sweepLock, platform.Exclusive); errors.Is(err, platform.ErrLocked) {
		return nil // another process is at it
	} else if err != nil {
		return err
	}
	defer s.locks.release(sweepLock)
	s.saves.Store(0)
	s.written.Store(0)
	if err := os.Chtimes(s.locks.path, now, now); err != nil {
		return err
	}

	jobs, end, err := s.oldestFirst()
	if err != nil {
		return err
	}
	// The output of a job that starts meanwhile has no record here, but is too young to be taken for a stray.
	used, strays, err := s.listOutput(jobs)
	if err != nil {
		return err
	}
	p := plan(jobs, used, strays, s.quota, now, s.writing)

	// Output goes first: on a full disk that makes room for the new history.
	for _, id := range p.expire {
		err = errors.Join(err, s.expire(id))
	}
	var keptBytes int64
	for _, e := range p.keep {
		keptBytes += int64(e.length)
	}
	if p.shrinks || end > 2*keptBytes+reserveBytes {
		if compactErr := s.journal.compact(p.keep, end); compactErr != nil {
			return errors.Join(err, compactErr)
		}
	}
	for _, id := range p.forget {
		err = errors.Join(err, os.RemoveAll(s.path(id, expiredMark)))
	}
	return err
}

// oldestFirst returns every job's entry, and the length of the history that they come from.
func (s *Store) oldestFirst() (jobs []entry, end int64, err error) {
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	err = s.index.refresh()
	jobs = slices.AppendSeq(make([]entry, 0, len(s.index.entries)), s.index.newestFirst())
	slices.Reverse(jobs)
	return jobs, s.index.end, err
}

// usage is what one job has in the output directory.
type usage struct {
	bytes    int64
	modified int64 // Unix nanoseconds; zero if the job has no file
	streams  bool  // false if there is only the mark
}

// listOutput returns the usage of each of jobs, and that of output which belongs to none of them. It reads the directory
// a little at a time, since that can hold hundreds of thousands of names.
func (s *Store) listOutput(jobs []entry) (used []usage, strays map[string]usage, err error) {
	byID := make([]int32, len(jobs))
	for i := range byID {
		byID[i] = int32(i)
	}
	slices.SortFunc(byID, func(a, b int32) int { return strings.Compare(jobs[a].id, jobs[b].id) })
	used, strays = make([]usage, len(jobs)), map[string]usage{}
	dir, err := os.Open(s.outputDir())
	if errors.Is(err, fs.ErrNotExist) {
		return used, strays, nil
	} else if err != nil {
		return nil, nil, err
	}
	defer dir.Close()
	for {
		files, err := dir.Readdir(512)
		if errors.Is(err, io.EOF) {
			return used, strays, nil
		} else if err != nil {
			return nil, nil, err
		}
		for _, file := range files {
			id, suffix, _ := strings.Cut(file.Name(), ".")
			isStream := slices.Contains(streams(), suffix) || suffix == timelineSuffix
			if !validID(id) || !isStream && suffix != expiredMark {
				continue
			}
			add := func(u usage) usage {
				return usage{u.bytes + retained(file), max(u.modified, file.ModTime().UnixNano(), 1), u.streams || isStream}
			}
			at, known := slices.BinarySearchFunc(byID, id, func(i int32, id string) int { return strings.Compare(jobs[i].id, id) })
			if known {
				used[byID[at]] = add(used[byID[at]])
			} else {
				strays[id] = add(strays[id])
			}
		}
	}
}

// retained returns the output in a file. One written on a full disk has holes, which do not count.
func retained(info fs.FileInfo) int64 {
	size := max(0, info.Size()-headerSize)
	// Small files may live in their inode and have no blocks.
	if size > 4096 {
		return min(size, platform.DiskUse(info))
	}
	return size
}

// writing reports whether any process has an Output of the job open, as it does for children left in the background.
func (s *Store) writing(id string) bool {
	return s.isLive(id) || slices.ContainsFunc(streams(), func(stream string) bool {
		f, err := os.Open(s.path(id, stream))
		if err != nil {
			return false
		}
		defer f.Close()
		return errors.Is(platform.Lock(f, platform.Exclusive), platform.ErrLocked)
	})
}

type sweepPlan struct {
	keep    []entry  // the records that stay
	shrinks bool     // some do not
	expire  []string // jobs that lose their output
	forget  []string // jobs of which not even a mark stays
}

// plan decides what goes. jobs is oldest first, and the oldest go first. It overwrites jobs and used.
func plan(jobs []entry, used []usage, strays map[string]usage, q Quota, now time.Time, writing func(id string) bool) (p sweepPlan) {
	var total int64
	remove := func(id string, u usage) {
		if u.streams {
			p.expire = append(p.expire, id)
		}
		if u.modified != 0 {
			p.forget = append(p.forget, id)
		}
	}
	excess, cutoff := len(jobs)-q.MaxJobs, now.Add(-q.MaxAge).UnixMicro()
	idle := func(e entry) bool { return !e.running && !e.waits && !writing(e.id) }
	p.keep = jobs[:0]
	for i, e := range jobs {
		if (excess > 0 || e.lastSeen < cutoff) && idle(e) {
			excess--
			p.shrinks = true
			remove(e.id, used[i])
			continue
		}
		total += used[i].bytes
		used[len(p.keep)] = used[i]
		p.keep = append(p.keep, e)
	}
	for id, u := range strays {
		if now.Sub(time.Unix(0, u.modified)) > strayAge && !writing(id) {
			remove(id, u)
		} else {
			total += u.bytes
		}
	}
	for i, e := range p.keep {
		if total > q.TotalBytes && used[i].bytes > 0 && idle(e) {
			p.expire = append(p.expire, e.id)
			total -= used[i].bytes
		}
	}
	return p
}
