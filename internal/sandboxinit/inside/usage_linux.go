package inside

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// clockTick is the unit of the times in /proc, on every architecture that Go supports.
const clockTick = 10 * time.Millisecond

func (t markedTree) used() (total usage) {
	for _, info := range t.members() {
		// A process that has just ended has neither file, and counts in its parent's figures.
		stat, _ := os.ReadFile(procPath(info.pid, "stat"))
		status, _ := os.ReadFile(procPath(info.pid, "status"))
		one := parseUsage(stat, status)
		total.cpu += one.cpu
		total.maxRSS = max(total.maxRSS, one.maxRSS)
	}
	return total
}

// parseUsage counts the processor time of the children that the process has waited for as its own.
func parseUsage(stat, status []byte) (used usage) {
	const utime, cstime = 11, 14 // counted from the field after the name
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	for i := utime; i <= cstime && i < len(fields); i++ {
		ticks, _ := strconv.ParseUint(fields[i], 10, 36)
		used.cpu += time.Duration(ticks) * clockTick
	}
	_, rest, _ := strings.Cut(string(status), "\nVmHWM:")
	number, _, _ := strings.Cut(rest, "kB")
	kibibytes, _ := strconv.ParseUint(strings.TrimSpace(number), 10, 48)
	used.maxRSS = int64(kibibytes) << 10
	return used
}

// survivors reads the marks of all the sandbox's processes.
func (*standalone) survivors() (ids []uint32) {
	for _, info := range descendants(os.Getpid()) {
		var limit unix.Rlimit
		if info.state != 'Z' && unix.Prlimit(info.pid, unix.RLIMIT_RSS, nil, &limit) == nil {
			if id := uint32(markOf(0) - limit.Cur); markOf(id) == limit.Cur {
				ids = append(ids, id)
			}
		}
	}
	return ids
}
