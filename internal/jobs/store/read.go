package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"bulkhead/internal/platform"
)

const defaultChunk = 64 << 10

// A Chunk is a stretch of a stream. Positions count every byte that the job wrote, retained or not.
type Chunk struct {
	Data    []byte
	Offset  int64 // where Data starts: past the offset asked for if that was dropped
	Next    int64 // where to read on
	Total   int64 // the length of the stream so far
	Dropped int64 // how much of the whole stream is not retained
}

// Read returns up to limit raw bytes from offset on, 64 KiB unless limit is positive. A chunk never spans a gap.
func (s *Store) Read(id, stream string, offset int64, limit int) (Chunk, error) {
	v, err := s.view(id, stream)
	if err != nil {
		return Chunk{}, err
	}
	defer v.Close()
	if limit <= 0 {
		limit = defaultChunk
	}
	return v.read(offset, limit)
}

// A view reads one stream while its writer, in any process, may be going on.
type view struct {
	file   *os.File // nil if the job has written nothing to disk
	layout layout
	// unwritten is what this process holds from unwrittenAt on because the disk is full.
	unwritten   []byte
	unwrittenAt int64
}

func (s *Store) view(id, stream string) (*view, error) {
	if !validID(id) {
		return nil, notFound(id)
	}
	if !slices.Contains(streams(), stream) {
		return nil, fmt.Errorf("unknown stream %.40q: use stdout or stderr", stream)
	}
	v := &view{}
	if o := s.liveOutput(id, stream); o != nil {
		o.mu.Lock()
		o.rehome()
		if len(o.unwritten) > 0 {
			v.unwritten, v.unwrittenAt = bytes.Clone(o.unwritten), o.layout.total-int64(len(o.unwritten))
		}
		o.mu.Unlock()
	}
	var err error
	if v.file, err = platform.OpenFile(s.path(id, stream), os.O_RDONLY, 0); err == nil {
		v.layout, err = readLayout(v.file)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = s.known(id)
	}
	if _, missing := os.Lstat(s.path(id, expiredMark)); err == nil && missing == nil {
		err = fmt.Errorf("job %s: %w", id, ErrExpired)
	}
	if err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

func (v *view) Close() error {
	if v.file == nil {
		return nil
	}
	return v.file.Close()
}

func (v *view) unwrittenEnd() int64 { return v.unwrittenAt + int64(len(v.unwritten)) }

func (v *view) total() int64 { return max(v.layout.total, v.unwrittenEnd()) }

func (v *view) dropped() int64 {
	l := v.layout
	inMemory := max(0, v.unwrittenEnd()-max(v.unwrittenAt, l.end))
	return v.total() - (l.end - (l.gapEnd - l.gapStart)) - inMemory
}

func (v *view) read(offset int64, limit int) (Chunk, error) {
	if offset < 0 {
		return Chunk{}, fmt.Errorf("offset %d is negative; a stream starts at 0", offset)
	}
	from, data, err := v.readFile(offset, limit)
	if err != nil {
		return Chunk{}, fmt.Errorf("read output: %w", err)
	}
	if len(data) == 0 {
		if from = max(from, v.unwrittenAt); from < v.unwrittenEnd() {
			data = v.unwritten[from-v.unwrittenAt:]
			data = data[:min(limit, len(data))]
		} else {
			from = v.total()
		}
	}
	return Chunk{Data: data, Offset: from, Next: from + int64(len(data)), Total: v.total(), Dropped: v.dropped()}, nil
}

func (v *view) readFile(offset int64, limit int) (from int64, data []byte, err error) {
	// A fast writer can overtake the reader. The last try takes what is left, even nothing.
	for range 8 {
		var to int64
		if from, to = v.layout.run(offset); from == to {
			break
		}
		data = make([]byte, min(to-from, int64(limit)))
		for done := int64(0); done < int64(len(data)); {
			at, room := v.layout.place(from + done)
			n, err := v.file.ReadAt(data[done:min(done+room, int64(len(data)))], at)
			if err != nil {
				return 0, nil, fmt.Errorf("%s: %w", v.file.Name(), err)
			}
			done += int64(n)
		}
		if v.layout, err = readLayout(v.file); err != nil {
			return 0, nil, err
		}
		if start, end := v.layout.run(from); start < from+int64(len(data)) {
			return start, data[start-from : min(end-from, int64(len(data)))], nil
		}
		// Aim for the middle of the ring, which the writer will not reach so soon.
		offset = v.layout.gapEnd + (v.layout.end-v.layout.gapEnd)/2
	}
	return from, nil, nil
}

// Reader returns the stream as it is now, for use as another job's input. It fails if part of it was dropped, and
// so does a read that a running job's rolling tail has overtaken.
func (s *Store) Reader(id, stream string) (io.ReadCloser, error) {
	v, err := s.view(id, stream)
	if err != nil {
		return nil, err
	}
	if v.dropped() > 0 {
		v.Close()
		return nil, incomplete(id, v)
	}
	return &snapshot{view: v, id: id, end: v.total()}, nil
}

func incomplete(id string, v *view) error {
	return fmt.Errorf("%d of the %d bytes that job %s wrote were not retained; redirect its output to a file instead",
		v.dropped(), v.total(), id)
}

type snapshot struct {
	*view
	id       string
	pos, end int64
}

func (r *snapshot) Read(p []byte) (int, error) {
	if r.pos == r.end {
		return 0, io.EOF
	}
	if len(p) == 0 {
		return 0, nil
	}
	c, err := r.read(r.pos, int(min(int64(len(p)), r.end-r.pos)))
	if err != nil {
		return 0, err
	}
	if c.Offset != r.pos {
		return 0, incomplete(r.id, r.view)
	}
	r.pos = c.Next
	return copy(p, c.Data), nil
}
