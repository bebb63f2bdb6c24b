package engine

import (
	"context"
	"fmt"
	"slices"

	"bulkhead/backends"
	"bulkhead/internal/denials"
	"bulkhead/internal/evaluator"
	"bulkhead/internal/grants"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/jobs/text"
	"bulkhead/internal/mounts"
	"bulkhead/internal/record"
	"bulkhead/internal/sandbox"
	"bulkhead/internal/shell"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// Info is the sandbox that the next command would get.
type Info struct {
	Policy  policy.Policy // fitted to the machine
	Digest  string
	Backend string
	Report  backends.Report
	Cwd     string
	Env     []string // as the next plain command would get it
}

// Info opens the sandbox if need be, and describes it.
func (e *Engine) Info(ctx context.Context) (Info, error) {
	operators, err := e.profile(operatorsProfile)
	if err != nil {
		return Info{}, err
	}
	s, release, err := operators.pool.Acquire(ctx, sandbox.Needs{})
	if err != nil {
		return Info{}, err
	}
	defer release()
	if s.SingleUse() {
		defer s.Close()
	}
	plain := Request{Stateful: true}
	next := prepare(s, plain, e.stateFor(s, plain))
	terms := s.Terms()
	return Info{Policy: terms.Policy, Digest: terms.Digest, Backend: s.Backend, Report: terms.Report, Cwd: next.Before.Dir, Env: next.Start.Env}, nil
}

// Survey opens a sandbox on every backend, and reports the evidence of each.
func (e *Engine) Survey(ctx context.Context) ([]sandbox.Finding, error) {
	operators, err := e.profile(operatorsProfile)
	if err != nil {
		return nil, err
	}
	return operators.pool.Survey(ctx, e.Policy())
}

// Explainer answers for the policy as the next sandbox would get it. It opens none.
func (e *Engine) Explainer() (*denials.Explainer, error) {
	operators, err := e.profile(operatorsProfile)
	if err != nil {
		return nil, err
	}
	return operators.pool.Explainer()
}

// Shell returns the state that the next plain command starts from.
func (e *Engine) Shell() *shell.State { return e.shells.For(e.Policy().Dir()) }

// recentCommands is the history that the evaluator's model sees, oldest first and redacted.
func (e *Engine) recentCommands(n int) (entries []evaluator.HistoryEntry) {
	if e.History == nil {
		return nil
	}
	saved, _, _ := e.History.Jobs(store.Filter{Limit: n}) // the model can judge without
	for _, job := range slices.Backward(saved) {
		entry := evaluator.HistoryEntry{Command: e.Log.Redact(job.Command), Dir: job.Cwd, Outcome: job.Status}
		if job.ExitCode != nil {
			entry.Outcome = fmt.Sprint("exit ", *job.ExitCode)
		}
		if chunk, err := e.History.Peek(job.ID, record.Stdout, 4<<10); err == nil {
			entry.Output = e.Log.Redact(text.Clean(chunk.Data))
		}
		entries = append(entries, entry)
	}
	return entries
}

// Fit returns the policy as a new engine's first sandbox would get it, with further grants. It opens and writes nothing.
func Fit(c Config, more ...grants.Grant) (_ workspace.Setup, err error) {
	if c.Policy.Workspace, err = workspace.Find(c.Policy.Workspace, c.Policy.Unconfined, c.Dirs); err != nil {
		return workspace.Setup{}, err
	}
	if c.AuditDir != "" {
		c.Policy.Hidden = append(slices.Clone(c.Policy.Hidden), mounts.Quote(c.AuditDir))
	}
	saved, _, err := savedGrants(c)
	if err != nil {
		return workspace.Setup{}, err
	}
	return workspace.Resolve(grants.Apply(c.Policy, append(saved, more...)), c.Dirs), nil
}
