package backends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bulkhead/policy"
)

// Select opens the sandbox that covers all that the policy requires and most of what it prefers; the earlier backend
// wins a tie. It judges each by the evidence of a sandbox that is really open, and returns the winner's name with it.
// Where none will do, the error is a *Refusal.
func Select(ctx context.Context, all []Backend, spec Spec) (Sandbox, string, error) {
	candidates, err := Candidates(all, spec.Policy)
	if err != nil {
		return nil, "", err
	}
	// Limits are a layer around every backend, so they cannot tell two apart.
	require := slices.DeleteFunc(slices.Clone(spec.Policy.Require), policy.Guarantee.IsLimit)
	prefer := slices.DeleteFunc(slices.Clone(spec.Policy.Prefer), policy.Guarantee.IsLimit)

	var best Sandbox
	var bestName string
	var why refusalBuilder
	for _, backend := range candidates {
		sandbox, err := Open(ctx, backend, spec)
		if unavailable, ok := errors.AsType[*Unavailable](err); ok {
			why.add(backend.Name()+" is unavailable", nil, unavailable.Gap)
			why.unavailable = cmp.Or(why.unavailable, unavailable.Reason)
			continue
		}
		if err != nil {
			discard(best)
			return nil, "", err
		}
		report := sandbox.Report()
		if lacking := report.Lacks(require); len(lacking) > 0 {
			why.addLacking(backend.Name(), lacking, report)
			discard(sandbox)
			continue
		}
		if best == nil || len(report.Lacks(prefer)) < len(best.Report().Lacks(prefer)) {
			best, sandbox, bestName = sandbox, best, backend.Name()
		}
		discard(sandbox)
		if len(best.Report().Lacks(prefer)) == 0 {
			break
		}
	}
	if best == nil {
		return nil, "", why.refusal(spec.Policy.Profile, require)
	}
	return best, bestName, nil
}

// Candidates returns the backends that the policy may use: the one that it names, or else all that isolate on
// this host.
func Candidates(all []Backend, p policy.Policy) ([]Backend, error) {
	var chosen []Backend
	var names []string
	for _, backend := range all {
		names = append(names, backend.Name())
		_, remote := backend.(Remote)
		if backend.Name() == p.Backend || (p.Backend == "" && backend.Isolates() && !remote) {
			chosen = append(chosen, backend)
		}
	}
	if p.Backend != "" && len(chosen) == 0 {
		return nil, &Refusal{Code: "unknown_backend", Message: fmt.Sprintf("unknown backend %q", p.Backend), Fix: "use one of " + strings.Join(names, ", ")}
	}
	return chosen, nil
}

func discard(sandbox Sandbox) {
	if sandbox != nil {
		_ = sandbox.Close() // nothing has run in it
	}
}

// refusalBuilder gathers each backend's reason into one message.
type refusalBuilder struct {
	reasons, fixes []string
	missing        map[policy.Guarantee]string // from the sandboxes that opened
	unavailable    string                      // why the first that did not open did not
}

func (b *refusalBuilder) add(subject string, lacking []policy.Guarantee, gap Gap) {
	b.reasons = append(b.reasons, subject+" ("+gap.Reason+")")
	if gap.Fix != "" && !slices.Contains(b.fixes, gap.Fix) {
		b.fixes = append(b.fixes, gap.Fix)
	}
	if b.missing == nil {
		b.missing = map[policy.Guarantee]string{}
	}
	for _, g := range lacking {
		b.missing[g] = cmp.Or(b.missing[g], gap.Reason)
	}
}

// addLacking names guarantees that share a cause together.
func (b *refusalBuilder) addLacking(backend string, lacking []policy.Guarantee, report Report) {
	for len(lacking) > 0 {
		gap := report.Missing[lacking[0]]
		same := slices.DeleteFunc(slices.Clone(lacking), func(g policy.Guarantee) bool { return report.Missing[g] != gap })
		b.add(backend+" lacks "+policy.Join(same), same, gap)
		lacking = slices.DeleteFunc(lacking, func(g policy.Guarantee) bool { return report.Missing[g] == gap })
	}
}

func (b *refusalBuilder) refusal(profile string, require []policy.Guarantee) *Refusal {
	if b.unavailable != "" && len(b.missing) == 0 {
		for _, g := range require {
			b.missing[g] = b.unavailable
		}
	}
	needs := ""
	if len(require) > 0 {
		needs = ", which requires " + policy.Join(require)
	}
	return &Refusal{
		Code:    "no_backend",
		Message: fmt.Sprintf("no backend meets profile %q%s: %s", profile, needs, strings.Join(b.reasons, "; ")),
		Fix:     strings.Join(b.fixes, "; or "),
		Missing: b.missing,
	}
}
