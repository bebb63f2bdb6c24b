package sandbox

import (
	"maps"
	"slices"

	"bulkhead/backends"
	"bulkhead/internal/guard"
	"bulkhead/internal/jobs"
	"bulkhead/internal/notice"
	"bulkhead/policy"
)

// This file joins a sandbox to its guard, which keeps the host from obeying what commands write.

func (s *Sandbox) startGuard() {
	report := s.Terms().Report
	watched := guard.Sandbox{
		Init: s.client, HasJobs: s.hasJobs, Tell: s.tell,
		Mounts: report.Enforced[policy.ProtectedPaths] != "", ByName: report.ProtectsByName,
	}
	if watcher := s.pool.manager.config.Watcher; watcher != nil && s.Policy.Access == policy.ReadWrite && !s.Policy.Unconfined {
		watched.Tree = watcher()
	}
	s.guard.Watch(watched)
}

// Settle repairs what commands have written for the host to obey. Call it before a reply about a job that is still running.
func (s *Sandbox) Settle() { s.guard.Settle() }

func (s *Sandbox) hasJobs() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.jobs) > 0
}

// tell passes what the guard saw to the jobs that are running, or else to the next.
func (s *Sandbox) tell(event guard.Event) {
	if event.Covered {
		s.Spares.Discard() // their directory may lie under the new mount
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if event.Fatal {
		s.markEnded(Ending{jobs.Killed, event.Text})
		go s.Close()
	}
	if event.Text == "" {
		return
	}
	if len(s.jobs) == 0 {
		s.pool.Notices.Add(event.Text)
	}
	for job := range s.jobs {
		notice.Tell(job, event.Text)
		if len(event.Repaired) > 0 {
			job.Amend(func(receipt *backends.Receipt) { listRepairs(receipt, event.Repaired) })
		}
		if event.Lapse {
			job.Amend(func(receipt *backends.Receipt) { withdrawProtection(receipt, event.Text) })
		}
	}
}

// withdrawProtection is for a job that could have used a lapse, whose receipt therefore cannot claim otherwise.
func withdrawProtection(receipt *backends.Receipt, why string) {
	receipt.Enforced = maps.Clone(receipt.Enforced)
	receipt.Missing = maps.Clone(receipt.Missing)
	delete(receipt.Enforced, policy.ProtectedPaths)
	receipt.Missing[policy.ProtectedPaths] = "it lapsed for a moment while the command ran: " + why
}

// maxRepaired bounds a receipt. `bulkhead changes list` has the rest.
const maxRepaired = 100

func listRepairs(receipt *backends.Receipt, paths []string) {
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(receipt.Repaired, paths))))
	receipt.Repaired = all[:min(len(all), maxRepaired)]
}
