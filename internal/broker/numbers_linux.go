package broker

import "golang.org/x/sys/unix"

// nativeABI describes the 64-bit calls that every architecture has.
func nativeABI(arch uint32) *abi {
	return &abi{
		arch: arch, wordSize: 8, mmap: unix.SYS_MMAP, munmap: unix.SYS_MUNMAP, ioctl: unix.SYS_IOCTL,
		numbers: map[string]uint32{
			"bind": unix.SYS_BIND, "chdir": unix.SYS_CHDIR, "clone": unix.SYS_CLONE, "connect": unix.SYS_CONNECT,
			"execve": unix.SYS_EXECVE, "execveat": unix.SYS_EXECVEAT, "faccessat": unix.SYS_FACCESSAT,
			"faccessat2": unix.SYS_FACCESSAT2, "fchmod": unix.SYS_FCHMOD, "fchmodat": unix.SYS_FCHMODAT,
			"fchmodat2": unix.SYS_FCHMODAT2, "fchown": unix.SYS_FCHOWN, "fchownat": unix.SYS_FCHOWNAT, "fcntl": unix.SYS_FCNTL,
			"file_setattr": unix.SYS_FILE_SETATTR, "fremovexattr": unix.SYS_FREMOVEXATTR, "fsetxattr": unix.SYS_FSETXATTR,
			"getcwd": unix.SYS_GETCWD, "getpeername": unix.SYS_GETPEERNAME, "getsockname": unix.SYS_GETSOCKNAME,
			"getxattr": unix.SYS_GETXATTR, "inotify_add_watch": unix.SYS_INOTIFY_ADD_WATCH, "ioctl": unix.SYS_IOCTL,
			"kill": unix.SYS_KILL, "landlock_create_ruleset": unix.SYS_LANDLOCK_CREATE_RULESET, "lgetxattr": unix.SYS_LGETXATTR,
			"linkat": unix.SYS_LINKAT, "listen": unix.SYS_LISTEN, "listxattr": unix.SYS_LISTXATTR, "llistxattr": unix.SYS_LLISTXATTR,
			"lremovexattr": unix.SYS_LREMOVEXATTR, "lsetxattr": unix.SYS_LSETXATTR, "mkdirat": unix.SYS_MKDIRAT,
			"mknodat": unix.SYS_MKNODAT, "mq_open": unix.SYS_MQ_OPEN, "mq_unlink": unix.SYS_MQ_UNLINK, "msgctl": unix.SYS_MSGCTL,
			"msgget": unix.SYS_MSGGET, "msgrcv": unix.SYS_MSGRCV, "msgsnd": unix.SYS_MSGSND, "newfstatat": unix.SYS_NEWFSTATAT,
			"openat": unix.SYS_OPENAT, "openat2": unix.SYS_OPENAT2, "pidfd_send_signal": unix.SYS_PIDFD_SEND_SIGNAL,
			"prctl": unix.SYS_PRCTL, "prlimit64": unix.SYS_PRLIMIT64, "readlinkat": unix.SYS_READLINKAT,
			"recvfrom": unix.SYS_RECVFROM, "recvmmsg": unix.SYS_RECVMMSG, "recvmsg": unix.SYS_RECVMSG,
			"removexattr": unix.SYS_REMOVEXATTR, "removexattrat": unix.SYS_REMOVEXATTRAT, "renameat": unix.SYS_RENAMEAT,
			"renameat2": unix.SYS_RENAMEAT2, "rt_sigqueueinfo": unix.SYS_RT_SIGQUEUEINFO,
			"rt_tgsigqueueinfo": unix.SYS_RT_TGSIGQUEUEINFO, "semctl": unix.SYS_SEMCTL, "semget": unix.SYS_SEMGET,
			"semop": unix.SYS_SEMOP, "semtimedop": unix.SYS_SEMTIMEDOP, "sendmmsg": unix.SYS_SENDMMSG, "sendmsg": unix.SYS_SENDMSG,
			"sendto": unix.SYS_SENDTO, "setpgid": unix.SYS_SETPGID, "setsid": unix.SYS_SETSID, "setsockopt": unix.SYS_SETSOCKOPT,
			"setxattr": unix.SYS_SETXATTR, "setxattrat": unix.SYS_SETXATTRAT, "shmat": unix.SYS_SHMAT, "shmctl": unix.SYS_SHMCTL,
			"shmget": unix.SYS_SHMGET, "socket": unix.SYS_SOCKET, "socketpair": unix.SYS_SOCKETPAIR, "statfs": unix.SYS_STATFS,
			"statx": unix.SYS_STATX, "symlinkat": unix.SYS_SYMLINKAT, "tgkill": unix.SYS_TGKILL, "tkill": unix.SYS_TKILL,
			"truncate": unix.SYS_TRUNCATE, "unlinkat": unix.SYS_UNLINKAT, "utimensat": unix.SYS_UTIMENSAT,
		},
	}
}
