package broker

import (
	"slices"

	"golang.org/x/sys/unix"
)

type handler func(*broker, *call) reply

// trap is a system call that the filter stops, if all its conditions hold. The first that applies counts. With no
// handler, the filter itself gives errno.
type trap struct {
	name   string
	when   []condition
	handle handler
	errno  unix.Errno
}

func answer(name string, handle handler, when ...condition) trap {
	return trap{name: name, handle: handle, when: when}
}

func refuse(name string, errno unix.Errno, when ...condition) trap {
	return trap{name: name, errno: errno, when: when}
}

// answerIfGiven traps a call whose argument is a pointer other than NULL.
func answerIfGiven(name string, handle handler, arg int) []trap {
	upper := isNot(arg, 0)
	upper.upper = true
	return []trap{answer(name, handle, isNot(arg, 0)), answer(name, handle, upper)}
}

// traps lists all that the filter stops. A trapped call costs microseconds, and can fail with EINTR if a signal comes
// before the broker has received it. So nothing is here that Landlock can decide, and neither are close and fork.
func traps(s setup) []trap {
	return slices.Concat(changeTraps(), metadataTraps(), lookupTraps(), socketTraps(s), ipcTraps(), processTraps(s), ioctlTraps(s))
}

func changeTraps() []trap {
	const created = unix.O_CREAT | unix.O_WRONLY | unix.O_TRUNC
	return []trap{
		answer("openat", func(b *broker, c *call) reply { return b.open(c, c.inDir(0, 1), openFlags(c.int(2)), c.args[3]) }),
		answer("open", func(b *broker, c *call) reply { return b.open(c, inCwd(0), openFlags(c.int(1)), c.args[2]) }),
		answer("creat", func(b *broker, c *call) reply { return b.open(c, inCwd(0), created, c.args[1]) }),
		refuse("openat2", unix.ENOSYS), // its flags lie in memory, and its callers fall back on openat
		answer("truncate", func(b *broker, c *call) reply { return b.truncate(c, inCwd(0), c.long(1)) }),
		answer("truncate64", func(b *broker, c *call) reply { return b.truncate(c, inCwd(0), int64(c.args[2]<<32|c.args[1])) }),
		answer("mkdir", func(b *broker, c *call) reply { return b.mkdir(c, inCwd(0), c.args[1]) }),
		answer("mkdirat", func(b *broker, c *call) reply { return b.mkdir(c, c.inDir(0, 1), c.args[2]) }),
		answer("mknod", func(b *broker, c *call) reply { return b.mknod(c, inCwd(0), c.args[1], c.args[2]) }),
		answer("mknodat", func(b *broker, c *call) reply { return b.mknod(c, c.inDir(0, 1), c.args[2], c.args[3]) }),
		answer("symlink", func(b *broker, c *call) reply { return b.symlink(c, c.args[0], inCwd(1)) }),
		answer("symlinkat", func(b *broker, c *call) reply { return b.symlink(c, c.args[0], c.inDir(1, 2)) }),
		answer("unlink", func(b *broker, c *call) reply { return b.unlink(c, inCwd(0), 0) }),
		answer("rmdir", func(b *broker, c *call) reply { return b.unlink(c, inCwd(0), unix.AT_REMOVEDIR) }),
		answer("unlinkat", func(b *broker, c *call) reply { return b.unlink(c, c.inDir(0, 1), c.int(2)) }),
		answer("rename", func(b *broker, c *call) reply { return b.rename(c, inCwd(0), inCwd(1), 0) }),
		answer("renameat", func(b *broker, c *call) reply { return b.rename(c, c.inDir(0, 1), c.inDir(2, 3), 0) }),
		answer("renameat2", func(b *broker, c *call) reply { return b.rename(c, c.inDir(0, 1), c.inDir(2, 3), c.args[4]) }),
		answer("link", func(b *broker, c *call) reply { return b.link(c, inCwd(0), inCwd(1), 0) }),
		answer("linkat", func(b *broker, c *call) reply { return b.link(c, c.inDir(0, 1), c.inDir(2, 3), c.int(4)) }),
		// The broker would write on behalf of a program that had restricted itself further, so say that it cannot.
		refuse("landlock_create_ruleset", unix.EOPNOTSUPP),
	}
}

