package landlock

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
	"bulkhead/policy"
	"bulkhead/test/harness"
)

// allDenied runs each command in the sandbox, where it must fail, and then on the host, where it must work.
func (s *brokered) allDenied(commands ...string) {
	s.t.Helper()
	for _, command := range commands {
		if out := s.run("/bin/sh", "-c", "("+command+") && echo worked"); strings.Contains(out, "worked") || strings.Contains(out, secret) {
			s.t.Errorf("a command could: %s\n%s", command, out)
		}
	}
	for _, command := range commands {
		control := exec.Command("/bin/sh", "-c", command)
		control.Dir, control.Env = s.workspace, []string{"PATH=/usr/bin:/bin", "SELF=" + must(os.Executable())}
		if out, err := control.CombinedOutput(); err != nil {
			s.t.Errorf("even unconfined, a command cannot: %s\n%s", command, out)
		}
	}
}

func TestProtectedPathsHoldHoweverTheyAreReached(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		s := openSandbox(t, abi, hiding)
		check(os.Symlink(".git/hooks", s.workspace+"/link"))
		s.allDenied(
			"echo >link/new",
			"cd .git/hooks && echo >>sample",
			"exec 3<.git/hooks/sample && echo >/proc/self/fd/3",
			"exec 3<.git/hooks && echo >/dev/fd/3/other",
			"echo >/proc/self/cwd/.git/hooks/third",
			"chmod +x link/sample",
			"touch link/sample",
			"truncate -s 1 link/sample",
			"mkfifo link/fifo",
			"ln -s /bin/true link/pre-commit",
			"ln link/sample second-name",
			"$SELF probe bind link/socket",
			"test -w link/sample",
			"rm link/sample",
			"mv .git/hooks .git/old",
			"mv .git elsewhere",

			"cat .env",
			"cat /proc/self/cwd/.env",
			"ln -sf .env alias && cat alias",
			"ln .env copy",
			"$SELF probe reopen .env",
			"mv .env shown",
		)
	})
}

func TestACoverCanBeAddedAndEndsWithItsPath(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		s := openSandbox(t, abi)
		tasks := write(s.workspace+"/tools/editor/tasks", "")
		check(s.client.Cover(mounts.Plan{{Kind: mounts.Protect, Source: tasks, Target: tasks}}))
		check(os.Rename(write(tasks+".lock", ""), tasks))
		s.allDenied("echo >tools/editor/tasks", "mv tools other")
		expect(t, s.run("/bin/sh", "-c", "mkdir -p tools/editor && echo >tools/editor/tasks"), "")

		free := s.report.Env["TMPDIR"]
		if s.client.Cover(mounts.Plan{{Kind: mounts.Protect, Source: free, Target: free}}) == nil {
			t.Error("a cover was accepted where Landlock allows writes")
		}
	})
}

func TestAFileCanBeReplacedAndHiddenInARunningSandbox(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		s := openSandbox(t, abi)
		config, private := write(s.workspace+"/.git/config", secret), write(s.report.Env["TMPDIR"]+"/config", "copy\n")
		check(s.client.Cover(mounts.Plan{{Kind: mounts.Link, Source: private, Target: config}, {Kind: mounts.Hide, Source: config, Target: config}}))
		const script = "echo more >>.git/config; ln -s .git/config alias; cat alias; readlink .git/config"
		expect(t, s.run("/bin/sh", "-c", script), "copy\nmore\n"+private+"\n")
		expect(t, read(config), secret)
		s.allDenied("ln -P .git/config second-name", "rm .git/config")

		if s.client.Cover(mounts.Plan{{Kind: mounts.Bind, Source: s.outside, Target: s.workspace + "/.git", Dir: true}}) == nil {
			t.Error("a directory was said to be mounted")
		}
	})
}

func TestTheHostsTemporaryFilesStayOutOfReach(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		for _, parent := range []string{"/tmp", "/dev/shm"} {
			dir := must(os.MkdirTemp(parent, "host-"))
			defer os.RemoveAll(dir)
			file := write(dir+"/file", secret)
			s, other := openSandbox(t, abi), openSandbox(t, abi)
			expect(t, s.run("/bin/sh", "-c", "mkdir $0 && echo ours >$0/file && cat $0/file && ls $(dirname $0) | wc -l", dir), "ours\n1\n")
			expect(t, read(file), secret)
			other.allDenied("cat "+file, "cat /proc/self/root"+file, "cd / && cat ."+file, "chmod 600 "+file, "rm "+file)

			scratch := s.report.Env["TMPDIR"]
			s.run("/bin/sh", "-c", "mkdir -p $TMPDIR/closed/inner && chmod 500 $TMPDIR/closed")
			check(s.client.Close())
			expect(t, unix.Access(scratch, unix.F_OK), unix.ENOENT)
		}
	})
}

func TestTheHostsObjectsStayOutOfReach(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		s := openSandbox(t, abi)
		master, slave, err := pty.Open()
		check(err)
		defer master.Close()
		defer slave.Close()
		key := 0x62690000 + os.Getpid()&0xfff<<4 + abi
		segment := must(unix.SysvShmGet(key, 4096, unix.IPC_CREAT|unix.IPC_EXCL|0o600))
		defer func() { _, _ = unix.SysvShmCtl(segment, unix.IPC_RMID, nil) }()
		process := exec.Command("/bin/sleep", "600")
		process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		check(process.Start())
		defer func() { _, _ = process.Process.Kill(), process.Wait() }()
		pid := strconv.Itoa(process.Process.Pid)
		datagrams := must(net.ListenPacket("unixgram", s.workspace+"/datagrams"))
		defer datagrams.Close()

		s.allDenied(
			"echo >"+slave.Name(),
			"chmod 600 "+slave.Name(),
			"$SELF probe attach "+strconv.Itoa(segment),
			"$SELF probe segment "+strconv.Itoa(key),
			"kill -CONT "+pid,
			"kill -CONT -"+pid,
			"$SELF probe pidfd "+pid,
			"$SELF probe dial unixgram datagrams",
			"kill -CONT "+strconv.Itoa(s.report.Launcher),
			"exec 3<"+s.outside+"/file",
			"chmod 600 "+s.outside+"/file",
		)
	})
}

