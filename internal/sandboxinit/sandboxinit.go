// Package sandboxinit is the server's client for the init, the process that runs commands in every sandbox.
//
// Start with wire/conn.go, which draws the protocol. Then read client.go for a sandbox, and process.go for one command.
// The init itself is in inside, and prestart starts one early for `bulkhead run`.
//
// Once the user's code has run, everything that arrives from the sandbox is untrusted and bounded.
package sandboxinit

import (
	"encoding/json"
	"time"

	"bulkhead/internal/sandboxinit/wire"
)

// ExitWithin is how long an init gets to end its processes and exit.
const ExitWithin = 2 * time.Second

// DecodeAnswer reads the init's answer into result. If the init reports a failure, the error is a *wire.Failure.
func DecodeAnswer(f wire.Frame, result any) error {
	if f.Kind == wire.Reply {
		return json.Unmarshal(f.Body, result)
	}
	failure := new(wire.Failure)
	if err := json.Unmarshal(f.Body, failure); err != nil {
		return err
	}
	failure.Message = failure.Message[:min(len(failure.Message), 2048)]
	return failure
}
