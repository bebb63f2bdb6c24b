package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/credentials"
	"bulkhead/internal/egress"
	"bulkhead/internal/mounts"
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
	p.System = append(p.System, s.nodePreload())
	for _, entry := range append(egress.Env(ProxyPort), egress.NodeEnv(s.nodePreload())) {
		name, value, _ := strings.Cut(entry, "=")
		if stated := p.Env[name]; stated != "" && strings.HasSuffix(name, "_OPTIONS") {
			p.Env[name] = value + " " + stated
		}
		s.setDefault(name, value)
	}
}

func (s Setup) nodePreload() string {
	return filepath.Join(mounts.RealPath(s.dirs.Cache), "node-proxy.cjs")
}

func (s Setup) writeNodePreload() error {
	if !s.Policy.Net.Proxied() {
		return nil
	}
	if err := os.MkdirAll(s.dirs.Cache, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(s.dirs.Cache)
	if err != nil {
		return err
	}
	defer root.Close()
	name := filepath.Base(s.nodePreload())
	if put(root, name, egress.NodePreload); !holds(root, name, egress.NodePreload) {
		return fmt.Errorf("cannot write %s; set XDG_CACHE_HOME to a place that you can write", s.nodePreload())
	}
	return nil
}
