package changes

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"
)

// populate makes files in directories of ten, a hundred of those to a parent.
func populate(b *testing.B, root string, files int) {
	for i := range files {
		dir := fmt.Sprintf("%s/%d/%d", root, i/1000, i/10%100)
		if i%10 == 0 {
			must(b, os.MkdirAll(dir, 0o755))
		}
		must(b, os.WriteFile(fmt.Sprint(dir, "/", i%10), nil, 0o644))
	}
}

// BenchmarkTenChanges does each operation as a new process would, from Open to Close. It takes the two workspaces in
// turn and reports medians, so that load on the machine falls on both alike.
func BenchmarkTenChanges(b *testing.B) {
	empty, full := setup(b, "touch f{0..9}"), setup(b, "touch f{0..9}")
	populate(b, full.ws, 100_000)
	for _, op := range []struct {
		name string
		do   func(a *Area) error
	}{
		{"begin", func(a *Area) error { _, err := a.BeginAs(b.Context(), nil, nil); return err }},
		{"list", func(a *Area) error { _, err := a.List(); return err }},
		{"diff", func(a *Area) error { return a.Diff(io.Discard) }},
		{"apply", func(a *Area) error { _, err := a.Apply(Options{}); return err }},
	} {
		b.Run(op.name, func(b *testing.B) {
			times := map[*fixture][]float64{}
			for i := 0; b.Loop(); i++ {
				for _, f := range []*fixture{empty, full} {
					if i == 0 || op.name == "apply" {
						f.job("echo x | tee -a f?")
						must(b, f.alone(func() error { return nil }))
					}
					start := time.Now()
					a, err := Open(f.state, f.ws)
					must(b, err)
					must(b, errors.Join(op.do(a), a.Close()))
					times[f] = append(times[f], time.Since(start).Seconds()*1000)
				}
			}
			median := func(f *fixture) float64 { return slices.Sorted(slices.Values(times[f]))[len(times[f])/2] }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(empty), "ms-empty")
			b.ReportMetric(median(full), "ms-100k")
		})
	}
}

// BenchmarkLease is what a command pays when 30,000 files are pending, in new directories or in the host's own.
func BenchmarkLease(b *testing.B) {
	for _, name := range []string{"new", "merged"} {
		f := setup(b, "mkdir merged")
		populate(b, f.ws+"/merged", 30_000)
		w := watching(b, f.ws, 10_000)
		lease := f.begin()
		populate(b, f.Upper()+"/"+name, 30_000)
		lease.End()
		must(b, f.alone(func() error { return nil }))
		b.Run("cold/"+name, func(b *testing.B) {
			for b.Loop() {
				a, err := Open(f.state, f.ws)
				must(b, err)
				lease, err := a.BeginAs(b.Context(), nil, nil)
				must(b, err)
				lease.End()
				must(b, a.Close())
			}
		})
		lease, err := f.BeginAs(b.Context(), w, nil)
		must(b, err)
		lease.End()
		b.Run("warm/"+name, func(b *testing.B) {
			for b.Loop() {
				lease, err := f.BeginAs(b.Context(), w, nil)
				must(b, err)
				lease.End()
			}
		})
	}
}