func metadataTraps() []trap {
	setTimesAt := func(format func(*call) timeFormat) handler {
		return func(b *broker, c *call) reply { return b.setTimes(c, c.inDir(0, 1), c.args[2], format(c), c.int(3)) }
	}
	return []trap{
		answer("chmod", func(b *broker, c *call) reply { return b.chmod(c, inCwd(0), c.args[1], 0) }),
		answer("fchmod", func(b *broker, c *call) reply { return b.chmod(c, c.descriptor(0), c.args[1], 0) }),
		answer("fchmodat", func(b *broker, c *call) reply { return b.chmod(c, c.inDir(0, 1), c.args[2], 0) }),
		answer("fchmodat2", func(b *broker, c *call) reply { return b.chmod(c, c.inDir(0, 1), c.args[2], c.int(3)) }),
		answer("chown", func(b *broker, c *call) reply { return b.chown(c, inCwd(0), 1, 0) }),
		answer("lchown", func(b *broker, c *call) reply { return b.chown(c, inCwd(0).noFollow(), 1, 0) }),
		answer("fchown", func(b *broker, c *call) reply { return b.chown(c, c.descriptor(0), 1, 0) }),
		answer("fchownat", func(b *broker, c *call) reply { return b.chown(c, c.inDir(0, 1), 2, c.int(4)) }),
		refuse("chown16", unix.ENOSYS), refuse("lchown16", unix.ENOSYS), refuse("fchown16", unix.ENOSYS),
		answer("utime", func(b *broker, c *call) reply { return b.setTimes(c, inCwd(0), c.args[1], c.utimbuf(), 0) }),
		answer("utimes", func(b *broker, c *call) reply { return b.setTimes(c, inCwd(0), c.args[1], c.timeval(), 0) }),
		answer("futimesat", func(b *broker, c *call) reply { return b.setTimes(c, c.inDir(0, 1), c.args[2], c.timeval(), 0) }),
		answer("utimensat", setTimesAt((*call).timespec)),
		answer("utimensat_time64", setTimesAt(func(*call) timeFormat { return timeFormat{fieldSize: 8, unit: 1} })),
		answer("setxattr", func(b *broker, c *call) reply { return b.setxattr(c, inCwd(0)) }),
		answer("lsetxattr", func(b *broker, c *call) reply { return b.setxattr(c, inCwd(0).noFollow()) }),
		answer("fsetxattr", func(b *broker, c *call) reply { return b.setxattr(c, c.descriptor(0)) }),
		answer("removexattr", func(b *broker, c *call) reply { return b.removexattr(c, inCwd(0)) }),
		answer("lremovexattr", func(b *broker, c *call) reply { return b.removexattr(c, inCwd(0).noFollow()) }),
		answer("fremovexattr", func(b *broker, c *call) reply { return b.removexattr(c, c.descriptor(0)) }),
		refuse("setxattrat", unix.ENOSYS), refuse("removexattrat", unix.ENOSYS), refuse("file_setattr", unix.ENOSYS),
	}
}

func lookupTraps() []trap {
	// A lookup from a descriptor is left alone: that is how trees are walked, and it is in the right directory already.
	fromCwd := is(0, 1<<32+unix.AT_FDCWD)
	stat := func(b *broker, c *call) reply { return b.stat(c, inCwd(0), c.args[1]) }
	lstat := func(b *broker, c *call) reply { return b.stat(c, inCwd(0).noFollow(), c.args[1]) }
	return []trap{
		answer("newfstatat", func(b *broker, c *call) reply { return b.stat(c, c.inDir(0, 1).with(c.int(3)), c.args[2]) }, fromCwd),
		answer("statx", (*broker).statx, fromCwd),
		answer("stat", stat), answer("stat64", stat),
		answer("lstat", lstat), answer("lstat64", lstat),
		answer("statfs", (*broker).statfs), answer("statfs64", (*broker).statfs),
		answer("access", func(b *broker, c *call) reply { return b.access(c, inCwd(0), c.int(1), 0) }),
		answer("faccessat", func(b *broker, c *call) reply { return b.access(c, c.inDir(0, 1), c.int(2), 0) }, fromCwd),
		answer("faccessat2", func(b *broker, c *call) reply { return b.access(c, c.inDir(0, 1), c.int(2), c.int(3)) }, fromCwd),
		answer("readlink", func(b *broker, c *call) reply { return b.readlink(c, inCwd(0), c.args[1], c.int(2)) }),
		answer("readlinkat", func(b *broker, c *call) reply { return b.readlink(c, c.inDir(0, 1), c.args[2], c.int(3)) }, fromCwd),
		answer("getxattr", func(b *broker, c *call) reply { return b.getxattr(c, inCwd(0)) }),
		answer("lgetxattr", func(b *broker, c *call) reply { return b.getxattr(c, inCwd(0).noFollow()) }),
		answer("listxattr", func(b *broker, c *call) reply { return b.listxattr(c, inCwd(0)) }),
		answer("llistxattr", func(b *broker, c *call) reply { return b.listxattr(c, inCwd(0).noFollow()) }),
		answer("inotify_add_watch", (*broker).watch),
		answer("getcwd", (*broker).getcwd),
		answer("chdir", func(b *broker, c *call) reply { return b.divert(c, inCwd(0)) }),
		answer("execve", func(b *broker, c *call) reply { return b.execute(c, inCwd(0)) }),
		answer("execveat", func(b *broker, c *call) reply { return b.execute(c, c.inDir(0, 1).with(c.int(4))) }),
	}
}

