package undo

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"

	"bulkhead/internal/platform"
)

// record is a job as it is stored. Its steps are among those numbered above From, up to and including To.
type record struct {
	Job
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// Took is how long it ran.
	Took time.Duration `json:"took"`
	// ended says that the job is over, and waits for a checkpoint to succeed.
	ended bool
	parts int
	// overlaps names a job that ran at the same time while files changed.
	overlaps string
}

// stillRunning is the To of a job that has not ended.
const stillRunning = math.MaxInt64

// Each process has a slot: a file that it keeps locked, and in which it names its running jobs. If the process dies, the next
// checkpoint finds the file unlocked and gives those jobs their end, so that they too can be undone.

func (s *Store) openSlot() error {
	f, err := os.CreateTemp(s.path("running"), "")
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.Mkdir(s.path("running"), 0o700); err == nil {
			f, err = os.CreateTemp(s.path("running"), "")
		}
	}
	if err != nil {
		return err
	}
	if err := platform.Lock(f, platform.Exclusive); err != nil {
		return errors.Join(err, f.Close())
	}
	s.slot = f
	if len(s.running) > 0 { // the store was deleted under them
		return s.saveRunning()
	}
	return nil
}

// saveRunning costs one write. A reader takes the first JSON value, so what an earlier and longer one left does no harm.
func (s *Store) saveRunning() error {
	if s.slot == nil {
		return nil
	}
	data, _ := json.Marshal(s.running) // plain data
	_, err := s.slot.WriteAt(append(data, '\n'), 0)
	return err
}

// slot is what another process has noted.
type slot struct {
	path  string
	alive bool
	jobs  []record
}

// readSlots returns the slots in a store's directory, other than own, which may be nil.
func readSlots(dir string, own *os.File) (slots []slot) {
	dir = filepath.Join(dir, "running")
	entries, _ := os.ReadDir(dir) // there is none before the first use
	for _, entry := range entries {
		other := slot{path: filepath.Join(dir, entry.Name())}
		if own != nil && own.Name() == other.path {
			continue
		}
		f, err := os.Open(other.path)
		if err != nil {
			continue
		}
		other.alive = platform.Lock(f, platform.Shared) != nil
		var data bytes.Buffer
		_, _ = data.ReadFrom(f)
		f.Close()
		if json.NewDecoder(&data).Decode(&other.jobs) != nil {
			other.jobs = nil // it has begun no job yet, or is writing this very moment
		}
		slots = append(slots, other)
	}
	return slots
}
