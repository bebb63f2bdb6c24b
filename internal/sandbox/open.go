package sandbox

import (
	"cmp"
	"context"
	"errors"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/changes"
	"bulkhead/internal/guard"
	"bulkhead/internal/remedy"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// order is all that it takes to open a sandbox, besides its pool's policy.
type order struct {
	backends.Spec
	singleUse bool
	detached  bool
	stated    *statement
	limits    policy.Limits // the policy's, with its default totals
	// These are set if writes are held for review.
	area  *changes.Area
	lease *changes.Lease
}

// open opens a sandbox, and hands it to the manager.
func (p *Pool) open(ctx context.Context, order order) (s *Sandbox, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.manager.closing, cancel)()

	const tries = 5 // a path can be replaced while the sandbox is being set up
	for range tries {
		s, err = p.openOnce(ctx, order)
		if !errors.Is(err, launch.ErrChanged) {
			break
		}
	}
	switch {
	case err != nil && p.manager.closing.Err() != nil:
		return nil, ErrClosed
	case err != nil && errors.Is(ctx.Err(), context.Canceled):
		return nil, ErrCancelled
	case err != nil:
		return nil, err
	}
	if err := p.manager.adopt(s); err != nil {
		return nil, err
	}
	if err := s.conform(); err != nil { // a grant may have come meanwhile
		s.Close()
		return nil, err
	}
	if order.lease != nil {
		order.lease.Mounted(s.Close)
		if err := order.area.Remember(s.Policy.ReadOnly, s.Policy.Hidden); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (p *Pool) openOnce(ctx context.Context, order order) (_ *Sandbox, err error) {
	m := p.manager
	order.stated = p.stated.Load()
	p.Notices.Add(guard.Recover(m.config.Dirs.State, order.stated.policy.Workspace)...)
	setup := workspace.Resolve(order.stated.policy, m.config.Dirs)
	if err := setup.Prepare(); err != nil {
		return nil, err
	}
	p.Notices.Add(setup.Notices...)
	rechecked := setup.Recheck()
	agents, err := p.findAgents(ctx, &setup)
	if err != nil {
		return nil, err
	}
	logins, err := p.openLogins(ctx, &setup.Policy)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			logins.close()
		}
	}()
	order.Policy = setup.Policy
	candidates, files, err := m.backendsFor(setup.Policy)
	if err != nil {
		return nil, err
	}
	local := files == nil

	// What the host does to its files reaches neither a copy nor a command that is unconfined anyway.
	watched := setup
	if setup.Policy.Unconfined || !local {
		watched = workspace.Setup{}
	}
	protections, err := guard.New(watched)
	if err != nil {
		return nil, badPath(err)
	}
	var grants grantedDirs
	if !order.singleUse {
		grants = noteGrants(watched.Policy)
	}
	// Cgroups come before the sandbox: opening them may move the server, and the sandbox must start where it ends up.
	order.limits = setup.Policy.Limits
	if local {
		order.limits = m.cgroups.fill(order.limits)
	}

	opened, backend, err := backends.Select(ctx, candidates, order.Spec)
	if err != nil {
		protections.Close()
		return nil, err
	}
	if !local {
		opened = newCopied(opened.(backends.RemoteSandbox), files)
	}
	s := newSandbox(p, order, backend, opened, protections)
	s.grants = grants
	s.logins = logins
	if err = cmp.Or(rechecked(), s.checkLimits()); err == nil {
		err = s.forwardAgents(agents, setup.Signing.SSHConfig)
	}
	if err == nil {
		err = s.listenForResident()
	}
	if err == nil {
		err = s.bridge()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// badPath is the refusal for a path that cannot be granted.
func badPath(err error) error {
	cause, fix := remedy.Split(err)
	return backends.Refuse("bad_path", cmp.Or(fix, "check the paths that the flags and the profile grant"), "%s", cause)
}
