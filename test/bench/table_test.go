// Package bench measures the built binary against what users would otherwise run. Each figure is a ratio or a size from
// one run, with auditing on. A missed target is printed, and fails nothing: a busy machine can cause one.
package bench

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/test/harness"
)

// The results are printed under these headings, as the part of docs/performance.md that holds them.
var sections = []struct {
	heading    string
	benchmarks []string
}{
	{"Commands", []string{"Warm", "Cold", "REPL", "Build", "Crowd"}},
	{"Agents", []string{"Agent", "Hook"}},
	{"Large workspaces and undo", []string{"LargeWorkspace", "Undo"}},
	{"Network and credentials", []string{"Proxy", "Credential"}},
	{"Memory and output", []string{"Memory", "Capture"}},
	{"Without namespaces", []string{"WithoutNamespaces", "InterruptedCalls"}},
	{"Peers", []string{"PeerServer", "PeerSandboxes"}},
}

// rows holds each benchmark's lines of the table.
var rows = map[string]string{}

func TestMain(m *testing.M) { harness.Main(m, printResults) }

func printResults() {
	printTable := func(heading, lines string) {
		if lines != "" {
			fmt.Printf("\n### %s\n\n| Work | Measured | Against | Result | Target |\n|---|---|---|---|---|\n%s", heading, lines)
		}
	}
	for _, section := range sections {
		lines := ""
		for _, name := range section.benchmarks {
			lines += rows[name]
			delete(rows, name)
		}
		printTable(section.heading, lines)
	}
	for name, lines := range rows {
		printTable(name, lines)
	}
}

// none is the target of a row that is only there for comparison.
const none = -1

// times is the unit of a ratio.
const times = "×"

func report(b *testing.B, work string, measured, against any, value float64, unit string, most float64) {
	if unit != times {
		unit = " " + unit
	}
	target := ""
	if most != none {
		target = fmt.Sprintf("≤ %g%s", most, unit)
	}
	if most != none && value > most {
		target += ", **missed**"
	}
	result := fmt.Sprintf("%.3g", value)
	if value >= 1000 {
		result = fmt.Sprintf("%.0f", value)
	}
	b.ReportMetric(0, "ns/op")
	rows[strings.TrimPrefix(b.Name(), "Benchmark")] += fmt.Sprintf("| %s | %v | %v | %s%s | %s |\n", work, measured, against, result, unit, target)
}

func ratio(b *testing.B, work string, measured, against time.Duration, most float64) {
	brief := func(d time.Duration) string {
		if d >= time.Second {
			return fmt.Sprintf("%.3g s", d.Seconds())
		}
		return fmt.Sprintf("%.4g ms", d.Round(10*time.Microsecond).Seconds()*1000)
	}
	report(b, work, brief(measured), brief(against), float64(measured)/float64(against), times, most)
}

// medians takes the ways in turn, block calls at a time, so that load on the machine falls on all alike.
func medians(rounds, block int, ways ...func()) []time.Duration {
	timed := make([]func() time.Duration, len(ways))
	for i, way := range ways {
		timed[i] = func() time.Duration { return timeOf(way) }
	}
	return mediansOf(rounds, block, timed...)
}

// mediansOf is medians for ways that time themselves. The first round only warms up.
func mediansOf(rounds, block int, ways ...func() time.Duration) (middle []time.Duration) {
	samples := make([][]time.Duration, len(ways))
	for range rounds + 1 {
		for i, way := range ways {
			for range block {
				samples[i] = append(samples[i], way())
			}
		}
	}
	for _, all := range samples {
		all = slices.Sorted(slices.Values(all[block:]))
		middle = append(middle, all[len(all)/2])
	}
	return middle
}

func timeOf(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

// program returns a way that runs a program, reads its output, and fails the benchmark unless it succeeds.
func program(f *harness.Fixture, name string, args ...string) func() {
	path, err := exec.LookPath(name)
	f.Must(err)
	return func() {
		if out, err := f.Program(path, args...).CombinedOutput(); err != nil {
			f.T.Fatalf("%s %q: %v\n%s", name, args, err, out)
		}
	}
}

// bulkhead is program for the built binary, through the fixture's launcher if it has one.
func bulkhead(f *harness.Fixture, args ...string) func() {
	argv := slices.Concat(f.Launcher, []string{harness.Binary(f.T)}, args)
	return program(f, argv[0], argv[1:]...)
}

func bare(f *harness.Fixture) func() { return program(f, "bash", "-c", "true") }

// execute returns a way that runs a command over MCP, and fails the benchmark unless it succeeds.
func execute(c *harness.Client, b *testing.B, command string) func() {
	return func() {
		if r := c.Exec(command); r.Int("exit_code") != 0 {
			b.Fatal(r.Text)
		}
	}
}

// repository returns a fixture whose workspace is a git repository with this many files.
func repository(b *testing.B, files int) *harness.Fixture {
	f := harness.New(b)
	f.Shell(fmt.Sprintf("git init -q; for d in $(seq %d); do mkdir -p src/$d; (cd src/$d; touch $(seq 100)); done", files/100))
	return f
}

// resident adds up the MiB that a process and those under it hold. field is Rss, or Pss to count a shared page once.
func resident(pid int, field string) float64 {
	kib := 0
	for _, each := range append(harness.Descendants(pid), pid) {
		kib += harness.Figure(each, "smaps_rollup", field)
	}
	return float64(kib) / 1024
}
