package store

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"sync"
	"time"
	"unique"

	"bulkhead/internal/platform"
)

// An entry says where a job's last line is, and just enough to filter, order and expire it. There is one in memory for
// every job in history, so it is kept small.
type entry struct {
	id        string
	workspace unique.Handle[string]
	started   int64 // microseconds
	lastSeen  int64 // the later of its start and end
	offset    int64
	length    int32 // 0 if no line of the job is on disk yet
	running   bool
	refused   bool
	typed     bool
	waits     bool // a newer line waits in memory
}

// summary is the part of a line that an entry is made from.
type summary struct {
	ID, Workspace, Status, Reason string
	Started, Ended                time.Time
	Owner                         int64
}

// An index is the reading side of the history file. It catches up on demand, so saving never pays for it.
// Callers hold mu.
type index struct {
	journal *journal

	mu      sync.Mutex
	file    *os.File
	end     int64 // lines before here are indexed
	entries []entry
	places  map[string]int32  // job to its place in entries
	running map[string]int64  // job to owner
	waiting map[string][]byte // job to the line that waits in memory
}

func (x *index) find(id string) (entry, bool) {
	place, ok := x.places[id]
	if !ok {
		return entry{}, false
	}
	return x.entries[place], true
}

func (x *index) refresh() error {
	// Waiting lines come first: one that is flushed meanwhile is then found on disk.
	waiting, err := x.journal.waiting()
	if err == nil {
		err = x.catchUp()
	}
	if err == nil {
		err = x.markOrphans()
	}
	if err != nil {
		return fmt.Errorf("read job history: %w", err)
	}
	for id, line := range waiting {
		if old, _ := x.find(id); !bytes.Equal(x.waiting[id], line) {
			x.add(line, entry{offset: old.offset, length: old.length, waits: true})
		}
	}
	return nil
}

func (x *index) catchUp() error {
	if x.file == nil || !isAt(x.file, x.journal.path) {
		f, err := platform.OpenFile(x.journal.path, os.O_RDONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		if x.file != nil {
			x.file.Close()
		}
		x.file, x.end, x.entries = f, 0, nil
		x.places, x.running, x.waiting = map[string]int32{}, map[string]int64{}, map[string][]byte{}
	}
	info, err := x.file.Stat()
	if err != nil || info.Size() <= x.end {
		return err
	}
	unread := info.Size() - x.end
	lines := bufio.NewScanner(io.NewSectionReader(x.file, x.end, unread))
	lines.Buffer(make([]byte, min(unread+1, 64<<10)), maxLine)
	lines.Split(wholeLines)
	for lines.Scan() {
		line := lines.Bytes()
		x.add(line, entry{offset: x.end, length: int32(len(line))})
		x.end += int64(len(line))
	}
	return lines.Err()
}

// wholeLines leaves an unfinished line, which is still being written, for later. A run too long to be a line is
// damage, and is passed on to fail its checksum.
func wholeLines(data []byte, _ bool) (int, []byte, error) {
	n := bytes.IndexByte(data, '\n') + 1
	if n == 0 && len(data) < maxLine {
		return 0, nil, nil
	}
	n = cmp.Or(n, len(data))
	return n, data[:n], nil
}

func isAt(f *os.File, path string) bool {
	open, err := f.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(path)
	return err == nil && os.SameFile(open, named)
}

// add indexes line at the place that e gives.
func (x *index) add(line []byte, e entry) {
	var s summary
	if record, _ := splitLine(line); record == nil || json.Unmarshal(record, &s) != nil || !validID(s.ID) {
		return
	}
	e.id, e.workspace = s.ID, unique.Make(s.Workspace)
	e.running, e.refused = s.Status == running, s.Status == refused
	e.typed = s.Reason == ReasonTyped
	e.started = s.Started.UnixMicro()
	e.lastSeen = max(e.started, s.Ended.UnixMicro())
	if place, known := x.places[e.id]; known {
		e.id = x.entries[place].id // one copy of the text serves both the map and the entry
		x.entries[place] = e
	} else {
		x.places[e.id] = int32(len(x.entries))
		x.entries = append(x.entries, e)
	}
	delete(x.running, e.id)
	if e.running {
		x.running[e.id] = s.Owner
	}
	delete(x.waiting, e.id)
	if e.waits {
		x.waiting[e.id] = line
	}
}

// markOrphans ends the running jobs of servers that are gone.
func (x *index) markOrphans() error {
	dead, anyDead := map[int64]bool{}, false
	for _, owner := range x.running {
		if _, asked := dead[owner]; !asked {
			dead[owner] = !x.journal.locks.alive(owner)
			anyDead = anyDead || dead[owner]
		}
	}
	if !anyDead {
		return nil
	}
	// A server may have saved an exit and closed since the history was read.
	if err := x.catchUp(); err != nil {
		return err
	}
	for id, owner := range x.running {
		if dead[owner] {
			x.entries[x.places[id]].running = false
			delete(x.running, id)
		}
	}
	return nil
}

func (x *index) load(e entry) (Record, error) {
	line := bytes.Clone(x.waiting[e.id])
	if line == nil {
		line = make([]byte, e.length)
		if _, err := x.file.ReadAt(line, e.offset); err != nil {
			return Record{}, fmt.Errorf("read job %s: %w", e.id, err)
		}
	}
	s, ok := decodeLine(line)
	if !ok {
		return Record{}, fmt.Errorf("read job %s: its record in %s is damaged", e.id, x.file.Name())
	}
	if s.Status == running && !e.running {
		s.Status, s.Reason, s.Ended = exited, "killed", time.Time{}
		s.Note = "The server that ran this job ended before the job did, so its exit status is unknown."
	}
	return s.Record, nil
}

func (x *index) newestFirst() iter.Seq[entry] {
	order := make([]int32, len(x.entries))
	for i := range order {
		order[i] = int32(len(order) - 1 - i) // history is nearly in order already
	}
	slices.SortFunc(order, func(i, j int32) int {
		a, b := &x.entries[i], &x.entries[j]
		if a.started != b.started {
			return cmp.Compare(b.started, a.started)
		}
		return cmp.Compare(b.id, a.id)
	})
	return func(yield func(entry) bool) {
		for _, place := range order {
			if !yield(x.entries[place]) {
				return
			}
		}
	}
}

func (x *index) close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.file != nil {
		x.file.Close()
	}
}
