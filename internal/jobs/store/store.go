// Package store keeps the history and the output of jobs on disk. Several processes may share one directory, and
// any of them may die at any moment. The disk may fill up, and the directory may be deleted or moved.
//
//	format             the layout's version; also the file that processes lock
//	history            one checksummed line per saved record; a job's last line wins
//	output/ID.STREAM   a stream's head and rolling tail
//	output/ID.timeline the order of the two streams, and the sizes of a terminal
//	output/ID.expired  marks output that was removed
package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

var (
	// ErrNotFound means that no job has the id.
	ErrNotFound = errors.New("no such job")
	// ErrExpired means that the job's output was deleted, on request or by a quota.
	ErrExpired = errors.New("the job's output is no longer retained")
)

const (
	running = "running"
	exited  = "exited"
	refused = "refused"
)

// Quota bounds what a Store keeps. A zero field takes its default.
type Quota struct {
	JobBytes   int64         // retained of each stream, half for the head and half for the tail
	TotalBytes int64         // all retained output; the oldest jobs lose theirs and keep their records
	MaxAge     time.Duration // since a job ended
	MaxJobs    int
}

// DefaultQuota returns 16 MiB a stream, 1 GiB in all, 30 days and 10,000 jobs.
func DefaultQuota() Quota {
	return Quota{JobBytes: 16 << 20, TotalBytes: 1 << 30, MaxAge: 30 * 24 * time.Hour, MaxJobs: 10000}
}

// ReasonTyped is the Reason of a command that was typed into a running shell. It is no job of its own, so its outcome is
// not known and it has no output.
const ReasonTyped = "typed"

// A Record is what history remembers of a job.
type Record struct {
	ID        string            `json:"id"` // 1 to 128 letters, digits, '-' or '_'
	Command   string            `json:"command"`
	Purpose   string            `json:"purpose,omitempty"`
	Cwd       string            `json:"cwd,omitempty"`
	Workspace string            `json:"workspace,omitempty"`
	Status    string            `json:"status"` // "running", "exited" or "refused"
	Reason    string            `json:"reason,omitempty"`
	Signal    string            `json:"signal,omitempty"`
	Note      string            `json:"note,omitempty"`
	ExitCode  *int              `json:"exit_code,omitempty"`
	Terminal  bool              `json:"terminal,omitempty"`
	Cols      int               `json:"cols,omitempty"`
	Rows      int               `json:"rows,omitempty"`
	PID       int               `json:"pid,omitempty"`
	Started   time.Time         `json:"started"`
	Ended     time.Time         `json:"ended,omitzero"` // zero while running, and if the job's server died
	Labels    map[string]string `json:"labels,omitempty"`
	Receipt   json.RawMessage   `json:"receipt,omitempty"`
}

// A Store is one process's handle on a directory. It is safe for concurrent use.
type Store struct {
	dir     string
	quota   Quota
	locks   *locks
	journal *journal
	index   *index

	mu   sync.Mutex
	live map[streamKey]*Output

	// noRoomUntil is when, in Unix nanoseconds, it is next worth looking for output to evict.
	noRoomUntil atomic.Int64

	sweeping       sync.Mutex
	saves, written atomic.Int64 // since the last sweep
	wake           chan struct{}
	stop, stopped  chan struct{}
	closeOnce      sync.Once
}

