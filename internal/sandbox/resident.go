package sandbox

import (
	"context"
	"io"

	"bulkhead/backends"
	"bulkhead/internal/sandboxinit/wire"
)

// Resident is a front end's link to a program that lives in the sandbox and runs commands of its own, as an agent does.
type Resident struct {
	// Variable names, inside, a socket that leads to Serve. Any command can connect to it.
	Variable string
	Serve    func(ctx context.Context, conn io.ReadWriter)
	// Denied hears of every denial, where a receipt lists only the first few. It must not block.
	Denied func(backends.Denial)
}

// listenForResident comes before any command, since it adds to their variables.
func (s *Sandbox) listenForResident() error {
	resident := s.pool.manager.config.Resident
	if resident == nil {
		return nil
	}
	ctx := s.untilLost()
	path, err := s.client.ListenUnix("resident", func(conn *wire.Stream) {
		defer conn.Close()
		resident.Serve(ctx, conn)
	})
	if err != nil {
		return backends.Refuse("agent_unavailable", "use another backend; `bulkhead doctor` lists them",
			"the sandbox cannot have a socket for the agent's hooks: %v", err)
	}
	s.addVariables(map[string]string{resident.Variable: path})
	return nil
}
