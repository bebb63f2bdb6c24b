package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"bulkhead/backends"
	"bulkhead/internal/denials"
	"bulkhead/internal/jobs"
	"bulkhead/internal/notice"
	"bulkhead/internal/shell"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// This file changes a pool's hosts, ports and paths while it is in use. Hosts and ports are the server's to enforce, so an
// open sandbox takes them as it is. Paths are the kernel's, so for those the warm sandbox is replaced.

// Terms are what a grant can change about an open sandbox. A value never changes; a grant replaces it.
type Terms struct {
	Policy policy.Policy // fitted to the machine
	Digest string        // of Policy
	Report backends.Report
	// Env holds the variables that commands start from.
	Env       shell.Environment
	Explainer *denials.Explainer

	// stated is the pool's policy that these terms come as near to as the sandbox can.
	stated *statement
	// outdated means that only a new sandbox can meet it, and excessive that this one has a path which it no longer grants.
	outdated, excessive bool
}

func newTerms(p policy.Policy, report backends.Report, stated *statement) *Terms {
	return &Terms{
		Policy: p, Digest: p.Digest(), Report: report, Env: shell.NewEnvironment(p, report.Env), Explainer: denials.New(p), stated: stated,
	}
}

// Terms returns what commands get now.
func (s *Sandbox) Terms() *Terms { return s.terms.Load() }

// Effect says how a change of grants reached a pool's sandboxes.
type Effect struct {
	// Replaced means that later commands get a new sandbox, and Deferred that they will once the running jobs have ended.
	Replaced, Deferred bool
	// Behind counts the running jobs that stay in a sandbox which cannot take the change.
	Behind int
	// Unproxied counts the running jobs that started with no proxy in their variables, and now would get one.
	Unproxied int
}

var errReviewBusy = errors.New("while changes are held for review, a path cannot be taken from running jobs; stop them first")

// Regrant gives the pool a policy that differs from its own only in hosts, ports and paths. After an error the caller
// should regrant the earlier policy. Calls must not overlap.
func (p *Pool) Regrant(ctx context.Context, wanted policy.Policy) (effect Effect, err error) {
	next, err := p.manager.state(wanted)
	if err != nil {
		return effect, err
	}
	warm, _ := p.current()
	if warm != nil && warm.mustFinishJobs() && !hasPaths(next.policy, warm.openedFor.policy) {
		return effect, errReviewBusy
	}
	p.stated.Store(next)
	for _, s := range p.sandboxes() {
		wasProxied := s.Terms().Policy.Net.Proxied()
		if err := s.conform(); err != nil && s.Alive() {
			return effect, err
		}
		if terms := s.Terms(); terms.outdated {
			effect.Behind += s.jobCount()
		} else if terms.Policy.Net.Proxied() && !wasProxied {
			effect.Unproxied += s.jobCount()
		}
	}
	if warm == nil || !warm.Alive() || !warm.Terms().outdated || p.manager.config.Resident != nil {
		return effect, nil
	}
	// Opening the new sandbox now shows whether the policy works, while a person is there to be told.
	s, release, err := p.Acquire(ctx, Needs{})
	if err != nil {
		return effect, err
	}
	release()
	effect.Deferred = s == warm
	effect.Replaced = s != warm && warm.Used()
	return effect, nil
}

func (p *Pool) sandboxes() []*Sandbox {
	return slices.DeleteFunc(p.manager.Open(), func(s *Sandbox) bool { return s.pool != p })
}

