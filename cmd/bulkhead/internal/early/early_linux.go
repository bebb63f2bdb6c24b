// Package early gives `bulkhead run` and an agent's hooks their head start. It is apart from main, which is initialised last.
package early

import (
	"os"

	"bulkhead/internal/agent/relay"
	"bulkhead/internal/sandboxinit/prestart"
)

func init() {
	if len(os.Args) > 2 && os.Args[1] == "run" {
		prestart.Start()
	}
	if len(os.Args) > 2 && os.Args[1] == relay.Arg {
		os.Exit(relay.Main(os.Args[2], os.Args[3:]))
	}
}
