//go:build !linux || portable

package shell

// awaitGate runs the script that comes through descriptor 3. The bash of macOS, 3.2, cannot source a pipe.
const awaitGate = `IFS= read -r -d '' __bulkhead_gate <&3; eval "$__bulkhead_gate"`
