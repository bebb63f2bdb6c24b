package inside

import "golang.org/x/sys/unix"

// The older calls that wait on descriptors.
const (
	sysSelect    = unix.SYS_SELECT
	sysPoll      = unix.SYS_POLL
	sysEpollWait = unix.SYS_EPOLL_WAIT
)
