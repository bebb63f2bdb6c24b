package mcpexec

import (
	"context"
	"fmt"
	"strings"

	"bulkhead/backends"
	"bulkhead/internal/mcp"
	"bulkhead/policy"
)

// threadsEach turns the default number of processes into a limit that the kernel can hold, which counts threads too.
// Ten of those would stop Node from starting.
const threadsEach = 64

// tasksFor returns the kernel's limit for a value of maxProcesses. The default means the same when it is written out,
// as the original's README does.
func tasksFor(processes int64) int64 {
	if processes == defaults().Security.ResourceLimits.MaxProcesses {
		return processes * threadsEach
	}
	return processes
}

// startingLimits lays the variables, or else the defaults, under the operator's limits, and leaves in wanted what came of
// it. None becomes required: the original runs on any host, and the receipt says which limits are missing.
func startingLimits(limits *policy.Limits, wanted *resourceLimits, operators resourceLimits) {
	choose := func(name string, value *int64, operators int64) (applies bool) {
		if operators != 0 && variable(name) == "" {
			*value = operators
		}
		*value = tighter(*value, operators)
		return *value != operators
	}
	if choose("MAX_MEMORY", &wanted.MaxMemoryUsage, operators.MaxMemoryUsage) {
		limits.Memory = policy.Size(wanted.MaxMemoryUsage * megabyte)
	}
	if choose("MAX_FILE_SIZE", &wanted.MaxFileSize, operators.MaxFileSize) {
		limits.FileSize = policy.Size(wanted.MaxFileSize * megabyte)
	}
	if choose("MAX_PROCESSES", &wanted.MaxProcesses, operators.MaxProcesses) {
		limits.Pids = tighter(tasksFor(wanted.MaxProcesses), limits.Pids)
	}
}

// notApplied is a change that would have had no effect. The tools that tune settings report it as "success": false.
type notApplied struct{ reason string }

func (n *notApplied) Error() string { return "nothing was changed: " + n.reason }

// checkEnforceable refuses to set limits that this host cannot hold. A limit of zero asks for nothing.
func (s *server) checkEnforceable(ctx context.Context, asked resourceLimits) error {
	if asked.MaxMemoryUsage == 0 && asked.MaxProcesses == 0 {
		return nil
	}
	report, err := s.limitsReport(ctx)
	if err != nil {
		return err
	}
	var problems []string
	check := func(setting string, value int64, guarantee policy.Guarantee) {
		if value != 0 && report.Enforced[guarantee] == "" {
			gap := report.Missing[guarantee]
			problems = append(problems, fmt.Sprintf("%s cannot be enforced here: %s; %s", setting, gap.Reason, gap.Fix))
		}
	}
	check("maxMemoryUsage", asked.MaxMemoryUsage, policy.Memory)
	check("maxProcesses", asked.MaxProcesses, policy.Pids)
	if len(problems) > 0 {
		return &notApplied{strings.Join(problems, ". ")}
	}
	return nil
}

// limitsReport says which limits the next command's sandbox can have.
func (s *server) limitsReport(ctx context.Context) (backends.Report, error) {
	info, err := s.engine.Info(ctx)
	if err != nil || (info.Policy.Limits.Memory != 0 && info.Policy.Limits.Pids != 0) {
		return info.Report, err
	}
	// A sandbox's own report is silent on a limit that is not set. Only the slower survey tries those.
	findings, err := s.engine.Survey(ctx)
	for _, finding := range findings {
		if finding.Backend == info.Backend {
			return finding.Report, nil
		}
	}
	return info.Report, err
}

// newLimits returns the limits that a change brings in: those that differ from both the current and the starting ones.
func newLimits(startup, was, next resourceLimits) (asked resourceLimits) {
	if next.MaxMemoryUsage != was.MaxMemoryUsage && next.MaxMemoryUsage != startup.MaxMemoryUsage {
		asked.MaxMemoryUsage = next.MaxMemoryUsage
	}
	if next.MaxProcesses != was.MaxProcesses && next.MaxProcesses != startup.MaxProcesses {
		asked.MaxProcesses = next.MaxProcesses
	}
	return asked
}

// updateLimits checks even a limit that keeps its value, since whoever names one expects it to hold.
func (s *server) updateLimits(ctx context.Context, call *mcp.Call, asked resourceLimits) (any, error) {
	if err := s.checkEnforceable(ctx, asked); err != nil {
		return unchanged(err)
	}
	return s.tuneSection(ctx, call, "security.resourceLimits", "resourceLimits", givenSettings(call, asked))
}
