package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bulkhead/internal/jobs/text"

	"bulkhead/internal/platform"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, q Quota) *Store {
	t.Helper()
	s, err := Open(dir, q)
	check(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func record(id, status string) Record {
	return Record{
		ID: id, Command: "echo " + id, Status: status, Started: time.Now(),
		Receipt: []byte(`{"note":"` + strings.Repeat("r", 1500) + `"}`),
	}
}

// pattern returns the bytes that test streams have from pos on.
func pattern(pos int64, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte((pos + int64(i)) % 251)
	}
	return b
}

// verify pages through a stream and checks that every byte is either right or counted as dropped.
func verify(t *testing.T, s *Store, id string, total int64) (kept int64) {
	t.Helper()
	for offset := int64(0); ; {
		c, err := s.Read(id, "stdout", offset, 777)
		check(t, err)
		if c.Total != total || !bytes.Equal(c.Data, pattern(c.Offset, len(c.Data))) {
			t.Fatalf("wrong chunk at %d of %d, want %d", c.Offset, c.Total, total)
		}
		if kept, offset = kept+int64(len(c.Data)), c.Next; offset == total {
			if kept+c.Dropped != total {
				t.Fatalf("%d kept and %d dropped of %d", kept, c.Dropped, total)
			}
			return kept
		}
	}
}

func TestHistoryOutlastsRestartAndTornLine(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Quota{})
	check(t, s.Save(record("a", running)))
	check(t, s.Save(record("orphan", running)))
	_, err := s.journal.file.WriteString("\n12345678 {\"id\":\"to")
	check(t, err)
	a := record("a", exited)
	a.ExitCode, a.Purpose, a.Workspace = new(3), "Run\tTests\n", "/w"
	check(t, s.Save(a))
	check(t, s.Close())

	s = open(t, dir, Quota{})
	all, total, err := s.List(Filter{Status: exited})
	if err != nil || total != 2 || *all[0].ExitCode != 3 || !bytes.Equal(all[0].Receipt, a.Receipt) || all[1].Reason != "killed" {
		t.Fatalf("got %v, %v", all, err)
	}
	for f, want := range map[Filter][2]int{
		{Query: "tESTS"}: {1, 1}, {Workspace: "/w"}: {1, 1}, {Status: running}: {0, 0}, {Query: "ECHO", Limit: 1}: {1, 2},
	} {
		if got, total, err := s.List(f); err != nil || [2]int{len(got), total} != want {
			t.Errorf("%+v: %d of %d, %v", f, len(got), total, err)
		}
	}
	if c, err := s.Read("a", "stderr", 0, 10); err != nil || c.Total != 0 {
		t.Errorf("silent job: %v, %v", c, err)
	}
	for _, id := range []string{"", "missing", "../history"} {
		if _, err := s.Read(id, "stdout", 0, 1); !errors.Is(err, ErrNotFound) || !errors.Is(s.DeleteOutput(id), ErrNotFound) {
			t.Errorf("%q: %v", id, err)
		}
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "format"), []byte("bulkhead jobs 2\n"), 0o600))
	if _, err := Open(dir, Quota{}); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Fatal(err)
	}
}

func TestHeadAndTailAreKept(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		limit := 1 + rng.Int64N(5000)
		s := open(t, t.TempDir(), Quota{JobBytes: limit})
		o := s.Output("j", "stdout")
		for range 20 {
			_, _ = o.Write(pattern(o.Size(), rng.IntN(1<<rng.IntN(14))))
			if kept := verify(t, s, "j", o.Size()); kept != min(limit, o.Size()) {
				t.Fatalf("%d of %d kept under a limit of %d", kept, o.Size(), limit)
			}
		}
		s.Close()
	}
}

