package changes

import (
	"bufio"
	"bytes"
	"strings"
	"testing"
)

func FuzzMergeLosesNoLine(f *testing.F) {
	f.Add("1\n2\n3\n", "a\n2\n3\n", "1\n2\nb\n")
	f.Add("1\n2\n", "1\na\n2\n", "1\nb\n2\n")
	f.Add("1\r\n2", "1\r\na", "")
	f.Fuzz(func(t *testing.T, original, host, sandbox string) {
		for _, sides := range [][2]string{{host, original}, {original, host}, {host, host}} {
			if merged, overlaps := mergeText(original, sides[0], sides[1]); merged != host || overlaps != 0 {
				t.Fatalf("one edit, merged as %q, gave %q", sides, merged)
			}
		}
		threeWay, _ := mergeText(original, host, sandbox)
		twoWay, _ := mergeUnrelated(host, sandbox)
		for line := range strings.SplitSeq(host+"\n"+sandbox, "\n") {
			if !strings.Contains(twoWay, line) || !strings.Contains(original, line) && !strings.Contains(threeWay, line) {
				t.Fatalf("%q is not in %q, or not in %q", line, threeWay, twoWay)
			}
		}
	})
}

func FuzzSectionsFindEachFile(f *testing.F) {
	f.Add("a b", "diff --git a/z b/z\n# note\nGIT binary patch\n", uint8(3))
	f.Add("caf\xe9\"\n", "\x00", uint8(0))
	f.Add("long", strings.Repeat("x", 2*longestLine), uint8(255))
	f.Fuzz(func(t *testing.T, name, content string, step uint8) {
		name = "first/" + name[:min(len(name), 4000)]
		var patch bytes.Buffer
		out := bufio.NewWriter(&patch)
		_ = writePatch(out, name, blob{}, blob{0o100644, []byte(content)}) // a buffer takes all
		_ = writePatch(out, "z", blob{}, blob{0o100644, []byte("last\n")})
		_ = out.Flush()
		s := &Sections{FileLimit: 200, TotalLimit: 400}
		for patch.Len() > 0 {
			_, _ = s.Write(patch.Next(int(step) + 1))
		}
		first, last := s.Files[name], s.Files["z"]
		if len(s.Files) != 2 || len(s.Notes) != 0 || first == nil || last.Cut || !bytes.HasSuffix(last.Text, []byte("+last\n")) {
			t.Fatalf("%+v", s)
		}
		if len(first.Text) > 200 || len(content) > 200 && !first.Cut && !first.Binary {
			t.Fatalf("%+v", first)
		}
	})
}
