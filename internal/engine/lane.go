package engine

import (
	"context"
	"errors"
	"strings"
	"sync"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/egress/hosts"
	"bulkhead/internal/guard"
	"bulkhead/internal/jobs"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
	"bulkhead/profiles"
)

// lane is one policy, and the sandbox that is kept warm for it.
type lane struct {
	policy policy.Policy        // as stated; each sandbox fits it to the machine afresh
	fitted func() policy.Policy // for what is decided before a sandbox is open
	judge  judge
	hosts  hosts.List
	// narrowed means that a caller asked for less than the operator allows.
	narrowed bool

	mu      sync.Mutex // held while a sandbox opens, so that concurrent commands share it
	warm    *box
	notices notices
}

// lane returns the lane of the operator's policy, or of the narrower built-in profile that a caller names.
func (e *Engine) lane(profile string) (*lane, error) {
	if e.unusable != nil {
		return nil, e.unusable
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.policy
	if profile == p.Profile {
		profile = ""
	}
	if l := e.lanes[profile]; l != nil {
		return l, nil
	}
	if profile != "" {
		want, err := profiles.Builtin(profile)
		if err != nil {
			return nil, refuse("unknown_profile", "name one of those, or leave profile out", "%v", err)
		}
		if p, err = p.Narrow(want); err != nil {
			return nil, refuse("profile_wider", "only the operator can widen the policy, with --profile",
				"profile %q is wider than %q: %v", profile, e.policy.Profile, err)
		}
	}
	l, err := e.newLane(p)
	if err == nil {
		e.lanes[profile], l.narrowed = l, profile != ""
	}
	return l, err
}

// newLane refuses a policy that could never work, before anything is opened.
func (e *Engine) newLane(p policy.Policy) (l *lane, err error) {
	if remote := e.remoteOf(p); remote != nil {
		if p, err = remote.Fit(p); err != nil {
			return nil, err
		}
	}
	l = &lane{policy: p, fitted: sync.OnceValue(func() policy.Policy { return workspace.Resolve(p, e.config.Dirs).Policy })}
	if _, err := backends.Candidates(e.config.Backends, p); err != nil {
		return nil, err
	}
	if p.Access == policy.Review && (p.Fresh || p.Unconfined) {
		return nil, errors.New("changes can be held for review only in a lasting sandbox; extend the review profile, without fresh")
	}
	if l.hosts, err = checkNet(p); err != nil {
		return nil, err
	}
	if l.judge, err = newJudge(p, e.config.Dirs); err != nil {
		return nil, err
	}
	return l, errors.Join(cgroupLimits(p.Limits.Resources).Validate(), cgroupLimits(p.Limits.Total).Validate())
}

// Warm opens the sandbox ahead of the first command. If that fails, the command will say why.
func (e *Engine) Warm(ctx context.Context) {
	if l, err := e.lane(""); err == nil && !l.policy.Fresh {
		e.watcher()
		if b, done, err := e.acquire(ctx, l, Request{}); err == nil {
			e.prepareShell(b)
			done()
		}
	}
}

// acquire returns a sandbox whose protections have just been checked, and what to call once the command has ended.
func (e *Engine) acquire(ctx context.Context, l *lane, r Request) (b *box, done func(), err error) {
	if err := CheckPlatform(l.policy); err != nil {
		return nil, nil, err
	}
	var spec backends.Spec
	if r.Attach != nil {
		spec.Stdin = r.Attach.StdinPipe
	}
	if l.policy.Access != policy.Review {
		b, _, err = e.reuse(ctx, l, spec, r.Detach && l.policy.Unconfined)
		return b, func() {}, err
	}
	area, lease, err := e.lease(ctx, l) // first, since it may end the warm sandbox
	if err != nil {
		return nil, nil, err
	}
	spec.Upper, spec.Work = area.Upper(), area.Work()
	b, opened, err := e.reuse(ctx, l, spec, false)
	if err != nil {
		lease.End()
		return nil, nil, err
	}
	if opened {
		lease.Mounted(func() { b.close("", "") })
		if err := area.Remember(b.policy.ReadOnly, b.policy.Hidden); err != nil {
			b.close("", "")
			lease.End()
			return nil, nil, err
		}
	}
	return b, lease.End, nil
}

func (e *Engine) reuse(ctx context.Context, l *lane, spec backends.Spec, detached bool) (b *box, opened bool, err error) {
	if l.policy.Fresh || e.config.OneShot || detached {
		b, err = e.open(ctx, l, spec, detached)
		return b, true, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if b := l.warm; b != nil {
		why := "the sandbox had ended"
		if dir := b.grants.replaced(); dir != "" {
			why = dir + " was replaced on the host"
			b.close(jobs.Killed, why+", so the sandbox was closed")
		} else if b.guard.Check(); b.alive() {
			return b, false, nil
		}
		b.close("", "")
		if b.used.Load() {
			l.notices.add(why + ", so this command got a new sandbox: /tmp is empty and background processes are gone")
		}
	}
	l.warm, err = e.open(ctx, l, spec, false)
	return l.warm, true, err
}

func (e *Engine) open(ctx context.Context, l *lane, spec backends.Spec, detached bool) (b *box, err error) {
	const tries = 5
	for range tries {
		if b, err = e.openOnce(ctx, l, spec); !errors.Is(err, launch.ErrChanged) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	b.single, b.detached = l.policy.Fresh || e.config.OneShot || detached, detached
	e.mu.Lock()
	closed := e.closed
	if !closed {
		e.boxes[b] = struct{}{}
	}
	e.mu.Unlock()
	if closed {
		b.close("", "")
		return nil, errClosed
	}
	go func() {
		<-b.client.Lost()
		b.close("", "")
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.boxes, b)
	}()
	return b, nil
}

func (e *Engine) openOnce(ctx context.Context, l *lane, spec backends.Spec) (*box, error) {
	setup := workspace.Resolve(l.policy, e.config.Dirs)
	if err := setup.Prepare(); err != nil {
		return nil, err
	}
	p := setup.Policy
	all, files, err := e.backendsFor(p)
	if err != nil {
		return nil, err
	}
	watched, redirects := p, setup.Redirects
	if p.Unconfined || files != nil { // nothing that the host does reaches a copy
		watched, redirects = policy.Policy{}, nil
	}
	g, err := guard.New(watched, redirects)
	if err != nil {
		return nil, badPath(err)
	}
	if files == nil && (p.Limits.Resources != (policy.Resources{}) || p.Limits.Total != (policy.Resources{})) {
		e.openCgroups() // first, since it may move the server, and the sandbox must start where the server ends up
	}
	var grants grantedDirs
	if !e.config.OneShot && !watched.Fresh {
		grants = noteGrants(watched)
	}
	spec.Policy = p
	sandbox, backend, err := backends.Select(ctx, all, spec)
	if err != nil {
		g.Close()
		return nil, err
	}
	if files != nil {
		sandbox = newCopied(sandbox.(backends.RemoteSandbox), files)
	}
	b := e.newBox(l, p, backend, sandbox, g)
	b.grants = grants
	if err = b.checkLimits(); err == nil {
		err = e.bridge(b)
	}
	if err != nil {
		b.close("", "")
		return nil, err
	}
	return b, nil
}

// badPath splits an error of the form "cause; fix".
func badPath(err error) error {
	cause, fix, _ := strings.Cut(err.Error(), "; ")
	return refuse("bad_path", fix, "%s", cause)
}

// notices holds what happened while no job was there to be told.
type notices struct {
	mu      sync.Mutex
	pending []string
}

func (n *notices) add(text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pending = addNotice(n.pending, text)
}

func (n *notices) take() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	taken := n.pending
	n.pending = nil
	return taken
}
