package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"bulkhead/internal/testenv"
)

const childDir = "BULKHEAD_STORE_TEST_DIR"

// child runs the calling test again in another process, with childDir set.
func child(t *testing.T, dir string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), childDir+"="+dir), os.Stdout, os.Stderr
	return cmd
}

func TestCompactionLosesNoOtherProcessesRecord(t *testing.T) {
	const processes, jobs = 3, 300
	if dir := os.Getenv(childDir); dir != "" {
		s := open(t, dir, Quota{})
		for i := range jobs {
			id := fmt.Sprint(os.Getpid(), "-", i)
			check(t, s.Save(record(id, running)))
			check(t, s.Save(record(id, exited)))
			if i%50 == 0 {
				// An expired record makes the sweep replace the file.
				check(t, s.Save(Record{ID: "old" + id, Status: exited}))
				s.tidy()
			}
		}
		check(t, s.Close())
		return
	}
	dir := t.TempDir()
	var children []*exec.Cmd
	for i := range processes {
		children = append(children, child(t, dir))
		check(t, children[i].Start())
	}
	for _, cmd := range children {
		check(t, cmd.Wait())
	}
	all, total, err := open(t, dir, Quota{}).List(Filter{Query: "echo", Limit: processes * jobs})
	if err != nil || total != processes*jobs {
		t.Fatalf("%d records, %v", total, err)
	}
	for _, r := range all {
		if r.Status != exited || r.Reason != "" {
			t.Fatalf("job %s lost its exit", r.ID)
		}
	}
}

func TestReadingAnotherProcessUntilItIsKilled(t *testing.T) {
	if dir := os.Getenv(childDir); dir != "" {
		s := open(t, dir, Quota{JobBytes: 64 << 10})
		o := s.Output("j", "stdout")
		check(t, s.Save(record("j", running)))
		for p := pattern(0, 251*20); ; {
			_, _ = o.Write(p)
		}
	}
	dir := t.TempDir()
	s, cmd := open(t, dir, Quota{}), child(t, dir)
	check(t, cmd.Start())
	eventually(t, func() bool { c, _ := s.Read("j", "stdout", 0, 1); return c.Dropped > 0 })
	for range 1000 {
		c, err := s.Read("j", "stdout", 32<<10, 32<<10)
		if err != nil || !bytes.Equal(c.Data, pattern(c.Offset, len(c.Data))) {
			t.Fatalf("wrong bytes at %d: %v", c.Offset, err)
		}
	}
	if r, err := s.Get("j"); r.Status != running {
		t.Fatalf("while alive: %s, %v", r.Status, err)
	}
	check(t, cmd.Process.Kill())
	_ = cmd.Wait()
	if r, err := s.Get("j"); r.Status != exited || r.Reason != "killed" || r.Note == "" {
		t.Fatalf("once killed: %s, %v", r.Status, err)
	}
	c, err := s.Read("j", "stdout", 0, 1)
	check(t, err)
	verify(t, s, "j", c.Total)
}

