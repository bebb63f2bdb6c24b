// Package relay is the part of `bulkhead agent` that runs in the sandbox. It passes what a client's hooks say to the socket
// that leads out, and lets Ctrl-Z stop the client. It imports next to nothing, so that it starts quickly.
package relay

const (
	// Arg is the first argument with which the binary runs as a relay. The second is an event, or Supervise.
	Arg = "__agent"
	// SocketVariable names the socket.
	SocketVariable = "BULKHEAD_AGENT_SOCKET"
	// Supervise runs the rest of the arguments as the terminal's foreground job.
	Supervise = "supervise"
)

// The events. A message is one of these on a line, and then the hook's input. The reply is the hook's output.
const (
	Before  = "before"  // a tool is about to be used
	After   = "after"   // it has been
	Idle    = "idle"    // the turn is over
	Stopped = "stopped" // the client has stopped, and the reply says that it is to go on
)
