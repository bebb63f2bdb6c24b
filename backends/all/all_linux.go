package all

import (
	"os"

	"bulkhead/backends"
	"bulkhead/backends/bubblewrap"
	"bulkhead/backends/cgroups"
	"bulkhead/backends/container"
	"bulkhead/backends/host"
	"bulkhead/backends/kubernetes"
	"bulkhead/backends/landlock"
)

// Backends lists the backends. Of those that enforce as much, the selector takes the first, so the quickest to open leads.
func Backends(options Options) []backends.Backend {
	return []backends.Backend{
		landlock.Backend{},
		bubblewrap.Backend{},
		container.Backend{Images: options.Images, Pull: options.Pull, Progress: os.Stderr},
		kubernetes.Backend{},
		cgroups.Backend{},
		host.Backend{},
	}
}
