package record

import (
	"fmt"
	"io"

	"bulkhead/internal/jobs"
)

// FollowOutput is OutputReader, except that for a running job it goes on until the job ends, as a pipe from it would.
func (h *History) FollowOutput(id, stream string) (io.ReadCloser, error) {
	job := h.options.Live(id)
	whole, err := h.OutputReader(id, stream) // which refuses a stream that has a gap already
	if err != nil || job == nil {
		return whole, err
	}
	return io.NopCloser(&follower{history: h, job: job, stream: stream}), whole.Close()
}

type follower struct {
	history *History
	job     *jobs.Job
	stream  string
	offset  int64
}

func (f *follower) Read(p []byte) (int, error) {
	for {
		changed := f.job.Changed()
		ended := f.job.Receipt().Outcome.Status != jobs.Running
		chunk, err := f.history.Output(f.job.ID, f.stream, f.offset, len(p))
		switch {
		case err != nil:
			return 0, err
		case chunk.Offset != f.offset:
			return 0, fmt.Errorf("job %s wrote more than is retained before this one could read it; use a file or a pipe instead", f.job.ID)
		case len(chunk.Data) > 0:
			f.offset += int64(len(chunk.Data))
			return copy(p, chunk.Data), nil
		case ended:
			return 0, io.EOF
		}
		select {
		case <-changed:
		case <-f.history.closed:
			return 0, fmt.Errorf("the server shut down before job %s ended", f.job.ID)
		}
	}
}
