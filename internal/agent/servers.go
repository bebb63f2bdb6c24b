package agent

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"bulkhead/backends"
	"bulkhead/internal/denials"
	"bulkhead/internal/egress/hosts"
	"bulkhead/internal/grants"
)

// This file reads the client's list of MCP servers. Clients hide why a server failed, so what each will lack is said for it.

// serverPath is a file that a server's command line names.
type serverPath struct{ server, path string }

// fetchers are programs that download a server before they run it, with the preset that allows that and a host of it.
var fetchers = map[string]struct{ preset, host string }{
	"npx": {"npm", "registry.npmjs.org"}, "bunx": {"npm", "registry.npmjs.org"}, "uvx": {"pypi", "pypi.org"}, "pipx": {"pypi", "pypi.org"},
}

// prepareServers notes what each server in a table needs, and deals with its logins.
func (p *preparation) prepareServers(servers tree, trusted bool) {
	for _, name := range servers.keys() {
		server := servers.at(name)
		if server["enabled"] == false {
			p.screenQuietly(server)
			continue
		}
		if address := cmp.Or(server.text("httpUrl"), server.text("url")); address != "" {
			p.prepareRemote(name, server, address, trusted)
		}
		p.prepareLocal(name, server)
		p.screen(server, scope{owner: "the MCP server " + name, trusted: trusted})
	}
}

func (p *preparation) screenQuietly(table tree) {
	said := len(p.needs)
	p.screen(table, scope{})
	p.needs = p.needs[:said]
}

// noteProjectServers notes what the servers in a file of the project's need. The client reads that file itself.
func (p *preparation) noteProjectServers(name, table string) {
	settings := p.readProjectSettings(name)
	for _, server := range settings.at(table).keys() {
		entry := settings.at(table, server)
		if address := cmp.Or(entry.text("httpUrl"), entry.text("url")); address != "" {
			p.prepareRemote(server, entry, address, false)
		}
		p.prepareLocal(server, entry)
	}
}

func (p *preparation) need(server, kind, target, what, fix string) {
	rule := fmt.Sprintf("the MCP server %s needs %s", server, what)
	p.needs = append(p.needs, backends.Denial{Kind: kind, Target: target, Rule: rule, Fix: fix, Confidence: denials.Likely})
}

// allows reports whether the flags, the profile or a saved grant let commands reach a host.
func (p *preparation) allows(host string, port int) denials.Verdict {
	return denials.New(grants.Apply(*p.policy, p.saved)).Connect(host, port)
}

func (p *preparation) prepareLocal(name string, server tree) {
	words := append(server.texts("command"), server.texts("args")...)
	if len(words) == 0 {
		return
	}
	program := filepath.Base(words[0])
	if from, fetches := fetchers[program]; fetches && !p.allows(from.host, 443).Allowed {
		p.need(name, "connect", from.host+":443", "this host, unless "+program+" has its package already", "--allow-host "+from.preset)
	}
	if program == "docker" || program == "podman" {
		p.need(name, "connect", program, "a container engine, which would be a way out of the sandbox", "run the server without a container")
	}
	for _, word := range words {
		if filepath.IsAbs(word) {
			p.paths = append(p.paths, serverPath{name, filepath.Clean(word)})
		}
	}
	for _, variable := range referencedVariables(server) {
		if _, stated := p.policy.Env[variable]; stated || p.env[variable] == "" || p.hasCredential(variable) {
			continue
		}
		if withoutLogin(variable, p.env[variable]) != p.env[variable] {
			p.need(name, "login", variable, "this login", "--credential HOST="+variable)
		} else if !slices.ContainsFunc(p.policy.PassEnv, func(pattern string) bool { return matches(pattern, variable) }) && variable != "HOME" {
			p.need(name, "login", variable, "this variable", "--env "+variable)
		}
	}
}

// referencedVariables lists the client's variables that a server's entry hands on.
func referencedVariables(server tree) []string {
	names := server.texts("env_vars")
	for _, table := range []tree{server.at("env"), server.at("environment")} {
		for _, key := range table.keys() {
			if match := reference().FindStringSubmatch(table.text(key)); match != nil {
				names = append(names, match[1]+match[2])
			}
		}
	}
	return names
}

// prepareRemote has the proxy add a server's logins, once the user has allowed its host.
func (p *preparation) prepareRemote(name string, server tree, address string, trusted bool) {
	target, err := hostOf(address)
	if err != nil {
		return // it is made of variables, and the proxy will name it
	}
	host, port, _ := hosts.Split(target, 0)
	if verdict := p.allows(host, port); !verdict.Allowed {
		p.need(name, "connect", target, "this host", verdict.Fix)
		p.screenQuietly(server)
		return
	}
	if !trusted {
		return
	}
	if variable := server.text("bearer_token_env_var"); variable != "" {
		p.addKey(target, variable, p.env[variable])
	}
	p.addHeaders(target, name, server.at("headers"))
	p.addHeaders(target, name, server.at("http_headers"))
}

// unreadable returns a denial for each file that a server needs and commands cannot read.
func unreadable(paths []serverPath, explainer *denials.Explainer) (found []backends.Denial) {
	for _, needed := range paths {
		if _, err := os.Stat(needed.path); err != nil {
			continue
		}
		if verdict := explainer.Path(needed.path, false); !verdict.Allowed {
			rule := fmt.Sprintf("the MCP server %s needs it, and %s", needed.server, verdict.Rule)
			found = append(found, backends.Denial{Kind: "read", Target: needed.path, Rule: rule, Fix: verdict.Fix, Confidence: denials.Likely})
		}
	}
	return found
}
