package audit

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"math/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, opts Options) *Log {
	t.Helper()
	l, err := Open(dir, opts)
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func fill(t testing.TB, l *Log, n int) {
	t.Helper()
	for i := range n {
		check(t, l.Append(Record{Kind: KindStart, Command: fmt.Sprint("echo ", i+1)}))
	}
}

func verified(t testing.TB, dir string) Summary {
	t.Helper()
	sum, err := Verify(dir, nil)
	check(t, err)
	return sum
}

func wantBad(t *testing.T, dir string, line int, seq uint64) (file string) {
	t.Helper()
	_, err := Verify(dir, nil)
	bad, ok := errors.AsType[*BadRecord](err)
	if !ok || bad.Line != line || bad.Seq != seq {
		t.Fatalf("Verify = %v, want line %d, record %d", err, line, seq)
	}
	return filepath.Base(bad.File)
}

func read(t testing.TB, dir, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, name))
	check(t, err)
	return string(text)
}

func write(t testing.TB, dir, name, text string) {
	t.Helper()
	check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

func names(t testing.TB, dir string) []string {
	t.Helper()
	names, err := segmentNames(os.DirFS(dir))
	check(t, err)
	return names
}

func TestVerifyNamesTheFirstBadRecord(t *testing.T) {
	dir := t.TempDir()
	fill(t, open(t, dir, Options{}), 5)
	good := strings.SplitAfter(read(t, dir, currentName), "\n")
	if sum := verified(t, dir); sum.Records != 5 || sum.FirstSeq != 1 || sum.LastSeq != 5 {
		t.Fatalf("summary = %+v", sum)
	}
	// A fork has the same key and numbers, and another history.
	fork := t.TempDir()
	write(t, fork, keyName, read(t, dir, keyName))
	fill(t, open(t, fork, Options{}), 3)
	forked := strings.SplitAfter(read(t, fork, currentName), "\n")

	for name, c := range map[string]struct {
		line int
		edit func(l []string)
	}{
		"edit":         {3, func(l []string) { l[2] = strings.Replace(l[2], "echo", "true", 1) }},
		"edit last":    {5, func(l []string) { l[4] = strings.Replace(l[4], "echo", "true", 1) }},
		"remove":       {3, func(l []string) { l[2] = "" }},
		"remove first": {1, func(l []string) { l[0] = "" }},
		"swap":         {2, func(l []string) { l[1], l[2] = l[2], l[1] }},
		"swap first":   {1, func(l []string) { l[0], l[1] = l[1], l[0] }},
		"repeat":       {3, func(l []string) { l[1] += l[1] }},
		"blank line":   {3, func(l []string) { l[1] += "\n" }},
		"long line":    {3, func(l []string) { l[1] += strings.Repeat("x", maxLine+1) }},
		"splice":       {3, func(l []string) { l[2] = forked[2] }},
		"forge notice": {1, func(l []string) { l[0], l[1] = "", strings.Replace(l[1], `"kind"`, `"kept_from":2,"kind"`, 1) }},
	} {
		t.Run(name, func(t *testing.T) {
			lines := slices.Clone(good)
			c.edit(lines)
			write(t, dir, currentName, strings.Join(lines, ""))
			wantBad(t, dir, c.line, uint64(c.line))
		})
	}
}

func TestEveryChangedByteIsDetected(t *testing.T) {
	dir := t.TempDir()
	fill(t, open(t, dir, Options{}), 2)
	good := read(t, dir, currentName)
	random := rand.New(rand.NewSource(1))
	for i := range len(good) - 1 { // without its newline, the last line is a torn one
		changed := []byte(good)
		changed[i] ^= 1 << random.Intn(8)
		write(t, dir, currentName, string(changed))
		_, err := Verify(dir, nil)
		if bad, ok := errors.AsType[*BadRecord](err); !ok || bad.Line != 1+strings.Count(good[:i], "\n") {
			t.Fatalf("byte %d: Verify = %v", i, err)
		}
	}
}

func TestLaterRecordsDoNotHideDamage(t *testing.T) {
	for _, edit := range [][2]string{{"echo 2", "echo 9"}, {`{"v":1,"seq":2`, "garbage"}} {
		dir := t.TempDir()
		l := open(t, dir, Options{})
		fill(t, l, 2)
		write(t, dir, currentName, strings.Replace(read(t, dir, currentName), edit[0], edit[1], 1))
		fill(t, l, 2)
		wantBad(t, dir, 2, 2)
	}
}

func TestTornLastLine(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, Options{})
	fill(t, l, 2)
	good := read(t, dir, currentName)
	for cut := range len(good) {
		write(t, dir, currentName, good[:cut])
		whole := uint64(strings.Count(good[:cut+1], "\n"))
		before := verified(t, dir)
		fill(t, l, 1)
		if after := verified(t, dir); before.Records != whole || after.Records != whole+1 || after.TornBytes != 0 {
			t.Fatalf("cut at %d: %+v, then %+v", cut, before, after)
		}
		if noted := strings.Contains(read(t, dir, currentName), fmt.Sprintf(`"torn_bytes":%d,`, before.TornBytes)); noted != (before.TornBytes > 0) {
			t.Fatalf("cut at %d: %d torn bytes, noted = %v", cut, before.TornBytes, noted)
		}
	}
}

