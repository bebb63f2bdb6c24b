package inside

import (
	"context"
	"os"

	"bulkhead/internal/sandboxinit/wire"
)

// system is what differs between the standalone init and the embedded one. The methods are in the order in which a
// command meets them.
type system interface {
	// These three make a process's descriptors. Like start, they are called with the server's lock held.
	openTerminal() (terminal, error)
	pipe(flow direction) (theirs, ours *os.File, err error)
	inheritedStdin() (*os.File, error)
	// start starts the process with files as its descriptors, from 0 up. It sets p.pid and p.tree, and arranges for the
	// exit to arrive on p.exited.
	start(p *process, request wire.Start, files []*os.File) error

	// pump sends one of a process's outputs to the server, until nothing holds it open.
	pump(p *process, out *output)
	// foreground says who would get the process's input now.
	foreground(p *process) (wire.Program, error)
	// call answers the calls that not every system has.
	call(ctx context.Context, frame wire.Frame)

	// unread is how many bytes still lie in the pipe of the process's stdin, or 0 if that cannot be known.
	unread(p *process) int64
	// flush returns once all that a process wrote before its exit has been sent.
	flush(p *process)
	// release frees what the system holds for a process whose exit has been reported. It may wait for its children.
	release(p *process)
	// leftBehind finds the children of a process that has been forgotten. It returns nil if there can be none.
	leftBehind(id uint32) tree
	// survivors returns the ids of the processes, forgotten or not, whose trees are not empty. It may repeat one.
	survivors() []uint32

	// shutDown ends every command, and removes what the init made. left is the process table.
	shutDown(left []*process)
}

// tree is a process and all that it has started.
type tree interface {
	// terminate asks them to end.
	terminate()
	empty() bool
	// kill returns once they are gone, or it has given up.
	kill() error
}
