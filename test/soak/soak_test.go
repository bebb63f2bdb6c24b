//go:build soak

package soak

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"bulkhead/internal/audit"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/test/harness"
)

var total = flag.Int64("calls", 50_000, "how many calls to make")

const servers, callers = 4, 32

func TestMain(m *testing.M) { harness.Main(m) }

// soak is four servers on one workspace and one state directory. The first is never killed, so that its growth shows.
type soak struct {
	t     *testing.T
	f     *harness.Fixture
	slots [servers]slot

	calls, cut, killedSandboxes, killedServers atomic.Int64
	told                                       sync.Map // job id to the exit code that a caller was given
}

type slot struct {
	flags  []string
	client atomic.Pointer[harness.Client]
	// upsets is odd while something is being killed. A call may be cut short only if it overlaps that.
	upsets atomic.Int64
}

func TestSoak(t *testing.T) {
	s := &soak{t: t, f: harness.New(t)}
	s.f.Write(s.f.Home+"/.config/bulkhead/config.toml", "[jobs]\nkeep_jobs = 2000\noutput_total = \"32MiB\"\n")
	s.f.Shell("git init -q; mkdir runs")
	hostMounts := s.f.Read("/proc/self/mountinfo")
	for i := range s.slots {
		s.slots[i].flags = []string{"--backend", []string{"landlock", "bubblewrap"}[i%2]}
		s.slots[i].client.Store(s.f.Serve(s.slots[i].flags...))
	}
	began := time.Now()
	var held []harness.Held
	var disk []int
	for fifth := range int64(5) {
		s.drive(*total * (fifth + 1) / 5)
		time.Sleep(2 * time.Second) // for cancelled jobs to be gone
		held = append(held, s.slots[0].client.Load().Held())
		disk = append(disk, s.diskUse("--exclude=audit --exclude=checkpoints "+s.f.Home))
		// Checkpoints are kept for days, so they grow with what commands change, up to their own quota.
		checkpoints := s.diskUse(s.f.State() + "/checkpoints")
		if mostPerCall := 2; checkpoints > mostPerCall*int(s.calls.Load()) {
			t.Errorf("the checkpoints take over %d KiB a call", mostPerCall)
		}
		t.Logf("%d calls, %s: %+v, %d KiB of checkpoints, and %d KiB besides those and the audit log",
			s.calls.Load(), time.Since(began).Round(time.Second), held[fifth], checkpoints, disk[fifth])
	}
	t.Logf("%d sandboxes and %d servers were killed, which cut %d calls short", s.killedSandboxes.Load(), s.killedServers.Load(), s.cut.Load())
	first, last := held[1], held[4]
	if last.Descriptors > first.Descriptors+16 || last.Goroutines > first.Goroutines+8 || last.Processes > first.Processes+2 ||
		last.Mounts/last.Processes > first.Mounts/first.Processes+8 || last.ResidentKiB > first.ResidentKiB*3/2 || disk[4] > max(disk[1]*3/2, 64<<10) {
		t.Errorf("something grows: from %+v and %d KiB to %+v and %d KiB", first, disk[1], last, disk[4])
	}
	for i := range s.slots {
		s.slots[i].client.Load().Close()
	}
	harness.Eventually(t, "no process is left in the workspace", func() bool { return !inUse(s.f.Workspace) })
	if s.f.Read("/proc/self/mountinfo") != hostMounts {
		t.Error("the host's mounts changed")
	}
	s.checkRecords()
}

// diskUse runs du with these arguments, and returns KiB.
func (s *soak) diskUse(arguments string) int {
	kib, _ := strconv.Atoi(strings.Fields(s.f.Shell("du -sk " + arguments + " 2>/dev/null || true"))[0])
	return kib
}

func inUse(dir string) bool {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if cwd, _ := os.Readlink("/proc/" + entry.Name() + "/cwd"); cwd == dir {
			return true
		}
	}
	return false
}

// drive makes calls, and trouble, until there have been this many.
func (s *soak) drive(until int64) {
	var working sync.WaitGroup
	for i := range callers {
		working.Go(func() {
			random := rand.New(rand.NewPCG(uint64(until), uint64(i)))
			for n := 0; s.calls.Load() < until && !s.t.Failed(); n++ {
				s.attempt(&s.slots[i%servers], random, fmt.Sprintf("%d-%d-%d", until, i, n))
			}
		})
	}
	random := rand.New(rand.NewPCG(uint64(until), callers))
	for next := s.calls.Load(); !s.t.Failed(); {
		if next += 100 + random.Int64N(300); next >= until {
			break
		}
		for s.calls.Load() < next && !s.t.Failed() {
			time.Sleep(5 * time.Millisecond)
		}
		s.upset(random.IntN(servers), random.IntN(2) == 0)
	}
	working.Wait()
}

func (s *soak) upset(index int, wholeServer bool) {
	slot := &s.slots[index]
	c := slot.client.Load()
	slot.upsets.Add(1)
	defer slot.upsets.Add(1)
	if wholeServer && index > 0 {
		s.f.Must(c.Cmd.Process.Kill())
		<-c.Ended()
		slot.client.Store(s.f.Serve(slot.flags...))
		s.killedServers.Add(1)
		return
	}
	for _, pid := range harness.Descendants(c.Cmd.Process.Pid) {
		if line := harness.CommandLine(pid); strings.HasSuffix(line, wire.InitArg) && syscall.Kill(pid, syscall.SIGKILL) == nil {
			harness.Eventually(s.t, "the sandbox died", func() bool { return harness.CommandLine(pid) == "" })
		}
	}
	time.Sleep(100 * time.Millisecond) // for the server to hear of it
	s.killedSandboxes.Add(1)
}

// checkRecords holds the audit log, and what the commands left, against what callers were told.
func (s *soak) checkRecords() {
	s.t.Log(s.f.Succeed("audit", "verify"))
	export := s.f.Command("audit", "export")
	stdout, err := export.StdoutPipe()
	s.f.Must(err)
	s.f.Must(export.Start())
	decoder := json.NewDecoder(stdout)
	for _, err = decoder.Token(); err == nil && decoder.More(); {
		var record audit.Record
		if err = decoder.Decode(&record); record.Kind == audit.KindExit && record.ExitCode != nil {
			s.told.CompareAndDelete(record.JobID, *record.ExitCode)
		}
	}
	s.f.Must(err)
	s.f.Must(export.Wait())
	for id, code := range s.told.Range {
		s.t.Errorf("job %s was said to exit with %d, and the log does not say so", id, code)
	}
	if twice := s.f.Shell("sort runs/* | uniq -d"); twice != "" {
		s.t.Errorf("these ran twice: %s", twice)
	}
}
