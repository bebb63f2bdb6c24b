package logging

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"time"
)

// stalledAfter is how long a record waits for a reader.
const stalledAfter = time.Second

// droppingWriter never holds its caller up for long. Many clients do not read a server's stderr, and once that pipe was
// full, every command and the shutdown would wait on it. While a write is stuck, records are dropped and counted.
type droppingWriter struct {
	w io.Writer

	mu      sync.Mutex
	stuck   chan struct{} // closed when the write that was given up on ends
	dropped int
}

func (d *droppingWriter) Write(record []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stuck != nil {
		select {
		case <-d.stuck:
			d.stuck = nil
		default:
			d.dropped++
			return len(record), nil
		}
	}
	text := bytes.Clone(record) // the write may outlast this call
	if d.dropped > 0 {
		text = fmt.Appendf(nil, "bulkhead: %d log records were dropped while nothing read them\n%s", d.dropped, record)
		d.dropped = 0
	}
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, _ = d.w.Write(text) // there is nowhere left to report a failure
	}()
	select {
	case <-written:
	case <-time.After(stalledAfter):
		d.stuck = written
	}
	return len(record), nil
}
