package wire

// UnixSocket asks the init to listen on a Unix socket in the sandbox.
type UnixSocket struct {
	Name string // part of the socket's file name
	// Tag stands for the socket in an Accepted. It is negative, so that it is no port.
	Tag int
}
