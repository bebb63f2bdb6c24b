package backends

import (
	"context"
	"maps"

	"bulkhead/policy"
)

// Open opens a sandbox of one backend, whatever it enforces. Use it in place of [Backend.Open], as [Select] does: the
// sandbox's Report then has no nil Enforced or Missing, and a guarantee that the backend passed over counts as missing.
func Open(ctx context.Context, backend Backend, spec Spec) (Sandbox, error) {
	sandbox, err := backend.Open(ctx, spec)
	if err != nil {
		return nil, err
	}
	// A sandbox with a whole report is not wrapped, which would hide its other methods.
	report := sandbox.Report()
	if report.Enforced != nil && report.Missing != nil && len(report.unaccounted()) == 0 {
		return sandbox, nil
	}
	if remote, ok := sandbox.(RemoteSandbox); ok {
		return completedRemote{remote}, nil
	}
	return completed{sandbox}, nil
}

type completed struct{ Sandbox }

func (c completed) Report() Report { return c.Sandbox.Report().complete() }

type completedRemote struct{ RemoteSandbox }

func (c completedRemote) Report() Report { return c.RemoteSandbox.Report().complete() }

// unaccounted lists the guarantees that are neither enforced nor missing. A backend need not speak of limits, which are
// a layer around it.
func (r Report) unaccounted() (guarantees []policy.Guarantee) {
	for _, g := range r.Lacks(policy.Guarantees()) {
		if _, missing := r.Missing[g]; !missing && !g.IsLimit() {
			guarantees = append(guarantees, g)
		}
	}
	return guarantees
}

// complete returns a copy that accounts for every guarantee, and whose maps can be written to.
func (r Report) complete() Report {
	whole := r
	whole.Enforced = map[policy.Guarantee]string{}
	whole.Missing = map[policy.Guarantee]Gap{}
	maps.Copy(whole.Enforced, r.Enforced)
	maps.Copy(whole.Missing, r.Missing)
	for _, g := range r.unaccounted() {
		whole.Missing[g] = Gap{Reason: "the backend did not report on it", Fix: "use another backend"}
	}
	return whole
}
