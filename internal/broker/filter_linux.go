package broker

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// abi is one of the ways in which a program can make system calls.
type abi struct {
	arch     uint32
	wordSize int
	numbers  map[string]uint32 // of every trapped call that it has
	// The calls that a detour makes.
	mmap, munmap, ioctl uint32

	handlers map[uint32]handler
}

// condition is a test of 32 bits of an argument.
type condition struct {
	arg         int
	upper       bool // of a pointer
	mask, value uint32
	differs     bool
}

const allBits = ^uint32(0)

func is(arg int, value uint32) condition { return condition{arg: arg, mask: allBits, value: value} }
func isNot(arg int, value uint32) condition {
	return condition{arg: arg, mask: allBits, value: value, differs: true}
}
func hasAny(arg int, bits uint32) condition { return condition{arg: arg, mask: bits, differs: true} }

// program compiles the traps. Unlike the filters of package seccomp it cannot be compiled ahead, since it depends on
// the kernel. The kernel works out by itself which calls it always allows, and does not run it for those.
func program(traps []trap, abis []*abi) (code []unix.SockFilter) {
	const (
		load, and, give          = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_ALU | unix.BPF_AND, unix.BPF_RET
		equal, atLeast, jump     = unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JGE, unix.BPF_JMP | unix.BPF_JA
		numberAt, archAt, argsAt = 0, 4, 16
		unknown                  = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
		firstOfX32               = 0x40000000 // that ABI shares its arch with amd64
	)
	for _, a := range abis {
		block := []unix.SockFilter{{Code: load, K: numberAt}, {Code: atLeast, K: firstOfX32, Jf: 1}, {Code: give, K: unknown}}
		for _, t := range traps {
			number, exists := a.numbers[t.name]
			if !exists {
				continue
			}
			// A test that fails skips to the end of the trap, where the call's number is loaded again.
			rest := 3*len(t.when) + 1
			block = append(block, unix.SockFilter{Code: equal, K: number, Jf: uint8(rest)})
			for _, c := range t.when {
				at := uint32(argsAt + 8*c.arg)
				if c.upper {
					at += 4
				}
				rest -= 3
				test := unix.SockFilter{Code: equal, K: c.value, Jf: uint8(rest)}
				if c.differs {
					test.Jt, test.Jf = test.Jf, 0
				}
				block = append(block, unix.SockFilter{Code: load, K: at}, unix.SockFilter{Code: and, K: c.mask}, test)
			}
			block = append(block, unix.SockFilter{Code: give, K: t.action()})
			if len(t.when) > 0 {
				block = append(block, unix.SockFilter{Code: load, K: numberAt})
			}
		}
		block = append(block, unix.SockFilter{Code: give, K: unix.SECCOMP_RET_ALLOW})
		code = append(code, unix.SockFilter{Code: load, K: archAt}, unix.SockFilter{Code: equal, K: a.arch, Jt: 1}, unix.SockFilter{Code: jump, K: uint32(len(block))})
		code = append(code, block...)
	}
	return append(code, unix.SockFilter{Code: give, K: unknown})
}

func (t trap) action() uint32 {
	if t.handle != nil {
		return unix.SECCOMP_RET_USER_NOTIF
	}
	return unix.SECCOMP_RET_ERRNO | uint32(t.errno)
}

// filterFlags include WAIT_KILLABLE_RECV, from Linux 5.19. Without it a signal could restart a call that the broker has
// already made.
const filterFlags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW

// loadFilter installs a program on the calling thread, and returns its listener.
func loadFilter(code []unix.SockFilter) (int, error) {
	prog := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, filterFlags, uintptr(unsafe.Pointer(&prog)))
	return checked(fd, errno)
}