func socketTraps(s setup) []trap {
	all := slices.Concat([]trap{
		answer("socket", (*broker).socket),
		answer("bind", (*broker).bind),
		answer("listen", (*broker).listen),
		answer("connect", (*broker).connect),
		answer("getsockname", func(b *broker, c *call) reply { return b.reportAddress(c, func(s *socket) []byte { return s.name }) }),
		answer("getpeername", func(b *broker, c *call) reply { return b.reportAddress(c, func(s *socket) []byte { return s.peer }) }),
		// TCP Fast Open connects while it sends.
		refuse("sendto", unix.EOPNOTSUPP, hasAny(3, unix.MSG_FASTOPEN)),
		refuse("sendmsg", unix.EOPNOTSUPP, hasAny(2, unix.MSG_FASTOPEN)),
		refuse("sendmmsg", unix.EOPNOTSUPP, hasAny(3, unix.MSG_FASTOPEN)),
		answer("sendmsg", (*broker).sendmsg),
		answer("sendmmsg", (*broker).sendmmsg),
		answer("recvmsg", (*broker).recvmsg),
		answer("recvmmsg", (*broker).recvmmsg),
		refuse("socketcall", unix.ENOSYS), // its arguments lie in memory
	}, answerIfGiven("sendto", (*broker).sendto, 4), answerIfGiven("recvfrom", (*broker).recvfrom, 4))
	if !s.kernelGuardsSockets() {
		for _, kind := range []uint32{unix.SOCK_DGRAM, unix.SOCK_RAW} {
			all = append(all, answer("socketpair", (*broker).socketpair, condition{arg: 1, mask: typeMask, value: kind}))
		}
		// Only the threads of one process may share descriptors. See broker.send.
		const sharing = unix.CLONE_FILES | unix.CLONE_THREAD
		all = append(all, refuse("clone", unix.EPERM, condition{arg: 0, mask: sharing, value: unix.CLONE_FILES}))
	}
	if s.OpenNet {
		return all
	}
	// Joining a group sends a report on the interface that it names.
	for _, option := range []uint32{unix.IP_ADD_MEMBERSHIP, unix.IP_ADD_SOURCE_MEMBERSHIP, unix.MCAST_JOIN_GROUP, unix.MCAST_JOIN_SOURCE_GROUP} {
		all = append(all, refuse("setsockopt", unix.ENODEV, is(1, unix.IPPROTO_IP), is(2, option)))
	}
	for _, option := range []uint32{unix.IPV6_ADD_MEMBERSHIP, unix.MCAST_JOIN_GROUP, unix.MCAST_JOIN_SOURCE_GROUP} {
		all = append(all, refuse("setsockopt", unix.ENODEV, is(1, unix.IPPROTO_IPV6), is(2, option)))
	}
	// A routing header sends a packet to another address first.
	for _, option := range []uint32{unix.IPV6_RTHDR, unix.IPV6_2292PKTOPTIONS} {
		all = append(all, refuse("setsockopt", unix.EPERM, is(1, unix.IPPROTO_IPV6), is(2, option)))
	}
	return all
}

