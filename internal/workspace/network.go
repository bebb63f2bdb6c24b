package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/credentials"
	"bulkhead/internal/egress"
	"bulkhead/internal/egress/hosts"
	"bulkhead/internal/mounts"
	"bulkhead/internal/workspace/logins"
	"bulkhead/policy"
)

// ProxyPort is where commands find the proxy on the sandbox's loopback. It lies above the kernel's ephemeral range.
const ProxyPort = 61380

// addNetwork points programs at the proxy, if there is one.
func (s *Setup) addNetwork() {
	p := &s.Policy
	if p.Net.Open { // the operator has given the guarantee up
		isNetwork := func(g policy.Guarantee) bool { return g == policy.Network }
		p.Require, p.Prefer = slices.DeleteFunc(p.Require, isNetwork), slices.DeleteFunc(p.Prefer, isNetwork)
	}
	if !p.Net.Proxied() {
		return
	}
	s.credentials, _ = credentials.Parse(p.Net.Credentials) // checked when the engine started
	s.credentials.HideSources(p, func(name string) string { return s.dirs.Path(name, p.Workspace) })
	if !p.Toolchains {
		p.System = append(p.System, s.nodePreload())
	}
	for _, entry := range append(egress.Env(ProxyPort), egress.NodeEnv(s.nodePreload())) {
		name, value, _ := strings.Cut(entry, "=")
		if stated := p.Env[name]; stated != "" && strings.HasSuffix(name, "_OPTIONS") {
			p.Env[name] = value + " " + stated
		}
		s.setDefault(name, value)
	}
}

// nodePreload is in the private home if there is one, so that a sandbox can be given a proxy with no new mount.
func (s Setup) nodePreload() string { return filepath.Join(s.preloadDir(), nodePreloadName) }

const nodePreloadName = ".node-proxy.cjs"

func (s Setup) preloadDir() string {
	if s.Policy.Toolchains {
		return s.privateHomeDir()
	}
	return mounts.RealPath(s.dirs.Cache)
}

func (s Setup) writeNodePreload() error {
	if !s.Policy.Net.Proxied() {
		return nil
	}
	if err := os.MkdirAll(s.preloadDir(), 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(s.preloadDir())
	if err != nil {
		return err
	}
	defer root.Close()
	if err := keep(root, nodePreloadName, egress.NodePreload); err != nil {
		return fmt.Errorf("cannot write %s; set XDG_CACHE_HOME to a place that you can write", s.nodePreload())
	}
	return nil
}

// noteWithheldHosts lists the hosts for which the user has a login, so that a 401 from one can be explained.
func (s *Setup) noteWithheldHosts() {
	network := &s.Policy.Net
	if !network.Bridged() {
		return
	}
	for _, withheld := range s.Withheld() {
		if withheld.Host != "" && !slices.Contains(network.Withheld, withheld.Host) {
			network.Withheld = append(network.Withheld, withheld.Host)
		}
	}
}

// placeholderFor returns what a settings file holds in place of a login: a credential's placeholder, if the host has one.
func placeholderFor(entries credentials.Entries) logins.StandIn {
	return func(login logins.Login) string {
		const https = 443
		host, port, err := hosts.Split(login.Host, https)
		if entry, covered := entries.For(host, port); err == nil && covered {
			return entry.FilePlaceholder()
		}
		return ""
	}
}
