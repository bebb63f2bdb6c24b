package audit

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestBrowsingPagesThroughEveryFile(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, Options{Retention: 1000 * time.Hour})
	now := time.Now()
	l.now = func() time.Time { return now }
	for range 3 {
		now = now.AddDate(0, 0, 1)
		fill(t, l, 2)
	}
	for query, want := range map[string][]uint64{"": {6, 5, 4, 3, 2, 1}, "ECHO 2": {6, 4, 2}, "absent": nil} {
		for limit := 1; limit <= 7; limit++ {
			var got []uint64
			for b := (Browsing{Query: query, Limit: limit}); ; {
				page, err := Browse(dir, b)
				check(t, err)
				for _, record := range page.Records {
					if record.Fault == "" {
						got = append(got, record.Seq)
					}
				}
				if b.Before = page.Older; b.Before == 0 {
					break
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("%q in pages of %d gives %v", query, limit, got)
			}
		}
	}
}

func TestBrowsingMarksWhatWasTamperedWith(t *testing.T) {
	for name, c := range map[string]struct {
		edit   func(lines []string) []string
		faulty int // its place, newest first
	}{
		"edited":    {func(l []string) []string { l[1] = strings.Replace(l[1], "echo 2", "echo x", 1); return l }, 1},
		"removed":   {func(l []string) []string { return slices.Delete(l, 1, 2) }, 0},
		"repeated":  {func(l []string) []string { return slices.Insert(l, 3, l[0]) }, 0},
		"unsigned":  {func(l []string) []string { return slices.Insert(l, 3, `{"v":1,"seq":4,"kind":"exit"}`+"\n") }, 0},
		"no record": {func(l []string) []string { return slices.Insert(l, 1, "rubbish\n") }, 2},
	} {
		dir := t.TempDir()
		fill(t, open(t, dir, Options{}), 3)
		file := names(t, dir)[0]
		write(t, dir, file, strings.Join(c.edit(strings.SplitAfter(read(t, dir, file), "\n")), ""))
		page, err := Browse(dir, Browsing{Limit: 10})
		check(t, err)
		for i, record := range page.Records {
			if (record.Fault != "") != (i == c.faulty) {
				t.Errorf("%s: record %d has the fault %q", name, i, record.Fault)
			}
		}
		if len(page.Records) <= c.faulty {
			t.Errorf("%s: %+v", name, page)
		}
	}
}
