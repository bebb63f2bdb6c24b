package e2e

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"unicode/utf8"

	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/test/harness"
)

func TestDirectoryAndVariablesLast(t *testing.T) {
	eachBackend(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		c := f.Serve(flags...)
		expect(t, c.Exec(`mkdir -p "a b/c" && go() { cd "a b"; export X=$'1\n"2'"'"; }; go; set -e; false`), args{"cwd": f.Workspace + "/a b", "exit_code": 1})
		expect(t, c.Exec(`(cd c); echo 'cd /'; printf %s "$X"`), args{"cwd": f.Workspace + "/a b", "stdout": "cd /\n1\n\"2'"})
		expect(t, c.Call("exec", args{"command": `echo "${PWD##*/} $Y"`, "cwd": "c", "env": []string{"Y=once"}, "wait_ms": long}), args{"stdout": "c once\n"})
		expect(t, c.Exec(`echo "${PWD##*/} [$Y]"; unset X; trap 'echo bye' EXIT`), args{"stdout": "a b []\nbye\n"})
		expect(t, c.Exec(`echo "${X-gone}"`), args{"stdout": "gone\n"})
		c.Exec(`cd c && rmdir ../c`)
		if r := c.Call("exec", args{"command": "true", "wait_ms": long}); r.IsError {
			harness.Contains(t, r.Text, "again")
		}
		expect(t, c.Exec("echo alive"), args{"stdout": "alive\n"})
	})
}

func TestCommandsDoNotHangByAccident(t *testing.T) {
	eachBackend(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		c := f.Serve(flags...)
		expect(t, c.Exec("cat; read x || echo closed"), args{"stdout": "closed\n"})
		expect(t, c.Exec("git init -q . && git -c user.name=a -c user.email=a@example.com commit --allow-empty; echo returned"), args{"stdout": "returned\n"})
		expect(t, c.Exec("printf 'protocol=https\\nhost=example.invalid\\n' | git credential fill"), args{"exit_code": 128})
		expect(t, c.Exec("setsid sleep 600 & echo $! >pid; echo word; exit 4"), args{"stdout": "word\n", "exit_code": 4})
		expect(t, c.Exec("kill $(cat pid)"), args{"exit_code": 0})
	})
}

func TestStdin(t *testing.T) {
	c := fixture(t).Serve()
	first := c.Call("exec", args{"command": "sort", "stdin": "b\na\n", "wait_ms": long})
	expect(t, first, args{"stdout": "a\nb\n", "status": "exited"})
	expect(t, c.Call("exec", args{"command": "wc -l", "stdin_from": first.Str("job_id"), "wait_ms": long}), args{"stdout": "2\n"})

	open := c.Call("exec", args{"command": "cat", "stdin": "", "wait_ms": long})
	expect(t, open, args{"status": "running", "waiting_for_input": true})
	id := open.Str("job_id")
	expect(t, c.Call("interact", args{"job_id": id, "input": "one\n", "wait_ms": long}), args{"stdout": "one\n", "waiting_for_input": true})
	refused(t, c.Call("interact", args{"job_id": id, "keys": []string{"C-c"}}), "not_a_terminal")
	expect(t, c.Call("interact", args{"job_id": id, "close_stdin": true, "wait_ms": long}), args{"exit_code": 0, "stdout": ""})
	refused(t, c.Call("interact", args{"job_id": id, "input": "late"}), "job_ended")
}

func TestDeathBySignalIsNoSuccess(t *testing.T) {
	c := fixture(t).Serve()
	expect(t, c.Exec("kill -SEGV $$"), args{"exit_code": 139, "signal": "SIGSEGV", "reason": "signal"})
	expect(t, c.Exec("kill -TERM $$"), args{"exit_code": 143, "signal": "SIGTERM", "reason": "signal"})
	expect(t, c.Exec("exit 137"), args{"exit_code": 137, "signal": nil, "reason": "exit"})
}

func TestOutputIsExactUnderConcurrency(t *testing.T) {
	c := fixture(t).Serve()
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for i := range 20 {
				word := fmt.Sprint(caller, "-", i)
				expect(t, c.Exec("printf "+word+"; printf "+word+" >&2; exit "+fmt.Sprint(i)), args{"stdout": word, "stderr": word, "exit_code": i})
			}
		})
	}
	callers.Wait()
}

