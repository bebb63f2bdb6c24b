//go:build guest

package cgroups

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/policy"
	"bulkhead/test/harness"
)

func oomEndsOneJob(r *rig) {
	c := r.Serve(r.flags("", "--memory", "64MiB")...)
	lasted := r.neighbour(c) // also the control: one child fits
	over := c.Exec(children(4))
	if over.Str("reason") != "oom" || over.Int("exit_code") != 137 || over.Str("isolation.backend") != r.backend {
		r.t.Errorf("over the limit: %s", over.Text)
	}
	harness.Contains(r.t, over.Text, "the job reached its limit of 64MiB", "--memory")
	lasted()
	if next := c.Exec("echo next"); next.Str("stdout") != "next\n" || strings.Contains(next.Text, "new one") {
		r.t.Errorf("the sandbox did not last: %s", next.Text)
	}
	c.Close()
}

func totalMemory(r *rig) {
	c := r.Serve(r.flags("memory = '256MiB'\ntotal_memory = '112MiB'")...)
	const large = "dd if=/dev/zero of=/dev/null bs=88M count=1"
	if alone := c.Exec(large); alone.Int("exit_code") != 0 {
		r.t.Errorf("alone it should fit: %s", alone.Text)
	}
	lasted := r.neighbour(c)
	over := c.Exec(large)
	if over.Str("reason") != "oom" {
		r.t.Errorf("beside another job: %s", over.Text)
	}
	harness.Contains(r.t, over.Text, "all jobs together reached the limit of 112MiB", "total_memory")
	lasted()
	c.Close()
}

func pidsLimit(r *rig) {
	// dash gives up at the first refusal, where bash tries again for 15 seconds.
	const forks = "exec dash -c 'for i in $(seq %d); do sleep 600 >/dev/null 2>&1 & done; echo all started'"
	for limits, fix := range map[string]string{"pids = 8": "--pids", "pids = 64\ntotal_pids = 9": "total_pids"} {
		c := r.Serve(r.flags(limits)...)
		if control := c.Exec(fmt.Sprintf(forks, 2)); control.Str("stdout") != "all started\n" {
			r.t.Errorf("within %s: %s", limits, control.Text)
		}
		over := c.Exec(fmt.Sprintf(forks, 12))
		if over.Str("stdout") != "" {
			r.t.Errorf("over %s: %s", limits, over.Text)
		}
		harness.Contains(r.t, over.Text, fix)
		c.Close()
	}
}

// cpuLimit asks the kernel whether it throttled, which a loaded machine cannot upset.
func cpuLimit(r *rig) {
	for limits, group := range map[string]string{"cpus = 0.1": "job-*", "total_cpus = 0.1": "bulkhead-tree-*"} {
		c := r.Serve(r.flags(limits)...)
		reply := c.Call("exec", harness.Args{"command": "while :; do :; done", "wait_ms": 1})
		if reply.IsError && strings.Contains(reply.Text, "Delegate=cpu") { // systemd gives users cpu from version 252
			r.t.Log(reply.Text)
		} else if reply.IsError {
			r.t.Fatal(reply.Text)
		}
		harness.Eventually(r.t, "the job is throttled", func() bool {
			return reply.IsError || slices.ContainsFunc(cgroups(group), func(dir string) bool {
				stat := r.Read(filepath.Join(dir, "cpu.stat"))
				return strings.Contains(stat, "nr_throttled") && !strings.Contains(stat, "nr_throttled 0")
			})
		})
		c.Close()
	}
}

func runIsLimitedFromItsStart(r *rig) {
	limited := []string{"--profile", "limited"}
	if r.parent != "" {
		limited = append(limited, "--cgroup-parent", r.parent)
	}
	result, _ := r.RunWithReceipt(append(limited, "--", "cat", "/proc/self/cgroup")...)
	harness.Contains(r.t, result.Stdout, "/job-1")

	// No child is waited for, so only a cgroup can know this peak.
	result, receipt := r.RunWithReceipt(append(limited, "-c", children(3))...)
	if u := receipt.Usage; result.Code != 0 || u.CPUMillis <= 0 || u.PeakMemory <= 0 || (u.Source == "cgroup") != keepsPeak(r) || (keepsPeak(r) && u.PeakMemory < 96<<20) {
		r.t.Errorf("%+v\n%+v", result, receipt)
	}
	harness.Contains(r.t, receipt.Enforced[policy.Memory], "cgroup v", "4GiB for the job")

	// The default profile and backend this time, as most people will type it.
	result, receipt = r.RunWithReceipt(slices.Concat(limited[2:], []string{"--memory", "64m", "-c", children(4)})...)
	if result.Code != 137 || receipt.Outcome.Reason != "oom" {
		r.t.Errorf("%+v\n%+v", result, receipt)
	}
	harness.Contains(r.t, result.Stderr, "denied memory", "--memory")
}

