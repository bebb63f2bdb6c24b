package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"bulkhead/backends"
	"bulkhead/internal/denials"
	"bulkhead/internal/limits"
	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit"
	"bulkhead/internal/sandboxinit/prestart"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// cgroups is the engine's own subtree, made when a limit first needs it.
type cgroups struct {
	opening sync.Once
	tree    *limits.Tree
	gap     backends.Gap // why there is no tree
}

func (e *Engine) openCgroups() *cgroups {
	c := &e.cgroups
	c.opening.Do(func() {
		// Opening may move the server into a new scope. An init that was started ahead would stay behind, where its commands
		// could not be moved from.
		prestart.Discard()
		var err error
		c.tree, err = limits.Open(limits.Options{Parent: e.config.Settings.CgroupParent, Total: cgroupLimits(e.config.Policy.Limits.Total)})
		if unavailable, ok := errors.AsType[*limits.UnavailableError](err); ok {
			c.gap = backends.Gap(*unavailable)
		} else if err != nil {
			c.gap = backends.Gap{Reason: err.Error(), Fix: "check --cgroup-parent"}
		}
	})
	return c
}

func (c *cgroups) close() {
	if c.opening.Do(func() {}); c.tree != nil {
		if err := c.tree.Close(); err != nil {
			slog.Warn("cgroups were left behind, which the next start removes", "error", err)
		}
	}
}

