package sandbox

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"bulkhead/backends"
	"bulkhead/internal/authorize"
	"bulkhead/internal/egress"
	"bulkhead/internal/guard"
	"bulkhead/internal/jobs"
	"bulkhead/internal/notice"
	"bulkhead/internal/sandboxinit"
	"bulkhead/internal/shell"
	"bulkhead/policy"
)

// Sandbox is an open sandbox. Its exported fields never change, and its methods are safe for concurrent use.
type Sandbox struct {
	Policy  policy.Policy // as it was opened, fitted to the machine. Terms has it with later grants
	Backend string
	Limits  policy.Limits // with the default totals
	// Spares are the shells that wait for the next commands.
	Spares *shell.Spares[*Process]

	pool      *Pool
	client    *sandboxinit.Client
	openedFor *statement
	terms     atomic.Pointer[Terms]
	missing   map[policy.Guarantee]string
	guard     *guard.Guard
	strays    *strays
	grants    grantedDirs
	logins    logins
	limiter   *limiter // nil without limits
	copied    *copied  // nil unless the sandbox is on another machine
	singleUse bool
	detached  bool
	used      atomic.Bool
	closing   sync.Once
	ports     publishedPorts

	conforming sync.Mutex    // held while the network is changed
	proxy      *egress.Proxy // nil until something is listed
	listening  map[int]bool  // the ports on which the init listens

	mu        sync.Mutex
	jobs      map[*jobs.Job]authorize.Ask // each with its way to reach a person, if it has one
	hostsSeen map[hostSeen]bool
	usesSeen  []backends.CredentialUse
	retired   bool // it ends with its last job
	ended     bool
	ending    Ending
}

// Ending is what the jobs are told that the end of a sandbox cuts short.
type Ending struct {
	Reason string // for backends.Outcome
	Notice string
}

var died = Ending{jobs.Killed, "the sandbox died while the job was running; the next command gets a new one"}

func newSandbox(pool *Pool, order order, backend string, opened backends.Sandbox, protections *guard.Guard) *Sandbox {
	p := order.Policy
	s := &Sandbox{
		Policy: p, Backend: backend, Limits: order.limits, openedFor: order.stated, listening: map[int]bool{},
		pool: pool, client: sandboxinit.NewClient(opened), guard: protections,
		singleUse: order.singleUse, detached: order.detached, ending: died,
		missing: map[policy.Guarantee]string{}, jobs: map[*jobs.Job]authorize.Ask{}, hostsSeen: map[hostSeen]bool{},
	}
	s.copied, _ = opened.(*copied)
	s.ports.dial = func(ctx context.Context, port int) (egress.Conn, error) { return s.client.Dial(ctx, port) }
	var report backends.Report
	report, s.limiter = pool.manager.cgroups.limit(order.limits, opened.Report())
	for guarantee, gap := range report.Missing {
		s.missing[guarantee] = gap.Reason
	}
	s.terms.Store(newTerms(p, report, order.stated))
	s.Spares = shell.NewSpares(s.startSpare)
	s.strays = watchForStrays(p)
	s.startGuard()
	return s
}

// SingleUse reports whether the sandbox ends with its one command.
func (s *Sandbox) SingleUse() bool { return s.singleUse }

// Detached reports whether the sandbox outlives the server.
func (s *Sandbox) Detached() bool { return s.detached }

// Used reports whether a job has joined the sandbox.
func (s *Sandbox) Used() bool { return s.used.Load() }

// Limited reports whether each process must wait to be put in a cgroup before it runs.
func (s *Sandbox) Limited() bool { return s.limiter != nil }

// Describe fills in what a receipt says of the sandbox.
func (s *Sandbox) Describe(receipt *backends.Receipt) {
	terms := s.Terms()
	receipt.Backend = s.Backend
	receipt.PolicyDigest = terms.Digest
	receipt.Enforced = terms.Report.Enforced
	receipt.Missing = s.missing
	receipt.Network = networkMode(terms.Policy)
	receipt.Image = terms.Report.Image
}

// Alive reports whether the sandbox can still run commands.
func (s *Sandbox) Alive() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.ended && !s.lost()
}

func (s *Sandbox) lost() bool {
	select {
	case <-s.client.Lost():
		return true
	default:
		return false
	}
}

// Join has a job told of what happens in the sandbox, until Leave. ask, which may be nil, reaches a person meanwhile.
// described are the terms from before its receipt was filled in.
func (s *Sandbox) Join(job *jobs.Job, ask authorize.Ask, described *Terms) {
	s.used.Store(true)
	s.mu.Lock()
	s.jobs[job] = ask
	s.tellTerms(job, described)
	s.mu.Unlock()
	s.guard.Begin()
}

// Leave comes once a job's process has ended, and before its receipt is final. It deals with what the job has done to
// protected paths, and returns what to tell the job if the sandbox's end cut it short.
func (s *Sandbox) Leave(job *jobs.Job) Ending {
	s.guard.Settle()
	if s.singleUse {
		s.Close() // until then, children of the job could plant a file
	}
	notice.Tell(job, s.strays.notice())
	fate := s.settleCopy()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.jobs, job)
	if s.retired && len(s.jobs) == 0 {
		go s.Close()
	}
	return cmp.Or(fate, s.ending)
}

// retire ends the sandbox once it has no job.
func (s *Sandbox) retire() {
	s.ports.close() // its successor publishes them
	s.mu.Lock()
	s.retired = true
	idle := len(s.jobs) == 0
	s.mu.Unlock()
	if idle {
		s.Close()
	}
}

// Close ends the sandbox, and returns once it has ended.
func (s *Sandbox) Close() { s.CloseWith(died) }

// CloseWith is Close, with what to tell the jobs that it cuts short. The first ending stands.
func (s *Sandbox) CloseWith(ending Ending) {
	s.mu.Lock()
	s.markEnded(ending)
	s.mu.Unlock()
	s.closing.Do(func() {
		if s.copied != nil && !s.lost() {
			s.collect()
			s.copied.expected.Store(true)
		}
		if !s.singleUse && !s.lost() {
			s.guard.BeforeClose()
		}
		_ = s.client.Close() // there is nothing more to do about a sandbox that will not close
		s.guard.Close()
		s.Spares.Close()
		s.ports.close()
		s.logins.close()
	})
}

// markEnded is called with s.mu held.
func (s *Sandbox) markEnded(ending Ending) {
	if !s.ended {
		s.ending = ending
	}
	s.ended = true
}
