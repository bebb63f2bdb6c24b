//go:build guest

package cgroups

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

func TestMain(m *testing.M) {
	if os.Getenv("BULKHEAD_VM_ROW") == "" {
		fmt.Println("these tests change cgroups, so they run only in a guest: use `make test-vm`")
		os.Exit(2)
	}
	harness.Main(m)
}

// TestRow runs, through the binary, what applies to this guest. The tests look at the whole hierarchy, so they take turns.
func TestRow(t *testing.T) {
	run := func(name, backend string, test func(*rig)) {
		t.Run(name+"/"+backend, func(t *testing.T) {
			test(&rig{Fixture: harness.New(t), t: t, backend: backend, parent: os.Getenv("BULKHEAD_TEST_CGROUP_PARENT")})
			if left := cgroups("bulkhead-tree-*"); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
	usable := []string{"cgroups"}
	if !lacks("landlock") {
		usable = append(usable, "landlock")
	}
	if !lacks("userns") {
		usable = append(usable, "bubblewrap", "container")
	}
	last := usable[len(usable)-1]
	if os.Getenv("BULKHEAD_TEST_TARGETS") != "" { // a row that is not about the backends
		usable = []string{last}
	}
	if lacks("cgroups") || os.Getenv("BULKHEAD_TEST_CGROUP_PARENT") != "" {
		run("RefusalNamesTheFix", "cgroups", refusalNamesTheFix)
	}
	if lacks("cgroups") {
		if last != "cgroups" {
			run("NoDefaultTotals", last, runsWithoutDefaultTotals)
		}
		return
	}
	for _, backend := range usable {
		run("OOMEndsOneJob", backend, oomEndsOneJob)
	}
	run("TotalMemory", last, totalMemory)
	run("DefaultTotals", last, defaultTotals)
	run("Pids", last, pidsLimit)
	run("CPU", last, cpuLimit)
	run("Run", "cgroups", runIsLimitedFromItsStart)
	run("Crash", "cgroups", crashIsClearedUp)
}

func lacks(feature string) bool {
	return slices.Contains(strings.Split(os.Getenv("BULKHEAD_TEST_LACKS"), ","), feature)
}

type rig struct {
	*harness.Fixture
	t               *testing.T
	backend, parent string
}

// flags states the keys under [limits], for this backend and this guest's cgroup.
func (r *rig) flags(limits string, more ...string) []string {
	base := "workspace"
	if r.backend == "cgroups" {
		base = "host"
	}
	flags := []string{"--backend", r.backend, "--profile", r.Write(r.Root+"/p.toml", fmt.Sprintf("extends = %q\n[limits]\n%s\n", base, limits))}
	if r.parent != "" {
		flags = append(flags, "--cgroup-parent", r.parent)
	}
	return append(flags, more...)
}

// cgroups lists those whose name matches, in every hierarchy.
func cgroups(pattern string) (found []string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if ok, _ := filepath.Match(pattern, filepath.Base(path)); ok && err == nil && entry.IsDir() {
			found = append(found, path)
		}
		return nil
	})
	return found
}

// children has that many processes hold 32 MiB each at one time, and leaves them so. If one is killed it waits to be
// killed too. Nothing polls, which under emulation would take most of the machine.
func children(n int) string {
	return fmt.Sprintf(`held=$(for ((i = 0; i < %d; i++)); do
		dd if=/dev/zero bs=32M count=1 status=none | { head -c1 | wc -c; exec sleep 600 >/dev/null; } &
	done); held=($held); [ $(IFS=+; echo $((${held[*]}))) = %[1]d ] || sleep 600`, n)
}

// neighbour starts a job that holds 32 MiB, and returns a function that checks that it has lasted.
func (r *rig) neighbour(c *harness.Client) (check func()) {
	started := c.Call("exec", harness.Args{"command": children(1) + "; : >held; read line", "pty": true, "wait_ms": 1})
	if started.IsError {
		r.t.Fatal(started.Text)
	}
	id := started.Str("job_id")
	harness.Eventually(r.t, "the neighbour has its memory", func() bool { return r.Exists("held") })
	return func() {
		reply := c.Call("interact", harness.Args{"job_id": id, "input": "\n", "wait_ms": 50000})
		harness.Eventually(r.t, "the neighbour ends", func() bool {
			if reply.Str("status") == "running" {
				reply = c.Call("interact", harness.Args{"job_id": id})
			}
			return reply.Str("status") != "running"
		})
		if reply.Str("reason") != "exit" || reply.Int("exit_code") != 0 {
			r.t.Errorf("the neighbour was hit: %s", reply.Text)
		}
	}
}
