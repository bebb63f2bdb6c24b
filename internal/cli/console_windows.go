package cli

import (
	"os"
	"syscall"

	"bulkhead/internal/jobs"
)

// openConsole takes no descriptor for a terminal, since commands can be given none. They get pipes, and nobody can be asked.
func openConsole() *console { return &console{rewind: -1} }

// relayed are Ctrl-C, and the closing of the console.
func relayed() []os.Signal { return []os.Signal{syscall.SIGINT, syscall.SIGTERM} }

func ends(os.Signal) bool { return true }

func pass(sig os.Signal, job *jobs.Job, _ func() jobs.Size) { job.Signal(sig.(syscall.Signal)) }

func passInterrupt(bool) {}

func (*console) suspend(*jobs.Job) {}
