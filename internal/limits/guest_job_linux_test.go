//go:build guest

package limits

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func oomEndsTheWholeJobAlone(t *testing.T) {
	tree := open(t, Options{})
	neighbour, _ := start(t, tree, Limits{Memory: 32 * mib}, "read _")

	control, cmd := start(t, tree, Limits{Memory: 256 * mib}, hog)
	must(t, cmd.Wait())
	// v2 keeps no peak before Linux 5.19.
	hasPeak := anyExists(treeDirs(tree), "memory.peak") || anyExists(treeDirs(tree), "memory.max_usage_in_bytes")
	if u := control.Usage(); u.OOM || u.CPU <= 0 || hasPeak && (u.PeakMemory < 96*mib || u.PeakMemory > 256*mib) {
		t.Errorf("within its limit, the job used %+v", u)
	}

	g, cmd := start(t, tree, Limits{Memory: 32*mib + 1}, "setsid sleep 600 & "+hog+" && exit; sleep 60")
	wantKilled(t, cmd)
	eventually(t, "the job's other processes end", func() bool { return len(g.members()) == 0 })
	if u := g.Usage(); !u.OOM || u.PeakMemory > 33*mib {
		t.Errorf("over its limit, the job used %+v", u)
	}
	if neighbour.Usage().OOM || len(neighbour.members()) != 1 {
		t.Error("the neighbouring job was hit")
	}
}

func totalMemoryEndsOneJob(t *testing.T) {
	tree := open(t, Options{Total: Limits{Memory: 48 * mib}})
	neighbour, _ := start(t, tree, Limits{}, "read _")
	g, cmd := start(t, tree, Limits{}, hog+" && exit; sleep 60")
	wantKilled(t, cmd)
	if !g.Usage().OOM || neighbour.Usage().OOM || len(neighbour.members()) != 1 {
		t.Errorf("the job used %+v, and its neighbour %+v", g.Usage(), neighbour.Usage())
	}
}

func pidsLimit(t *testing.T) {
	const forks = "for i in 1 2 3 4 5 6; do tail -f /dev/null & done"
	for _, c := range []struct {
		total, job int64
		refused    bool
	}{{0, 16, false}, {0, 4, true}, {4, 16, true}} {
		g, cmd := start(t, open(t, Options{Total: Limits{Pids: c.total}}), Limits{Pids: c.job}, forks)
		_ = cmd.Wait() // shells differ in what they make of a failed fork
		if n := len(g.members()); c.refused && n > 3 || !c.refused && n != 6 {
			t.Errorf("%+v: %d children started", c, n)
		}
		if hit := g.Usage().PidsHit; c.total == 0 && hit != c.refused {
			t.Errorf("%+v: PidsHit = %v", c, hit)
		}
	}
}

// cpuLimit asks the kernel whether it throttled, which a loaded machine cannot upset.
func cpuLimit(t *testing.T) {
	throttled := func(tree *Tree, path string) bool {
		return slices.ContainsFunc(tree.parents, func(parent string) bool {
			return number(field(read(filepath.Join(parent, path), "cpu.stat"), "nr_throttled ")) > 0
		})
	}
	const spin = "while :; do :; done"
	tree := open(t, Options{})
	if c := tree.Controllers()[CPU]; c.Mechanism == "" && isScope(tree.parents[0]) {
		_, err := tree.Job(Limits{CPUs: 1}) // systemd delegates cpu to users from version 252
		wantUnavailable(t, err)
		return
	}
	control, _ := start(t, tree, Limits{CPUs: 4}, spin)
	g, _ := start(t, tree, Limits{CPUs: 0.05}, spin)
	eventually(t, "the job is throttled", func() bool { return throttled(tree, g.path) })
	if throttled(tree, control.path) {
		t.Error("a job within its limit was throttled")
	}
	must(t, tree.Close())

	tree = open(t, Options{Total: Limits{CPUs: 0.05}})
	start(t, tree, Limits{CPUs: 2}, "exit") // above the total, and accepted
	start(t, tree, Limits{}, spin)
	eventually(t, "the total is throttled", func() bool { return throttled(tree, tree.name) })
}

func adopt(t *testing.T) {
	tree := open(t, Options{})
	launchers := [][]string{nil}
	if !lacks("userns") {
		launchers = append(launchers, []string{"bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev"})
	}
	for _, argv := range launchers {
		launcher, nsPID, release := startSandbox(t, hog, argv...)
		g, err := tree.Job(Limits{Memory: 32 * mib})
		must(t, err)
		if g.Adopt(launcher.Process.Pid, 1) == nil || g.Add(0) == nil || g.Add(os.Getpid()) == nil {
			t.Errorf("%v: took a process that is no job", argv)
		}
		must(t, g.Adopt(launcher.Process.Pid, nsPID))
		if pids := g.members(); len(pids) != 1 || !slices.Contains(procNSPIDs(pids[0]), nsPID) {
			t.Errorf("%v: the group holds %v", argv, pids)
		}
		release()
		// The init lives to report the job's end.
		if err := launcher.Wait(); launcher.ProcessState.ExitCode() != 137 || !g.Usage().OOM {
			t.Errorf("%v: ended with %v and %+v", argv, err, g.Usage())
		}
	}
}

func backgroundChildren(t *testing.T) {
	tree := open(t, Options{})
	empty, cmd := start(t, tree, Limits{}, "exit")
	must(t, cmd.Wait())
	empty.Release()
	empty.Release()
	if anyExists(tree.parents, empty.path) {
		t.Error("an empty group outlived Release")
	}

	g, cmd := start(t, tree, Limits{Pids: 8}, "setsid sleep 600 &")
	must(t, cmd.Wait())
	g.Release()
	if len(g.members()) != 1 {
		t.Fatalf("after Release the group holds %v, want the background child", g.members())
	}
	must(t, g.cgroup.kill())
	eventually(t, "the group is removed and forgotten", func() bool {
		tree.mu.Lock()
		defer tree.mu.Unlock()
		return !anyExists(tree.parents, g.path) && len(tree.groups) == 0 && tree.reaper == nil
	})
}
