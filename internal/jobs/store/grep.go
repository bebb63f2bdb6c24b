package store

import (
	"bytes"
	"context"
	"unicode/utf8"

	"bulkhead/internal/jobs/text"
)

const (
	// Lines longer than grepPiece are searched in pieces that overlap by grepOverlap.
	grepPiece   = 256 << 10
	grepOverlap = 4 << 10
	maxExcerpt  = 1 << 10
	ellipsis    = "…"
)

// A Match is a cleaned line, without its newline. Of a line over 1 KiB it is the part around the match.
type Match struct {
	Offset int64 // where the line starts in the stream or, in a huge line, the piece that matched
	Line   string
}

// Grep searches the retained lines from offset on. It stops before the matches, with a newline each, exceed
// maxBytes, though it always returns the first. next is where to go on: the stream's length if all was searched.
// It also stops, with what it has found, when ctx ends.
func (s *Store) Grep(ctx context.Context, id, stream string, pattern *text.Pattern, offset int64, maxBytes int) (matches []Match, next int64, err error) {
	v, err := s.view(id, stream)
	if err != nil {
		return nil, 0, err
	}
	defer v.Close()
	lineBytes := min(maxExcerpt, max(maxBytes-1, 64))
	// The end is fixed first, or a job that never stops printing would keep the search going.
	for end := v.total(); ; {
		c, err := v.read(offset, grepPiece)
		if err != nil {
			return nil, 0, err
		}
		if c.Offset >= end || len(c.Data) == 0 {
			return matches, c.Offset, nil
		}
		data, overlap := searchable(c.Data)
		offset = c.Offset
		for raw := range bytes.Lines(data) {
			line := text.Clean(bytes.TrimSuffix(raw, []byte("\n")))
			at, interrupted := pattern.Index(ctx, line)
			if interrupted != nil {
				return matches, offset, nil //nolint:nilerr // the offset says how far the search got
			}
			if at >= 0 {
				line = excerpt(line, at, lineBytes)
				if maxBytes -= len(line) + 1; maxBytes < 0 && len(matches) > 0 {
					return matches, offset, nil
				}
				matches, overlap = append(matches, Match{offset, line}), 0
			}
			offset += int64(len(raw))
		}
		offset -= int64(overlap)
	}
}

// searchable trims a full piece to whole lines. If it holds none, its last overlap bytes must be searched again
// with what follows them.
func searchable(piece []byte) (data []byte, overlap int) {
	if len(piece) < grepPiece {
		return piece, 0
	}
	if i := bytes.LastIndexByte(piece, '\n'); i >= 0 {
		return piece[:i+1], 0
	}
	data = piece[:text.Complete(piece)]
	return data, len(data) - text.Complete(data[:len(data)-grepOverlap])
}

// excerpt returns at most size bytes of line around position at.
func excerpt(line string, at, size int) string {
	if len(line) <= size {
		return line
	}
	size -= 2 * len(ellipsis)
	from := max(0, min(at-size/4, len(line)-size))
	to := from + size
	for !utf8.RuneStart(line[from]) {
		from++
	}
	for to < len(line) && !utf8.RuneStart(line[to]) {
		to--
	}
	part := line[from:to]
	if from > 0 {
		part = ellipsis + part
	}
	if to < len(line) {
		part += ellipsis
	}
	return part
}
