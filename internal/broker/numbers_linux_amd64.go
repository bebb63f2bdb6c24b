package broker

import (
	"maps"

	"golang.org/x/sys/unix"
)

// abis lists those that the filter knows. It refuses every call of any other.
func abis() []*abi {
	amd64 := nativeABI(unix.AUDIT_ARCH_X86_64)
	maps.Copy(amd64.numbers, map[string]uint32{
		"access": unix.SYS_ACCESS, "chmod": unix.SYS_CHMOD, "chown": unix.SYS_CHOWN, "creat": unix.SYS_CREAT,
		"futimesat": unix.SYS_FUTIMESAT, "lchown": unix.SYS_LCHOWN, "link": unix.SYS_LINK, "lstat": unix.SYS_LSTAT,
		"mkdir": unix.SYS_MKDIR, "mknod": unix.SYS_MKNOD, "open": unix.SYS_OPEN, "readlink": unix.SYS_READLINK,
		"rename": unix.SYS_RENAME, "rmdir": unix.SYS_RMDIR, "stat": unix.SYS_STAT, "symlink": unix.SYS_SYMLINK,
		"unlink": unix.SYS_UNLINK, "utime": unix.SYS_UTIME, "utimes": unix.SYS_UTIMES,
	})
	// A call goes by the name of the 64-bit one that does the same: chown32 is "chown", and the old chown "chown16".
	i386 := &abi{
		arch: unix.AUDIT_ARCH_I386, wordSize: 4, mmap: 192, munmap: 91, ioctl: 54,
		numbers: map[string]uint32{
			"access": 33, "bind": 361, "chdir": 12, "chmod": 15, "chown": 212, "chown16": 182, "clone": 120, "connect": 362,
			"creat": 8, "execve": 11, "execveat": 358, "faccessat": 307, "faccessat2": 439, "fchmod": 94, "fchmodat": 306,
			"fchmodat2": 452, "fchown": 207, "fchown16": 95, "fchownat": 298, "fcntl": 55, "fcntl64": 221, "file_setattr": 469,
			"fremovexattr": 237, "fsetxattr": 228, "futimesat": 299, "getcwd": 183, "getpeername": 368, "getsockname": 367,
			"getxattr": 229, "inotify_add_watch": 292, "ioctl": 54, "ipc": 117, "kill": 37, "landlock_create_ruleset": 444,
			"lchown": 198, "lchown16": 16, "lgetxattr": 230, "link": 9, "linkat": 303, "listen": 363, "listxattr": 232,
			"llistxattr": 233, "lremovexattr": 236, "lsetxattr": 227, "lstat": 107, "lstat64": 196, "mkdir": 39, "mkdirat": 296,
			"mknod": 14, "mknodat": 297, "mq_open": 277, "mq_unlink": 278, "msgctl": 402, "msgget": 399, "msgrcv": 401,
			"msgsnd": 400, "newfstatat": 300, "open": 5, "openat": 295, "openat2": 437, "pidfd_send_signal": 424, "prctl": 172,
			"prlimit64": 340, "readlink": 85, "readlinkat": 305, "recvfrom": 371, "recvmmsg": 337, "recvmsg": 372,
			"removexattr": 235, "removexattrat": 466, "rename": 38, "renameat": 302, "renameat2": 353, "rmdir": 40,
			"rt_sigqueueinfo": 178, "rt_tgsigqueueinfo": 335, "semctl": 394, "semget": 393, "semtimedop": 420, "sendmmsg": 345,
			"sendmsg": 370, "sendto": 369, "setpgid": 57, "setsid": 66, "setsockopt": 366, "setxattr": 226, "setxattrat": 463,
			"shmat": 397, "shmctl": 396, "shmget": 395, "socket": 359, "socketcall": 102, "socketpair": 360, "stat": 106,
			"stat64": 195, "statfs": 99, "statfs64": 268, "statx": 383, "symlink": 83, "symlinkat": 304, "tgkill": 270, "tkill": 238,
			"truncate": 92, "truncate64": 193, "unlink": 10, "unlinkat": 301, "utime": 30, "utimensat": 320, "utimensat_time64": 412,
			"utimes": 271,
		},
	}
	return []*abi{amd64, i386}
}
