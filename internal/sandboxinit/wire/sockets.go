package wire

import "errors"

// Ports asks the init to listen on the sandbox's loopback.
type Ports struct {
	Numbers []int
	// HandOver says that the server can take a connection's socket itself, in place of a Stream.
	HandOver bool
}

// UnixSocket asks the init to listen on a Unix socket in the sandbox.
type UnixSocket struct {
	Name string // part of the socket's file name
	// Tag stands for the socket in an Accepted. It is negative, so that it is no port.
	Tag int
}

// ErrNoRoom means that a connection which was handed over is lost, as when this process has run out of descriptors.
var ErrNoRoom = errors.New("a connection from the sandbox could not be taken")
