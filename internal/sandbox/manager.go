// Package sandbox keeps sandboxes warm: it opens them, checks them before each command, reuses them and closes them.
//
// Start with Pool.Acquire, in pool.go. A Pool belongs to one policy, and a Sandbox is one open sandbox. The Manager holds
// what all of a server's pools share. The other files each add one thing to a sandbox: resource limits, ways out to the
// network, or a copy of the workspace for a sandbox on another machine.
package sandbox

import (
	"context"
	"maps"
	"slices"
	"sync"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/authorize"
	"bulkhead/internal/changes"
	"bulkhead/internal/config"
	"bulkhead/internal/credentials"
	"bulkhead/internal/jobs"
	"bulkhead/internal/watch"
	"bulkhead/policy"
)

// Config is what all of a server's sandboxes have in common.
type Config struct {
	Backends []backends.Backend // in order of preference
	Dirs     config.Dirs
	// CgroupParent is where cgroups are made. Limits are the operator's, whose totals hold for all commands together.
	CgroupParent string
	Limits       policy.Limits
	// OneShot means that there will be one command, with which its sandbox ends.
	OneShot bool

	// CredentialSources, by variable, fetch the values of credentials in place of what the policy names.
	CredentialSources map[string]credentials.Source
	// Resident, if set, is the only command, and no later one will need a new sandbox.
	Resident *Resident

	Review Review
	// Watcher, if set, returns the workspace's watcher, or nil.
	Watcher func() *watch.Tree
	// Questions is where a person is asked about a host, and Audit records each host that a sandbox asks for.
	Questions *authorize.Questions
	Audit     func(audit.Record) error
}

// Review is where the writes of a sandbox go when they are held for a person to review.
type Review interface {
	Area() (*changes.Area, error)
	Lease(ctx context.Context, holder any) (*changes.Area, *changes.Lease, error)
}

// ErrClosed is the error of a command that comes while Bulkhead shuts down.
var ErrClosed = &backends.Refusal{
	Code: "shutting_down", Message: "Bulkhead is shutting down", Fix: "send the command again once it has been restarted",
}

// Manager owns a server's open sandboxes and its cgroups. It is safe for concurrent use.
type Manager struct {
	config  Config
	cgroups cgroups
	// closing ends when Close is called, and with it any sandbox that is still being opened.
	closing context.Context
	cancel  context.CancelFunc

	mu   sync.Mutex
	open map[*Sandbox]struct{}
}

// NewManager opens nothing yet.
func NewManager(c Config) *Manager {
	m := &Manager{config: c, open: map[*Sandbox]struct{}{}}
	m.cgroups.parent, m.cgroups.limits = c.CgroupParent, c.Limits
	m.closing, m.cancel = context.WithCancel(context.Background())
	return m
}

// Open returns the sandboxes that are open now.
func (m *Manager) Open() []*Sandbox {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.open))
}

// adopt takes charge of a new sandbox until it ends.
func (m *Manager) adopt(s *Sandbox) error {
	m.mu.Lock()
	closed := m.closing.Err() != nil
	if !closed {
		m.open[s] = struct{}{}
	}
	m.mu.Unlock()
	if closed {
		s.Close()
		return ErrClosed
	}
	go func() {
		<-s.client.Lost()
		s.Close()
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.open, s)
	}()
	return nil
}

// Close ends every sandbox that is not detached, and opens no more.
func (m *Manager) Close() {
	m.cancel()
	var closing sync.WaitGroup
	for _, s := range m.Open() {
		if !s.Detached() {
			closing.Go(func() { s.CloseWith(Ending{jobs.Cancelled, "Bulkhead shut down while the job was running"}) })
		}
	}
	closing.Wait()
}

// RemoveCgroups follows Close, once the usage of every job has been read.
func (m *Manager) RemoveCgroups() { m.cgroups.close() }