func TestReaderAndDelete(t *testing.T) {
	s := open(t, t.TempDir(), Quota{JobBytes: 10})
	check(t, s.Save(record("j", running)))
	o := s.Output("j", "stdout")
	fmt.Fprint(o, "1234567")
	r, err := s.Reader("j", "stdout")
	check(t, err)
	defer r.Close()
	fmt.Fprint(o, "89")
	if got, err := io.ReadAll(r); string(got) != "1234567" || err != nil {
		t.Errorf("snapshot: %q, %v", got, err)
	}
	fmt.Fprint(o, "abc")
	if _, err := s.Reader("j", "stdout"); err == nil {
		t.Error("a stream with a gap was offered as input")
	}
	if size, err := s.OutputSize("j"); size != 10 || err != nil {
		t.Errorf("size: %d, %v", size, err)
	}
	check(t, s.DeleteOutput("j"))
	fmt.Fprint(o, "more")
	if _, err := s.Read("j", "stdout", 0, 1); !errors.Is(err, ErrExpired) {
		t.Errorf("after deletion: %v", err)
	}
}

func TestGrepPages(t *testing.T) {
	s := open(t, t.TempDir(), Quota{})
	o := s.Output("j", "stdout")
	fmt.Fprint(o, "ok\n\x1b[31mFA\x1b[mIL one\r\n", strings.Repeat("é", grepPiece/2-1), "FAIL", strings.Repeat("x", grepPiece), "\nFAIL last")
	pattern, err := text.CompilePattern("FAIL")
	check(t, err)
	var got []Match
	for offset := int64(0); offset < o.Size(); {
		page, next, err := s.Grep(t.Context(), "j", "stdout", pattern, offset, 100)
		check(t, err)
		got, offset = append(got, page...), next
	}
	if len(got) != 3 || got[0] != (Match{3, "FAIL one"}) || !strings.Contains(got[1].Line, "éFAILx") ||
		len(got[1].Line) > 100 || got[2].Line != "FAIL last" {
		t.Fatalf("got %v", got)
	}
}

func TestQuotasSpareJobsInUse(t *testing.T) {
	dir := t.TempDir()
	writer := open(t, dir, Quota{})
	for _, id := range []string{"running", "background", "surplus", "big", "new"} {
		status := exited
		if id == running {
			status = running
		}
		check(t, writer.Save(record(id, status)))
		o := writer.Output(id, "stdout")
		if _, _ = o.Write(pattern(0, 100)); id != "background" {
			o.Close()
		}
	}
	s := open(t, dir, Quota{MaxJobs: 4, TotalBytes: 300})
	expect := func(now time.Time, want map[string]error) {
		t.Helper()
		check(t, s.locks.acquire(sweepLock, platform.Exclusive, time.Minute))
		check(t, s.sweep(now))
		for id, want := range want {
			if _, err := s.Read(id, "stdout", 0, 1); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", id, err, want)
			}
		}
	}
	expect(time.Now(), map[string]error{"running": nil, "background": nil, "surplus": ErrNotFound, "big": ErrExpired, "new": nil})
	expect(time.Now().AddDate(0, 2, 0), map[string]error{"running": nil, "background": nil, "big": ErrNotFound, "new": ErrNotFound})
}

func TestQuotasApplyByThemselves(t *testing.T) {
	s := open(t, t.TempDir(), Quota{MaxJobs: 5})
	for i := range 50 {
		check(t, s.Save(record(fmt.Sprint(i), exited)))
	}
	eventually(t, func() bool { _, total, _ := s.List(Filter{}); return total == 5 })
}

func eventually(t *testing.T, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out")
		}
	}
}

func BenchmarkSave(b *testing.B) {
	s, r := open(b, b.TempDir(), Quota{}), record("j", exited)
	for b.Loop() {
		check(b, s.Save(r))
	}
}

func BenchmarkOutputWrite(b *testing.B) {
	o, p := open(b, b.TempDir(), Quota{}).Output("j", "stdout"), pattern(0, 32<<10)
	b.SetBytes(int64(len(p)))
	for b.Loop() {
		_, _ = o.Write(p)
	}
}

func BenchmarkFirstListOfFullHistory(b *testing.B) {
	dir := b.TempDir()
	s := open(b, dir, Quota{})
	for i := range 10000 {
		check(b, s.Save(record(fmt.Sprint(i), exited)))
	}
	s.Close()
	for b.Loop() {
		s := open(b, dir, Quota{})
		_, _, err := s.List(Filter{})
		check(b, errors.Join(err, s.Close()))
	}
}
