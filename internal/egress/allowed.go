package egress

import (
	"errors"
	"net/netip"
	"slices"
	"sync"

	"bulkhead/internal/egress/hosts"
)

// allowed is what a Proxy lets through now, with the connections that are open because of it.
type allowed struct {
	mu        sync.Mutex
	hosts     hosts.List
	hostPorts []int
	open      map[*peer]route
}

// SetAllowed replaces Config.Allow and Config.HostPorts, and ends each open connection that they no longer allow.
func (p *Proxy) SetAllowed(list hosts.List, hostPorts []int) {
	a := &p.allowed
	var withdrawn []*peer
	a.mu.Lock()
	a.hosts = list
	a.hostPorts = slices.Clone(hostPorts)
	for far, r := range a.open {
		if !a.covers(r) {
			withdrawn = append(withdrawn, far)
		}
	}
	a.mu.Unlock()
	for _, far := range withdrawn {
		far.Close()
	}
}

func (a *allowed) list() hosts.List {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.hosts
}

func (a *allowed) hasHostPort(port int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Contains(a.hostPorts, port)
}

// covers is called with a.mu held.
func (a *allowed) covers(r route) bool {
	switch {
	case r.forwarded:
		return slices.Contains(a.hostPorts, r.to.port)
	case r.asked:
		return true
	}
	refused := func(addr netip.Addr) bool { return !a.hosts.CheckResolved(addr, r.to.port).Allowed }
	isName := fixedAddresses(r.to.host) == nil
	return a.hosts.Check(r.to.host, r.to.port).Allowed && (!isName || !slices.ContainsFunc(r.addrs, refused))
}

// track keeps a new connection on record until it closes. It closes one whose grant went while it was being dialled.
func (a *allowed) track(far *peer, r route) error {
	far.whenClosed = func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.open, far)
	}
	a.mu.Lock()
	a.open[far] = r
	covered := a.covers(r)
	a.mu.Unlock()
	if !covered {
		far.Close()
		return errors.New("the grant has been taken back")
	}
	return nil
}
