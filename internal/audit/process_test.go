package audit

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"bulkhead/internal/testenv"
)

// child returns a command that runs one test of this binary with AUDIT_TEST_DIR set.
func child(t testing.TB, test, dir string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+test+"$")
	cmd.Env = append(os.Environ(), "AUDIT_TEST_DIR="+dir)
	return cmd
}

// appendUntilKilled prints the id of each record once it is acknowledged.
func appendUntilKilled(t *testing.T, dir string) {
	l := open(t, dir, Options{})
	l.segmentSize = 256 << 10
	for i := range 10_000 {
		id := fmt.Sprint(os.Getpid(), "-", i)
		check(t, l.Append(Record{Kind: KindStart, JobID: id, Command: strings.Repeat("x", i*997%9000)}))
		fmt.Println(id)
	}
}

func TestFourWritersKilledAtRandom(t *testing.T) {
	testenv.Slow(t)
	if dir := os.Getenv("AUDIT_TEST_DIR"); dir != "" {
		appendUntilKilled(t, dir)
		return
	}
	dir := filepath.Join(t.TempDir(), "audit")
	var acknowledged sync.Map
	var wg sync.WaitGroup
	for seed := range int64(4) {
		wg.Go(func() {
			random := rand.New(rand.NewSource(seed))
			for range 8 {
				cmd := child(t, t.Name(), dir)
				out, _ := cmd.StdoutPipe()
				if err := cmd.Start(); err != nil {
					t.Error(err)
					return
				}
				delay := time.Duration(random.Intn(10_000)) * time.Microsecond
				arm := sync.OnceFunc(func() { time.AfterFunc(delay, func() { _ = cmd.Process.Kill() }) })
				for lines := bufio.NewScanner(out); lines.Scan(); arm() {
					acknowledged.Store(lines.Text(), true)
				}
				_ = cmd.Wait()
				if _, err := Verify(dir, nil); err != nil { // while the others still write
					t.Errorf("false alarm: %v", err)
				}
			}
		})
	}
	wg.Wait()
	check(t, Scan(dir, Filter{}, func(r Record) error {
		acknowledged.Delete(r.JobID)
		return nil
	}))
	for id := range acknowledged.Range {
		t.Errorf("lost: %s", id)
	}
	if sum := verified(t, dir); sum.Records < 32 {
		t.Errorf("only %d records", sum.Records)
	}
}

func TestFullDisk(t *testing.T) {
	disk := os.Getenv("AUDIT_TEST_DIR")
	if disk == "" {
		cmd := child(t, t.Name(), t.TempDir())
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		out, err := cmd.CombinedOutput()
		if cmd.ProcessState == nil || cmd.ProcessState.ExitCode() == 77 {
			testenv.Skip(t, "cannot mount a tmpfs in a user namespace: %v %s", err, out)
		}
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=512k"); err != nil {
		fmt.Println(err)
		os.Exit(77)
	}
	write(t, disk, "ballast", strings.Repeat("x", 128<<10))
	dir := filepath.Join(disk, "audit")
	l := open(t, dir, Options{})
	l.segmentSize = 50_000
	var acknowledged, refused uint64
	for i := range 400 {
		switch err := l.Append(Record{Kind: KindStart, Command: strings.Repeat("x", i*997%6000)}); {
		case err == nil:
			acknowledged++
		case errors.Is(err, syscall.ENOSPC):
			refused++
		default:
			t.Fatal(err)
		}
	}
	if sum := verified(t, dir); refused == 0 || sum.Records != acknowledged {
		t.Fatalf("%d acknowledged, %d refused, %+v", acknowledged, refused, sum)
	}
	check(t, os.Remove(filepath.Join(disk, "ballast")))
	fill(t, l, 1)
	if sum := verified(t, dir); sum.Records != acknowledged+1 {
		t.Fatalf("after space was freed: %+v", sum)
	}
}
