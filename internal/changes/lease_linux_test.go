package changes

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// warm mounts the overlay under a shell that stays, and returns a way to run lines in it.
func (f *fixture) warm(lease *Lease, ended *atomic.Int32) func(line string) string {
	cmd := f.overlay(`while read -r line; do echo $(eval "$line"); done`)
	in, err1 := cmd.StdinPipe()
	out, err2 := cmd.StdoutPipe()
	must(f.t, errors.Join(err1, err2, cmd.Start()))
	lease.Mounted(func() {
		in.Close()
		_ = cmd.Wait()
		ended.Add(1)
	})
	replies := bufio.NewReader(out)
	return func(line string) string {
		fmt.Fprintln(in, line)
		reply, err := replies.ReadString('\n')
		must(f.t, err)
		return strings.TrimSpace(reply)
	}
}

func TestRunningJobsKeepOthersOut(t *testing.T) {
	f := setup(t, "")
	other := f.another()
	first, second := f.begin(), f.begin()
	var ended atomic.Int32
	f.warm(first, &ended)("echo s > f")
	first.End()
	first.End()
	other.patience, f.patience = 20*time.Millisecond, 20*time.Millisecond
	_, begin := other.BeginAs(t.Context(), nil, nil)
	_, apply := other.Apply(Options{})
	for _, err := range []error{begin, apply, other.Discard(), f.Discard()} {
		if !errors.Is(err, ErrBusy) || ended.Load() != 0 {
			t.Fatalf("got %v with %d mounts ended", err, ended.Load())
		}
	}
	other.patience, f.patience = time.Minute, time.Minute
	list, err := other.List()
	must(t, err)
	equal(t, summary(list), "+f")
	second.End()
	must(t, other.Discard())
}

func TestIdleMountYields(t *testing.T) {
	f := setup(t, "echo 1 > f")
	lease := f.begin()
	var ended atomic.Int32
	sh := f.warm(lease, &ended)
	lease.End()
	sh("echo late >> f") // as a process would that outlived its job
	_, err := f.another().Apply(Options{})
	must(t, err)
	equal(t, fmt.Sprint(ended.Load(), " ", f.onHost("cat f")), "1 1\nlate\n")
	equal(t, f.job("cat f"), "1\nlate\n")
}

func TestHostEditsEndTheMount(t *testing.T) {
	f := setup(t, "echo 1 > f")
	w := watching(t, f.ws, 100)
	var ended atomic.Int32
	begin := func(wantEnded int32) *Lease {
		lease, err := f.BeginAs(t.Context(), w, nil)
		must(t, err)
		equal(t, fmt.Sprint(ended.Load()), fmt.Sprint(wantEnded))
		return lease
	}
	lease := begin(0)
	equal(t, f.warm(lease, &ended)("cat f; touch n"), "1")
	lease.End()
	begin(0).End()
	f.onHost("sed -i s/1/2/ f")
	lease = begin(1)
	sh := f.warm(lease, &ended)
	equal(t, sh("cat f"), "2")

	// With a job running the mount has to stay, and may hand out the replaced file.
	f.onHost("sed -i s/2/3/ f")
	next := begin(1)
	sh("echo s >> f")
	next.End()
	lease.End()
	f.wantPending("~f! +n")
}

func TestBaselineSurvivesTearingAndCompaction(t *testing.T) {
	f := setup(t, "echo 1 > f")
	f.job("echo s >> f")
	f.wantRecorded()
	shell(t, f.dir, "printf '\\1\\377\\377' >> baseline")
	for range 400 {
		f.begin().End()
	}
	f.onHost("touch f")
	f.Area = f.another()
	f.wantPending("~f")
	if info, err := os.Stat(f.path("baseline")); err != nil || info.Size() > 50_000 {
		t.Fatalf("the log was not compacted: %v, %v", info.Size(), err)
	}
}

func TestOpenRefuses(t *testing.T) {
	f := setup(t, "")
	must(t, os.WriteFile(f.path("format"), []byte("2\n"), 0o600))
	for state, want := range map[string]string{f.state: "upgrade Bulkhead", f.ws + "/a/state": "XDG_STATE_HOME"} {
		if _, err := Open(state, f.ws); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Under an unprivileged user the closed directory cannot be watched, and most of the others are past the limit.
func TestUnwatchedDirectoriesDoNotEndTheMount(t *testing.T) {
	f := setup(t, "mkdir -p closed {a,b,c}/sub; echo 1 > c/sub/f; chmod 0 closed; sleep 0.05")
	w := watching(t, f.ws, 2)
	var ended atomic.Int32
	begin := func() *Lease {
		lease, err := f.BeginAs(t.Context(), w, nil)
		must(t, err)
		return lease
	}
	lease := begin()
	equal(t, f.warm(lease, &ended)("cat c/sub/f"), "1")
	lease.End()
	begin().End()
	begin().End()
	equal(t, fmt.Sprint(ended.Load()), "0")
	f.onHost("sed -i s/1/2/ c/sub/f")
	begin().End()
	equal(t, fmt.Sprint(ended.Load()), "1")
}
