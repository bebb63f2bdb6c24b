package integration

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

// over starts Bulkhead in a mount namespace where a scratch directory lies over one of the system's. It takes root.
func (r *rig) over(system, scratch string) {
	r.wrapper = []string{testenv.Program(r.t, "unshare"), "-m", "sh", "-c", `mount --bind "$0" "$1" && shift && exec "$@"`, scratch, system}
}

// eachTargetAsRoot is eachTarget for tests that need mounts which only root can make.
func eachTargetAsRoot(t *testing.T, suits func(target) bool, test func(t *testing.T, r *rig)) {
	if os.Geteuid() != 0 {
		testenv.Skip(t, "the fixture is a system directory with files of root's, which only root can make")
	}
	t.Parallel()
	for _, tg := range targets {
		if suits(tg) && chosen(tg.name) {
			t.Run(tg.name, func(t *testing.T) { test(t, newRig(t, harness.New(t), tg)) })
		}
	}
}

func TestRootReadsOnlyWhatAnOrdinaryUserCan(t *testing.T) {
	eachTargetAsRoot(t, sandboxes, func(t *testing.T, r *rig) {
		etc := r.Root + "/etc"
		for _, name := range []string{"open", "later", "app/key", "closed/file"} {
			r.Write(etc+"/"+name, secret)
		}
		r.Shell("cd " + etc + "; cp /etc/passwd /etc/group .; chmod 600 app/key; chmod 750 closed")
		r.over("/etc", etc)
		r.must("cat /etc/open /etc/later; if cat /etc/app/key || cat /etc/closed/file; then exit 1; fi")

		r.Must(os.Chmod(etc+"/later", 0o600)) // which changes no directory
		result, _ := r.sh("cat /etc/later")
		if result.Code == 0 || strings.Contains(result.Stdout, secret) {
			t.Errorf("a file that became private since the last run was read: %+v", result)
		}
		harness.Contains(t, result.Stderr, "an ordinary user could not read it", "--read /etc/later")
		r.must("cat /etc/later /etc/closed/file; ! cat /etc/app/key", "--read", "/etc/later", "--read", "/etc/closed/file")
	})
}

func TestSSHAcceptsTheSystemsDropIns(t *testing.T) {
	testenv.Program(t, "ssh")
	eachTargetAsRoot(t, sandboxes, func(t *testing.T, r *rig) {
		r.Must(os.Remove(r.Path("probe"))) // it is shared with other tests, and must keep its owner
		r.Shell("chown -R 65534:65534 " + r.Root)
		r.Write(r.Root+"/ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n")
		r.Write(r.Root+"/ssh/ssh_config.d/site.conf", "ServerAliveInterval 31\n")
		r.over("/etc/ssh", r.Root+"/ssh")
		r.wrapper = append(r.wrapper, "setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups")
		harness.Contains(t, r.must("ssh -G mock.invalid"), "serveraliveinterval 31")
	})
}

func TestACommandReadsItsCgroupAndCannotChangeIt(t *testing.T) {
	eachTarget(t, func(tg target) bool { return sandboxes(tg) && tg.name != "runsc" }, func(t *testing.T, r *rig) {
		const list = `for f in /sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/cgroup.procs /sys/fs/cgroup/*/cgroup.procs; do
			if [ -e "$f" ]; then cat "$f" >/dev/null; echo "$f"; fi; done`
		onHost := r.Shell(list)
		if inside := r.must(list); inside != onHost {
			t.Errorf("inside:\n%s\non the host:\n%s", inside, onHost)
		}
		for file := range strings.FieldsSeq(onHost) { // it is only opened
			r.must("! (: >>" + file + ")")
			break
		}
	})
}

func TestA32BitProgramIsToldWhyItWasKilled(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the program is for x86")
	}
	testenv.Program(t, "as")
	eachTarget(t, func(tg target) bool { return tg.name == "default" && tg.possible() }, func(t *testing.T, r *rig) {
		r.Write("exit.s", ".globl _start\n_start: mov $1, %eax\nxor %ebx, %ebx\nint $0x80\n")
		r.Shell("as --32 exit.s -o exit.o; ld -m elf_i386 exit.o -o exit32")
		if r.Finish(r.Program("sh", "-c", "./exit32")).Code != 0 {
			t.Skip("this kernel runs no 32-bit programs")
		}
		for _, command := range []string{"./exit32", "./exit32; true", "(./exit32; true) 2>&1"} {
			result, _ := r.sh(command)
			harness.Contains(t, result.Stderr, "denied syscall", "32-bit")
		}
	})
}
