package limits

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ShareOfMachine returns totals that no ordinary work meets, and that leave the machine enough to stay usable.
func ShareOfMachine() Limits {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad address
	tasks := min(kernelSetting("pid_max"), kernelSetting("threads-max"))
	return shareOf(int64(info.Totalram)*int64(info.Unit), tasks)
}

func shareOf(memory, tasks int64) Limits {
	const mebibyte = 1 << 20
	return Limits{Memory: memory / 8 * 7 / mebibyte * mebibyte, Pids: tasks / 4}
}

// kernelSetting returns the largest possible number of tasks for a setting that cannot be read.
func kernelSetting(name string) int64 {
	text, _ := os.ReadFile("/proc/sys/kernel/" + name)
	value, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return maxPids
	}
	return value
}
