package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"bulkhead/internal/platform"
)

// A timeline file is timelineMagic and then one entry for each Mark. Most jobs have none, and so no file.
const (
	timelineSuffix = "timeline"
	timelineMagic  = "bhtim01\n"
	markSize       = 8 + 8 + 2 + 2

	// After exactMarks, each further marksPerStep doubles the output that must lie between two marks. That keeps the
	// file under 2 MiB, however long a job alternates between its streams.
	exactMarks   = 1 << 16
	marksPerStep = 1 << 9
)

// Position is how far stdout and stderr have got.
type Position [2]int64

// A Mark is a position that a job's output passed through. Between two marks all stdout came before all stderr, so one is
// needed only where stdout follows stderr, or where the terminal changed its size.
type Mark struct {
	Position
	Cols, Rows int // the terminal's size from here on, or zero
}

// A Timeline records the marks of a live job. It is safe for concurrent use, and never fails: without a mark, output only
// shows in a coarser order.
type Timeline struct {
	store *Store
	id    string

	mu          sync.Mutex
	file        *os.File // made at the first mark
	now, marked Position
	marks       int
	closed      bool
}

// Timeline returns the timeline of a new job. The caller closes it.
func (s *Store) Timeline(id string) *Timeline {
	return &Timeline{store: s, id: id, closed: !validID(id)}
}

// Writer returns a writer that counts the output of stream 0 or 1. Give it each piece before the stream's Output gets it,
// so that no reader sees output whose mark is missing.
func (t *Timeline) Writer(stream int) io.Writer { return timelineWriter{t, stream} }

type timelineWriter struct {
	*Timeline
	stream int
}

func (w timelineWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stream == 0 && w.now[1] > w.marked[1] {
		w.add(Mark{Position: w.now})
	}
	w.now[w.stream] += int64(len(p))
	return len(p), nil
}

// Resize notes that the terminal changes its size, from that in the first pair to that in the second.
func (t *Timeline) Resize(oldCols, oldRows, cols, rows int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.marks == 0 {
		t.add(Mark{Cols: oldCols, Rows: oldRows})
	}
	t.add(Mark{Position: t.now, Cols: cols, Rows: rows})
}

func (t *Timeline) add(mark Mark) {
	since := t.now[0] + t.now[1] - t.marked[0] - t.marked[1]
	tooSoon := t.marks >= exactMarks && since>>((t.marks-exactMarks)/marksPerStep) == 0
	if t.closed || tooSoon {
		return
	}
	var entry []byte
	if t.file == nil {
		// If the directory is missing, no output has made it yet.
		_ = os.MkdirAll(t.store.outputDir(), 0o700)
		t.file, _ = platform.OpenFile(t.store.path(t.id, timelineSuffix), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		entry = []byte(timelineMagic)
	}
	if _, err := t.file.Write(mark.appendTo(entry)); err != nil {
		t.closed = true // nothing may follow a torn entry
	}
	t.marks++
	t.marked = t.now
}

// Close ends the timeline. It never fails.
func (t *Timeline) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	_ = t.file.Close() // there may be none
	return nil
}

func (m Mark) appendTo(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, uint64(m.Position[0]))
	b = binary.LittleEndian.AppendUint64(b, uint64(m.Position[1]))
	b = binary.LittleEndian.AppendUint16(b, uint16(m.Cols))
	return binary.LittleEndian.AppendUint16(b, uint16(m.Rows))
}

// Marks returns a job's marks so far, in order. Read them after the lengths of its streams, and they cover that output.
func (s *Store) Marks(id string) ([]Mark, error) {
	if !validID(id) {
		return nil, notFound(id)
	}
	data, err := os.ReadFile(s.path(id, timelineSuffix))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the order of the output: %w", err)
	}
	return parseMarks(data), nil
}

// parseMarks stops at an entry that is torn or goes backwards, and takes nothing from a format that it does not know.
func parseMarks(data []byte) (marks []Mark) {
	data, known := bytes.CutPrefix(data, []byte(timelineMagic))
	var last Position
	for ; known && len(data) >= markSize; data = data[markSize:] {
		mark := Mark{
			Position: Position{int64(binary.LittleEndian.Uint64(data)), int64(binary.LittleEndian.Uint64(data[8:]))},
			Cols:     int(binary.LittleEndian.Uint16(data[16:])),
			Rows:     int(binary.LittleEndian.Uint16(data[18:])),
		}
		if mark.Position[0] < last[0] || mark.Position[1] < last[1] {
			break
		}
		marks = append(marks, mark)
		last = mark.Position
	}
	return marks
}
