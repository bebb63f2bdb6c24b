package engine

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"bulkhead/backends"
	"bulkhead/internal/denials"
	"bulkhead/internal/guard"
	"bulkhead/internal/jobs"
	"bulkhead/internal/sandboxinit"
	"bulkhead/policy"
)

// box is an open sandbox.
type box struct {
	lane      *lane
	policy    policy.Policy // fitted to the machine
	digest    string
	backend   string
	report    backends.Report
	missing   map[policy.Guarantee]string
	env       environment
	client    *sandboxinit.Client
	guard     *guard.Guard
	grants    grantedDirs
	single    bool     // it ends with its one command
	detached  bool     // it outlives the engine
	limiter   *limiter // nil without limits
	copied    *copied  // nil unless the sandbox is on another machine
	explainer *denials.Explainer
	used      atomic.Bool // a command has run in it
	closing   sync.Once

	mu        sync.Mutex
	jobs      map[*jobs.Job]Caller
	published []io.Closer
	hostsSeen map[hostSeen]bool
	retired   bool // it ends with its last job
	spare     *spareShell
	ended     bool
	reason    string // for the jobs that its end cuts short
	why       string
}

func (e *Engine) newBox(l *lane, p policy.Policy, backend string, sandbox backends.Sandbox, g *guard.Guard) *box {
	b := &box{lane: l, policy: p, digest: p.Digest(), backend: backend, client: sandboxinit.NewClient(sandbox),
		guard: g, jobs: map[*jobs.Job]Caller{}, hostsSeen: map[hostSeen]bool{}, missing: map[policy.Guarantee]string{},
		reason: jobs.Killed, why: "the sandbox died while the job was running; the next command gets a new one"}
	b.copied, _ = sandbox.(*copied)
	b.report, b.limiter = e.limit(p.Limits, sandbox.Report())
	for guarantee, gap := range b.report.Missing {
		b.missing[guarantee] = gap.Reason
	}
	b.env = newEnvironment(p, b.report.Env)
	b.explainer = denials.New(p)
	g.Watch(guard.Sandbox{Cover: b.client.Cover, Mounts: b.report.Enforced[policy.ProtectedPaths] != "", Tell: b.tell})
	return b
}

func (b *box) alive() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.ended && !b.lost()
}

func (b *box) lost() bool {
	select {
	case <-b.client.Lost():
		return true
	default:
		return false
	}
}

// close ends the sandbox, and returns once it has ended. reason and why, if set, are for the jobs that it cuts short.
func (b *box) close(reason, why string) {
	b.mu.Lock()
	b.end(reason, why)
	b.mu.Unlock()
	b.closing.Do(func() {
		if b.copied != nil && !b.lost() {
			b.collect()
			b.copied.expected.Store(true)
		}
		_ = b.client.Close() // there is nothing more to do about a sandbox that will not close
		b.guard.Close()
		b.mu.Lock()
		published := b.published
		b.dropSpare()
		b.mu.Unlock()
		for _, port := range published {
			_ = port.Close()
		}
	})
}

func (b *box) end(reason, why string) {
	if !b.ended && reason != "" {
		b.reason, b.why = reason, why
	}
	b.ended = true
}

// tell passes what the guard saw to the jobs that are running, or else to the next.
func (b *box) tell(event guard.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if event.Covered {
		b.dropSpare() // its directory may lie under the new mount
	}
	if event.Fatal {
		b.end(jobs.Killed, event.Text)
		go b.close("", "")
	}
	if event.Text == "" {
		return
	}
	if len(b.jobs) == 0 {
		b.lane.notices.add(event.Text)
	}
	for job := range b.jobs {
		job.Amend(func(r *backends.Receipt) {
			r.Notices = addNotice(r.Notices, event.Text)
			if event.Lapse { // this job could have used the moment, so its receipt cannot claim otherwise
				r.Enforced, r.Missing = maps.Clone(r.Enforced), maps.Clone(r.Missing)
				delete(r.Enforced, policy.ProtectedPaths)
				r.Missing[policy.ProtectedPaths] = "it lapsed for a moment while the command ran: " + event.Text
			}
		})
	}
}

func (b *box) join(job *jobs.Job, caller Caller) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.jobs[job] = caller
}

// leave also returns why the sandbox has ended, if it has.
func (b *box) leave(job *jobs.Job) (reason, why string) {
	reason, why = b.settleCopy()
	b.mu.Lock()
	defer b.mu.Unlock()
	if delete(b.jobs, job); b.retired && len(b.jobs) == 0 {
		go b.close("", "")
	}
	return cmp.Or(reason, b.reason), cmp.Or(why, b.why)
}

// retire ends the sandbox once it has no job.
func (b *box) retire() {
	b.mu.Lock()
	b.retired = true
	idle := len(b.jobs) == 0
	b.mu.Unlock()
	if idle {
		b.close("", "")
	}
}

// addNotice bounds the list, since a command can cause notices at will. The last entry counts what was dropped.
func addNotice(list []string, text string) []string {
	const most, longest, more = 8, 400, "and %d more notices"
	if text = fmt.Sprintf("%.*s", longest, text); slices.Contains(list, text) {
		return list
	}
	if list = slices.Clone(list); len(list) < most {
		return append(list, text)
	}
	dropped := 0
	if len(list) > most {
		_, _ = fmt.Sscanf(list[most], more, &dropped)
	}
	return append(list[:most], fmt.Sprintf(more, dropped+1))
}
