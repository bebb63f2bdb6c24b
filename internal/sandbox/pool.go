package sandbox

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/credentials"
	"bulkhead/internal/egress/hosts"
	"bulkhead/internal/jobs"
	"bulkhead/internal/notice"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// Pool gives out the sandboxes of one policy, and keeps one of them warm.
type Pool struct {
	// Notices holds what happened while no job was there to be told.
	Notices notice.Queue

	// AllowCommand, if it is set before the first command, returns the command with which a person would make a denial's fix.
	AllowCommand func(fix string) string

	manager *Manager
	stated  atomic.Pointer[statement]
	store   atomic.Pointer[credentials.Store] // nil until a sandbox has needed it

	mu      sync.Mutex
	warm    *Sandbox
	opening *attempt // set while warm is being replaced
}

// attempt is the opening of a sandbox, whose result all who wait for it share.
type attempt struct {
	done chan struct{}
	err  error // set before done is closed
}

// statement is a policy as it was stated. Each sandbox fits it to the machine afresh.
type statement struct {
	policy      policy.Policy
	fitted      func() policy.Policy
	hosts       hosts.List
	credentials credentials.Entries
}

// NewPool refuses a policy that could never work, and opens nothing yet.
func (m *Manager) NewPool(p policy.Policy) (*Pool, error) {
	stated, err := m.state(p)
	if err != nil {
		return nil, err
	}
	pool := &Pool{manager: m}
	pool.stated.Store(stated)
	return pool, nil
}

func (m *Manager) state(p policy.Policy) (_ *statement, err error) {
	if remote := m.remoteOf(p); remote != nil {
		if p, err = remote.Fit(p); err != nil {
			return nil, err
		}
	}
	if _, err := backends.Candidates(m.config.Backends, p); err != nil {
		return nil, err
	}
	if p.Access == policy.Review && (p.Fresh || p.Unconfined) {
		return nil, errors.New("changes can be held for review only in a lasting sandbox; extend the review profile, without fresh")
	}
	stated := &statement{policy: p}
	stated.fitted = sync.OnceValue(func() policy.Policy { return workspace.Resolve(p, m.config.Dirs).Policy })
	if stated.credentials, err = checkCredentials(p); err != nil {
		return nil, err
	}
	if stated.hosts, err = checkNet(p); err != nil {
		return nil, err
	}
	return stated, errors.Join(cgroupLimits(p.Limits.Resources).Validate(), cgroupLimits(p.Limits.Total).Validate())
}

// Policy returns the pool's policy as it was stated. It must not be changed.
func (p *Pool) Policy() policy.Policy { return p.stated.Load().policy }

// Fitted returns the policy as fitted to the machine, for what is decided before a sandbox is open.
func (p *Pool) Fitted() policy.Policy { return p.stated.Load().fitted() }

// Needs says what a command needs of its sandbox, beyond the policy.
type Needs struct {
	// Stdin is a pipe for the command to read directly.
	Stdin *os.File
	// Detach lets the sandbox outlive the server, if the policy is unconfined.
	Detach bool
}

// Acquire returns a sandbox whose protections have just been checked. Call release once the command has ended.
func (p *Pool) Acquire(ctx context.Context, needs Needs) (s *Sandbox, release func(), err error) {
	stated := p.Policy()
	if err := launch.CheckPlatform(stated); err != nil {
		return nil, nil, err
	}
	order := order{Spec: backends.Spec{Stdin: needs.Stdin}, detached: needs.Detach && stated.Unconfined}
	order.singleUse = order.detached || stated.Fresh || p.manager.config.OneShot
	release = func() {}
	if stated.Access == policy.Review {
		// The lease comes first, since taking it may end the warm sandbox.
		order.area, order.lease, err = p.manager.config.Review.Lease(ctx, p)
		if err != nil {
			return nil, nil, err
		}
		order.Upper, order.Work = order.area.Upper(), order.area.Work()
		release = order.lease.End
	}
	if order.singleUse {
		s, err = p.open(ctx, order)
	} else {
		s, err = p.shared(ctx, order)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	p.Notices.Add(s.ports.news()...)
	return s, release, nil
}

// shared returns the warm sandbox, or opens one. Opening can take minutes, as when an image is pulled, so no lock is held
// meanwhile: other commands wait for the same attempt, and each can give up by itself.
func (p *Pool) shared(ctx context.Context, order order) (*Sandbox, error) {
	for {
		warm, opening := p.current()
		if opening != nil {
			if err := opening.wait(ctx); err != nil {
				return nil, err
			}
			continue
		}
		whyGone := ""
		if warm != nil {
			if whyGone = warm.check(); whyGone == "" && !warm.needsReplacing() {
				return warm, nil
			}
		}
		if opening = p.beginAttempt(warm); opening == nil { // another command noticed first
			continue
		}
		if warm != nil && whyGone == "" {
			return p.replace(ctx, warm, opening, order)
		}
		if warm != nil && warm.Used() {
			p.Notices.Add(whyGone + ", so this command got a new sandbox: /tmp is empty and background processes are gone")
		}
		fresh, err := p.open(ctx, order)
		p.endAttempt(ctx, opening, fresh, err)
		return fresh, err
	}
}

func (p *Pool) current() (*Sandbox, *attempt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.warm, p.opening
}

// beginAttempt returns nil unless the caller is the first to replace old.
func (p *Pool) beginAttempt(old *Sandbox) *attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.opening != nil || p.warm != old {
		return nil
	}
	p.opening = &attempt{done: make(chan struct{})}
	return p.opening
}

func (p *Pool) endAttempt(ctx context.Context, a *attempt, fresh *Sandbox, err error) {
	if ctx.Err() == nil { // if its own caller gave up, the next in line tries again
		a.err = err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warm = fresh
	p.opening = nil
	close(a.done)
}

func (a *attempt) wait(ctx context.Context) error {
	select {
	case <-a.done:
		return a.err
	case <-ctx.Done():
		return ErrCancelled
	}
}

// ErrCancelled is the error of a command whose caller gave up before it started.
var ErrCancelled = backends.Refuse("cancelled", "send it again", "the call was cancelled before the command started")

// check restores the protections of a warm sandbox. If the sandbox cannot be used, check closes it and says why.
func (s *Sandbox) check() (whyGone string) {
	if dir := s.grants.replaced(); dir != "" {
		whyGone = dir + " was replaced on the host"
		s.CloseWith(Ending{jobs.Killed, whyGone + ", so the sandbox was closed"})
		return whyGone
	}
	s.guard.Check()
	if s.Alive() {
		return ""
	}
	s.Close()
	return "the sandbox had ended"
}

// Supersede makes way for a pool with a new policy. Each open sandbox ends once its jobs have.
func (m *Manager) Supersede(old []*Pool, fresh *Pool) {
	for _, s := range m.Open() {
		if s.Policy.Access == policy.Review { // an overlay cannot be mounted twice
			s.Close()
		}
		s.retire()
		if s.Used() && !s.SingleUse() {
			fresh.Notices.Add("the policy changed, so this command got a new sandbox")
		}
	}
	for _, pool := range old {
		fresh.Notices.Add(pool.Notices.Take()...)
	}
}
