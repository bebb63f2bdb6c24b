package broker

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// registers are those of a stopped thread. PTRACE_GETREGS gives this layout for a 32-bit program too.
type registers unix.PtraceRegs

func (r *registers) transfer(request uintptr, thread int) error {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, request, uintptr(thread), 0, uintptr(unsafe.Pointer(r)), 0, 0)
	_, err := checked(0, errno)
	return err
}

func (r *registers) load(thread int) error  { return r.transfer(unix.PTRACE_GETREGS, thread) }
func (r *registers) store(thread int) error { return r.transfer(unix.PTRACE_SETREGS, thread) }
func (r *registers) stack() uint64          { return r.Rsp }
func (r *registers) setResult(value int64)  { r.Rax = uint64(value) }

func (r *registers) result(a *abi) int64 {
	if a.wordSize == 4 {
		return int64(int32(r.Rax))
	}
	return int64(r.Rax)
}

// forCall returns registers with which the thread runs its last system call instruction again, for another call.
func (r *registers) forCall(a *abi, number uint32, args [6]uint64) registers {
	const instructionSize = 2
	next := *r
	next.Rip -= instructionSize
	next.Rax = uint64(number)
	places := []*uint64{&next.Rdi, &next.Rsi, &next.Rdx, &next.R10, &next.R8, &next.R9}
	if a.wordSize == 4 {
		places = []*uint64{&next.Rbx, &next.Rcx, &next.Rdx, &next.Rsi, &next.Rdi, &next.Rbp}
	}
	for i, register := range places {
		*register = args[i]
	}
	return next
}
