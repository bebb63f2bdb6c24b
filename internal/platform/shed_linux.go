package platform

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// ShedPages unmaps the pages of the binary that start-up touched, most of which a lasting process never needs again. One
// that is needed comes back from the page cache.
func ShedPages() {
	regions, _ := os.ReadFile("/proc/self/smaps")
	var from, to uintptr
	var fromFile bool
	for line := range strings.Lines(string(regions)) {
		fields := strings.Fields(line)
		if len(fields) > 4 && !strings.HasSuffix(fields[0], ":") {
			_, err := fmt.Sscanf(fields[0], "%x-%x", &from, &to)
			fromFile = err == nil && fields[1][1] == '-' && fields[4] != "0"
		}
		// A region with no page of its own, which relocation would give it, is read back from the file when next needed.
		if fromFile && len(fields) > 1 && fields[0] == "Anonymous:" && fields[1] == "0" {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, unix.MADV_DONTNEED)
		}
	}
}
