package inside

import (
	"os"
	"time"

	"bulkhead/internal/platform"
)

// shedAfter outlasts a short `bulkhead run`, which would gain nothing.
const shedAfter = 200 * time.Millisecond

// shed unmaps the pages of the binary that start-up touched, most of which an init never needs again. The kernel counts
// the init's resident size into the peak of every command forked from it, so they would overstate each receipt.
func shed() {
	platform.ShedPages()
	const forgetPeak = "5"
	_ = os.WriteFile("/proc/self/clear_refs", []byte(forgetPeak), 0) // where /proc is read-only, the peak stays
}
