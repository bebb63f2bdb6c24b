package engine

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestStateIsReadAsEachShellWritesIt(t *testing.T) {
	for _, shell := range []string{"bash", "sh"} {
		for _, value := range []string{"", "plain", "a b\tc\n", `'"\$HOME $(id) ` + "`id`", "~/x", "*", "é世\x01\x1b", "a\\\nb"} {
			cmd := exec.Command(shell, "-c", `pwd; printf '\0'; export -p; printf '\0'`)
			cmd.Dir, cmd.Env = "/", []string{"X=" + value, "LANG=C.UTF-8"}
			raw, err := cmd.Output()
			if state, ok := readState(raw); err != nil || !ok || state.cwd != "/" || state.env["X"] != value {
				t.Errorf("%s wrote %q (%v), which was read as %q, %t", shell, raw, err, state.env["X"], ok)
			}
		}
	}
}

// The state comes from inside the sandbox.
func FuzzState(f *testing.F) {
	for _, exports := range []string{`declare -x A="1"`, "export A='b'\nexport B", `export A=$'\x41'`, `export A="$(id)"`, "export A=~"} {
		f.Add([]byte("/work\n\x00" + exports + "\n\x00"))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		state, ok := parseState(raw)
		if ok && state.cwd != "" && !filepath.IsAbs(state.cwd) {
			t.Errorf("%q gave the directory %q", raw, state.cwd)
		}
		if all := strings.Join(flatten(state.env), ""); strings.Contains(all, "\x00") || len(all) > 4*len(raw) {
			t.Errorf("%q gave the variables %q", raw, state.env)
		}
	})
}

func TestNothingRunsBeforeTheGateOpens(t *testing.T) {
	home := t.TempDir()
	if err := os.WriteFile(home+"/.bashrc", []byte("echo bashrc\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	l := prepared{state: shellState{env: map[string]string{"HOME": home, "PATH": os.Getenv("PATH"), "SSH_CLIENT": "kept",
		"BASH_FUNC_.%%": `() { echo function; builtin . "$@"; }`}}}
	l.start.Argv = []string{"printenv", "SSH_CLIENT"}
	l.hold()
	run := func(env map[string]string, script string) string {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		defer r.Close()
		_, _ = w.WriteString(script)
		_ = w.Close()
		cmd := exec.Command("bash", l.start.Argv[1:]...)
		cmd.Env, cmd.ExtraFiles = []string{}, []*os.File{r}
		for name, value := range env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	if got := run(l.state.env, ""); !strings.Contains(got, "function") {
		t.Errorf("the control, with nothing withheld, printed %q", got)
	}
	env := l.withhold()
	if got := run(env, ""); got != "" {
		t.Errorf("behind a gate that was only closed: %q", got)
	}
	if got := run(env, l.gateScript("", "")); got != "kept\n" {
		t.Errorf("behind an opened gate: %q", got)
	}
}
