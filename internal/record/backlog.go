package record

import (
	"sync"

	"bulkhead/internal/audit"
)

// backlog holds the exit records that found the disk full. They are written before any later record, so no command starts
// while one waits, and there are never more than there were running jobs.
type backlog struct {
	mu      sync.Mutex
	records []audit.Record
}

func (b *backlog) add(record audit.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.records = append(b.records, record)
}

// flush writes the records in order, and keeps those from the first failure on.
func (b *backlog) flush(write func(audit.Record) error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.records) > 0 {
		if err := write(b.records[0]); err != nil {
			return err
		}
		b.records = b.records[1:]
	}
	return nil
}
