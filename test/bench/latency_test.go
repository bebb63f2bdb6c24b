package bench

import (
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"bulkhead/test/harness"
)

// bwrap is bubblewrap alone, with the fewest arguments that give a sandbox of the same kind.
func bwrap(f *harness.Fixture, command ...string) func() {
	return program(f, "bwrap", append([]string{"--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc",
		"--tmpfs", "/tmp", "--bind", f.Workspace, f.Workspace}, command...)...)
}

func cold(f *harness.Fixture, args ...string) func() {
	return bulkhead(f, append([]string{"run"}, args...)...)
}

// paused leaves the machine idle before each call, as an agent's thinking does.
func paused(way func()) func() time.Duration {
	return func() time.Duration {
		time.Sleep(10 * time.Millisecond)
		return timeOf(way)
	}
}

func BenchmarkWarm(b *testing.B) {
	f := repository(b, 0)
	for _, backend := range []struct {
		name              string
		backToBack, apart float64
	}{{"landlock", 1.25, 1}, {"bubblewrap", 1.25, 1}, {"container", 2, 2}} {
		warm := execute(f.Serve("--backend", backend.name), b, "true")
		m := medians(10, 50, warm, bare(f))
		ratio(b, "warm exec, back to back, "+backend.name, m[0], m[1], backend.backToBack)
		m = mediansOf(20, 10, paused(warm), paused(bare(f)))
		ratio(b, "warm exec, 10 ms apart, "+backend.name, m[0], m[1], backend.apart)
	}
}

func BenchmarkCold(b *testing.B) {
	command := []string{"bash", "-c", "true"}
	run := append([]string{"--"}, command...)
	f := harness.Unprivileged(b)
	f.Shell("git init -q")
	m := medians(20, 5, bwrap(f, command...), cold(f, run...), cold(f, append([]string{"--backend", "bubblewrap"}, run...)...), bulkhead(f, "--version"))
	ratio(b, "cold run of bash -c true, against bwrap", m[1], m[0], 2)
	ratio(b, "the same with --backend bubblewrap", m[2], m[0], none)
	ratio(b, "bulkhead --version, against bwrap", m[3], m[0], none)
	if os.Geteuid() == 0 { // whose private files must be found and hidden
		f = repository(b, 0)
		m = medians(20, 5, bwrap(f, command...), cold(f, run...))
		ratio(b, "cold run of bash -c true as root, against bwrap", m[1], m[0], 2)
	}
}

func BenchmarkLargeWorkspace(b *testing.B) {
	empty, full := repository(b, 0), repository(b, 100_000)
	lessUndo := func(f *harness.Fixture) func() { return cold(f, append(withoutUndo(f), "--", "true")...) }
	m := medians(5, 3, cold(full, "--", "true"), cold(empty, "--", "true"), lessUndo(full), lessUndo(empty))
	ratio(b, "cold run in 100,000 files, against none", m[0], m[1], 1.1)
	ratio(b, "the same with undo = false", m[2], m[3], 1.1)
	m = medians(10, 50, execute(full.Serve(), b, "true"), execute(empty.Serve(), b, "true"))
	ratio(b, "warm exec in 100,000 files, against none", m[0], m[1], 1.1)

	for i, name := range []string{"open and change ten files", "diff", "apply"} {
		step := func(f *harness.Fixture) func() time.Duration {
			return func() time.Duration {
				return []time.Duration{timeOf(cold(f, "--profile", "review", "-c", "mkdir -p src/1; cd src/1; echo x | tee -a {1..10}")),
					timeOf(bulkhead(f, "changes", "diff")), timeOf(bulkhead(f, "changes", "apply"))}[i]
			}
		}
		m = mediansOf(7, 1, step(full), step(empty))
		ratio(b, "review in 100,000 files, against none: "+name, m[0], m[1], 2)
	}
}

func BenchmarkREPL(b *testing.B) {
	f := repository(b, 0)
	c := f.Serve()
	id := c.Call("exec", harness.Args{"command": "python3 -q", "pty": true}).Str("job_id")
	m := medians(10, 50, func() {
		if r := c.Call("interact", harness.Args{"job_id": id, "input": "6 * 7\n"}); !strings.Contains(r.Str("stdout"), "42") {
			b.Fatal(r.Text)
		}
	}, bare(f))
	ratio(b, "REPL round trip, against bash -c true", m[0], m[1], 5)
}

// failures makes 200 runs, 16 at a time.
func failures(f *harness.Fixture, name string, args ...string) float64 {
	var next, failed atomic.Int32
	var workers sync.WaitGroup
	for range 16 {
		workers.Go(func() {
			for next.Add(1) <= 200 {
				if out, err := f.Program(name, args...).Output(); err != nil || string(out) != "ok\n" {
					failed.Add(1)
				}
			}
		})
	}
	workers.Wait()
	return float64(failed.Load())
}

func BenchmarkCrowd(b *testing.B) {
	report(b, "200 runs, 16 at a time", "", "", failures(repository(b, 0), harness.Binary(b), "run", "--", "echo", "ok"), "failed", 0)
}
