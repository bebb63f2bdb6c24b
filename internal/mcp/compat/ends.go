package compat

import (
	"unicode/utf8"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
)

// Head returns the start of a job's raw output in at most limit bytes, and how many bytes follow it. It cuts no character
// in half.
func Head(outputs Outputs, id, stream string, limit int) (text string, omitted int64, err error) {
	chunk, err := outputs.Output(id, stream, 0, max(limit, 1))
	if err != nil {
		return "", 0, err
	}
	data := chunk.Data[:min(len(chunk.Data), limit)]
	if chunk.Offset != 0 || int64(len(data)) < min(chunk.Total, int64(limit)) {
		return "", 0, backends.Refuse("output_unavailable", "free some space in the state directory", "the command ran, but its %s could not be retained", stream)
	}
	if chunk.Total > int64(len(data)) {
		data = data[:jobs.WholeRunes(data)]
	}
	return string(data), chunk.Total - int64(len(data)), nil
}

// Tail returns the end of a job's raw output: at most limit bytes, none from before offset, with no gap in them and no
// half character at their start.
func Tail(outputs Outputs, id, stream string, offset int64, limit int) (store.Chunk, error) {
	chunk, err := outputs.Output(id, stream, offset, 1)
	end := chunk.Total
	// A read stops at the gap where the store dropped the middle, and the next one starts after it.
	for from := max(offset, end-int64(limit)); err == nil && from < end; from = chunk.Next {
		chunk, err = outputs.Output(id, stream, from, int(end-from))
	}
	for i := 1; i < utf8.UTFMax && chunk.Offset > offset && len(chunk.Data) > 0 && !utf8.RuneStart(chunk.Data[0]); i++ {
		chunk.Data = chunk.Data[1:]
		chunk.Offset++
	}
	return chunk, err
}
