package inside

import "bulkhead/internal/sandboxinit/wire"

func newTerminal() (terminal, error) {
	return terminal{}, unsupported("run the command without pty, and send its input through stdin",
		"Bulkhead has no terminals on Windows")
}

// No process has a terminal for these to act on.

func (terminal) prepare(wire.Start) {}

func (terminal) resize(wire.Size) {}

func (terminal) readModes(*wire.Program) {}
