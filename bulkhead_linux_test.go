package bulkhead_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"bulkhead"
	"bulkhead/internal/testenv"
)

// TestMain keeps the audit log and the private homes of these tests out of the user's own directories.
func TestMain(m *testing.M) {
	scratch, err := os.MkdirTemp("", "bulkhead-api")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(scratch)
	realCache, _ := exec.Command("go", "env", "GOCACHE").Output()
	goCache = strings.TrimSpace(string(realCache))
	goConfig = os.Getenv("XDG_CONFIG_HOME")
	for _, name := range []string{"XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"} {
		if err := os.Setenv(name, filepath.Join(scratch, name)); err != nil {
			log.Print(err)
		}
	}
	m.Run()
}

// These are the user's own, for the go command.
var goCache, goConfig string

func open(t *testing.T, options bulkhead.Options) *bulkhead.Sandbox {
	t.Helper()
	options.Workspace = t.TempDir()
	sandbox, err := bulkhead.Open(t.Context(), options)
	must(t, err)
	t.Cleanup(func() { _ = sandbox.Close() })
	return sandbox
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStreamsAndStatusAreAsInOsExec(t *testing.T) {
	sandbox := open(t, bulkhead.Options{Env: []string{"ALL=a"}})
	t.Setenv("NOT_PASSED", "x")
	must(t, os.Mkdir(filepath.Join(sandbox.Workspace(), "sub"), 0o700))

	cmd := sandbox.Shell(t.Context(), `echo $ALL$ONE$NOT_PASSED; echo "${PWD##*/}" >&2; cat; exit 3`)
	cmd.Dir, cmd.Env, cmd.Stdin = "sub", []string{"ONE=1"}, bytes.NewBufferString("input")
	out, err := cmd.CombinedOutput()
	if failure, ok := errors.AsType[*bulkhead.ExitError](err); !ok || failure.ExitCode() != 3 || string(out) != "a1\nsub\ninput" {
		t.Errorf("got %q, %v", out, err)
	}
	if cmd.Run() == nil {
		t.Error("a command ran twice")
	}

	_, err = sandbox.Shell(t.Context(), "echo why >&2; false").Output()
	if failure, ok := errors.AsType[*bulkhead.ExitError](err); !ok || string(failure.Stderr) != "why\n" {
		t.Errorf("got %v", err)
	}

	broken := errors.New("the reader broke")
	cmd = sandbox.Command(t.Context(), "cat")
	cmd.Stdin = iotest.ErrReader(broken)
	if err := cmd.Run(); !errors.Is(err, broken) {
		t.Errorf("with input that failed, got %v", err)
	}
}

func TestRefusalsAreTyped(t *testing.T) {
	cmd := open(t, bulkhead.Options{}).Command(t.Context(), "no-such-program")
	refused, ok := errors.AsType[*bulkhead.RefusedError](cmd.Run())
	if !ok || refused.Code != "not_found" || refused.Fix == "" || cmd.ExitCode() != -1 || cmd.Receipt().ID == "" {
		t.Errorf("got %+v", refused)
	}
	_, err := bulkhead.Open(t.Context(), bulkhead.Options{Workspace: t.TempDir(), Backend: "host"})
	if _, ok := errors.AsType[*bulkhead.RefusedError](err); !ok {
		t.Errorf("a backend that confines nothing gave %v", err)
	}
}

func TestACommandCanBeStopped(t *testing.T) {
	sandbox := open(t, bulkhead.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	cmd := sandbox.Command(ctx, "sleep", "600")
	must(t, cmd.Start())
	cancel()
	if err := cmd.Wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("after the context ended, got %v", err)
	}
	if err := sandbox.Command(ctx, "true").Run(); !errors.Is(err, context.Canceled) {
		t.Errorf("with a context that had ended, got %v", err)
	}

	cmd = sandbox.Command(t.Context(), "sleep", "600")
	must(t, cmd.Start())
	must(t, cmd.Signal(syscall.SIGINT))
	if _ = cmd.Wait(); cmd.ExitCode() != 130 {
		t.Errorf("after SIGINT, got %d", cmd.ExitCode())
	}

	cmd = sandbox.Command(t.Context(), "sleep", "600")
	cmd.Timeout = time.Millisecond
	if err := cmd.Run(); err == nil || cmd.Receipt().Outcome.Reason != "timeout" {
		t.Errorf("past its timeout, got %v", err)
	}
}

// All commands of a sandbox share one stream to its init, so one that waits for its reader must not stop the others.
func TestOneCommandCanFeedAnother(t *testing.T) {
	sandbox := open(t, bulkhead.Options{})
	producer := sandbox.Command(t.Context(), "head", "-c", "200000000", "/dev/zero")
	pipe, err := producer.StdoutPipe()
	must(t, err)
	must(t, producer.Start())
	must(t, sandbox.Command(t.Context(), "sleep", "0.2").Run())
	if status := producer.Receipt().Outcome.Status; status != "running" {
		t.Errorf("with nobody reading, the producer has %s", status)
	}

	consumer := sandbox.Command(t.Context(), "wc", "-c")
	consumer.Stdin = pipe
	out, err := consumer.Output()
	must(t, errors.Join(err, producer.Wait()))
	if string(out) != "200000000\n" {
		t.Errorf("got %q", out)
	}
}

func TestPipes(t *testing.T) {
	sandbox := open(t, bulkhead.Options{})
	cmd := sandbox.Shell(t.Context(), `read -r word; exec yes "$word"`)
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = io.WriteString(stdin, "again\n")
	must(t, err)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, errors.Join(err, stdout.Close()))
	if _ = cmd.Wait(); line != "again\n" || cmd.Receipt().Outcome.Signal != "SIGPIPE" {
		t.Errorf("got %q, and %+v", line, cmd.Receipt().Outcome)
	}
}

func TestTheExamplesPassInAnotherModule(t *testing.T) {
	testenv.Slow(t)
	here, err := os.Getwd()
	must(t, err)
	module := t.TempDir()
	for _, name := range []string{"example_test.go", "go.sum"} {
		content, err := os.ReadFile(name)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(module, name), content, 0o600))
	}
	// Our own list of requirements stands in for `go mod tidy`, which would send traffic.
	ours, err := os.ReadFile("go.mod")
	must(t, err)
	goMod := strings.NewReplacer("module bulkhead", "module example.test/user", "=> ./", "=> "+here+"/").Replace(string(ours))
	goMod += "require bulkhead v0.0.0\nreplace bulkhead => " + here + "\n"
	must(t, os.WriteFile(filepath.Join(module, "go.mod"), []byte(goMod), 0o600))

	build := exec.Command("go", "test", "-c", "-o", "examples")
	build.Dir = module
	build.Env = append(os.Environ(), "GOCACHE="+goCache, "XDG_CONFIG_HOME="+goConfig, "GOPROXY=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	out, err := exec.Command(filepath.Join(module, "examples"), "-test.v").CombinedOutput()
	if err != nil || strings.Count(string(out), "--- PASS: Example") < 2 {
		t.Errorf("%v\n%s", err, out)
	}
}
