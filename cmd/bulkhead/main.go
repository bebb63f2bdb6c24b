// Command bulkhead runs commands in a sandbox, and returns a receipt of what was enforced.
package main

import (
	"os"

	"bulkhead/internal/cli"
)

func main() { os.Exit(cli.Main()) }