// control says how a limit would be enforced around a sandbox, or else why not.
func (c *cgroups) control(g policy.Guarantee, report backends.Report) (mechanism string, gap backends.Gap) {
	if report.Launcher == 0 && platform.Linux {
		return "", backends.Gap{Reason: "this sandbox's processes are not the host's, so no cgroup can hold one job", Fix: "use another backend or runtime"}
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

// limit adds the policy's limits to a sandbox's report, apart from any that the backend enforces itself.
func (e *Engine) limit(wanted policy.Limits, report backends.Report) (backends.Report, *limiter) {
	report.Enforced, report.Missing = maps.Clone(report.Enforced), maps.Clone(report.Missing)
	var l *limiter
	for g, flag := range limitFlags {
		each, total := slices.Contains(wanted.Guarantees(), g), slices.Contains(wanted.Total.Guarantees(), g)
		if _, judged := report.Missing[g]; judged || report.Enforced[g] != "" {
			continue
		} else if !each && !total {
			report.Missing[g] = backends.Gap{Reason: "no limit is set", Fix: "set one with " + flag}
			continue
		}
		mechanism, gap := e.openCgroups().control(g, report)
		if mechanism == "" {
			report.Missing[g] = gap
			continue
		}
		l = cmp.Or(l, &limiter{tree: e.cgroups.tree, launcher: report.Launcher})
		var amounts [2]any
		switch g {
		case policy.Memory:
			l.each.Memory, amounts = int64(wanted.Memory), [2]any{wanted.Memory, wanted.Total.Memory}
		case policy.CPU:
			l.each.CPUs, amounts = wanted.CPUs, [2]any{wanted.CPUs, wanted.Total.CPUs}
		default:
			l.each.Pids, amounts = wanted.Pids, [2]any{wanted.Pids, wanted.Total.Pids}
		}
		if each {
			mechanism += fmt.Sprintf(", %v for the job", amounts[0])
		}
		if total {
			mechanism += fmt.Sprintf(", %v for all jobs", amounts[1])
		}
		report.Enforced[g] = mechanism
	}
	return report, l
}

// possibleLimits adds to a report the limits that this host could enforce if they were set.
func (e *Engine) possibleLimits(report backends.Report) backends.Report {
	for g := range limitFlags {
		if report.Enforced[g] != "" {
			continue
		} else if mechanism, gap := e.openCgroups().control(g, report); mechanism != "" {
			report.Enforced[g] = mechanism
		} else if _, judged := report.Missing[g]; !judged {
			report.Missing[g] = gap
		}
	}
	return report
}

// checkLimits refuses a sandbox that lacks a required limit. The selector has seen to the other guarantees.
func (b *box) checkLimits() error {
	// A local sandbox is given a TMPDIR only when it has no /tmp of its own.
	hostsTemp := b.policy.Unconfined || (b.report.Launcher != 0 && b.report.Image == "" && b.report.Env["TMPDIR"] != "")
	if b.policy.Limits.TmpSize > 0 && (slices.Contains(b.policy.Write, "/tmp") || b.policy.Dir() == "/tmp") {
		return refuse("limit_unenforceable", "remove tmp_size, or grant a directory beneath /tmp instead",
			"tmp_size cannot be enforced: the host's /tmp is granted in place of the private one")
	}
	if b.policy.Limits.TmpSize > 0 && hostsTemp {
		return refuse("limit_unenforceable", "remove tmp_size, or use a sandbox with a mount namespace; `bulkhead doctor` says what that needs",
			"tmp_size cannot be enforced: temporary files go to the host's own disk here")
	}
	lacking := b.report.Lacks(b.policy.Require)
	if len(lacking) == 0 {
		return nil
	}
	gap := b.report.Missing[lacking[0]]
	refusal := refuse("limit_unenforceable", gap.Fix, "the limit on %s cannot be enforced: %s", policy.Join(lacking), gap.Reason)
	refusal.Missing = b.missing
	return refusal
}

// process is a command's first process, with the cgroup that holds its tree.
type process struct {
	*sandboxinit.Process
	group *limits.Group // nil without limits
}

// startProcess starts a process. With limits it is gated, so it is in its cgroup before it runs anything.
func (b *box) startProcess(start wire.Start, sink sandboxinit.Sink) (*process, error) {
	started, err := b.client.Start(start, sink)
	if err != nil {
		return nil, err
	}
	p := &process{Process: started}
	if b.limiter == nil {
		return p, nil
	}
	if p.group, err = b.limiter.tree.Job(b.limiter.each); err == nil {
		err = p.group.Adopt(b.limiter.launcher, started.PID)
	}
	if err != nil {
		p.Stop(0)
		p.releaseGroup()
		return nil, refuse("limit_unenforceable", "run `bulkhead doctor` with the same flags", "the command could not be put in its cgroup: %v", err)
	}
	return p, nil
}

func (p *process) releaseGroup() {
	if p.group != nil {
		p.group.Release()
	}
}

const sigXFSZ = 25 // as Linux numbers it, where alone there is a limit on file size

// usage reads what the ended process used and which limits it met, and gives up its cgroup.
func (p *process) usage(exit wire.Exit, set policy.Limits) (usage backends.Usage, met []backends.Denial) {
	usage = backends.Usage{CPUMillis: exit.CPU.Milliseconds(), PeakMemory: exit.MaxRSS, Source: "rusage"}
	if set.FileSize > 0 && exit.Code == 128+sigXFSZ {
		met = append(met, denials.FileSize(set))
	}
	if p.group == nil {
		return usage, met
	}
	defer p.group.Release()
	counted := p.group.Usage()
	// A denial names the job's own limit where one is set, so the limits that were not met are taken out.
	if !counted.OwnMemory {
		set.Memory = 0
	}
	if !counted.OwnPids {
		set.Pids = 0
	}
	if counted.OOM && set.Memory+set.Total.Memory == 0 {
		met = append(met, backends.Denial{Kind: "memory", Rule: "the machine, or a cgroup above Bulkhead's, ran out of memory", Confidence: denials.Confirmed})
	} else if counted.OOM {
		met = append(met, denials.Memory(set))
	}
	// Newer kernels do not say which job met the total, so one that succeeded is not told.
	if counted.PidsHit && (set.Pids > 0 || (set.Total.Pids > 0 && exit.Code != 0)) {
		met = append(met, denials.Pids(set))
	}
	if counted.PeakMemory > 0 {
		usage = backends.Usage{CPUMillis: counted.CPU.Milliseconds(), PeakMemory: counted.PeakMemory, Source: "cgroup"}
	}
	return usage, met
}
