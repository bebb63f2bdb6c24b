package viewer

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"bulkhead/internal/jobs/store"
)

func TestASearchShowsWhereOutputIsMissing(t *testing.T) {
	pager := &logPager{query: "needle"}
	pager.add(store.Piece{Data: []byte("hay\nhalf a nee")})
	pager.add(store.Piece{Data: []byte("dle\n\x1b[1mNeedle\x1b[0m\n"), Skipped: 7})
	if lines := pager.Lines; len(lines) != 2 || !lines[0].Gap || lines[1] != (logLine{Number: 5, Text: "Needle"}) {
		t.Errorf("%+v", lines)
	}
}

func TestASearchFindsTextAcrossThePartsOfALongLine(t *testing.T) {
	pager := &logPager{query: "needle"}
	pager.add(store.Piece{Data: []byte(strings.Repeat("x", longestLine-3) + "needle\n")})
	if pager.Matches != 1 || pager.Total != 2 {
		t.Errorf("%d of %d match", pager.Matches, pager.Total)
	}
}

func FuzzTheLogIsTheSameHoweverOutputArrives(f *testing.F) {
	f.Add([]byte("one\r\ntwo\x1b[31m\n日本"), uint16(2))
	f.Add([]byte(strings.Repeat("日", longestLine)), uint16(1000))
	f.Fuzz(func(t *testing.T, data []byte, step uint16) {
		whole, pieces := &logPager{}, &logPager{}
		whole.add(store.Piece{Data: data})
		for piece := range slices.Chunk(data, int(step)+1) {
			pieces.add(store.Piece{Data: piece})
		}
		whole.finish(0)
		pieces.finish(0)
		garbled := func(line logLine) bool { return !utf8.ValidString(line.Text) }
		if !slices.Equal(whole.Lines, pieces.Lines) || whole.Total != pieces.Total || slices.ContainsFunc(whole.Lines, garbled) {
			t.Fatalf("%+v\n%+v", whole.Lines, pieces.Lines)
		}
	})
}
