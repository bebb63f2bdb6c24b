package inside

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// shedAfter outlasts a short `bulkhead run`, which would gain nothing.
const shedAfter = 200 * time.Millisecond

// shed unmaps the pages of the binary that start-up touched, most of which an init never needs again. The kernel counts
// the init's resident size into the peak of every command forked from it, so they would overstate each receipt.
func shed() {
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
	const forgetPeak = "5"
	_ = os.WriteFile("/proc/self/clear_refs", []byte(forgetPeak), 0) // where /proc is read-only, the peak stays
}
