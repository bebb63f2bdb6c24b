package alerts

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestWatchOutlivesItsDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "alerts")
	changed, err := open(t, dir, Options{}, 0).Watch(t.Context())
	check(t, err)
	check(t, os.RemoveAll(dir))
	for range 3 { // more than the removal itself can account for
		check(t, os.MkdirAll(dir, 0o700))
		file, err := os.CreateTemp(dir, "")
		check(t, err)
		check(t, file.Close())
		select {
		case <-changed:
		case <-time.After(time.Minute):
			t.Fatal("a change in the new directory went unseen")
		}
	}
}
