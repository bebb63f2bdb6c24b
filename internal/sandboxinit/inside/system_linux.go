package inside

import "golang.org/x/sys/unix"

const (
	getModes = unix.TCGETS
	setModes = unix.TCSETS
	rssUnit  = 1 << 10 // the kernel counts peak memory in kibibytes
)

// living lists every process that has not exited.
func living() (pids []int) {
	for _, pid := range numbered("/proc") {
		if info, ok := readProc(pid); ok && info.state != 'Z' {
			pids = append(pids, pid)
		}
	}
	return pids
}
