package changes

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

var seeds = flag.Int("seeds", 4, "how many random histories each property test tries")

func randomPath(r *rand.Rand) string {
	names := []string{"a", "a", "b", "b", "c d", `$'\xff"\n'`}
	var parts []string
	for range 1 + r.IntN(3) {
		name := names[r.IntN(len(names))]
		parts = append(parts, strings.ReplaceAll(name, " ", `\ `))
	}
	return strings.Join(parts, "/")
}

// randomScript returns file operations, of which those that make no sense fail harmlessly.
func randomScript(r *rand.Rand, n int) string {
	ops := []string{
		"mkdir -p P", "mkdir -p P", "echo N > P", "echo N >> P", "seq N > P", `printf 'N\r\nend' >> P`, `printf '\0N' >> P`, ": > P",
		"rm -f P", "rm -rf P", "rm -rf P; mkdir P", "rm -rf P; mkdir -p P/a; echo N > P/b", "rm -rf P; echo N > P",
		"rm -rf P; ln -s missingN P", "mv -T P Q", "cp -aT P Q", "chmod 755 P", "chmod 700 P", "test -f P && chmod 640 P", "touch P",
		"test -f P && sed -i '2d;/7$/s/$/N/' P",
	}
	var b strings.Builder
	for range n {
		p, q := randomPath(r), randomPath(r)
		for within(p, q) || within(q, p) {
			// How far cp gets in copying a tree into itself depends on the order of its entries.
			p, q = randomPath(r), randomPath(r)
		}
		op := strings.NewReplacer("P", p, "Q", q, "N", fmt.Sprint(r.IntN(90))).Replace(ops[r.IntN(len(ops))])
		fmt.Fprintf(&b, "{ %s; } 2>/dev/null || :\n", op)
	}
	return b.String()
}

const seedTree = `mkdir -p a/a a/b b/a; seq 40 | tee a/a/a a/a/b a/b/a b/a/a b/b 'c d' 'a/c d' >/dev/null` + "\n"

func TestReviewedEqualsDirect(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(uint64(seed), 1))
			f := setup(t, seedTree+randomScript(r, 6))
			direct := scratch(t) + "/direct"
			f.onHost("cp -a . " + direct)
			before := snapshot(t, f.ws, false)

			f.job(randomScript(r, 20))
			if list, _ := f.List(); len(list) > 0 {
				// Discarding one change must not disturb the others.
				c := list[r.IntN(len(list))]
				if f.Discard(c.Path) == nil {
					f.wantOnlyGone(list, c.Path)
				}
			}
			must(t, f.Discard())
			f.wantPending("")
			sameTree(t, "after discard", snapshot(t, f.ws, false), before)

			for range 3 {
				script := randomScript(r, 14)
				run(t, confined(t, direct, script, "--bind", direct))
				f.job(script)
				list, err := f.List()
				must(t, err)
				t.Logf("%s%q", script, summary(list))
				sameTree(t, "before apply", snapshot(t, f.ws, false), before)
				if len(list) > 0 && r.IntN(2) == 0 {
					p := list[r.IntN(len(list))].Path
					t.Logf("apply %q", p)
					f.apply(p)
					f.wantOnlyGone(list, p)
					before = snapshot(t, f.ws, false)
				}
			}
			sameTree(t, "after git apply", snapshot(t, f.patched(), true), snapshot(t, direct, true))
			f.apply()
			sameTree(t, "after apply", snapshot(t, f.ws, false), snapshot(t, direct, false))
			if left, err := os.ReadDir(f.Upper()); err != nil || len(left) > 0 {
				t.Fatalf("the upper layer still holds %v (%v)", left, err)
			}
		})
	}
}

// wantOnlyGone checks that of the changes in was, those at or below p are gone and the unrelated ones remain.
func (f *fixture) wantOnlyGone(was []Change, p string) {
	f.t.Helper()
	now, err := f.List()
	must(f.t, err)
	keep := func(list []Change, keepInside bool) (kept []Change) {
		for _, c := range list {
			if inside := within(c.Path, p); inside && keepInside || !inside && !within(p, c.Path) {
				kept = append(kept, c)
			}
		}
		return kept
	}
	equal(f.t, summary(keep(now, true)), summary(keep(was, false)))
}

func TestObservedCoversEveryDifference(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		r := rand.New(rand.NewPCG(uint64(seed), 2))
		dir := scratch(t)
		shell(t, dir, seedTree)
		w := watching(t, dir, 1000)
		for range 3 {
			before, script := snapshot(t, dir, false), randomScript(r, 15)
			o := observe(t, w, dir, script)
			after, kinds := snapshot(t, dir, false), map[string]Kind{}
			for _, c := range o.Changes {
				kinds[c.Path] = c.Kind
				if (before[c.Path] == "") != (c.Kind == Created) || (after[c.Path] == "") != (c.Kind == Deleted) {
					t.Fatalf("seed %d: %q is not %s\n%s", seed, c.Path, c.Kind, script)
				}
			}
			for _, tree := range []map[string]string{before, after} {
				for p := range tree {
					if before[p] != after[p] && kinds[p] == "" {
						t.Fatalf("seed %d: %q changed unseen\n%s", seed, p, script)
					}
				}
			}
			equal(t, strings.Join(o.Incomplete, ";"), "")
		}
		must(t, w.Close())
	}
}