func TestTextIsCleanAndValid(t *testing.T) {
	c := fixture(t).Serve()
	split := c.Call("exec", args{"command": `printf 'a\342\202'; read x; printf '\254b\377'`, "stdin": "", "wait_ms": long})
	rest := c.Call("interact", args{"job_id": split.Str("job_id"), "close_stdin": true, "wait_ms": long})
	if got := split.Str("stdout") + rest.Str("stdout"); got != "a€b\ufffd" {
		t.Errorf("a character split across calls came as %q", got)
	}
	bar := c.Exec(`for i in $(seq 5000); do printf '\r\033['; printf '32m%d/5000\033[0m' $i; done; echo`)
	expect(t, bar, args{"stdout": "5000/5000\n"})
	if page := c.Call("read_output", args{"job_id": bar.Str("job_id")}); page.Int("total_bytes") < 50000 {
		t.Errorf("the raw bytes were not kept: %v", page.Data)
	}
	if wide := c.Exec(`yes € | tr -d '\n' | head -c 300000`).Str("stdout"); !utf8.ValidString(wide) || strings.Contains(wide, "\ufffd") {
		t.Error("the cut broke a character")
	}
}

func TestLongOutputFitsAReplyAndCanBePaged(t *testing.T) {
	c := fixture(t).Serve()
	r := c.Exec("seq 100000")
	if len(r.Text) > 10000 || strings.Count(r.Text, "\n") > 256 || r.Int("omitted_bytes") < 500000 {
		t.Errorf("the reply has %d bytes and %d lines", len(r.Text), strings.Count(r.Text, "\n"))
	}
	harness.Contains(t, r.Text, "1\n2\n", "99999\n100000\n", "read_output", r.Str("job_id"))
	var got, want strings.Builder
	for offset, more := 0, true; more; {
		page := c.Call("read_output", args{"job_id": r.Str("job_id"), "offset": offset, "limit": 99991})
		got.WriteString(page.Str("output"))
		offset, more = page.Int("next_offset"), page.Get("more") == true
	}
	for i := range 100000 {
		fmt.Fprintln(&want, i+1)
	}
	if got.String() != want.String() {
		t.Errorf("paging gave %d bytes of %d", got.Len(), want.Len())
	}
	expect(t, c.Call("read_output", args{"job_id": r.Str("job_id"), "grep": "^7777\\d$", "limit": 13}), args{"output": "77770\n77771\n", "more": true})
	expect(t, c.Call("read_output", args{"job_id": r.Str("job_id"), "offset": -7}), args{"output": "100000\n"})
}

func TestAFloodKeepsBothEndsAndCountsTheRest(t *testing.T) {
	f := fixture(t)
	configure(f, "[jobs]\noutput_per_job = \"1MiB\"\n")
	c := f.Serve()
	const flood = 256 << 20
	r := c.Call("exec", args{"command": fmt.Sprintf("echo first; yes 1234567 | head -c %d; echo last", flood), "wait_ms": long})
	head, rest, _ := strings.Cut(r.Str("stdout"), "\n[")
	_, tail, _ := strings.Cut(rest, "]\n")
	if !strings.HasPrefix(head, "first\n") || !strings.HasSuffix(tail, "last\n") || len(head)+len(tail)+r.Int("omitted_bytes") != flood+11 {
		t.Errorf("%d + %d + %d omitted is not the %d printed:\n%s", len(head), len(tail), r.Int("omitted_bytes"), flood+11, r.Text)
	}
	expect(t, c.Call("read_output", args{"job_id": r.Str("job_id"), "grep": "first|last"}), args{"output": "first\nlast\n"})
	if kib := strings.Fields(f.Shell("du -sk " + f.State()))[0]; len(kib) > 4 {
		t.Errorf("the state directory holds %s KiB", kib)
	}
	expect(t, c.Call("exec", args{"command": "yes", "timeout_ms": 200, "wait_ms": long}), args{"reason": "timeout"})
}

// stubborn leaves a child in a session of its own that ignores SIGTERM, and holds a lock for as long as it lives.
const stubborn = `(setsid flock held sh -c 'trap "" TERM; touch started; while :; do sleep 0.1; done' >/dev/null 2>&1 &); sleep 600`

func TestEveryEndTakesTheWholeTree(t *testing.T) {
	ends := map[string]func(t *testing.T, c *harness.Client, started func()){
		"timeout": func(t *testing.T, c *harness.Client, started func()) {
			id := c.Call("exec", args{"command": stubborn, "timeout_ms": 3000, "wait_ms": 0}).Str("job_id")
			started()
			expect(t, c.Call("interact", args{"job_id": id, "wait_ms": long}), args{"reason": "timeout"})
		},
		"kill": func(t *testing.T, c *harness.Client, started func()) {
			id := c.Call("exec", args{"command": stubborn, "wait_ms": 0}).Str("job_id")
			started()
			expect(t, c.Call("interact", args{"job_id": id, "signal": "kill", "wait_ms": long}), args{"reason": "killed", "exit_code": 137})
		},
		"cancel": func(_ *testing.T, c *harness.Client, started func()) {
			id, _ := c.Begin("tools/call", args{"name": "exec", "arguments": args{"command": stubborn, "wait_ms": long}})
			started()
			c.Notify("notifications/cancelled", args{"requestId": id})
		},
		"lost client": func(_ *testing.T, c *harness.Client, started func()) {
			c.Call("exec", args{"command": stubborn, "wait_ms": 0})
			started()
			c.Close()
		},
	}
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachBackend(t, func(t *testing.T, f *harness.Fixture, flags []string) {
				free := func() bool { return f.Finish(f.Program("flock", "-n", "held", "true")).Code == 0 }
				c := f.Serve(flags...)
				bystander := c.Call("exec", args{"command": "cat", "stdin": "", "wait_ms": 0}).Str("job_id")
				end(t, c, func() { harness.Eventually(t, "the child started", func() bool { return f.Exists("started") }) })
				harness.Eventually(t, "the child ended", free)
				if name != "lost client" {
					expect(t, c.Call("interact", args{"job_id": bystander, "wait_ms": 0}), args{"status": "running"})
				}
			})
		})
	}
}

