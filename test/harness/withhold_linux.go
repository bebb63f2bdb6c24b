package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// refusal fails a system call whose argument has all the bits of mask set. With no mask it always fails.
type refusal struct {
	call, arg, mask uint32
	errno           unix.Errno
}

// refusals imitate hosts that withhold a feature.
var refusals = map[string][]refusal{
	// As Docker's default filter does.
	"userns": {
		{call: unix.SYS_CLONE, mask: unix.CLONE_NEWUSER, errno: unix.EPERM},
		{call: unix.SYS_UNSHARE, mask: unix.CLONE_NEWUSER, errno: unix.EPERM},
		{call: unix.SYS_CLONE3, errno: unix.ENOSYS},
		{call: unix.SYS_PIDFD_GETFD, errno: unix.EPERM},
	},
	// As where another program has the one listener that a process can have.
	"broker": {{call: unix.SYS_SECCOMP, arg: 1, mask: unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, errno: unix.EBUSY}},
	// As AppArmor does on Ubuntu 24.04: the namespace is made, but nothing can be mounted in it.
	"mount": {
		{call: unix.SYS_MOUNT, errno: unix.EACCES},
		{call: unix.SYS_FSOPEN, errno: unix.EPERM},
	},
	// As a container with masked paths does. A filter cannot read the type's name, but only /proc has all these flags.
	"proc": {
		{call: unix.SYS_FSMOUNT, arg: 2, mask: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC, errno: unix.EPERM},
		{call: unix.SYS_MOUNT, arg: 3, mask: unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC, errno: unix.EPERM},
	},
	"landlock": {{call: unix.SYS_LANDLOCK_CREATE_RULESET, errno: unix.ENOSYS}},
}

// withholder is the name under which a test binary runs a program for Withhold.
const withholder = "withhold"

func init() {
	if filepath.Base(os.Args[0]) == withholder {
		fmt.Fprintln(os.Stderr, withholder+":", ExecWithout(os.Args[1], os.Args[2:]))
		os.Exit(1)
	}
}

// Withhold makes Command run Bulkhead as on a host that refuses a comma list of features: userns, broker, mount, proc
// or landlock.
func (f *Fixture) Withhold(features string) {
	self, err := os.ReadFile("/proc/self/exe") // its own path is closed to other users
	f.Must(err)
	path := filepath.Join(f.Root, withholder)
	// A process that is forked meanwhile would hold the file open for writing, and then it cannot be run.
	syscall.ForkLock.RLock()
	err = os.WriteFile(path, self, 0o755)
	syscall.ForkLock.RUnlock()
	f.Must(err)
	f.Launcher = []string{path, features}
}

// ExecWithout becomes argv, on a host that refuses a comma list of features.
func ExecWithout(features string, argv []string) error {
	const load, and, equal, give = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_ALU | unix.BPF_AND, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_RET
	const callAt, argsAt = 0, 16
	var filter []unix.SockFilter
	for feature := range strings.SplitSeq(features, ",") {
		for _, r := range refusals[feature] {
			filter = append(filter, []unix.SockFilter{
				{Code: load, K: callAt},
				{Code: equal, K: r.call, Jf: 4},
				{Code: load, K: argsAt + 8*r.arg},
				{Code: and, K: r.mask},
				{Code: equal, K: r.mask, Jf: 1},
				{Code: give, K: unix.SECCOMP_RET_ERRNO | uint32(r.errno)},
			}...)
		}
	}
	filter = append(filter, unix.SockFilter{Code: give, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	if os.Geteuid() != 0 { // root needs no such promise, and so shows whether Bulkhead makes it
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return unix.Exec(argv[0], argv, os.Environ())
}
