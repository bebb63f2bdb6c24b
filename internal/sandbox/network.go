package sandbox

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/authorize"
	"bulkhead/internal/credentials"
	"bulkhead/internal/denials"
	"bulkhead/internal/egress"
	"bulkhead/internal/egress/hosts"
	"bulkhead/internal/notice"
	"bulkhead/internal/sandboxinit"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// checkNet refuses hosts and ports that could never work, and returns the hosts that are allowed.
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
	return hosts.Parse(credentials.AllowedHosts(p.Net))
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

// bridge opens the ways through the init that the terms list, and closes any others. They all end with the sandbox.
func (s *Sandbox) bridge() error {
	terms := s.Terms()
	network := terms.Policy.Net
	if !network.Bridged() && s.proxy == nil {
		return nil
	}
	if err := s.serveProxy(network, terms.stated.hosts); err != nil {
		return backends.Refuse("port_unavailable", "use a free port above 1023, or another backend",
			"the sandbox cannot listen on its loopback: %v", err)
	}
	s.ports.set(network.Publish)
	for port, err := range s.ports.failures() {
		// A server waits for the port. One command could only run without it.
		if !egress.IsTaken(err) || s.pool.manager.config.OneShot {
			return backends.Refuse("port_unavailable", "stop what is using it, or publish another", "port %d cannot be published: %v", port, err)
		}
	}
	return nil
}

// serveProxy has the init listen on the proxy's port and on the host's ports, and serves what it accepts there.
func (s *Sandbox) serveProxy(network policy.Net, allowed hosts.List) error {
	if s.proxy == nil {
		config := egress.Config{OwnPort: egress.Claimed, Observe: s.observe, Credentials: s.logins.store, Roots: s.logins.roots}
		if network.AskHosts {
			config.Ask = s.askAboutHost
		}
		s.proxy = egress.New(config)
	}
	ports := slices.Concat(network.HostPorts, allowed.LoopbackPorts())
	s.proxy.SetAllowed(allowed, ports)
	if network.Proxied() {
		ports = append(ports, workspace.ProxyPort)
	}
	proxy, ctx := s.proxy, s.untilLost()
	serve := func(port int, conn sandboxinit.Conn) {
		if port == workspace.ProxyPort {
			proxy.Serve(ctx, conn)
		} else {
			proxy.Forward(ctx, conn, port)
		}
	}
	for _, port := range ports {
		if s.listening[port] {
			continue
		}
		if err := s.client.Listen([]int{port}, serve); err != nil {
			return err
		}
		s.listening[port] = true
	}
	return nil
}

// untilLost returns a context that ends with the sandbox.
func (s *Sandbox) untilLost() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-s.client.Lost()
		cancel()
	}()
	return ctx
}

// A command can name hosts at will, so these bound each list in a receipt, and a sandbox's records in the audit log.
const (
	maxHostsInReceipt = 64
	maxHostsRecorded  = 4096
)

type hostSeen struct {
	target  string
	allowed bool
}

// observe passes on what the proxy has seen.
func (s *Sandbox) observe(event egress.Event) {
	target := net.JoinHostPort(event.Host, strconv.Itoa(event.Port))
	deny := func(found ...backends.Denial) {
		s.amendJobs(func(receipt *backends.Receipt) { s.AddDenials(receipt, found...) })
	}
	switch {
	case event.Credential != "":
		s.noteUse(backends.CredentialUse{Name: event.Credential, Host: target})
	case event.Login:
		deny(backends.Denial{Kind: "login", Target: target, Rule: event.Rule, Fix: event.Fix, Confidence: denials.Confirmed})
	case event.Unauthorized:
		deny(s.Terms().Explainer.Unauthorized(event.Host, event.Port)...)
	default:
		s.observeHost(event)
	}
}

// observeHost tells every running job of a connection: the proxy cannot see which of them made it.
func (s *Sandbox) observeHost(event egress.Event) {
	seen := hostSeen{target: net.JoinHostPort(event.Host, strconv.Itoa(event.Port)), allowed: event.Allowed}
	s.mu.Lock()
	for job := range s.jobs {
		job.Amend(func(receipt *backends.Receipt) { s.addHost(receipt, seen.target, event) })
	}
	isNew := !s.hostsSeen[seen] && len(s.hostsSeen) <= maxHostsRecorded
	if isNew {
		s.hostsSeen[seen] = true
	}
	isLast := len(s.hostsSeen) > maxHostsRecorded
	s.mu.Unlock()
	if !isNew {
		return
	}

	// The log hears at once of each new host, since a background process has no receipt and a killed server writes none.
	record := audit.Record{Kind: audit.KindNetwork, Backend: s.Backend, Profile: s.Policy.Profile, PolicyDigest: s.Terms().Digest, Reason: event.Rule}
	if event.Allowed {
		record.HostsReached = []string{seen.target}
	} else {
		record.HostsRefused = []string{seen.target}
	}
	if isLast {
		record.Details = map[string]any{"note": "no more of this sandbox's hosts are recorded one by one"}
	}
	if err := s.pool.manager.config.Audit(record); err != nil {
		slog.Warn("a connection could not be recorded", "host", seen.target, "error", err)
	}
}

func (s *Sandbox) addHost(receipt *backends.Receipt, target string, event egress.Event) {
	list := &receipt.HostsReached
	if !event.Allowed {
		list = &receipt.HostsRefused
		denial := backends.Denial{Kind: "connect", Target: target, Rule: event.Rule, Fix: event.Fix, Confidence: denials.Confirmed}
		s.AddDenials(receipt, denial)
	}
	switch {
	case slices.Contains(*list, target):
	case len(*list) == maxHostsInReceipt:
		receipt.Notices = notice.Add(receipt.Notices, "more hosts were asked for than a receipt lists; the audit log has the rest")
	default:
		*list = append(slices.Clone(*list), target)
	}
}

// askAboutHost puts an unlisted host to whoever can be reached through a running job, or attends the table of questions.
func (s *Sandbox) askAboutHost(ctx context.Context, host string, port int) egress.Answer {
	request := authorize.Request{Subject: net.JoinHostPort(host, strconv.Itoa(port)), Dir: s.Policy.Workspace, PolicyDigest: s.Terms().Digest}
	return s.pool.manager.config.Questions.ApproveHost(ctx, request, s.anyAsk())
}

func (s *Sandbox) anyAsk() authorize.Ask {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ask := range s.jobs {
		if ask != nil {
			return ask
		}
	}
	return nil
}
