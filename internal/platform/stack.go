package platform

import "runtime"

// GrowStack gives a new goroutine at once the stack that a command's way needs. It would otherwise be doubled several
// times, and copied frame by frame each time, which takes a tenth of a warm call.
//
//go:noinline
func GrowStack() {
	var frame [20 << 10]byte
	runtime.KeepAlive(&frame)
}
