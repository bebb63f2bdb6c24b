package mask

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func setOf(values ...string) *Set {
	var secrets []Secret
	for _, value := range values {
		secrets = append(secrets, Secret{Name: strings.ToUpper(value), Value: value, Mask: "#"})
	}
	return NewSet(secrets)
}

func inPieces(s *Stream, text string, size func() int) string {
	var out []byte
	for text != "" {
		n := min(size(), len(text))
		out = append(out, s.Next([]byte(text[:n]))...)
		text = text[n:]
	}
	return string(append(out, s.Flush()...))
}

func TestAWholeText(t *testing.T) {
	set := setOf("dummy-one", "dummy-one-longer", "one-more", "abc")
	for text, want := range map[string]string{
		"":                          "",
		"abc dummy-on":              "abc dummy-on",
		"a dummy-one b dummy-one":   "a # b #",
		"dummy-one-longer":          "#",
		"dummy-one-more, dummy-one": "##, #",
	} {
		if got, _ := set.Text(text); got != want {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
	if _, names := set.Text("dummy-one dummy-one"); !slices.Equal(names, []string{"DUMMY-ONE"}) {
		t.Errorf("the names are %q", names)
	}
	if got, _ := (*Set)(nil).Text("text"); got != "text" {
		t.Errorf("no set gave %q", got)
	}
}

func TestNoCutLetsASecretThrough(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.StringMatching(`[ab]{4,12}`), 1, 3).Draw(t, "secrets")
		text := rapid.StringMatching(`[abc]{0,80}`).Draw(t, "text") + values[0] + rapid.StringMatching(`[abc]{0,9}`).Draw(t, "end")
		size := func() int { return rapid.IntRange(1, 20).Draw(t, "size") }
		got := inPieces(&Stream{Set: setOf(values...), SameLength: true}, text, size)
		if len(got) != len(text) {
			t.Fatalf("%q became %q", text, got)
		}
		inSecret := make([]bool, len(text))
		for _, value := range values {
			for at := range len(text) {
				if !strings.HasPrefix(text[at:], value) {
					continue
				}
				if rest := got[at+mostUnheld : at+len(value)]; strings.Trim(rest, "*") != "" {
					t.Fatalf("%q shows of %q in %q", rest, value, got)
				}
				for i := range len(value) {
					inSecret[at+i] = true
				}
			}
		}
		for at := range len(text) {
			if !inSecret[at] && got[at] != text[at] {
				t.Fatalf("%q became %q", text, got)
			}
		}
	})
}

func TestColoursDoNotHideASecret(t *testing.T) {
	const text = "KEY=\x1b[01;31m\x1b[Kdummy\x1b[m\x1b[K-secret\x1b[0m\n"
	for size := 1; size <= len(text); size++ {
		got := inPieces(&Stream{Set: setOf("dummy-secret"), Colours: true}, text, func() int { return size })
		if strings.Contains(got, "dumm") || strings.Contains(got, "secret") || !strings.HasSuffix(got, "#\x1b[0m\n") {
			t.Errorf("pieces of %d gave %q", size, got)
		}
	}
}

func TestAPromptIsNotHeldBack(t *testing.T) {
	s := Stream{Set: setOf("dummy-secret")}
	if got := string(s.Next([]byte("$ du"))); got != "$ du" {
		t.Errorf("got %q", got)
	}
}

func FuzzStream(f *testing.F) {
	f.Add("a\x1b[1mdummy\x1b[", uint8(2))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		masked := false
		s := &Stream{Set: setOf("dummy-secret"), Colours: true, Found: func(string) { masked = true }}
		got := inPieces(s, text, func() int { return int(size) + 1 })
		if strings.Contains(got, "dummy-secret") || (!masked && got != text) {
			t.Errorf("%q gave %q", text, got)
		}
	})
}

func BenchmarkStream(b *testing.B) {
	piece := make([]byte, 64<<10)
	_, _ = rand.Read(piece)
	s := Stream{Set: setOf(rand.Text(), rand.Text(), rand.Text(), rand.Text()), SameLength: true}
	b.SetBytes(int64(len(piece)))
	for b.Loop() {
		s.Next(piece)
	}
}
