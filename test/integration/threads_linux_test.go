package integration

import (
	"errors"
	"runtime"
	"testing"

	"bulkhead/backends"
	"bulkhead/backends/bubblewrap"
	"bulkhead/backends/landlock"
	"bulkhead/internal/sandboxinit"
	"bulkhead/profiles"
)

// Each sandbox is opened by a thread that then ends, at which a parent-death signal would fire. That takes the Go API.
func TestSandboxesOutliveTheThreadsThatOpenedThem(t *testing.T) {
	t.Parallel()
	for feature, backend := range map[string]backends.Backend{"landlock": landlock.Backend{}, "userns": bubblewrap.Backend{}} {
		if listed("BULKHEAD_TEST_LACKS", feature) || !chosen(backend.Name()) {
			continue
		}
		p, err := profiles.Builtin("workspace")
		p.Workspace, p.ReadOnly = t.TempDir(), nil
		var clients []*sandboxinit.Client
		for range 25 {
			opened := make(chan error)
			go func() {
				runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
				sandbox, err := backend.Open(t.Context(), backends.Spec{Policy: p})
				if err == nil {
					client := sandboxinit.NewClient(sandbox)
					clients = append(clients, client)
					t.Cleanup(func() { _ = client.Close() })
				}
				opened <- err
			}()
			if err := errors.Join(err, <-opened); err != nil {
				t.Fatal(err)
			}
		}
		for _, client := range clients {
			if err := client.Listen(nil, nil); err != nil { // a call that does nothing but get an answer
				t.Errorf("%s: %v", backend.Name(), err)
			}
		}
	}
}
