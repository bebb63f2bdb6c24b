package sandboxinit

import "bulkhead/internal/sandboxinit/wire"

// Hold has the init stop reading one of the process's outputs, wire.Stdout or wire.Stderr, until Flow or the process's
// exit. What is already on its way still arrives.
func (p *Process) Hold(output wire.Kind) {
	_ = p.client.conn.Send(wire.Hold, p.id, []byte{byte(output)})
}

// Flow ends a Hold.
func (p *Process) Flow(output wire.Kind) {
	_ = p.client.conn.Send(wire.Flow, p.id, []byte{byte(output)})
}
