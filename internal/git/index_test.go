package git

import (
	"bytes"
	"os/exec"
	"slices"
	"testing"

	"bulkhead/internal/testenv"
)

func TestGitlinksAreFoundInEveryFormOfIndex(t *testing.T) {
	testenv.Program(t, "git")
	const fill = `mkdir -p a/long; touch a/long/one a/long/two z; git add .; touch later; git add -N later
		id=$(git hash-object z | tr a-f 1-6); link() { git update-index --add --cacheinfo "160000,$id,$1"; }; link a/long/sub; `
	for name, script := range map[string]string{
		"version 3": "git init -q; " + fill + "link z",
		"version 4": "git init -q; " + fill + "link z; git update-index --index-version 4",
		"sha256":    "git init -q --object-format=sha256; " + fill + "link z",
		"split":     "git init -q; git config splitIndex.maxPercentChange 100; " + fill + "git update-index --split-index; link z",
	} {
		dir := t.TempDir()
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/local/bin:/usr/bin:/bin"}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", name, err, out)
		}
		r, _ := At(dir)
		got := r.Gitlinks()
		if !slices.Contains(got, "a/long/sub") || !slices.Contains(got, "z") || name != "split" && len(got) != 2 {
			t.Errorf("%s: %q", name, got)
		}
	}
}

func FuzzIndex(f *testing.F) {
	for _, version := range []byte{2, 4} {
		f.Add(slices.Concat([]byte("DIRC\x00\x00\x00"), []byte{version, 0, 0, 0, 2}, make([]byte, 61), []byte("\x01a\x00\x00")))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		entries := 0
		_ = readIndex(bytes.NewReader(data), 20, func(Entry) bool { entries++; return true })
		if entries > len(data)/62 {
			t.Errorf("%d entries in %d bytes", entries, len(data))
		}
	})
}
