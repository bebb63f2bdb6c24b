package policy

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
)

// Narrow returns p restricted by want, a profile that a caller asked for. The result keeps every restriction of p and
// gains no grant that p lacks, so only the operator widens. It is an error for want to ask for more than p gives.
func (p Policy) Narrow(want Policy) (Policy, error) {
	switch {
	case want.Unconfined && !p.Unconfined:
		return Policy{}, errors.New("it runs commands without a sandbox")
	case !p.Unconfined && want.Access.rank() > p.Access.rank():
		return Policy{}, fmt.Errorf("it has %s access to the workspace", want.Access)
	case !p.Unconfined && want.Toolchains && !p.Toolchains:
		return Policy{}, errors.New("it reads more of the host")
	}
	n, want := p.Clone(), want.Clone()
	n.Profile, n.Access, n.Unconfined = want.Profile, want.Access, want.Unconfined
	if p.Unconfined {
		n.Backend = want.Backend
	}
	if p.Unconfined || !want.Toolchains {
		n.System, n.Read, n.PassEnv, n.Env = want.System, nil, want.PassEnv, want.Env
		n.Toolchains, n.MountAt = want.Toolchains, want.MountAt
	}
	if want.Access != ReadWrite {
		if want.Toolchains {
			n.Read = append(n.Read, n.Write...)
		}
		n.Write = nil
	}
	n.ReadOnly = union(n.ReadOnly, want.ReadOnly)
	n.Hidden = union(n.Hidden, want.Hidden)
	n.Anonymous = p.Anonymous || want.Anonymous
	n.Fresh = p.Fresh || want.Fresh
	// The host's ports belong to one sandbox, and a profile that reads less of the host also reaches none of it.
	if n.Net.Publish = nil; !want.Toolchains && !want.Unconfined {
		n.Net = Net{}
	}
	n.Limits.Memory, n.Limits.CPUs = tighter(p.Limits.Memory, want.Limits.Memory), tighter(p.Limits.CPUs, want.Limits.CPUs)
	n.Limits.Pids, n.Limits.TmpSize = tighter(p.Limits.Pids, want.Limits.Pids), tighter(p.Limits.TmpSize, want.Limits.TmpSize)
	n.Timeout = tighter(p.Timeout, want.Timeout)
	n.Require = union(n.Require, want.Require)
	n.Prefer = union(n.Prefer, want.Prefer)
	return n, nil
}

func (a Access) rank() int { return slices.Index([]Access{ReadOnly, Review, ReadWrite}, a) }

// tighter picks the lower of two limits, where zero means none.
func tighter[T ~int64 | ~float64](a, b T) T {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

func union[T comparable](list, more []T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// Exceeds names what p allows that ceiling does not. It errs towards naming something.
func (p Policy) Exceeds(ceiling Policy) (wider []string) {
	check := func(what string, isWider bool) {
		if isWider {
			wider = append(wider, what)
		}
	}
	c := ceiling
	if !c.Unconfined {
		check("running without a sandbox", p.Unconfined)
		check("access to the workspace", p.Access.rank() > c.Access.rank() || p.Workspace != c.Workspace)
		check("paths", !subset(p.Write, c.Write) || !subset(p.Read, slices.Concat(c.Read, c.Write)) || !subset(p.System, c.System) ||
			!subset(c.ReadOnly, p.ReadOnly) || !subset(c.Hidden, p.Hidden) || (p.Toolchains && !c.Toolchains) || (c.Anonymous && !p.Anonymous))
		check("lent directories", !subset(slices.Collect(maps.Values(p.Lent)), slices.Collect(maps.Values(c.Lent))))
		check("variables", !subset(p.PassEnv, c.PassEnv))
		check("credentials", p.Net.addsLogins(c.Net))
		check("the backend", p.Backend != c.Backend || p.Image != c.Image || p.Runtime != c.Runtime)
		check("the network", !c.Net.Open && (p.Net.Open || (p.Net.AskHosts && !c.Net.AskHosts) ||
			!subset(p.Net.AllowHosts, c.Net.AllowHosts) || !subset(p.Net.HostPorts, c.Net.HostPorts) || !subset(p.Net.Publish, c.Net.Publish)))
	}
	check("masking", p.ShowDotenv && !c.ShowDotenv)
	check("undo", c.Undo && !p.Undo)
	check("required guarantees", !subset(c.Require, p.Require))
	check("the timeout", looser(p.Timeout, c.Timeout))
	l, cl := p.Limits, c.Limits
	check("limits", looser(l.Memory, cl.Memory) || looser(l.CPUs, cl.CPUs) || looser(l.Pids, cl.Pids) || l.Total != cl.Total ||
		looser(l.FileSize, cl.FileSize) || looser(l.TmpSize, cl.TmpSize) || (cl.DefaultTotals && !l.DefaultTotals))
	r, cr := p.Rules, c.Rules
	levels := []string{"", "permissive", "moderate", "strict"}
	check("blocked commands", !subset(cr.Block, r.Block))
	check("allowed commands", cr.Allow != nil && (r.Allow == nil || !subset(r.Allow, cr.Allow)))
	check("allowed directories", len(cr.Dirs) > 0 && (len(r.Dirs) == 0 ||
		slices.ContainsFunc(r.Dirs, func(dir string) bool { return !BeneathAny(filepath.Clean(dir), cr.Dirs) })))
	check("the risk level", slices.Index(levels, r.Level) < slices.Index(levels, cr.Level))
	check("approvals", (cr.Confirm && !r.Confirm) || !subset(cr.Ask, r.Ask))
	check("the evaluator", c.Evaluator.Provider != "" && p.Evaluator != c.Evaluator)
	return wider
}

func looser[T ~int64 | ~float64](limit, ceiling T) bool { return tighter(limit, ceiling) != limit }

func subset[T comparable](list, of []T) bool {
	return !slices.ContainsFunc(list, func(item T) bool { return !slices.Contains(of, item) })
}