func TestFullDisk(t *testing.T) {
	dir := testenv.SmallDisk(t, "4m")
	if dir == "" {
		return
	}
	s := open(t, dir, Quota{})
	check(t, s.Save(record("early", running)))
	check(t, s.Save(record("late", running)))
	early, late := s.Output("early", "stdout"), s.Output("late", "stdout")
	_, _ = early.Write(pattern(0, 10000))
	filler := filepath.Join(dir, "filler")
	if os.WriteFile(filler, make([]byte, 4<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	for _, o := range []*Output{early, late} {
		for range 30 {
			_, _ = o.Write(pattern(o.Size(), 10000))
		}
		if kept := verify(t, s, o.key.id, o.Size()); kept < maxUnwritten {
			t.Errorf("%s: only %d bytes read back", o.key.id, kept)
		}
	}
	late.Close()
	verify(t, s, "late", late.Size())

	check(t, s.Save(record("early", exited)))
	other := open(t, dir, Quota{})
	if r, err := other.Get("early"); r.Status != exited {
		t.Fatalf("the reserve did not take the exit: %s, %v", r.Status, err)
	}
	for i := range 1000 {
		check(t, s.Save(record(fmt.Sprint(i), exited)))
	}
	check(t, s.sweep(time.Now()))
	count := func(s *Store) int { _, total, err := s.List(Filter{}); check(t, err); return total }
	if count(s) != 1002 || count(other) == 1002 {
		t.Fatalf("%d records here and %d on disk", count(s), count(other))
	}
	check(t, os.Remove(filler))
	eventually(t, func() bool { return count(other) == 1002 })
	_, _ = early.Write(pattern(early.Size(), 100))
	early.Close()
	if kept := verify(t, other, "early", early.Size()); kept < 10000+maxUnwritten {
		t.Errorf("only %d bytes were kept once there was room", kept)
	}
}

func finishedJob(t *testing.T, s *Store, id string, size int) {
	t.Helper()
	check(t, s.Save(record(id, running)))
	o := s.Output(id, "stdout")
	_, _ = o.Write(pattern(0, size))
	o.Close()
	check(t, s.Save(record(id, exited)))
}

func TestFullDiskEvictsTheOldestOutput(t *testing.T) {
	dir := testenv.SmallDisk(t, "24m")
	if dir == "" {
		return
	}
	s := open(t, dir, Quota{})
	finishedJob(t, s, "oldest", 9<<20)
	finishedJob(t, s, "newer", 1<<20)
	testenv.FillDisk(t, filepath.Join(dir, "filler"))
	finishedJob(t, s, "new", 2<<20)
	if verify(t, s, "new", 2<<20) != 2<<20 || verify(t, s, "newer", 1<<20) != 1<<20 {
		t.Error("output was lost while older output could have gone")
	}
	if _, err := s.Read("oldest", "stdout", 0, 1); !errors.Is(err, ErrExpired) {
		t.Errorf("the oldest output reads as %v", err)
	}
}

func TestCarriesOnWithoutItsDirectory(t *testing.T) {
	for name, lose := range map[string]func(dir string) error{
		"deleted": os.RemoveAll,
		"moved":   func(dir string) error { return os.Rename(dir, dir+".old") },
	} {
		t.Run(name, func(t *testing.T) {
			state := filepath.Join(t.TempDir(), "state")
			dir := filepath.Join(state, "jobs")
			s := open(t, dir, Quota{})
			check(t, s.Save(record("live", running)))
			live := s.Output("live", "stdout")
			_, _ = live.Write(pattern(0, 5000))
			check(t, lose(state))
			finishedJob(t, s, "after", 100)
			_, _ = live.Write(pattern(5000, 5000))
			other := open(t, dir, Quota{})
			if r, err := other.Get("live"); r.Status != running {
				t.Errorf("to another process the running job is %q, %v", r.Status, err)
			}
			if verify(t, other, "after", 100) != 100 || verify(t, other, "live", 10000) != 10000 {
				t.Error("output was lost")
			}
		})
	}
}

func TestLongHistoryTakesLittleMemory(t *testing.T) {
	const jobs, mostPerJob = 20_000, 160
	s := open(t, t.TempDir(), Quota{MaxJobs: 100 * jobs})
	for i := range jobs {
		check(t, s.Save(Record{ID: fmt.Sprintf("job-%012d", i), Status: exited, Started: time.Now()}))
	}
	memory := func() (stats runtime.MemStats) {
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats
	}
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	before := memory()
	_, total, err := s.List(Filter{Limit: 1})
	check(t, err)
	if perJob := int64(memory().HeapAlloc-before.HeapAlloc) / jobs; total != jobs || perJob > mostPerJob {
		t.Errorf("%d jobs take %d bytes each", total, perJob)
	}
}
