package sandbox

import (
	"context"
	"time"
)

// survivorsWithin bounds the wait for a sandbox that is busy with something else.
const survivorsWithin = 2 * time.Second

// Survivors returns the ids of the jobs that still have a process in any sandbox, whether or not they have ended.
func (m *Manager) Survivors(ctx context.Context) (jobIDs []string) {
	ctx, cancel := context.WithTimeout(ctx, survivorsWithin)
	defer cancel()
	for _, s := range m.Open() {
		found, _ := s.client.Survivors(ctx) // a sandbox that has ended has none
		jobIDs = append(jobIDs, found...)
	}
	return jobIDs
}

// StopSurvivors ends what a job has left running, and reports whether an open sandbox ran that job.
func (m *Manager) StopSurvivors(jobID string, grace time.Duration) bool {
	for _, s := range m.Open() {
		if s.client.StopNamed(jobID, grace) {
			return true
		}
	}
	return false
}
