// Package notice keeps the short lists of sentences in which a receipt tells what Bulkhead saw or did.
package notice

import (
	"fmt"
	"slices"
	"sync"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
)

const (
	maxNotices = 8
	maxLength  = 400
	overflow   = "and %d more notices"
)

// Add returns list with the texts that it lacks, other than empty ones, and leaves list itself alone. A command can cause notices at will, so
// the list is bounded, and its last entry counts what was dropped.
func Add(list []string, texts ...string) []string {
	for _, text := range texts {
		if text != "" {
			list = add(list, fmt.Sprintf("%.*s", maxLength, text))
		}
	}
	return list
}

func add(list []string, text string) []string {
	if slices.Contains(list, text) {
		return list
	}
	list = slices.Clone(list)
	if len(list) < maxNotices {
		return append(list, text)
	}
	dropped := 0
	if len(list) > maxNotices {
		_, _ = fmt.Sscanf(list[maxNotices], overflow, &dropped)
	}
	return append(list[:maxNotices], fmt.Sprintf(overflow, dropped+1))
}

// Tell adds notices to the receipt of a running job.
func Tell(job *jobs.Job, texts ...string) {
	job.Amend(func(receipt *backends.Receipt) { receipt.Notices = Add(receipt.Notices, texts...) })
}

// Queue holds notices until there is a job to tell. It is safe for concurrent use, and its zero value is empty.
type Queue struct {
	mu      sync.Mutex
	pending []string
}

// Add queues notices.
func (q *Queue) Add(texts ...string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = Add(q.pending, texts...)
}

// Take empties the queue, and returns what it held.
func (q *Queue) Take() []string {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.pending
	q.pending = nil
	return taken
}
