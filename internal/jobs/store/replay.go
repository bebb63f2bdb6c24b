package store

import "slices"

// replayChunk is the most output in one Piece.
const replayChunk = 256 << 10

// A Piece is some of one stream's output, or else a new size of the terminal.
type Piece struct {
	Stream  int // 0 for stdout, 1 for stderr
	Data    []byte
	Next    int64 // the offset in the stream after Data
	Skipped int64 // bytes of the stream passed over before Data

	Cols, Rows int
}

// A Cursor is how far a replay has got. Its zero value is the start.
type Cursor struct {
	Position
	// Backlog, if positive, is the most of a stream to replay at once. What lies before that is skipped.
	Backlog int64

	marks int // how many have been passed
}

// Replay calls take with the output that a job has written past the cursor, in the order in which it came, and moves the
// cursor past it. It stops when take fails.
func (s *Store) Replay(id string, cursor *Cursor, take func(Piece) error) error {
	r := replay{cursor: cursor, take: take}
	var end Position
	// Stderr is measured first. Stdout that came before any of it is then within the measure too.
	for i, stream := range slices.Backward(streams()) {
		v, err := s.view(id, stream)
		if err != nil {
			return err
		}
		defer v.Close()
		r.views[i] = v
		end[i] = v.total()
		if cursor.Backlog > 0 {
			r.floor[i] = end[i] - cursor.Backlog
		}
	}
	marks, err := s.Marks(id)
	if err != nil {
		return err
	}
	for ; cursor.marks < len(marks); cursor.marks++ {
		mark := marks[cursor.marks]
		if mark.Position[0] > end[0] || mark.Position[1] > end[1] {
			// The job has written more meanwhile. Only what lies before the mark is known to be in order.
			end = Position{min(end[0], mark.Position[0]), min(end[1], mark.Position[1])}
			break
		}
		if mark.Position[0] < cursor.Position[0] || mark.Position[1] < cursor.Position[1] {
			continue // the cursor was set past it, by a reader that has come back
		}
		if err := r.upTo(mark.Position); err != nil {
			return err
		}
		if mark.Cols > 0 {
			if err := take(Piece{Cols: mark.Cols, Rows: mark.Rows}); err != nil {
				return err
			}
		}
	}
	return r.upTo(end)
}

type replay struct {
	views  [2]*view
	floor  Position // what lies before this is skipped
	cursor *Cursor
	take   func(Piece) error
}

func (r *replay) upTo(end Position) error {
	for stream, v := range r.views {
		at := &r.cursor.Position[stream]
		for max(*at, r.floor[stream]) < end[stream] {
			from := max(*at, r.floor[stream])
			chunk, err := v.read(from, int(min(end[stream]-from, replayChunk)))
			if err != nil {
				return err
			}
			if len(chunk.Data) == 0 || chunk.Offset >= end[stream] {
				break // the rest of this stretch was not retained, which the next piece will tell
			}
			data := chunk.Data[:min(int64(len(chunk.Data)), end[stream]-chunk.Offset)]
			piece := Piece{Stream: stream, Data: data, Next: chunk.Offset + int64(len(data)), Skipped: chunk.Offset - *at}
			*at = piece.Next
			if err := r.take(piece); err != nil {
				return err
			}
		}
	}
	return nil
}
