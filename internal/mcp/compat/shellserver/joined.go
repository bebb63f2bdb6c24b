package shellserver

import (
	"errors"
	"io"
	"strings"

	"bulkhead/backends"
	"bulkhead/internal/record"
)

// joined is a job's retained output as one text, as it stood when joinOutput was called: stdout and then, if there is any, a
// separator and stderr.
type joined struct {
	// The lengths of the streams, with any part that was not retained.
	Stdout, Stderr int64

	history       history
	id, separator string
}

// joinOutput returns a job's output as one text. An empty separator leaves stderr out.
func joinOutput(h history, id, separator string) (joined, error) {
	stdout, err := h.Output(id, record.Stdout, 0, 1)
	if err != nil || separator == "" {
		return joined{history: h, id: id, Stdout: stdout.Total}, err
	}
	stderr, err := h.Output(id, record.Stderr, 0, 1)
	if stderr.Total == 0 {
		separator = ""
	}
	return joined{history: h, id: id, separator: separator, Stdout: stdout.Total, Stderr: stderr.Total}, err
}

// Size is the text's length.
func (j joined) Size() int64 { return j.Stdout + int64(len(j.separator)) + j.Stderr }

// Read returns up to limit bytes from offset on. It stops short at a part that was not retained, and refuses to start in one.
func (j joined) Read(offset int64, limit int) (data []byte, err error) {
	stderrAt := j.Stdout + int64(len(j.separator))
	for end := min(j.Size(), offset+int64(limit)); offset+int64(len(data)) < end; {
		at := offset + int64(len(data))
		stream, base, stop := record.Stdout, int64(0), min(end, j.Stdout)
		if at >= stderrAt {
			stream, base, stop = record.Stderr, stderrAt, end
		} else if at >= j.Stdout {
			data = append(data, j.separator[at-j.Stdout:min(end, stderrAt)-j.Stdout]...)
			continue
		}
		chunk, err := j.history.Output(j.id, stream, at-base, int(stop-at))
		switch gap := base+chunk.Offset != at || len(chunk.Data) == 0; {
		case err != nil:
			return nil, err
		case gap && len(data) > 0:
			return data, nil
		case gap:
			return nil, backends.Refuse("output_unavailable", "read on from there", "the output is not retained from offset %d until %d", at, base+chunk.Offset)
		}
		data = append(data, chunk.Data...)
	}
	return data, nil
}

// Open returns the whole text, to feed to another job. It fails if part of it was not retained.
func (j joined) Open() (io.ReadCloser, error) {
	stdout, err := j.history.OutputReader(j.id, record.Stdout)
	if err != nil || j.separator == "" {
		return stdout, err
	}
	stderr, err := j.history.OutputReader(j.id, record.Stderr)
	if err != nil {
		return nil, errors.Join(err, stdout.Close())
	}
	return joinedReader{io.MultiReader(stdout, strings.NewReader(j.separator), stderr), stdout, stderr}, nil
}

type joinedReader struct {
	io.Reader
	stdout, stderr io.Closer
}

func (r joinedReader) Close() error { return errors.Join(r.stdout.Close(), r.stderr.Close()) }
