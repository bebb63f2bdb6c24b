package changes

import (
	"testing"

	"bulkhead/internal/watch"
)

func watching(t testing.TB, dir string, watches int) *watch.Tree {
	w, err := watch.OpenWithin(dir, watch.Limits{Watches: watches, Names: 1 << 20, JournalBytes: 1 << 20})
	must(t, err)
	t.Cleanup(func() { w.Close() })
	must(t, w.Ready(t.Context()))
	return w
}

func observe(t testing.TB, w *watch.Tree, dir, script string) Observed {
	from := w.Mark()
	shell(t, dir, script)
	return Observe(w, from, w.Mark())
}
