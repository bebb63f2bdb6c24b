package sandbox

import (
	"context"
	"fmt"
	"maps"

	"mvdan.cc/sh/v3/syntax"

	"bulkhead/backends"
	"bulkhead/internal/credentials"
	"bulkhead/internal/keyagent"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/workspace"
)

// findAgents returns the user's agents that a policy forwards, and adds what GnuPG needs to the policy. One of the two is
// enough, and commands are told of the other if git would use it.
func (p *Pool) findAgents(ctx context.Context, setup *workspace.Setup) (agents []keyagent.Agent, err error) {
	fitted := &setup.Policy
	if !fitted.Net.SSHAgent || fitted.Unconfined { // with no sandbox, commands reach the agents by themselves
		return nil, nil
	}
	ssh, sshErr := keyagent.SSH()
	if sshErr == nil {
		agents = append(agents, ssh)
	}
	var gpgErr error
	if home := setup.Signing.GnuPGHome; home != "" {
		var gpg keyagent.Agent
		if gpg, gpgErr = keyagent.GnuPG(ctx, credentials.Runner(fitted.Clone()), home); gpgErr == nil {
			agents = append(agents, gpg)
			fitted.Write = append(fitted.Write, home)
			fitted.Env["GNUPGHOME"] = home
		} else {
			p.Notices.Add(fmt.Sprint("git cannot sign with GnuPG in the sandbox: ", gpgErr))
		}
	}
	if len(agents) == 0 {
		return nil, backends.Refuse("agent_unavailable", "start one with `eval $(ssh-agent)` and ssh-add, or leave out --ssh-agent",
			"--ssh-agent has no agent to forward: %v", sshErr)
	}
	return agents, nil
}

// forwardAgents gives commands a socket for each agent. It comes before any command, since it adds to their variables.
func (s *Sandbox) forwardAgents(agents []keyagent.Agent, sshConfig string) error {
	if len(agents) == 0 {
		return nil
	}
	variables := map[string]string{}
	for _, agent := range agents {
		signed := func(key string) { s.noteUse(backends.CredentialUse{Name: agent.Name, SignedWith: key}) }
		ctx := s.untilLost()
		path, err := s.client.ListenUnix(agent.Name, func(conn *wire.Stream) { agent.Serve(ctx, conn, signed) })
		if err != nil {
			return backends.Refuse("agent_unavailable", "use another backend; `bulkhead doctor` lists them",
				"the sandbox cannot have a socket for %s: %v", agent.Name, err)
		}
		variables[agent.Variable] = path
	}
	if s.Policy.Image != "" { // it has an ssh_config of its own
		quoted, _ := syntax.Quote(sshConfig, syntax.LangBash) // only a NUL cannot be quoted, and no path has one
		variables["GIT_SSH_COMMAND"] = "ssh -F " + quoted
	}
	s.addVariables(variables)
	return nil
}

// addVariables gives commands more that they need in this sandbox. It comes before the first command.
func (s *Sandbox) addVariables(variables map[string]string) {
	terms := s.Terms()
	report := terms.Report
	maps.Copy(variables, report.Env)
	report.Env = variables
	s.terms.Store(newTerms(terms.Policy, report, terms.stated))
}
