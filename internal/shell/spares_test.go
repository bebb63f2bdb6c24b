package shell

import (
	"testing"
	"testing/synctest"
	"time"

	"bulkhead/internal/sandboxinit/wire"
)

type fakeShell struct {
	done      chan struct{}
	discarded bool
}

func (f *fakeShell) Done() <-chan struct{} { return f.done }
func (f *fakeShell) Discard()              { f.discarded = true }

func TestASpareServesOnlyTheStartItWasMadeFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := make(chan *fakeShell, 8)
		spares := NewSpares(func(wire.Start) (*fakeShell, error) {
			shell := &fakeShell{done: make(chan struct{})}
			started <- shell
			return shell, nil
		})
		here, there := wire.Start{Dir: []byte("/here")}, wire.Start{Dir: []byte("/there")}

		spares.Fill(here, 1)
		outdated := <-started
		if spares.Take(there).Found {
			t.Error("a spare in another directory was taken")
		}
		spares.Fill(there, 1)
		current := <-started
		time.Sleep(Hurried)
		synctest.Wait()
		if taken := spares.Take(there); taken.Process != current || taken.InHurry || !outdated.discarded {
			t.Errorf("got %+v, and the outdated spare was discarded: %t", taken, outdated.discarded)
		}

		spares.Fill(there, 1)
		close((<-started).done)
		if taken := spares.Take(there); taken.Found || !taken.InHurry {
			t.Errorf("for a spare that has ended, got %+v", taken)
		}

		spares.Close()
		spares.Fill(there, 1)
		synctest.Wait()
		if len(started) != 0 {
			t.Error("a spare was started after Close")
		}
	})
}