// daily returns a log with two records on each of n days, and retention of 60 hours.
func daily(t *testing.T, n int) (dir string, nextDay func()) {
	dir = t.TempDir()
	l := open(t, dir, Options{Retention: 60 * time.Hour})
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	l.now = func() time.Time { return now }
	nextDay = func() {
		now = now.AddDate(0, 0, 1)
		fill(t, l, 2)
	}
	for range n {
		nextDay()
	}
	return dir, nextDay
}

func TestRetentionIsNotTampering(t *testing.T) {
	dir, nextDay := daily(t, 5)
	oldest := names(t, dir)[0]
	saved := read(t, dir, oldest)
	nextDay()
	if sum := verified(t, dir); sum.FirstSeq != 7 || sum.LastSeq != 12 || len(names(t, dir)) != 3 {
		t.Fatalf("summary = %+v, files = %v", sum, names(t, dir))
	}
	write(t, dir, oldest, saved) // as if the writer had died before removing it
	if sum := verified(t, dir); sum.FirstSeq != 5 {
		t.Fatalf("summary = %+v", sum)
	}
}

func TestRemovedFileIsDetected(t *testing.T) {
	for i, seq := range []uint64{7, 9} {
		dir, _ := daily(t, 6)
		files := names(t, dir)
		check(t, os.Remove(filepath.Join(dir, files[i])))
		if file := wantBad(t, dir, 1, seq); file != files[i+1] {
			t.Errorf("blamed %s, want %s", file, files[i+1])
		}
	}
}

func TestForgedAgeExpiresNothing(t *testing.T) {
	dir, nextDay := daily(t, 2)
	oldest := names(t, dir)[0]
	write(t, dir, oldest, strings.ReplaceAll(read(t, dir, oldest), `"time":"2026`, `"time":"2016`))
	nextDay()
	wantBad(t, dir, 1, 1)
}

func TestDeathDuringRotation(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, Options{})
	fill(t, l, 2)
	check(t, os.Rename(filepath.Join(dir, currentName), filepath.Join(dir, closedName(2))))
	verified(t, dir)
	fill(t, l, 1)
	if sum := verified(t, dir); sum.Records != 3 {
		t.Fatalf("summary = %+v", sum)
	}
}

func TestKey(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "audit")
	keys := make([]ed25519.PrivateKey, 8)
	var wg sync.WaitGroup
	for i := range keys {
		wg.Go(func() { keys[i], _ = Key(dir) })
	}
	wg.Wait()
	for _, key := range keys {
		if key == nil || !bytes.Equal(key, keys[0]) {
			t.Fatal("racing callers got different keys")
		}
	}
	if info, err := os.Stat(filepath.Join(dir, keyName)); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("key file: %v, %v", info, err)
	}

	fill(t, open(t, dir, Options{}), 1)
	check(t, os.Remove(filepath.Join(dir, keyName)))
	if sum, err := Verify(dir, keys[0].Public().(ed25519.PublicKey)); err != nil || sum.Records != 1 {
		t.Errorf("with the public key alone: %+v, %v", sum, err)
	}
	other, _, _ := ed25519.GenerateKey(nil)
	if _, err := Verify(dir, other); !errors.Is(err, errSignature) {
		t.Errorf("with another key: %v", err)
	}
	if open(t, dir, Options{}).Append(Record{Kind: KindStart}) == nil {
		t.Error("a second key was made for an existing log")
	}
}

func TestNewerVersionIsRefused(t *testing.T) {
	dir := t.TempDir()
	_, err := Key(dir)
	check(t, err)
	write(t, dir, currentName, `{"v":2,"anything":true}`+"\n")
	_, verifyErr := Verify(dir, nil)
	_, recentErr := Recent(dir, 1)
	_, reportErr := Report(dir, Filter{})
	for _, err := range []error{verifyErr, recentErr, reportErr, open(t, dir, Options{}).Append(Record{Kind: KindStart})} {
		if !errors.Is(err, ErrNewerVersion) {
			t.Errorf("got %v", err)
		}
	}
}

func TestAppendFailsWhenItCannotRecord(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "audit")
	observed := 0
	l := open(t, dir, Options{Observe: func(Record) { observed++ }})
	fill(t, l, 1)
	for name, r := range map[string]Record{
		"no kind":     {},
		"bad receipt": {Kind: KindStart, Receipt: []byte(`{"a":"`)},
		"bad details": {Kind: KindStart, Details: map[string]any{"f": t.Name}},
		"too large":   {Kind: KindNetwork, HostsReached: []string{strings.Repeat("h", maxBody)}},
	} {
		if l.Append(r) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	check(t, os.RemoveAll(dir))
	check(t, os.WriteFile(dir, nil, 0o600))
	if l.Append(Record{Kind: KindStart}) == nil || observed != 1 {
		t.Errorf("appended with a file in place of the directory, or observed %d records", observed)
	}
	for _, opts := range []Options{{Retention: -1}, {MaxOutput: maxText + 1}, {RedactKeys: []string{"("}}} {
		if _, err := Open(dir, opts); err == nil {
			t.Errorf("Open accepted %+v", opts)
		}
	}
}