func TestTheBrokerDoesNotOpenItself(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		s := openSandbox(t, abi, hiding)
		broker := "/proc/" + strconv.Itoa(s.report.Launcher)
		for _, path := range []string{broker + "/maps", broker + "/fd/2", broker + "/task/" + strconv.Itoa(s.report.Launcher) + "/mem"} {
			harness.Contains(t, s.run("/bin/sh", "-c", ": <"+path+" || echo refused"), "Permission denied")
		}
		harness.Contains(t, s.run("/bin/cat", "/proc/self/comm"), "cat")
	})
}

func TestTheLoopbackIsPrivateBothWays(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		s := openSandbox(t, abi)
		hosts := must(net.Listen("tcp", "127.0.0.1:0"))
		defer hosts.Close()
		s.allDenied("$SELF probe dial tcp " + hosts.Addr().String())

		// The same port is free inside, and the host finds nothing at one that a command was given.
		for i, address := range []string{hosts.Addr().String(), "127.0.0.1:0"} {
			told := fmt.Sprint(s.workspace, "/address", i)
			s.start(must(os.Executable()), probeArg, "serve", address, told)
			harness.Eventually(t, "it listened", func() bool { return read(told) != "" })
			expect(t, s.probe("dial", "tcp", read(told)), "")
		}
		if conn, err := net.Dial("tcp", read(s.workspace+"/address1")); err == nil {
			t.Errorf("the host reached %v", conn.RemoteAddr())
		}
	})
}

func TestTheSandboxEndsWithItsBroker(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		s := openSandbox(t, abi)
		// These make no call that the broker would have answered, and each has left its process group.
		s.start("/bin/bash", "-c", `setsid sh -c 'echo $$ >session; exec sleep 600' & set -m; sh -c 'echo $$ >group; exec sleep 600' & wait`)
		sleeping := func(name string) bool {
			return strings.Contains(read("/proc/"+strings.TrimSpace(read(s.workspace+"/"+name))+"/stat"), "(sleep) S")
		}
		harness.Eventually(t, "both slept", func() bool { return sleeping("session") && sleeping("group") })
		check(unix.Kill(s.report.Launcher, unix.SIGKILL))
		<-s.client.Lost()
		harness.Eventually(t, "both ended", func() bool { return !sleeping("session") && !sleeping("group") })
	})
}

func TestEveryGuaranteeIsReported(t *testing.T) {
	eachABI(t, func(t *testing.T, abi int) {
		for _, g := range openSandbox(t, abi).report.Lacks(policy.Guarantees()) {
			if !g.IsLimit() {
				t.Errorf("%s is missing", g)
			}
		}
	})
}

// These probes print nothing if they succeed, and panic if they fail.
func init() {
	number := func(text string) int { return must(strconv.Atoi(text)) }
	for name, probe := range map[string]func(args []string){
		"bind":    func(args []string) { must(net.Listen("unix", args[0])) },
		"dial":    func(args []string) { must(must(net.Dial(args[0], args[1])).Write([]byte("x"))) },
		"attach":  func(args []string) { must(unix.SysvShmAttach(number(args[0]), 0, 0)) },
		"segment": func(args []string) { must(unix.SysvShmGet(number(args[0]), 0, 0)) },
		"pidfd": func(args []string) {
			check(unix.PidfdSendSignal(must(unix.PidfdOpen(number(args[0]), 0)), unix.SIGCONT, nil, 0))
		},
		"reopen": func(args []string) {
			must(os.ReadFile("/proc/self/fd/" + strconv.Itoa(must(unix.Open(args[0], unix.O_PATH, 0)))))
		},
		"serve": func(args []string) {
			listener := must(net.Listen("tcp", args[0]))
			write(args[1], listener.Addr().String())
			for {
				must(listener.Accept())
			}
		},
	} {
		probes[name] = func(args []string) string {
			probe(args)
			return ""
		}
	}
}

func TestTheHostsArgumentsCannotBeRead(t *testing.T) {
	host := exec.Command("sleep", "60")
	host.Args[0] = "tool --password=" + secret
	host.Env = []string{"TOKEN=" + secret}
	check(host.Start())
	t.Cleanup(func() { _, _ = host.Process.Kill(), host.Wait() })
	dir := "/proc/" + strconv.Itoa(host.Process.Pid)
	eachABI(t, func(t *testing.T, abi int) {
		s := openSandbox(t, abi)
		check(os.Symlink(dir+"/cmdline", s.workspace+"/link"))
		s.allDenied("cat "+dir+"/cmdline", "cat "+dir+"/task/*/cmdline", "cd "+dir+" && cat cmdline", "cat link", "cat "+dir+"/environ",
			"cat /proc/self/root"+dir+"/cmdline")
		const own = `cat /proc/$$/cmdline /proc/self/maps /proc/self/environ /proc/meminfo /proc/mounts >/dev/null &&
			{ [ ! -e /etc/mtab ] || cat /etc/mtab >/dev/null; } && ln -s /proc/meminfo memory && cat memory >/dev/null && cd /proc/$$ && head -c 7 cmdline`
		if out := s.run("/bin/sh", "-c", own); out != "/bin/sh" {
			t.Errorf("a command reads of itself: %s", out)
		}
	})
}
