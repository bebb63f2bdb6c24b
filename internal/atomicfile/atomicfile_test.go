package atomicfile

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAReaderNeverSeesPartOfAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	const size = 64 << 10
	var writers sync.WaitGroup
	for _, letter := range []byte("abcd") {
		writers.Go(func() {
			for range 10 {
				if err := Write(path, bytes.Repeat([]byte{letter}, size), 0o600); err != nil {
					t.Error(err)
				}
				data, err := os.ReadFile(path)
				if err != nil || len(data) != size || bytes.Count(data, data[:1]) != size {
					t.Errorf("read %d bytes, short or mixed: %v", len(data), err)
				}
			}
		})
	}
	writers.Wait()
}

func TestALinkIsReplacedAndNotFollowed(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	must(t, os.WriteFile(target, []byte("old"), 0o644))
	must(t, os.Symlink(target, link))
	must(t, WriteSynced(link, []byte("new"), 0o600))
	if data, _ := os.ReadFile(target); string(data) != "old" {
		t.Errorf("the target holds %q", data)
	}
	info, err := os.Lstat(link)
	must(t, err)
	if info.Mode() != 0o600 {
		t.Errorf("the new file has mode %v", info.Mode())
	}
}

func TestAFailureLeavesNothingBehind(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(dir, "taken", "by a directory"), 0o700))
	if Write(filepath.Join(dir, "taken"), nil, 0o600) == nil {
		t.Error("a directory was replaced")
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the directory holds %v", entries)
	}
	if err := Write(filepath.Join(dir, "missing", "file"), nil, 0o600); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("in a missing directory: %v", err)
	}
}

func TestWriteInStaysInItsRoot(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	must(t, os.Symlink(outside, filepath.Join(dir, "out")))
	must(t, os.Mkdir(filepath.Join(dir, "in"), 0o700))
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	must(t, WriteIn(root, "in/file", nil, 0o600))
	if WriteIn(root, "out/file", nil, 0o600) == nil {
		t.Error("a link led out of the root")
	}
}