// keepsPeak is false for cgroup v2 before Linux 5.19.
func keepsPeak(r *rig) bool {
	var major, minor int
	_, err := fmt.Sscanf(r.Read("/proc/sys/kernel/osrelease"), "%d.%d", &major, &minor)
	r.Must(err)
	return major*100+minor >= 519 || r.Exists("/sys/fs/cgroup/memory")
}

func crashIsClearedUp(r *rig) {
	flags := r.flags("pids = 16")
	c := r.Serve(flags...)
	c.Exec("sleep 600 >/dev/null 2>&1 &")
	left := cgroups("bulkhead-tree-*")
	if len(left) == 0 {
		r.t.Fatal("the server has no cgroup")
	}
	r.Must(c.Cmd.Process.Kill())
	<-c.Ended()
	r.Succeed(append(append([]string{"run"}, flags...), "--", "true")...)
	// systemd may be the one to remove an emptied scope, in its own time.
	harness.Eventually(r.t, "the dead server's cgroups are removed", func() bool { return !slices.ContainsFunc(left, r.Exists) })
}

func refusalNamesTheFix(r *rig) {
	before := cgroups("*")
	for _, parent := range []string{"", "/sys/fs/cgroup/absent"} {
		r.parent = parent
		result, receipt := r.RunWithReceipt(r.flags("", "--memory", "64MiB", "-c", ": >marker")...)
		if refusal := receipt.Outcome.Refusal; result.Code != 125 || r.Exists("marker") || refusal == nil || refusal.Code != "limit_unenforceable" {
			r.t.Fatalf("%+v\n%+v", result, receipt)
		}
		harness.Contains(r.t, result.Stderr, "memory", "--cgroup-parent")
	}
	if after := cgroups("*"); !slices.Equal(before, after) {
		r.t.Errorf("the refusals changed %v into %v", before, after)
	}
	if r.Succeed(append([]string{"run"}, r.flags("", "-c", ": >marker")...)...); !r.Exists("marker") {
		r.t.Error("with no limit the command should run")
	}
}

func defaultTotals(r *rig) {
	if r.backend == "cgroups" { // its profiles set limits of their own
		return
	}
	_, receipt := r.RunWithReceipt(r.flags("", "-c", "true")...)
	harness.Contains(r.t, receipt.Enforced[policy.Memory], "for all jobs")
	harness.Contains(r.t, receipt.Enforced[policy.Pids], "for all jobs")
	const outgrow = `exec dd if=/dev/zero of=/dev/null count=1 bs=$(awk '/^MemTotal/ { print int($2 * 0.9) }' /proc/meminfo)K`
	result, receipt := r.RunWithReceipt(r.flags("", "-c", outgrow)...)
	if receipt.Outcome.Reason != "oom" {
		r.t.Errorf("a runaway ended with %+v", result)
	}
	harness.Contains(r.t, result.Stderr, "total_memory")
	if _, receipt = r.RunWithReceipt(r.flags("default_totals = false", "-c", "true")...); receipt.Enforced[policy.Memory] != "" {
		r.t.Errorf("switched off, the receipt has %q", receipt.Enforced[policy.Memory])
	}
}

func runsWithoutDefaultTotals(r *rig) {
	result, receipt := r.RunWithReceipt(r.flags("", "-c", "true")...)
	if result.Code != 0 || receipt.Enforced[policy.Memory] != "" {
		r.t.Errorf("got %+v, with %q", result, receipt.Enforced[policy.Memory])
	}
	harness.Contains(r.t, receipt.Missing[policy.Memory], "cgroup")
}
