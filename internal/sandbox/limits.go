package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"bulkhead/backends"
	"bulkhead/internal/limits"
	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/prestart"
	"bulkhead/policy"
)

// cgroups is the server's own subtree, made when a limit first needs it.
type cgroups struct {
	parent string
	limits policy.Limits // the operator's

	opening sync.Once
	tree    *limits.Tree
	gap     backends.Gap // why there is no tree
	// defaults are the totals that come from the machine's size.
	defaults limits.Limits
}

func (c *cgroups) open() {
	c.opening.Do(func() {
		if c.limits.DefaultTotals {
			c.defaults = limits.ShareOfMachine()
		}
		var err error
		// Opening may move the server. A prestarted init would stay behind, where its commands could not be moved from.
		c.tree, err = limits.Open(limits.Options{
			Parent: c.parent, Total: cgroupLimits(c.limits.Total), Preferred: c.defaults, Found: prestart.Discard,
		})
		if unavailable, ok := errors.AsType[*limits.UnavailableError](err); ok {
			c.gap = backends.Gap(*unavailable)
		} else if err != nil {
			c.gap = backends.Gap{Reason: err.Error(), Fix: "check --cgroup-parent"}
		}
	})
}

// fill opens the cgroups if there is any limit for them, and returns the limits with their default totals.
func (c *cgroups) fill(wanted policy.Limits) policy.Limits {
	if wanted.Resources == (policy.Resources{}) && wanted.Total == (policy.Resources{}) && !wanted.DefaultTotals {
		return wanted
	}
	c.open()
	wanted.Total.Memory = cmp.Or(wanted.Total.Memory, policy.Size(c.defaults.Memory))
	wanted.Total.Pids = cmp.Or(wanted.Total.Pids, c.defaults.Pids)
	return wanted
}

func (c *cgroups) close() {
	c.opening.Do(func() {}) // waits for an opening that is under way, and prevents a later one
	if c.tree == nil {
		return
	}
	if err := c.tree.Close(); err != nil {
		slog.Warn("cgroups were left behind, which the next start removes", "error", err)
	}
}

// control says how a limit would be enforced around a sandbox, or else why not.
func (c *cgroups) control(g policy.Guarantee, report backends.Report) (mechanism string, gap backends.Gap) {
	c.open()
	if report.Launcher == 0 && platform.Linux {
		const reason = "this sandbox's processes are not the host's, so no cgroup can hold one job"
		return "", backends.Gap{Reason: reason, Fix: "use another backend or runtime"}
	}
	if c.tree == nil {
		return "", c.gap
	}
	controller := c.tree.Controllers()[string(g)]
	return controller.Mechanism, backends.Gap{Reason: controller.Reason, Fix: controller.Fix}
}

func cgroupLimits(r policy.Resources) limits.Limits {
	return limits.Limits{Memory: int64(r.Memory), CPUs: r.CPUs, Pids: r.Pids}
}

// limiter puts each process of one sandbox in a cgroup of its own.
type limiter struct {
	tree     *limits.Tree
	each     limits.Limits
	launcher int
}

var limitFlags = map[policy.Guarantee]string{policy.Memory: "--memory", policy.CPU: "--cpus", policy.Pids: "--pids"}

// limit adds the policy's limits to a sandbox's report, apart from any that the backend enforces itself. The limiter is
// nil if no limit is ours to enforce.
func (c *cgroups) limit(wanted policy.Limits, report backends.Report) (backends.Report, *limiter) {
	report = withOwnMaps(report)
	var each policy.Resources
	enforcing := false
	for g, flag := range limitFlags {
		if _, judged := report.Missing[g]; judged || report.Enforced[g] != "" {
			continue
		}
		amounts := describeAmounts(g, wanted)
		if amounts == "" {
			report.Missing[g] = backends.Gap{Reason: "no limit is set", Fix: "set one with " + flag}
			continue
		}
		mechanism, gap := c.control(g, report)
		if mechanism == "" {
			report.Missing[g] = gap
			continue
		}
		report.Enforced[g] = mechanism + amounts
		enforcing = true
		switch g {
		case policy.Memory:
			each.Memory = wanted.Memory
		case policy.CPU:
			each.CPUs = wanted.CPUs
		default:
			each.Pids = wanted.Pids
		}
	}
	if !enforcing {
		return report, nil
	}
	return report, &limiter{tree: c.tree, each: cgroupLimits(each), launcher: report.Launcher}
}

// withOwnMaps returns a report whose maps can be written, whatever the backend left in them.
func withOwnMaps(report backends.Report) backends.Report {
	enforced, missing := map[policy.Guarantee]string{}, map[policy.Guarantee]backends.Gap{}
	maps.Copy(enforced, report.Enforced)
	maps.Copy(missing, report.Missing)
	report.Enforced, report.Missing = enforced, missing
	return report
}

// describeAmounts words one kind of limit for a receipt. The result is empty if none is set.
func describeAmounts(g policy.Guarantee, wanted policy.Limits) string {
	describe := func(r policy.Resources, whose string) string {
		if !slices.Contains(r.Guarantees(), g) {
			return ""
		}
		amounts := map[policy.Guarantee]any{policy.Memory: r.Memory, policy.CPU: r.CPUs, policy.Pids: r.Pids}
		return fmt.Sprintf(", %v for %s", amounts[g], whose)
	}
	return describe(wanted.Resources, "the job") + describe(wanted.Total, "all jobs")
}

// possibleLimits adds to a report the limits that this host could enforce if they were set.
func (c *cgroups) possibleLimits(report backends.Report) backends.Report {
	report = withOwnMaps(report)
	for g := range limitFlags {
		if report.Enforced[g] != "" {
			continue
		}
		mechanism, gap := c.control(g, report)
		if mechanism != "" {
			report.Enforced[g] = mechanism
		} else if _, judged := report.Missing[g]; !judged {
			report.Missing[g] = gap
		}
	}
	return report
}

// checkLimits refuses a sandbox that lacks a required limit. The selector has seen to the other guarantees.
func (s *Sandbox) checkLimits() error {
	report := s.Terms().Report
	if err := checkTmpSize(s.Policy, report); err != nil {
		return err
	}
	lacking := report.Lacks(s.Policy.Require)
	if len(lacking) == 0 {
		return nil
	}
	gap := report.Missing[lacking[0]]
	refusal := backends.Refuse("limit_unenforceable", gap.Fix, "the limit on %s cannot be enforced: %s", policy.Join(lacking), gap.Reason)
	refusal.Missing = s.missing
	return refusal
}

func checkTmpSize(p policy.Policy, report backends.Report) error {
	if p.Limits.TmpSize == 0 {
		return nil
	}
	if slices.Contains(p.Write, "/tmp") || p.Dir() == "/tmp" {
		return backends.Refuse("limit_unenforceable", "remove tmp_size, or grant a directory beneath /tmp instead",
			"tmp_size cannot be enforced: the host's /tmp is granted in place of the private one")
	}
	// A local sandbox is given a TMPDIR only when it has no /tmp of its own.
	local := report.Launcher != 0 && report.Image == ""
	if p.Unconfined || (local && report.Env["TMPDIR"] != "") {
		return backends.Refuse("limit_unenforceable",
			"remove tmp_size, or use a sandbox with a mount namespace; `bulkhead doctor` says what that needs",
			"tmp_size cannot be enforced: temporary files go to the host's own disk here")
	}
	return nil
}
