package broker

import "golang.org/x/sys/unix"

// registers are those of a stopped thread.
type registers unix.PtraceRegs

func (r *registers) load(thread int) error  { return unix.PtraceGetRegs(thread, (*unix.PtraceRegs)(r)) }
func (r *registers) store(thread int) error { return unix.PtraceSetRegs(thread, (*unix.PtraceRegs)(r)) }
func (r *registers) stack() uint64          { return r.Sp }
func (r *registers) setResult(value int64)  { r.Regs[0] = uint64(value) }
func (r *registers) result(*abi) int64      { return int64(r.Regs[0]) }

// forCall returns registers with which the thread runs its last system call instruction again, for another call.
func (r *registers) forCall(_ *abi, number uint32, args [6]uint64) registers {
	const instructionSize, numberRegister = 4, 8
	next := *r
	next.Pc -= instructionSize
	next.Regs[numberRegister] = uint64(number)
	copy(next.Regs[:], args[:])
	return next
}