func TestADeadSandboxIsReplaced(t *testing.T) {
	eachBackend(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		c := f.Serve(flags...)
		c.Exec("export KEPT=yes")
		id := c.Call("exec", args{"command": "echo before; read x", "stdin": "", "wait_ms": long}).Str("job_id")
		for _, pid := range harness.Descendants(c.Cmd.Process.Pid) {
			if strings.HasSuffix(harness.CommandLine(pid), wire.InitArg) {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		var r harness.Reply
		harness.Eventually(t, "the job ended", func() bool {
			r = c.Call("interact", args{"job_id": id, "wait_ms": 100})
			return r.Str("status") == "exited"
		})
		if r.Int("exit_code") == 0 || !strings.Contains(r.Text, "sandbox died") {
			t.Errorf("the job does not say what happened: %s", r.Text)
		}
		next := c.Exec("echo $KEPT")
		expect(t, next, args{"stdout": "yes\n"})
		harness.Contains(t, next.Text, "a new sandbox")
	})
}

func TestAToolArgumentCanOnlyNarrow(t *testing.T) {
	f := fixture(t)
	secret := f.Write(f.Outside+"/secret", "dummy")
	c := f.Serve()
	narrowed := c.Call("exec", args{"command": "touch a", "profile": "readonly", "wait_ms": long})
	expect(t, narrowed, args{"exit_code": 1, "isolation.profile": "readonly"})
	refused(t, c.Call("exec", args{"command": "touch a", "profile": "host"}), "profile_wider")
	refused(t, c.Call("exec", args{"command": "touch a", "profile": profile(f, "")}), "unknown_profile")
	if r := c.Call("exec", args{"command": "cat secret", "cwd": f.Outside}); !r.IsError || f.Exists("a") {
		t.Errorf("cwd led outside: %s", r.Text)
	}
	expect(t, c.Exec("touch a"), args{"exit_code": 0})
	expect(t, f.Serve("--read", f.Outside).Exec("cat "+secret), args{"stdout": "dummy"})
}

func TestWhichCommandsChangeTheSession(t *testing.T) {
	f := fixture(t)
	c := f.Serve()
	_, answer := c.Begin("tools/call", args{"name": "exec", "arguments": args{"wait_ms": long,
		"command": "touch begun; until [ -e go ]; do sleep 0.01; done; export BESIDE=kept"}})
	harness.Eventually(t, "the first call began", func() bool { return f.Exists("begun") })
	c.Exec("touch go")
	<-answer
	left := c.Call("exec", args{"command": "until [ -e on ]; do sleep 0.01; done; export LEFT=kept", "wait_ms": 1})
	c.Exec("touch on")
	expect(t, c.Call("interact", args{"job_id": left.Str("job_id"), "wait_ms": long}), args{"exit_code": 0})
	expect(t, c.Call("exec", args{"command": "export NARROW=kept; echo $BESIDE", "profile": "readonly"}), args{"stdout": "kept\n"})
	expect(t, c.Exec("echo $BESIDE,$LEFT,$NARROW"), args{"stdout": "kept,,\n"})
}

func TestAReplacedWorkspaceGetsANewSandbox(t *testing.T) {
	eachBackend(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		c := f.Serve(flags...)
		c.Exec("true")
		f.Must(os.Rename(f.Path("."), f.Path(".")+".old"))
		f.Write("fresh", "new tree")
		expect(t, c.Exec("cat fresh"), args{"stdout": "new tree"})
	})
}

func TestTarUnpacksWhoeverOwnedTheFiles(t *testing.T) {
	f := fixture(t)
	f.Shell("echo x >one && tar --owner 1234 -cf a.tar one && rm one")
	expect(t, f.Serve().Exec("tar xf a.tar && tar cf b.tar one && cat one"), args{"stdout": "x\n", "stderr": ""})
}