// conform brings the sandbox as near to its pool's policy as it can come.
func (s *Sandbox) conform() error {
	s.conforming.Lock()
	defer s.conforming.Unlock()
	wanted, now := s.pool.stated.Load(), s.Terms()
	if now.stated == wanted {
		return nil
	}
	opened := s.openedFor.policy
	fitted, connected, err := workspace.Reconnect(s.Policy, opened, wanted.policy.Net, s.pool.manager.config.Dirs)
	if err != nil {
		return err
	}
	if fitted.Net.Bridged() && !s.Policy.Net.Bridged() && !now.Report.Loopback {
		fitted, connected = s.Policy, false
	}
	next := newTerms(fitted, now.Report.WithBridge(fitted.Net.Bridged()), wanted)
	next.excessive = !hasPaths(wanted.policy, opened)
	next.outdated = !connected || next.excessive || !hasPaths(opened, wanted.policy)

	// Receipts come first, so that none can claim less network than its job had.
	s.mu.Lock()
	s.terms.Store(next)
	for job := range s.jobs {
		s.tellTerms(job, now)
	}
	s.mu.Unlock()
	return s.bridge()
}

// hasPaths reports whether p grants every path that other does.
func hasPaths(p, other policy.Policy) bool {
	lacks := func(granted []string) func(string) bool {
		return func(path string) bool { return !slices.Contains(granted, path) }
	}
	return !slices.ContainsFunc(other.Read, lacks(p.Read)) && !slices.ContainsFunc(other.Write, lacks(p.Write))
}

// tellTerms amends the receipt of a job that was running under earlier terms. It shows the most that the job could do.
func (s *Sandbox) tellTerms(job *jobs.Job, earlier *Terms) {
	terms := s.Terms()
	if terms.Digest == earlier.Digest {
		return
	}
	if len(terms.Policy.Exceeds(earlier.Policy)) == 0 {
		notice.Tell(job, "a person took a host or port back while the command ran")
		return
	}
	notice.Tell(job, fmt.Sprintf("a person allowed a host or port while the command ran; until then its policy was %s", earlier.Digest))
	job.Amend(func(receipt *backends.Receipt) {
		receipt.PolicyDigest = terms.Digest
		receipt.Network = networkMode(terms.Policy)
		receipt.Enforced = backends.Report{Enforced: receipt.Enforced, Loopback: terms.Report.Loopback}.WithBridge(true).Enforced
	})
}

// mustFinishJobs reports whether the sandbox can have no successor yet: an overlay cannot be mounted twice.
func (s *Sandbox) mustFinishJobs() bool { return s.Policy.Access == policy.Review && s.jobCount() > 0 }

// needsReplacing reports whether the next command should get a new sandbox in place of this one.
func (s *Sandbox) needsReplacing() bool {
	terms := s.Terms()
	return terms.excessive || (terms.outdated && !s.mustFinishJobs())
}

// replace opens a successor to an outdated sandbox. If that fails, the old one stays.
func (p *Pool) replace(ctx context.Context, old *Sandbox, opening *attempt, order order) (*Sandbox, error) {
	if old.Policy.Access == policy.Review {
		old.CloseWith(Ending{jobs.Killed, "a person changed the granted paths, so the sandbox was closed"})
	}
	fresh, err := p.open(ctx, order)
	if err != nil {
		p.endAttempt(ctx, opening, old, err)
		return nil, err
	}
	if old.Used() {
		p.Notices.Add("a person changed the grants, so this command got a new sandbox, with its own /tmp and loopback; " +
			"the directory and variables are kept")
	}
	old.retire()
	fresh.ports.retry() // the old one may have held them
	p.endAttempt(ctx, opening, fresh, nil)
	return fresh, nil
}

func (s *Sandbox) jobCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.jobs)
}

// AddDenials adds denials to a receipt, each with the command that would mend it.
func (s *Sandbox) AddDenials(receipt *backends.Receipt, found ...backends.Denial) {
	for _, denial := range found {
		denial.Allow = s.pool.allowCommand(denial.Fix)
		receipt.Denials = denials.Add(receipt.Denials, denial)
		if resident := s.pool.manager.config.Resident; resident != nil {
			resident.Denied(denial)
		}
	}
}

func (p *Pool) allowCommand(fix string) string {
	if p.AllowCommand == nil {
		return ""
	}
	return p.AllowCommand(fix)
}
