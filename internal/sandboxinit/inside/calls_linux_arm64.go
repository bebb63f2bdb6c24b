package inside

// arm64 has only the newer calls that wait on descriptors, so the older get numbers that no call has.
const (
	sysSelect = 1<<32 + iota
	sysPoll
	sysEpollWait
)
