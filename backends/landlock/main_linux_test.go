package landlock

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/sandboxinit"
	"bulkhead/internal/sandboxinit/inside"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/testenv"
	"bulkhead/policy"
	"bulkhead/profiles"
)

// This binary is the server, the broker, the init and the command. As a command it runs tests, or one of the probes.

const (
	probeArg = "probe"
	// inDocker makes the tests refuse themselves pidfd_getfd and process_vm_readv, as the default filter of an older Docker does.
	inDocker = "BULKHEAD_TEST_IN_DOCKER"
	// oldestABI is that of the oldest kernel that a broker runs on. It knows neither truncation, signals nor sockets.
	oldestABI = 2
)

// probes are what tests run as `probe NAME ARG...`. What they print is their result.
var probes = map[string]func(args []string) string{}

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == probeArg {
		fmt.Print(probes[os.Args[2]](os.Args[3:]))
		return
	}
	if os.Getenv(inDocker) != "" {
		refuseBorrowing()
	}
	os.Exit(m.Run())
}

func refuseBorrowing() {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_PROCESS_VM_READV, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_PROCESS_VM_WRITEV, Jt: 1},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_PIDFD_GETFD, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	check(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		panic(errno)
	}
}

// check is for probes, and for the steps of a test that cannot fail unless the broker is broken.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// brokered is an open sandbox. Its workspace has a protected hook.
type brokered struct {
	t         *testing.T
	workspace string
	outside   string
	report    backends.Report
	client    *sandboxinit.Client
}

// eachABI runs test under this kernel's Landlock, and under as little of it as an old kernel has.
func eachABI(t *testing.T, test func(t *testing.T, abi int)) {
	t.Parallel()
	newest, gap := inside.LandlockABI()
	if newest < oldestABI {
		testenv.Skip(t, "a broker needs Landlock ABI %d: %s", oldestABI, gap)
	}
	abis := []int{oldestABI}
	if newest > oldestABI && os.Getenv(inDocker) == "" {
		abis = append(abis, newest)
	}
	for _, abi := range abis {
		t.Run("ABI"+strconv.Itoa(abi), func(t *testing.T) {
			t.Parallel()
			test(t, abi)
		})
	}
}

func openSandbox(t *testing.T, abi int, adjust ...func(*policy.Policy)) *brokered {
	root := must(filepath.EvalSymlinks(must(os.MkdirTemp("/var/tmp", "bulkhead-test-"))))
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	s := &brokered{t: t, workspace: root + "/workspace", outside: root + "/outside"}
	write(s.workspace+"/.git/hooks/sample", "inert")
	write(s.outside+"/file", "outside")

	p := must(profiles.Builtin("workspace"))
	p.Workspace, p.Read, p.ReadOnly = s.workspace, []string{must(os.Executable())}, []string{s.workspace + "/.git/hooks"}
	for _, change := range adjust {
		change(&p)
	}
	spec := backends.Spec{Policy: p}
	sandbox, err := openBrokered(t.Context(), spec, unmounted(must(launch.ConfigFor(spec)), abi))
	if err != nil {
		t.Fatal(err)
	}
	s.report, s.client = sandbox.Report(), sandboxinit.NewClient(sandbox)
	t.Cleanup(func() { _ = s.client.Close() })
	return s
}

// hiding hides a file in the workspace, which makes the broker open every file.
func hiding(p *policy.Policy) { p.Hidden = append(p.Hidden, write(p.Workspace+"/.env", secret)) }

const secret = "dummy-5ecret-value"

func write(path, text string) string {
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	check(os.WriteFile(path, []byte(text), 0o644))
	return path
}

func read(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

type output struct {
	mu      sync.Mutex
	text    strings.Builder
	drained chan struct{}
}

func (o *output) Output(_ bool, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text.Write(data)
}

func (o *output) Drained() { close(o.drained) }

func (s *brokered) start(argv ...string) *output {
	out := &output{drained: make(chan struct{})}
	env := []string{"PATH=/usr/bin:/bin", "TMPDIR=" + s.report.Env["TMPDIR"], "WORKSPACE=" + s.workspace, "SELF=" + must(os.Executable())}
	if _, err := s.client.Start(wire.Start{Argv: argv, Env: env, Dir: []byte(s.workspace), Stdin: wire.Null, Stderr: wire.Merged}, out); err != nil {
		s.t.Fatal(err)
	}
	return out
}

func (s *brokered) run(argv ...string) string {
	out := s.start(argv...)
	<-out.drained
	return out.text.String()
}

func (s *brokered) probe(args ...string) string {
	return s.run(append([]string{must(os.Executable()), probeArg}, args...)...)
}

// unconfined runs a probe with no sandbox, in the same workspace.
func (s *brokered) unconfined(args ...string) string {
	cmd := exec.Command(must(os.Executable()), append([]string{probeArg}, args...)...)
	cmd.Dir = s.workspace
	out, _ := cmd.CombinedOutput()
	return string(out)
}

func expect(t *testing.T, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// The tests named TestSame… pass on the host, where they are the control. Here they run again in a sandbox.
func TestInsideIsAsOutside(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		variants := map[string][]func(*policy.Policy){
			"default":      nil,
			"hidden file":  {hiding},
			"open network": {func(p *policy.Policy) { p.Net.Open = true }},
		}
		for name, adjust := range variants {
			if out := openSandbox(t, abi, adjust...).run(must(os.Executable()), "-test.run=^TestSame", "-test.timeout=5m"); out != "PASS\n" {
				t.Errorf("%s:\n%s", name, out)
			}
		}
	})
}

func TestUnderDockersFilter(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(must(os.Executable()), "-test.run=^(TestInsideIsAsOutside|TestASwappedSocketGainsNothing)$")
	cmd.Env = append(os.Environ(), inDocker+"=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
