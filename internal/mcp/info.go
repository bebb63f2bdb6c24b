package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"bulkhead/policy"
)

type infoArguments struct {
	JobID string `json:"job_id"`
}

func (t *tools) sandboxInfo(ctx context.Context, _ *Call, a infoArguments) (*Result, error) {
	if a.JobID != "" {
		receipt, err := t.history.Receipt(a.JobID)
		if err != nil {
			return nil, err
		}
		shown := abridged(receipt)
		return Text(string(indented(shown)), shown), nil
	}
	info, err := t.engine.Info(ctx)
	if err != nil {
		return nil, err
	}
	p, missing := info.Policy, map[policy.Guarantee]string{}
	words := describe(p)
	for _, g := range policy.Guarantees() {
		if mechanism := info.Report.Enforced[g]; mechanism != "" {
			words = append(words, fmt.Sprintf("Enforced, %s: %s.", g, mechanism))
		} else {
			missing[g] = info.Report.Missing[g].Reason
			words = append(words, fmt.Sprintf("Missing, %s: %s.", g, missing[g]))
		}
	}
	head := fmt.Sprintf("Backend %s, profile %s. The next command starts in %s.\n", info.Backend, p.Profile, info.Cwd)
	return Text(fit(head, words, "`bulkhead doctor` has them"), abridged(map[string]any{"backend": info.Backend, "profile": p.Profile, "policy_digest": info.Digest,
		"workspace": p.Dir(), "cwd": info.Cwd, "policy": describe(p), "enforced": info.Report.Enforced, "missing": missing})), nil
}

// describe puts a policy in words.
func describe(p policy.Policy) (words []string) {
	say := func(when bool, format string, args ...any) {
		if when {
			words = append(words, brief(fmt.Sprintf(format, args...), 1000))
		}
	}
	list := func(format string, items []string) { say(len(items) > 0, format, strings.Join(items, ", ")) }
	say(p.Unconfined, "There is no sandbox: commands run on the host with the user's rights. The workspace is %s.", p.Dir())
	if !p.Unconfined {
		say(true, "The workspace %s is %s.", p.Dir(), map[policy.Access]string{policy.ReadWrite: "writable", policy.ReadOnly: "read-only",
			policy.Review: "writable, but changes are held until a person applies them"}[p.Access])
		say(true, "The temporary directory and the home directory are private. The host's are out of reach, apart from toolchains.")
		list("Also writable: %s.", p.Write)
		list("Also readable: %s.", p.Read)
		list("System and toolchains, readable: %s.", p.System)
		list("Kept read-only: %s.", within(p.ReadOnly, p.Workspace))
		list("Hidden: %s.", within(p.Hidden, p.Workspace))
		say(p.Net.Open, "The network is open.")
		say(!p.Net.Open && !p.Net.Proxied(), "There is no network.")
		say(p.Net.Proxied(), "Only these hosts can be reached, through the proxy in $HTTPS_PROXY: %s.", cmp.Or(strings.Join(p.Net.AllowHosts, ", "), "none"))
		say(p.Net.AskHosts, "A person is asked about any other host.")
		say(len(p.Net.HostPorts) > 0, "These ports on localhost lead to the host's: %v.", p.Net.HostPorts)
		say(len(p.Net.Publish) > 0, "The user can open these ports of the sandbox on their own localhost: %v.", p.Net.Publish)
		say(p.Fresh, "Each command gets a new sandbox.")
	}
	say(p.Timeout > 0, "Commands are stopped after %s.", p.Timeout)
	say(p.Limits.FileSize > 0, "No file may be larger than %s.", p.Limits.FileSize)
	say(p.Rules.Allow != nil, "Only these programs may start, with no shell operators: %s.", strings.Join(p.Rules.Allow, ", "))
	list("These commands are blocked: %s.", p.Rules.Block)
	list("These commands need a person's approval: %s.", p.Rules.Ask)
	list("Commands may name paths only under %s.", p.Rules.Dirs)
	say(p.Rules.Level != "", "Risky commands are judged at the %s level.", p.Rules.Level)
	say(p.Evaluator.Provider != "", "A model evaluates each command.")
	return words
}

// within returns the patterns that lie in the workspace, relative to it.
func within(patterns []string, workspace string) (inside []string) {
	for _, pattern := range patterns {
		if rest, ok := strings.CutPrefix(pattern, workspace+"/"); ok {
			inside = append(inside, rest)
		}
	}
	return inside
}
