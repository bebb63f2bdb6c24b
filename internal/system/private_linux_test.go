package system

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func plant(t testing.TB, path, text string, mode fs.FileMode) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), mode); err != nil {
		t.Fatal(err)
	}
}

func TestWhatOthersCannotReadIsFound(t *testing.T) {
	root := t.TempDir()
	for path, mode := range map[string]fs.FileMode{
		"etc/open": 0o644, "etc/own": 0o600, "etc/group": 0o640, "etc/lib/a/b/c/deep": 0o400,
		"etc/closed/open": 0o644, "etc/unlisted/open": 0o644, "etc/unlisted/own": 0o600,
		"opt/vendor/product/own": 0o600, "opt/product/conf/a/b/c/own": 0o600, "opt/product/lib/unsearched": 0o600,
	} {
		plant(t, filepath.Join(root, path), "dummy", mode)
	}
	for dir, mode := range map[string]fs.FileMode{"etc/closed": 0o750, "etc/unlisted": 0o711} {
		if err := os.Chmod(filepath.Join(root, dir), mode); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink(".", root+"/etc/loop"); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, path := range search([]string{root + "/etc", root + "/absent"}, []string{root + "/opt"}) {
		got = append(got, strings.TrimPrefix(path, root+"/"))
	}
	want := []string{
		"etc/closed", "etc/group", "etc/lib/a/b/c/deep", "etc/own", "etc/unlisted/own",
		"opt/product/conf/a/b/c/own", "opt/vendor/product/own",
	}
	if !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}

func BenchmarkSearch(b *testing.B) {
	for b.Loop() {
		search(settingsTrees, programTrees)
	}
}
