// Package limits bounds the memory, CPU and processes of jobs with cgroups, v2 or v1.
//
// A server opens one Tree, before it starts any sandbox, and makes one Group for each job:
//
//	PARENT/                  delegated to us, or named by the operator
//	PARENT/bulkhead-tree-X/  the Tree: the total limits, locked while its server lives
//	PARENT/bulkhead-tree-X/job-N/
//	PARENT/bulkhead-leaf/    v2 only: the processes that were in PARENT, the server among them
//
// Nothing outside PARENT is written. The server stays outside its Tree, so that no job can
// starve it or get it killed.
package limits

import (
	"fmt"
	"math"
	"os"
	"time"
)

// The controllers, as Tree.Controllers names them.
const (
	Memory = "memory"
	CPU    = "cpu"
	Pids   = "pids"
)

const (
	minMemory = 1 << 20
	maxMemory = 1 << 60
	minCPUs   = 0.01 // the kernel's least quota is 1 ms a period
	maxCPUs   = 1 << 16
	maxPids   = 1 << 22 // PID_MAX_LIMIT

	cpuPeriod = 100_000 // microseconds
)

// Limits bounds a whole process tree. A zero field sets no limit.
type Limits struct {
	Memory int64   // bytes, with no swap
	CPUs   float64 // CPU seconds a second
	Pids   int64   // processes and threads
}

// Validate refuses values that the kernel would refuse or misread.
func (l Limits) Validate() error {
	switch {
	case l.Memory != 0 && (l.Memory < minMemory || l.Memory > maxMemory):
		return fmt.Errorf("memory limit of %d bytes: give a size from 1MiB to 1EiB, such as 512MiB", l.Memory)
	case l.CPUs != 0 && !(l.CPUs >= minCPUs && l.CPUs <= maxCPUs): // NaN fails both comparisons
		return fmt.Errorf("CPU limit of %v: give a number from %v to %d, such as 1.5", l.CPUs, minCPUs, maxCPUs)
	case l.Pids < 0 || l.Pids > maxPids:
		return fmt.Errorf("process limit of %d: give a number from 1 to %d, such as 256", l.Pids, maxPids)
	}
	return nil
}

// needs lists the controllers without which l cannot be enforced.
func (l Limits) needs() []string {
	var names []string
	if l.Memory != 0 {
		names = append(names, Memory)
	}
	if l.CPUs != 0 {
		names = append(names, CPU)
	}
	if l.Pids != 0 {
		names = append(names, Pids)
	}
	return names
}

// memoryBytes rounds down to whole pages as the kernel does, so that the value reads back equal.
func (l Limits) memoryBytes() int64 { return l.Memory - l.Memory%int64(os.Getpagesize()) }

func (l Limits) cpuQuota() int64 { return int64(math.Round(l.CPUs * cpuPeriod)) }

// Options says where a Tree goes and what it may use.
type Options struct {
	// Parent is the operator's --cgroup-parent: "self" for this process's cgroup, or the path of
	// an existing one. If empty, only a container's own cgroup or a scope from the user's
	// systemd will do.
	Parent string
	// Total bounds all jobs together.
	Total Limits
	// Preferred stands in for the memory and processes that Total leaves unbounded, as far as they can be enforced.
	Preferred Limits
	// Found, if set, is called once there is a parent to use, before any process in it is moved.
	Found func()
}

// Usage is what a job has used so far. A figure that the host does not keep is zero.
type Usage struct {
	PeakMemory int64 // bytes, with page cache and tmpfs; v2 keeps it from Linux 5.19
	CPU        time.Duration
	OOM        bool // the job was killed for want of memory
	PidsHit    bool // a fork or a new thread was refused
	// These say that the limit which was met is the job's own, rather than the total or the host's.
	OwnMemory, OwnPids bool
}

// UnavailableError says that this host cannot enforce a limit for this user.
type UnavailableError struct {
	Reason string
	Fix    string
}

func (e *UnavailableError) Error() string {
	return "cannot enforce limits: " + e.Reason + "; " + e.Fix
}

// Controller says how one kind of limit is enforced, or else why it is not and what would mend it.
type Controller struct {
	Mechanism string // empty when the limit cannot be enforced
	Reason    string
	Fix       string
}

const (
	fixParent   = "pass --cgroup-parent with an existing cgroup that this user may write to"
	fixDelegate = "start Bulkhead inside a delegated cgroup (`systemd-run --user --scope -p Delegate=yes`, " +
		"without --user for root) with --cgroup-parent self, or " + fixParent
)

func unavailable(fix, format string, args ...any) error {
	return &UnavailableError{Reason: fmt.Sprintf(format, args...), Fix: fix}
}

// noSwapAccounting stands for the memory controller where a job could outgrow its limit by swapping.
func noSwapAccounting() Controller {
	return Controller{
		Reason: "this host swaps, and its kernel does not count swap by cgroup",
		Fix:    "boot with swapaccount=1, or turn swap off",
	}
}
