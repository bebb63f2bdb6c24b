// Package portable runs on Linux the code that macOS gets.
package portable

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

// ended reports whether the process whose number a command printed first is gone, or waits only to be reaped.
func ended(t *testing.T, output string) bool {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(output))
	if err != nil {
		t.Fatal(err)
	}
	return harness.CommandLine(pid) == ""
}

// The tag portable gives a Linux binary the embedded init and the shell's gate that macOS has.
func TestThePortableBuild(t *testing.T) {
	binary := t.TempDir() + "/bulkhead"
	build := exec.Command("go", "build", "-tags", "portable", "-o", binary, "bulkhead/cmd/bulkhead")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	serve := func(t *testing.T) (*harness.Fixture, *harness.Client) {
		f := harness.New(t)
		c := f.Connect(f.Program(binary, "serve", "--profile", "host"), nil)
		c.Greet(harness.Args{})
		return f, c
	}

	t.Run("run", func(t *testing.T) {
		f := harness.New(t)
		f.Write("plain", "no program")
		for _, c := range []struct {
			args           []string
			stdout, stderr string
			code           int
		}{
			{[]string{"-c", "cat; echo err >&2; exit 7"}, "in", "err\n", 7},
			{[]string{"--", "printf", "%s|", "a b", ""}, "a b||", "", 0},
			{[]string{"-c", "kill -TERM $$"}, "", "", 143},
			{[]string{"--timeout", "100ms", "--", "sleep", "600"}, "", "", 124},
			{[]string{"--", "./plain"}, "", "permission denied", 126},
			{[]string{"--", "no-such-program"}, "", "command not found", 127},
		} {
			cmd := f.Program(binary, append([]string{"run", "--profile", "host"}, c.args...)...)
			cmd.Stdin = strings.NewReader("in")
			if r := f.Finish(cmd); r.Code != c.code || r.Stdout != c.stdout || !strings.Contains(r.Stderr, c.stderr) {
				t.Errorf("%q: %+v", c.args, r)
			}
		}
		if r := f.Finish(f.Program(binary, "run", "--profile", "host", "-c", "head -c 5000000 /dev/zero")); len(r.Stdout) != 5000000 {
			t.Errorf("%d bytes arrived", len(r.Stdout))
		}
		limited := f.Write("limited.toml", "extends = 'host'\n[limits]\nfile_size = '1MiB'\n")
		if r := f.Finish(f.Program(binary, "run", "--profile", limited, "-c", "echo > ran")); r.Code != 125 || !strings.Contains(r.Stderr, "no limits") || f.Exists("ran") {
			t.Errorf("a limit that nothing enforces: %+v", r)
		}
	})
	t.Run("a session lasts", func(t *testing.T) {
		f, c := serve(t)
		if parent := c.Exec("echo $PPID").Str("stdout"); parent != strconv.Itoa(c.Cmd.Process.Pid)+"\n" {
			t.Fatalf("the shell's parent is %s, so this is not the init under test", parent)
		}
		c.Exec("mkdir sub && cd sub && export KEPT='a b'")
		if got := c.Exec(`echo "$PWD $KEPT"`).Str("stdout"); got != f.Workspace+"/sub a b\n" {
			t.Error(got)
		}
	})
	t.Run("a terminal", func(t *testing.T) {
		_, c := serve(t)
		job := c.Call("exec", harness.Args{"command": "echo ready; read -r name; stty size; echo hello $name; exec sleep 600", "pty": true, "until": "ready", "wait_ms": 50000}).Str("job_id")
		c.Call("interact", harness.Args{"job_id": job, "cols": 90, "rows": 20, "wait_ms": 0})
		harness.Contains(t, c.Call("interact", harness.Args{"job_id": job, "input": "you\n", "until": "hello you", "wait_ms": 50000}).Text, "20 90", "hello you")
		if r := c.Call("interact", harness.Args{"job_id": job, "signal": "interrupt", "wait_ms": 50000}); r.Str("signal") != "SIGINT" {
			t.Error(r.Text)
		}
	})
	t.Run("a kill takes the whole tree, and no other", func(t *testing.T) {
		_, c := serve(t)
		other := c.Exec("sleep 600 >/dev/null 2>&1 & echo $!").Str("stdout")
		r := c.Call("exec", harness.Args{"command": "set -m; sleep 600 & echo $!; wait", "until": `\d\n`, "wait_ms": 50000})
		c.Call("interact", harness.Args{"job_id": r.Str("job_id"), "signal": "kill", "wait_ms": 50000})
		if !ended(t, r.Str("stdout")) || ended(t, other) {
			t.Error("the wrong processes ended")
		}
		if c.Close(); !ended(t, other) {
			t.Error("a background process outlived the server")
		}
	})
}