// Open opens dir, creating it if need be. It reads no history.
func Open(dir string, q Quota) (*Store, error) {
	if q.JobBytes < 0 || q.TotalBytes < 0 || q.MaxAge < 0 || q.MaxJobs < 0 {
		return nil, fmt.Errorf("job store quota %+v: limits must be positive, or zero for the default", q)
	}
	d := DefaultQuota()
	q = Quota{
		cmp.Or(q.JobBytes, d.JobBytes), cmp.Or(q.TotalBytes, d.TotalBytes),
		cmp.Or(q.MaxAge, d.MaxAge), cmp.Or(q.MaxJobs, d.MaxJobs),
	}
	l := newLocks(filepath.Join(dir, "format"))
	if _, err := l.attach(); err != nil {
		return nil, fmt.Errorf("open job store: %w", err)
	}
	j := &journal{path: filepath.Join(dir, "history"), locks: l, pending: map[string][]byte{}, running: map[string][]byte{}}
	if err := j.reopen(); err != nil {
		l.close()
		return nil, fmt.Errorf("open job store: %w", err)
	}
	s := &Store{
		dir: dir, quota: q, locks: l, journal: j, index: &index{journal: j},
		live: map[streamKey]*Output{},
		wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	go s.maintain()
	return s, nil
}

// Close closes every Output and the store. It fails if records held in memory still cannot be written.
// Jobs last saved as running read as killed from then on.
func (s *Store) Close() (err error) {
	s.closeOnce.Do(func() {
		close(s.stop)
		<-s.stopped
		for _, o := range s.outputs() {
			o.Close()
		}
		if s.sweepOwed() {
			s.tidy()
		}
		err = s.journal.close()
		s.index.close()
		s.locks.close()
	})
	return err
}

// Save records a job's state, replacing what was saved for its id. A record that the disk cannot take is held in
// memory, where Get and List see it, and written when there is room; that is not an error.
func (s *Store) Save(r Record) error {
	if !validID(r.ID) {
		return fmt.Errorf("save job %.40q: an id is 1 to %d letters, digits, '-' or '_'", r.ID, maxID)
	}
	if r.Status != running && r.Status != exited && r.Status != refused {
		return fmt.Errorf("save job %s: status is %q, not %q, %q or %q", r.ID, r.Status, running, exited, refused)
	}
	line, err := encodeLine(r, s.locks.owner)
	if err == nil {
		s.reattach()
		err = s.journal.save(r.ID, line, r.Status)
	}
	if err != nil {
		return fmt.Errorf("save job %s: %w", r.ID, err)
	}
	s.saves.Add(1)
	s.sweepIfDue()
	return nil
}

// Get returns the record of a job, or ErrNotFound.
func (s *Store) Get(id string) (Record, error) {
	s.reattach()
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	if err := s.index.refresh(); err != nil {
		return Record{}, err
	}
	e, ok := s.index.find(id)
	if !ok {
		return Record{}, notFound(id)
	}
	return s.index.load(e)
}

// A Filter selects records. An empty field selects all.
type Filter struct {
	Workspace string
	Status    string
	Query     string // a substring of the command or the purpose, in any case
	Limit     int    // at most this many records; 100 unless positive
	// SkipTyped leaves out the records whose Reason is ReasonTyped.
	SkipTyped bool
}

// List returns the newest records that match, newest first, and how many match in all.
func (s *Store) List(f Filter) (records []Record, total int, err error) {
	if f.Status != "" && f.Status != running && f.Status != exited && f.Status != refused {
		return nil, 0, fmt.Errorf("list jobs: status is %.40q, not %q, %q or %q", f.Status, running, exited, refused)
	}
	if f.Limit <= 0 {
		f.Limit = 100
	}
	query := strings.ToLower(f.Query)
	s.reattach()
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	if err := s.index.refresh(); err != nil {
		return nil, 0, err
	}
	for e := range s.index.newestFirst() {
		if f.Workspace != "" && f.Workspace != e.workspace.Value() || f.Status != "" && (e.running != (f.Status == running) || e.refused != (f.Status == refused)) {
			continue
		}
		if f.SkipTyped && e.typed {
			continue
		}
		if query != "" || len(records) < f.Limit {
			r, err := s.index.load(e)
			if err != nil {
				return nil, 0, err
			}
			if !strings.Contains(strings.ToLower(r.Command), query) && !strings.Contains(strings.ToLower(r.Purpose), query) {
				continue
			}
			if len(records) < f.Limit {
				records = append(records, r)
			}
		}
		total++
	}
	return records, total, nil
}

const maxID = 128

// validID reports whether id is safe as part of a file name.
func validID(id string) bool {
	return id != "" && len(id) <= maxID && !strings.ContainsFunc(id, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
	})
}

func notFound(id string) error { return fmt.Errorf("%w: %.40q", ErrNotFound, id) }
