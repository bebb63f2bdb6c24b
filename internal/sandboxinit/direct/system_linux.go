package direct

import (
	"bytes"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const getModes, setModes, rssUnit = unix.TCGETS, unix.TCSETS, 1 << 10

// living lists every process that has not exited.
func living() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat"); !bytes.Contains(stat, []byte(") Z ")) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
