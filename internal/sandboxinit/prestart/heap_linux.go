package prestart

import (
	"syscall"
	"unsafe"
)

// faultInHeap has the kernel supply, in one call, the pages that the heap is about to grow into. One fault for each
// would cost more than a millisecond. It changes no byte of memory, so a wrong guess at the place costs only the call.
func faultInHeap() {
	const size = 2 << 20
	const madvPopulateWrite = 23 // from Linux 5.14; before that the call fails
	top = make([]byte, 40<<10)   // so large that it gets pages of its own, at the end of the heap
	_, _, _ = syscall.RawSyscall(syscall.SYS_MADVISE, uintptr(unsafe.Pointer(&top[0])), size, madvPopulateWrite)
	top = nil
}

// top makes that slice escape to the heap.
var top []byte
