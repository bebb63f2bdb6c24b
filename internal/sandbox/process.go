package sandbox

import (
	"bulkhead/backends"
	"bulkhead/internal/denials"
	"bulkhead/internal/limits"
	"bulkhead/internal/sandboxinit"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// Process is a command's first process, with the cgroup that holds its tree.
type Process struct {
	*sandboxinit.Process
	group *limits.Group // nil without limits
}

// Start starts a process. With limits it must be gated, so that it is in its cgroup before it runs anything.
func (s *Sandbox) Start(start wire.Start, sink sandboxinit.Sink) (*Process, error) {
	started, err := s.client.Start(start, sink)
	if err != nil {
		return nil, err
	}
	p := &Process{Process: started}
	if s.limiter == nil {
		return p, nil
	}
	p.group, err = s.limiter.tree.Job(s.limiter.each)
	if err == nil {
		err = p.group.Adopt(s.limiter.launcher, started.PID)
	}
	if err != nil {
		p.Stop(0)
		p.releaseGroup()
		return nil, backends.Refuse("limit_unenforceable", "run `bulkhead doctor` with the same flags",
			"the command could not be put in its cgroup: %v", err)
	}
	return p, nil
}

// startSpare starts a shell whose output has nowhere to go until a job takes it.
func (s *Sandbox) startSpare(start wire.Start) (*Process, error) { return s.Start(start, nil) }

// Discard ends a shell that still waits at its gate.
func (p *Process) Discard() {
	p.Release(wire.Dismissal)
	p.releaseGroup()
}

func (p *Process) releaseGroup() {
	if p.group != nil {
		p.group.Release()
	}
}

const sigXFSZ = 25 // as Linux numbers it, where alone there is a limit on file size

// Usage reads what the ended process used and which limits it met, and gives up its cgroup.
func (p *Process) Usage(exit wire.Exit, set policy.Limits) (usage backends.Usage, met []backends.Denial) {
	usage = backends.Usage{CPUMillis: exit.CPU.Milliseconds(), PeakMemory: exit.MaxRSS, Source: "rusage"}
	if set.FileSize > 0 && exit.Code == 128+sigXFSZ {
		met = append(met, denials.FileSize(set))
	}
	if p.group == nil {
		return usage, met
	}
	defer p.group.Release()
	counted := p.group.Usage()
	if counted.PeakMemory > 0 {
		usage = backends.Usage{CPUMillis: counted.CPU.Milliseconds(), PeakMemory: counted.PeakMemory, Source: "cgroup"}
	}
	return usage, append(met, limitsMet(counted, set, exit.Code)...)
}

// limitsMet returns a denial for each limit that a job's cgroup ran into.
func limitsMet(counted limits.Usage, set policy.Limits, exitCode int) (met []backends.Denial) {
	// A denial names the job's own limit where one is set, so the limits that were not met are taken out.
	if !counted.OwnMemory {
		set.Memory = 0
	}
	if !counted.OwnPids {
		set.Pids = 0
	}
	if counted.OOM && set.Memory+set.Total.Memory == 0 {
		const rule = "the machine, or a cgroup above Bulkhead's, ran out of memory"
		met = append(met, backends.Denial{Kind: "memory", Rule: rule, Confidence: denials.Confirmed})
	} else if counted.OOM {
		met = append(met, denials.Memory(set))
	}
	// Newer kernels do not say which job met the total, so one that succeeded is not told.
	if counted.PidsHit && (set.Pids > 0 || (set.Total.Pids > 0 && exitCode != 0)) {
		met = append(met, denials.Pids(set))
	}
	return met
}
