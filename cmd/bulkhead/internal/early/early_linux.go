// Package early gives `bulkhead run` its head start. It is apart from main, which is initialised last.
package early

import (
	"os"

	"bulkhead/internal/sandboxinit/prestart"
)

func init() {
	if len(os.Args) > 2 && os.Args[1] == "run" {
		prestart.Start()
	}
	if len(os.Args) == 2 && os.Args[1] == prestart.InitArg {
		prestart.FaultInHeap(1 << 20)
	}
}
