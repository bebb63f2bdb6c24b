package store

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestReplayKeepsTheOrderOfStreamsAndSizes(t *testing.T) {
	s := open(t, t.TempDir(), Quota{})
	check(t, s.Save(record("job", running)))
	timeline := s.Timeline("job")
	defer timeline.Close()
	var writers [2]io.Writer
	for i, stream := range streams() {
		output := s.Output("job", stream)
		defer output.Close()
		writers[i] = io.MultiWriter(timeline.Writer(i), output)
	}
	fmt.Fprint(writers[1], "A")
	fmt.Fprint(writers[0], "b")
	timeline.Resize(80, 24, 40, 10)
	fmt.Fprint(writers[0], "cd")
	fmt.Fprint(writers[1], "E")
	fmt.Fprint(writers[0], "f")

	want := func(cursor *Cursor, want string) {
		t.Helper()
		var got strings.Builder
		check(t, s.Replay("job", cursor, func(p Piece) error {
			if p.Cols > 0 {
				fmt.Fprintf(&got, "(%dx%d)", p.Cols, p.Rows)
			}
			got.WriteString(strings.Repeat("_", int(p.Skipped)) + string(p.Data))
			return nil
		}))
		if got.String() != want {
			t.Errorf("replayed %q, want %q", got.String(), want)
		}
	}
	following := &Cursor{}
	want(following, "Ab(40x10)cdEf")
	want(&Cursor{Position: Position{2, 1}}, "dEf")
	want(&Cursor{Backlog: 2}, "A(40x10)__dEf")
	fmt.Fprint(writers[1], "G")
	want(following, "G")
}

func TestTypedCommandsCanBeLeftOutOfAList(t *testing.T) {
	s := open(t, t.TempDir(), Quota{})
	typed := record("typed", exited)
	typed.Reason = ReasonTyped
	check(t, s.Save(typed))
	check(t, s.Save(record("job", exited)))
	for skip, want := range map[bool]int{false: 2, true: 1} {
		if records, total, err := s.List(Filter{SkipTyped: skip}); err != nil || len(records) != want || total != want {
			t.Errorf("with SkipTyped %v: %d of %d, %v", skip, len(records), total, err)
		}
	}
}

func FuzzParseMarks(f *testing.F) {
	f.Add(Mark{Position: Position{9, 2}}.appendTo(Mark{Position: Position{1, 2}, Cols: 80, Rows: 24}.appendTo([]byte(timelineMagic))))
	f.Fuzz(func(t *testing.T, data []byte) {
		again := []byte(timelineMagic)
		var last Position
		for _, mark := range parseMarks(data) {
			again = mark.appendTo(again)
			if mark.Position[0] < last[0] || mark.Position[1] < last[1] || !bytes.HasPrefix(data, again) {
				t.Fatalf("%+v follows %v", mark, last)
			}
			last = mark.Position
		}
	})
}
