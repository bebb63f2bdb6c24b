package audit

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestANewLogSaysWhatBecameOfTheOld(t *testing.T) {
	for name, lose := range map[string]func(dir string) error{
		"deleted":        os.RemoveAll,
		"parent deleted": func(dir string) error { return os.RemoveAll(filepath.Dir(dir)) },
		"moved":          func(dir string) error { return os.Rename(dir, dir+".old") },
		"parent moved":   func(dir string) error { return os.Rename(filepath.Dir(dir), filepath.Dir(dir)+".old") },
		"records gone":   func(dir string) error { return os.Remove(CurrentFile(dir)) },
		"emptied": func(dir string) error {
			check(t, os.Remove(filepath.Join(dir, keyName)))
			return os.Remove(CurrentFile(dir))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "state", "audit")
			first, second := open(t, dir, Options{}), open(t, dir, Options{})
			fill(t, second, 9)
			fill(t, first, 1)
			old := verified(t, dir)
			check(t, lose(dir))
			for range 2 {
				fill(t, first, 1)
				fill(t, second, 1)
			}
			lines := strings.Split(read(t, dir, currentName), "\n")
			if sum := verified(t, dir); sum.FirstSeq != 1 || sum.Records != 6 {
				t.Fatalf("want a notice and two records from each writer, got %q", lines)
			}
			for _, want := range []string{"deleted or moved", fmt.Sprintf(`"previous_hash":%q`, old.Head), `"previous_seq":10`} {
				if !strings.Contains(lines[0], want) {
					t.Errorf("%s is missing from %s", want, lines[0])
				}
			}
			if name == "moved" && verified(t, dir+".old") != old {
				t.Error("the log that was moved has changed")
			}
		})
	}
}

func TestRotationByAnotherWriterIsNoLoss(t *testing.T) {
	dir := t.TempDir()
	idle, busy := open(t, dir, Options{}), open(t, dir, Options{})
	busy.segmentSize = 1
	fill(t, idle, 1)
	fill(t, busy, 3)
	fill(t, idle, 1)
	if sum := verified(t, dir); sum.Records != 5 {
		t.Errorf("summary = %+v", sum)
	}
}

func TestAClosedLogDoesNotComeBack(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "audit")
	l := open(t, dir, Options{})
	check(t, l.Close())
	check(t, os.RemoveAll(dir))
	if l.Append(Record{Kind: KindStart}) == nil || Exists(dir) {
		t.Error("a closed log took a record")
	}
}
