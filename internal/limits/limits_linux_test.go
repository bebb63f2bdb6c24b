package limits

import (
	"math"
	"os"
	"os/exec"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
)

// The tests in this file touch no cgroup. Those that do carry the build tag "guest".

func TestValidate(t *testing.T) {
	for _, l := range []Limits{{}, {Memory: minMemory, CPUs: minCPUs, Pids: 1}, {Memory: maxMemory, CPUs: maxCPUs, Pids: maxPids}} {
		if err := l.Validate(); err != nil {
			t.Errorf("%+v: %v", l, err)
		}
	}
	for _, l := range []Limits{
		{Memory: -1}, {Memory: 512}, {Memory: math.MaxInt64}, {Pids: -1}, {Pids: maxPids + 1},
		{CPUs: -1}, {CPUs: 0.001}, {CPUs: math.NaN()}, {CPUs: math.Inf(1)},
	} {
		if err := l.Validate(); err == nil || !strings.Contains(err.Error(), "such as") {
			t.Errorf("%+v: got %v, want a refusal with an example", l, err)
		}
	}
}

func TestCgroupPath(t *testing.T) {
	for path, want := range map[string]string{
		"/sys/fs/cgroup": "/", "/sys/fs/cgroup/a/b/": "/a/b", "/a//b": "/a/b", "/sys/fs/cgroups": "/sys/fs/cgroups",
		"a/b": "", "/a/../b": "", "/sys/fs/cgroup/..": "",
	} {
		if got, err := cgroupPath(path); got != want || (err != nil) != (want == "") {
			t.Errorf("cgroupPath(%q) = %q, %v; want %q", path, got, err, want)
		}
	}
}

func tableOf(children, nsPIDs map[int][]int) processTable {
	return processTable{
		children: func(pid int) []int { return children[pid] },
		nsPIDs:   func(pid int) []int { return nsPIDs[pid] },
	}
}

func TestSearchIsNotMisledByARecurringPid(t *testing.T) {
	// Launcher 6 starts helper 7, whose child 10 is pid 1 of the sandbox. Under that are the
	// init, 11, and an orphan, 20, which is in a job's own namespace with its child 21.
	table := tableOf(
		map[int][]int{6: {7}, 7: {10}, 10: {11, 20}, 11: {12, 13, 14}, 20: {21}},
		map[int][]int{
			6: {6}, 7: {7}, 10: {10, 1}, 11: {11, 2},
			12: {12, 7}, 13: {13, 8, 7}, // 14 has gone
			20: {20, 30, 1}, 21: {21, 31, 7},
		})
	if pid, ok := table.search(6, 7); pid != 12 || !ok {
		t.Errorf("found %d, %v; want 12", pid, ok)
	}
	for _, nsPID := range []int{-1, 0, 1, 2, 6, 12, 99} {
		if pid, ok := table.search(6, nsPID); ok {
			t.Errorf("pid %d matched process %d", nsPID, pid)
		}
	}
}

func TestSearchIsBounded(t *testing.T) {
	reads := 0
	endless := processTable{
		children: func(pid int) []int { return []int{pid + 1} },
		nsPIDs:   func(pid int) []int { reads++; return []int{pid} },
	}
	if _, ok := endless.search(1, -1); ok || reads > maxSearched+1 {
		t.Errorf("found = %v after %d reads", ok, reads)
	}
}

// startSandbox starts a launcher whose child acts as an init: it starts a process that is held
// until the returned function is called and then runs the script, and reports that process's pid.
func startSandbox(t testing.TB, script string, launcher ...string) (cmd *exec.Cmd, nsPID int, release func()) {
	t.Helper()
	argv := append(launcher, "sh", "-c", `sh -c 'echo $$; read _ && eval "$0"' "$0"; exit`, script)
	cmd = exec.Command(testenv.Program(t, argv[0]), argv[1:]...)
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { stdin.Close(); _ = cmd.Wait() })
	var line [32]byte
	n, err := stdout.Read(line[:])
	must(t, err)
	return cmd, int(number(strings.TrimSpace(string(line[:n])))), func() {
		_, err := stdin.Write([]byte("\n"))
		must(t, err)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFindHeldInOurOwnNamespace(t *testing.T) {
	launcher, held, _ := startSandbox(t, "true")
	if pid, err := findHeld(launcher.Process.Pid, held); pid != held {
		t.Errorf("found %d, %v; want %d", pid, err, held)
	}
	_, stranger, _ := startSandbox(t, "true")
	for _, nsPID := range []int{stranger, launcher.Process.Pid, os.Getpid(), 1, 0} {
		if pid, err := findHeld(launcher.Process.Pid, nsPID); err == nil {
			t.Errorf("pid %d matched process %d", nsPID, pid)
		}
	}
}

func TestTheShareOfAMachineLeavesItSome(t *testing.T) {
	if got, want := shareOf(16<<30, 32768), (Limits{Memory: 14 << 30, Pids: 8192}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if share := ShareOfMachine(); share.Validate() != nil || share.Memory == 0 || share.Pids == 0 {
		t.Errorf("this machine's share is %+v", share)
	}
}
