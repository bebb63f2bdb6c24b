package shellserver

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"bulkhead/internal/jobs/store"
)

// retained is a job's output, of which the part before kept is gone.
type retained struct {
	bytes.Buffer
	kept int64
}

func (r *retained) read(offset int64, limit int) (store.Chunk, error) {
	total := int64(r.Len())
	offset = min(max(offset, r.kept), total)
	next := min(offset+int64(limit), total)
	return store.Chunk{Data: r.Bytes()[offset:next], Offset: offset, Next: next, Total: total}, nil
}

// pieces cuts text at random bytes.
func pieces(random *rand.Rand, text string) (all []string) {
	for text != "" {
		n := 1 + random.IntN(min(len(text), 40))
		all, text = append(all, text[:n]), text[n:]
	}
	return all
}

func TestLinesGiveEachLineOnceHoweverTheyArrive(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var expected []string
	for i := range 300 {
		expected = append(expected, fmt.Sprint("line é", i))
	}
	for range 50 {
		output, got := new(retained), []string{}
		lines := newLines(output.read)
		read := func() page {
			p := lines.read(1 + random.IntN(3))
			got = append(got, p.lines[:p.next-p.start]...)
			return p
		}
		for _, piece := range pieces(random, strings.Join(expected, "\r\n")+"\r\n") {
			output.WriteString(piece)
			read()
		}
		for more := true; more; {
			more = read().more
		}
		if !slices.Equal(got, expected) {
			t.Fatalf("got %q", got)
		}
	}
}

func TestLinesShowAPromptOnce(t *testing.T) {
	output := new(retained)
	lines := newLines(output.read)
	step := func(written string, unread bool, shown string) {
		t.Helper()
		output.WriteString(written)
		if got := lines.unreadFrom(0); got != unread {
			t.Errorf("after %q, unread is %v", written, got)
		}
		if got := lines.read(10).text(false); got != shown {
			t.Errorf("after %q, got %q, not %q", written, got, shown)
		}
	}
	step("$ ", true, "$ ")
	step("", false, "")
	step("\x1b[0m\r\n", false, "$ ")
	step("1\n2\n3\n4\n5\n$ \x1b[", true, "1\n2\n3\n4\n5\n$ ")
	step("1mls", true, "$ ls")
	output.WriteString(strings.Repeat("x", 10*longestLine))
	if p := lines.read(2); len(strings.Join(p.lines, "")) > 2*longestLine {
		t.Error("a line with no end is not bounded")
	}
}

func TestLinesGoOnPastWhatIsNoLongerRetained(t *testing.T) {
	output := new(retained)
	lines := newLines(output.read)
	output.WriteString(strings.Repeat("old\n", 2*mostRetained))
	if p := lines.read(1); p.start != mostRetained || p.total != 2*mostRetained {
		t.Errorf("got %+v", p)
	}
	output.WriteString("lost\n")
	output.kept = int64(output.Len())
	output.WriteString("new\n")
	if p := lines.read(10); p.text(false) != "new" || p.start <= 2*mostRetained {
		t.Errorf("got %+v", p)
	}
}
