package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

// project returns a fixture whose workspace is a git repository with this many committed files of about 2 KB.
func project(b *testing.B, files int) *harness.Fixture {
	f := harness.New(b)
	f.Shell(fmt.Sprintf(`git init -q; text=$(seq 500)
		for d in $(seq %d); do mkdir -p src/$d; for n in $(seq 20); do echo "$d/$n $text" > src/$d/$n; done; done
		git -c core.bigFileThreshold=1 add .; git -c gc.auto=0 -c user.name=bench -c user.email=bench@example.invalid commit -qm all; sleep 1; git status -s`, files/20))
	return f
}

// withoutUndo returns the flags of the default profile, less its checkpoints.
func withoutUndo(f *harness.Fixture) []string {
	return []string{"--profile", f.Write(f.Home+"/no-undo.toml", "extends = \"workspace\"\nundo = false\n")}
}

func BenchmarkUndo(b *testing.B) {
	var changingTen []func()
	for _, files := range []int{1000, 100_000} {
		f, size := project(b, files), fmt.Sprintf("undo, %d files: ", files)
		off := withoutUndo(f)
		first := timeOf(cold(f, "--", "true"))
		report(b, size+"first checkpoint", "", "", first.Seconds(), "s", none)
		kib := func(dir string) float64 {
			n, _ := strconv.Atoi(strings.Fields(f.Shell("du -sk " + dir))[0])
			return float64(n)
		}
		report(b, size+"its disk", "", fmt.Sprintf("%.0f MiB", kib(".")/1024), kib(f.State()+"/checkpoints")/1024, "MiB", none)

		m := medians(max(5, 30_000/files), 3, cold(f, "--", "true"), cold(f, append(off, "--", "true")...), program(f, "git", "status", "--short"))
		ratio(b, size+"added to a cold run, against git status", m[0]-m[1], m[2], 1)
		on := f.Serve()
		m = medians(20, 25, execute(on, b, "true"), execute(f.Serve(off...), b, "true"))
		ratio(b, size+"warm exec, against undo = false", m[0], m[1], 1.05)
		changingTen = append(changingTen, execute(on, b, "for n in {1..10}; do echo $RANDOM >> src/1/$n; done"))
	}
	m := medians(20, 10, changingTen...)
	ratio(b, "undo: warm exec that changes ten files, 100,000 against 1,000", m[1], m[0], 1.1)
}
