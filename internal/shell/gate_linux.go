//go:build !portable

package shell

// awaitGate runs the script that comes through descriptor 3.
const awaitGate = `. /dev/fd/3`
