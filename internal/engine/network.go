package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strconv"

	"bulkhead/backends"
	"bulkhead/internal/approval"
	"bulkhead/internal/audit"
	"bulkhead/internal/denials"
	"bulkhead/internal/egress"
	"bulkhead/internal/egress/hosts"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

func checkNet(p policy.Policy) (hosts.List, error) {
	if p.Unconfined && p.Net.Bridged() {
		return nil, fmt.Errorf("profile %q has the host's whole network, so hosts and ports cannot be listed; use --profile workspace", p.Profile)
	}
	for _, port := range slices.Concat(p.Net.HostPorts, p.Net.Publish) {
		if port < 1 || port > 65535 || port == workspace.ProxyPort {
			return nil, fmt.Errorf("%d cannot be a port here; use 1 to 65535, other than the proxy's %d", port, workspace.ProxyPort)
		}
		if slices.Contains(p.Net.HostPorts, port) && slices.Contains(p.Net.Publish, port) {
			return nil, fmt.Errorf("port %d cannot both lead out to the host and be published from the sandbox; keep one", port)
		}
	}
	return hosts.Parse(p.Net.AllowHosts)
}

func networkMode(p policy.Policy) string {
	switch {
	case p.Unconfined || p.Net.Open:
		return "open"
	case p.Net.Bridged():
		return "allow-list"
	}
	return "none"
}

// bridge opens the ways through the init that the policy lists. They all end with the sandbox.
func (e *Engine) bridge(b *box) error {
	n := b.policy.Net
	if !n.Bridged() {
		return nil
	}
	config := egress.Config{Allow: b.lane.hosts, HostPorts: slices.Concat(n.HostPorts, b.lane.hosts.LoopbackPorts()), OwnPort: egress.Claimed,
		Observe: func(event egress.Event) { e.observeHost(b, event) }}
	if n.AskHosts {
		config.Ask = func(ctx context.Context, host string, port int) egress.Answer { return e.askHost(ctx, b, host, port) }
	}
	ports := slices.Clone(config.HostPorts)
	if n.Proxied() {
		ports = append(ports, workspace.ProxyPort)
	}
	slices.Sort(ports)

	proxy := egress.New(config)
	ctx, cancel := context.WithCancel(context.Background())
	go func() { <-b.client.Lost(); cancel() }()
	if err := b.client.Listen(slices.Compact(ports), func(port int, conn *wire.Stream) {
		if port == workspace.ProxyPort {
			proxy.Serve(ctx, conn)
		} else {
			proxy.Forward(ctx, conn, port)
		}
	}); err != nil {
		return refuse("port_unavailable", "use a port above 1023, or another backend", "the sandbox cannot listen on its loopback: %v", err)
	}
	for _, port := range slices.Compact(slices.Sorted(slices.Values(n.Publish))) {
		listener, err := egress.Publish(port, func(ctx context.Context) (egress.Conn, error) { return b.client.Dial(ctx, port) })
		if err != nil {
			return refuse("port_unavailable", "stop what is using it, or publish another", "port %d cannot be published: %v", port, err)
		}
		b.closeWith(listener)
	}
	return nil
}

func (b *box) closeWith(listener io.Closer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.published = append(b.published, listener); b.ended {
		go listener.Close()
	}
}

// mostHosts bounds each list in a receipt, since a command can name hosts at will.
const mostHosts = 64

// observeHost tells every running job of a connection: the proxy cannot see which of them made it.
func (e *Engine) observeHost(b *box, event egress.Event) {
	target := net.JoinHostPort(event.Host, strconv.Itoa(event.Port))
	b.mu.Lock()
	defer b.mu.Unlock()
	for job := range b.jobs {
		job.Amend(func(r *backends.Receipt) {
			list := &r.HostsReached
			if !event.Allowed {
				list = &r.HostsRefused
				r.Denials = denials.Add(r.Denials, backends.Denial{Kind: "connect", Target: target, Rule: event.Rule, Fix: event.Fix, Confidence: denials.Confirmed})
			}
			if slices.Contains(*list, target) {
				return
			} else if len(*list) == mostHosts {
				r.Notices = addNotice(r.Notices, "more hosts were asked for than a receipt lists; the audit log has the rest")
				return
			}
			*list = append(slices.Clone(*list), target)
		})
	}
	// The log hears at once of each new host, since a background process has no receipt and a killed server writes none.
	const mostRecorded = 4096
	seen := hostSeen{target, event.Allowed}
	if b.hostsSeen[seen] || len(b.hostsSeen) > mostRecorded {
		return
	}
	b.hostsSeen[seen] = true
	record := audit.Record{Kind: audit.KindNetwork, Backend: b.backend, Profile: b.policy.Profile, PolicyDigest: b.digest, Reason: event.Rule, HostsRefused: []string{target}}
	if event.Allowed {
		record.HostsReached, record.HostsRefused = record.HostsRefused, nil
	}
	if len(b.hostsSeen) > mostRecorded {
		record.Details = map[string]any{"note": "no more of this sandbox's hosts are recorded one by one"}
	}
	if err := e.Audit(record); err != nil {
		slog.Warn("a connection could not be recorded", "host", target, "error", err)
	}
}

type hostSeen struct {
	target  string
	allowed bool
}

// askHost puts an unlisted host to whoever can be reached through a running job, or through the viewer.
func (e *Engine) askHost(ctx context.Context, b *box, host string, port int) egress.Answer {
	target := net.JoinHostPort(host, strconv.Itoa(port))
	if _, approved := e.approvals.hosts.Load(target); approved {
		return egress.Always
	}
	var ask Ask
	b.mu.Lock()
	for _, caller := range b.jobs {
		if caller.AskMeanwhile != nil {
			ask = caller.AskMeanwhile
		}
	}
	b.mu.Unlock()
	request := approval.Request{Kind: approval.KindHost, Subject: target, Dir: e.Workspace(), PolicyDigest: b.digest, Reason: "the host is not on the allow-list"}
	_, lasting, err := e.approve(ctx, request, ask, approval.Lifetime)
	switch {
	case err != nil:
		if !errors.Is(err, context.Canceled) {
			slog.Info("a host was not approved", "host", target, "error", err)
		}
		return egress.No
	case lasting:
		e.approvals.hosts.Store(target, true)
		return egress.Always
	}
	return egress.Once
}
