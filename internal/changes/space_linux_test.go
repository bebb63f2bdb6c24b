package changes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
)

func TestFullDiskCanBeFreed(t *testing.T) {
	disk := testenv.SmallDisk(t, "16m")
	if disk == "" {
		return
	}
	for name, workspace := range map[string]string{"another disk": scratch(t) + "/ws", "the same disk": disk + "/ws"} {
		f := &fixture{t: t, state: disk + "/state", ws: workspace}
		must(t, os.Mkdir(f.ws, 0o755))
		f.onHost("mkdir d again; echo 1 | tee f d/gone again/old")
		f.Area = f.another()
		f.job(`echo 2 > f; rm -r d/gone again; mkdir again; head -c 6M /dev/zero > again/big; echo 3 > junk; touch {1..50}.tmp`)
		fill := func() {
			_ = os.Remove(f.path("reserve")) // as in an area that was left without one
			testenv.FillDisk(t, disk+"/filler")
			f.Area = f.another()
		}
		fill()
		if !strings.Contains(f.diff("f"), "+2") {
			t.Fatalf("%s: no diff", name)
		}
		must(t, f.Discard("junk"))
		fill()
		f.apply("again", "d", "f")
		equal(t, f.onHost("cat f; ls d again; wc -c < again/big"), "2\nagain:\nbig\n\nd:\n6291456\n")
		f.wantPending("", "again", "d", "f", "junk")
		fill()
		must(t, f.Discard())
		f.wantPending("")
		leftovers, _ := filepath.Glob(disk + "/*")
		for _, p := range leftovers {
			must(t, os.RemoveAll(p))
		}
	}
}

func TestProtectAsksOnceForEachPath(t *testing.T) {
	const depth = 800
	var list []Change
	for i := range depth {
		list = append(list, Change{Path: "d" + strings.Repeat("/d", i)})
	}
	asked := 0
	Protect(list, func(rel string) bool { asked++; return rel == list[depth-2].Path })
	equal(t, fmt.Sprint(asked <= depth, " ", list[depth-1].Protected), "true a protected path")
}

func BenchmarkListDeep(b *testing.B) {
	f := setup(b, "")
	must(b, os.MkdirAll(f.Upper()+strings.Repeat("/d", 800), 0o755))
	for b.Loop() {
		_, err := f.List()
		must(b, err)
	}
}
