package git

import (
	"flag"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bulkhead/internal/testenv"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line, which is parsed later, can still choose another
	m.Run()
}

// askGit returns what git reads in a config, unless it refuses it.
func askGit(git, text string) (settings []Setting, ok bool) {
	cmd := exec.Command(git, "config", "--file", "-", "--list", "--null")
	cmd.Stdin, cmd.Env, cmd.Dir = strings.NewReader(text), []string{}, "/"
	out, err := cmd.Output()
	for entry := range strings.FieldsFuncSeq(string(out), func(r rune) bool { return r == 0 }) {
		key, value, valued := strings.Cut(entry, "\n")
		settings = append(settings, Setting{Key: key, Value: value, Bare: !valued})
	}
	return settings, err == nil
}

func drawConfig(t *rapid.T, oddities ...string) string {
	headers := rapid.SampledFrom(append(oddities, "[core]\n", "[Core] ", "[a.B]\r\n", `[includeIf "gitdir:~/A]\"b/"]`+"\n",
		"# comment \\\n", "; [x]\n", "\tbare\n", "\n", `[a ""]`, `[a.b "C"]`))
	parts := rapid.SampledFrom([]string{"a", " ", "é\xe9", "=", "[x]", `\\`, `\"`, `\n`, `\t`, "\\\n", "\\\r\n", `""`, `" #; "`})
	ends := rapid.SampledFrom([]string{"\n", "\r\n", " # \"\\\n", ";\n"})
	text := rapid.SampledFrom([]string{"[first]\n", "\ufeff[first]\n"}).Draw(t, "start")
	for range 8 {
		value := strings.Join(rapid.SliceOfN(parts, 0, 5).Draw(t, "value"), "")
		text += headers.Draw(t, "header") + "\thooksPath = " + value + ends.Draw(t, "end")
	}
	return text
}

func TestConfigsReadAsGitReadsThem(t *testing.T) {
	git := testenv.Program(t, "git")
	rapid.Check(t, func(t *rapid.T) {
		text := drawConfig(t, rapid.SampledFrom([]string{"\n", "\n", "[a b]", "[a \"b\" ]", "a_b=1\n", "x = \\q\n", "x = \"\n", "bare # c\n"}).Draw(t, "oddity"))
		want, ok := askGit(git, text)
		got, err := Parse(text)
		if ok != (err == nil) || ok && !slices.Equal(got, want) {
			t.Fatalf("%q\ngot  %+v (%v)\nwant %+v (%v)", text, got, err, want, ok)
		}
		if again, _ := askGit(git, Format(got)); !slices.Equal(again, got) {
			t.Fatalf("git reads %q as %+v", Format(got), again)
		}
	})
}

func TestAnEditGivesTheSettingsAskedFor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := drawConfig(t) + rapid.SampledFrom([]string{"", "last = x", "last = x\\", "[empty]", "# end", "[broken"}).Draw(t, "tail")
		from, _ := Parse(text)
		to, _ := Parse(drawConfig(t))
		checkEdit(t, text, from, to)
	})
}

func checkEdit(t interface{ Fatalf(string, ...any) }, text string, from, to []Setting) {
	edited := Edit(text, Diff(from, to))
	if got, err := Parse(edited); err != nil || !maps.EqualFunc(ByKey(got), ByKey(to), slices.Equal) {
		t.Fatalf("%q became %q (%v), which is not %+v", text, edited, err, to)
	}
}

func TestAnEditLeavesTheOtherLinesAlone(t *testing.T) {
	const text = "# mine\n[core]\n    fileMode = true ; why\n\tbare = false\n[branch \"old\"]\n\tremote = origin\n[user]\n\tname = A\n"
	got := Edit(text, []Change{
		{Key: "core.bare", Settings: []Setting{{Key: "core.bare", Value: "true"}}},
		{Key: "branch.old.remote"},
		{Key: "branch.new.remote", Settings: []Setting{{Key: "branch.new.remote", Value: "origin"}}},
		{Key: "user.email", Settings: []Setting{{Key: "user.email", Value: "a@mock.test"}}},
	})
	const want = "# mine\n[core]\n    fileMode = true ; why\n\tbare = true\n[user]\n\tname = A\n\temail = a@mock.test\n[branch \"new\"]\n\tremote = origin\n"
	if got != want {
		t.Errorf("%q", got)
	}
}

func FuzzConfig(f *testing.F) {
	f.Add("[core]\r\n\thooksPath = \"a b\" # c\\\n[includeIf \"gitdir:a\\\"]\"] path=x\\", "[core]\nx=!a 'b c'\n[a]b")
	f.Fuzz(func(t *testing.T, text, other string) {
		from, _ := Parse(text)
		to, _ := Parse(other)
		checkEdit(t, text, from, to)
		for _, setting := range WithoutLogins(to) {
			Classify(setting)
			setting.CommandWords()
		}
	})
}