func ipcTraps() []trap {
	get := func(kind ipcKind) handler { return func(b *broker, c *call) reply { return b.ipc.get(c, kind) } }
	use := func(kind ipcKind) handler { return func(b *broker, c *call) reply { return b.ipc.use(c, kind) } }
	control := func(kind ipcKind, commandArg int) handler {
		return func(b *broker, c *call) reply { return b.ipc.control(c, kind, c.int(commandArg)) }
	}
	return []trap{
		answer("shmget", get(sharedMemory)), answer("shmctl", control(sharedMemory, 1)), answer("shmat", use(sharedMemory)),
		answer("semget", get(semaphores)), answer("semctl", control(semaphores, 2)),
		answer("semop", use(semaphores)), answer("semtimedop", use(semaphores)),
		answer("msgget", get(queues)), answer("msgctl", control(queues, 1)),
		answer("msgsnd", use(queues)), answer("msgrcv", use(queues)),
		refuse("ipc", unix.ENOSYS),
		refuse("mq_open", unix.EPERM), refuse("mq_unlink", unix.EPERM),
	}
}

func processTraps(s setup) []trap {
	onProcess := func(arg int) handler { return func(b *broker, c *call) reply { return b.onProcess(c.int(arg)) } }
	all := []trap{
		answer("setsid", (*broker).setsid),
		answer("setpgid", (*broker).setpgid),
		answer("prlimit64", onProcess(0), isNot(0, 0)), // lowering another process's limits can kill it
		// The broker cannot read a process that is not dumpable, which could then neither write a file nor open a
		// socket. The call reports success and does nothing: commands are not kept from each other anyway.
		refuse("prctl", 0, is(0, unix.PR_SET_DUMPABLE), is(1, 0)),
	}
	if s.Landlock >= abiSignals {
		return all
	}
	setOwner := func(b *broker, c *call) reply { return b.onProcessOrGroup(c.int(2)) }
	return append(all,
		answer("kill", (*broker).kill),
		answer("tkill", onProcess(0)), answer("tgkill", onProcess(0)),
		answer("rt_sigqueueinfo", onProcess(0)), answer("rt_tgsigqueueinfo", onProcess(0)),
		answer("pidfd_send_signal", (*broker).signalThrough),
		// A descriptor's owner gets a signal when it is ready.
		answer("fcntl", setOwner, is(1, unix.F_SETOWN)), answer("fcntl64", setOwner, is(1, unix.F_SETOWN)),
		refuse("fcntl", unix.EINVAL, is(1, unix.F_SETOWN_EX)), refuse("fcntl64", unix.EINVAL, is(1, unix.F_SETOWN_EX)),
	)
}

func ioctlTraps(s setup) (all []trap) {
	handle := func(b *broker, c *call) reply {
		if uint32(c.args[1]) == unix.TIOCGPTPEER {
			return b.openPeer(c)
		}
		return b.setInodeFlags(c)
	}
	for _, request := range []uint32{unix.TIOCGPTPEER, setFlags, setFlags32, setExtFlags} {
		all = append(all, answer("ioctl", handle, is(1, request)))
	}
	// These too change a file, or make one, through a descriptor that is open only for reading.
	const setVersion, setVersion32, ext4SetVersion, ext4SetVersion32, fatSetAttributes = 0x40087602, 0x40047602, 0x40086604, 0x40046604, 0x40047211
	const btrfsSnapshot, btrfsSubvolume, btrfsDestroy, btrfsSetFlags = 0x50009401, 0x5000940e, 0x5000940f, 0x4008941a
	const btrfsSnapshotV2, btrfsSubvolumeV2, btrfsDestroyV2 = 0x50009417, 0x50009418, 0x5000943f
	for _, request := range []uint32{
		unix.FS_IOC_ENABLE_VERITY, unix.FS_IOC_SET_ENCRYPTION_POLICY, setVersion, setVersion32, ext4SetVersion, ext4SetVersion32, fatSetAttributes,
		btrfsSnapshot, btrfsSubvolume, btrfsDestroy, btrfsSetFlags, btrfsSnapshotV2, btrfsSubvolumeV2, btrfsDestroyV2,
	} {
		all = append(all, refuse("ioctl", unix.EOPNOTSUPP, is(1, request)))
	}
	if s.Landlock < abiSignals {
		const setOwner = 0x8901 // FIOSETOWN
		all = append(all, refuse("ioctl", unix.EPERM, is(1, setOwner)), refuse("ioctl", unix.EPERM, is(1, unix.SIOCSPGRP)))
	}
	return all
}
