// Package denials says what a policy refuses, by which rule, and what would allow it. It explains; it enforces nothing.
package denials

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"bulkhead/backends"
	"bulkhead/internal/credentials"
	"bulkhead/internal/egress/hosts"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// The values of Denial.Confidence.
const (
	Confirmed = "confirmed"
	Likely    = "likely"
)

// most bounds a receipt's denials, since a command can cause them at will.
const most = 8

// Add returns list with those of more that it lacks. It leaves list's own array alone.
func Add(list []backends.Denial, more ...backends.Denial) []backends.Denial {
	for _, d := range more {
		// An inferred target may lack the port that the proxy saw.
		if len(list) < most && !slices.ContainsFunc(list, func(have backends.Denial) bool {
			return have.Kind == d.Kind && (have.Target == d.Target || strings.HasPrefix(have.Target, d.Target+":"))
		}) {
			list = append(slices.Clip(list), d)
		}
	}
	return list
}

// Verdict is the policy's answer about one action.
type Verdict struct {
	Allowed bool   `json:"allowed"`
	Rule    string `json:"rule"`
	Fix     string `json:"fix,omitempty"`
}

// Explainer answers for one policy with absolute paths.
type Explainer struct {
	policy policy.Policy
	grants func() (mounts.Plan, error)
	hosts  func() hosts.List
}

// New returns an Explainer. It does no work until it is asked something.
func New(p policy.Policy) *Explainer {
	return &Explainer{
		policy: p,
		grants: sync.OnceValues(func() (mounts.Plan, error) { return mounts.Grants(p) }),
		hosts: sync.OnceValue(func() hosts.List {
			list, _ := hosts.Parse(credentials.AllowedHosts(p.Net)) // checked when the engine started
			return list
		}),
	}
}

// Err returns why the policy's paths cannot be granted, if they cannot.
func (x *Explainer) Err() error {
	_, err := x.grants()
	return err
}

// Path answers for reading or writing an absolute path, given as commands or the host see it.
func (x *Explainer) Path(path string, write bool) Verdict {
	p := x.policy
	if p.Unconfined {
		return Verdict{Allowed: true, Rule: fmt.Sprintf("profile %s has no sandbox", p.Profile)}
	}
	path = x.onHost(path)
	resolved := mounts.RealPath(path)
	grants, _ := x.grants()
	holder, held := grants.Holder(resolved)
	if private := privateTree(path); private != "" && (!held || !policy.Beneath(holder.Source, private)) {
		return explainPrivate(path, private, write)
	}
	if !held || !slices.ContainsFunc(grants, func(m mounts.Mount) bool {
		return policy.Beneath(path, m.Target) || (m.Kind == mounts.Bind && policy.Beneath(path, m.Source))
	}) {
		return x.explainOutside(resolved, write)
	}
	for _, rule := range slices.Backward(mounts.Rules(p)) {
		switch {
		case !rule.Covers(path) && !rule.Covers(resolved):
		case rule.Hidden && policy.BeneathAny(resolved, p.RootOnly):
			return Verdict{Rule: "it is hidden because an ordinary user could not read it", Fix: flagFor(resolved, write)}
		case rule.Hidden:
			return Verdict{Rule: "it is hidden by the rule " + rule.Pattern, Fix: "use a profile that does not hide it"}
		case write && holder.Writable && x.hasPrivateCopy(resolved):
			return Verdict{Allowed: true, Rule: "commands get a copy of it, from which only plain settings reach the host"}
		case write && holder.Writable:
			fix := "use a profile that does not protect it"
			if literal, ok := rule.Literal(); ok {
				fix = "--write " + quote(literal)
			}
			return Verdict{Rule: "it is kept read-only by the rule " + rule.Pattern, Fix: fix}
		}
	}
	switch {
	case write && !holder.Writable && holder.Source == p.Workspace:
		return Verdict{Rule: fmt.Sprintf("profile %s keeps the workspace read-only", p.Profile), Fix: "--profile workspace"}
	case write && !holder.Writable:
		return Verdict{Rule: holder.Source + " is granted for reading only", Fix: flagFor(resolved, write)}
	case write && holder.Source == p.Workspace && p.Access == policy.Review:
		return Verdict{Allowed: true, Rule: "it is in the workspace, where writes are held for review"}
	case holder.Source == p.Workspace:
		return Verdict{Allowed: true, Rule: "it is in the workspace"}
	}
	return Verdict{Allowed: true, Rule: holder.Source + " is granted"}
}

// hasPrivateCopy reports whether a protected path is a repository's config, which commands can change all the same.
func (x *Explainer) hasPrivateCopy(path string) bool {
	kind, _ := judge.New(judge.Scope{Workspace: x.policy.Workspace}).Kind(path, 0)
	return kind == judge.Config && x.policy.Toolchains && x.policy.Access == policy.ReadWrite &&
		x.policy.Runtime != "runsc" // which cannot mount a link
}

// explainOutside warns where the obvious grant would undo the sandbox: a socket works even in a read-only tree.
func (x *Explainer) explainOutside(path string, write bool) Verdict {
	v := Verdict{Rule: "it is outside the workspace and the granted paths", Fix: flagFor(path, write)}
	if home := x.policy.Home; write && policy.Beneath(path, home.At) && !policy.Beneath(path, home.Sealed) {
		v.Rule += "; commands have a private home in place of yours"
	}
	const warning = ", and a grant of it would let commands act outside the sandbox through "
	switch info, err := os.Stat(path); {
	case err != nil:
	case info.Mode().Type() == os.ModeSocket:
		v.Rule += warning + "this socket"
	case info.IsDir() && policy.Beneath(path, "/run"):
		v.Rule += warning + "any of the host's sockets there"
		v.Fix = "grant only the file that is needed, as in " + flagName(write) + quote(path+"/FILE")
	}
	return v
}

func (x *Explainer) onHost(path string) string {
	if p := x.policy; policy.Beneath(path, p.MountAt) {
		return filepath.Join(p.Workspace, strings.TrimPrefix(path, p.MountAt))
	}
	return path
}

func privateTree(path string) string {
	trees := []string{"/tmp", "/dev/shm", "/dev", "/proc"}
	if i := slices.IndexFunc(trees, func(tree string) bool { return policy.Beneath(path, tree) }); i >= 0 {
		return trees[i]
	}
	return ""
}

// explainPrivate answers for a tree of which the sandbox has its own. A name that the host has there means the host's.
func explainPrivate(path, tree string, write bool) Verdict {
	top, _, _ := strings.Cut(strings.TrimPrefix(path, tree+"/"), "/")
	_, err := os.Lstat(filepath.Join(tree, top))
	switch {
	case tree == "/proc" && write:
		return Verdict{Rule: "nothing in /proc can be changed from a sandbox"}
	case tree == "/proc" || path == tree || slices.Contains(mounts.Devices(), path),
		tree == "/dev" && slices.Contains([]string{"pts", "ptmx", "fd", "stdin", "stdout", "stderr", "tcp", "udp"}, top),
		tree != "/dev" && err != nil:
		return Verdict{Allowed: true, Rule: "it is in the sandbox's own " + tree}
	}
	return Verdict{Rule: fmt.Sprintf("the sandbox has its own %s, and the host's is not granted", tree), Fix: flagFor(path, write || tree == "/dev")}
}

// flagFor names the nearest path that exists, since only that can be granted. It never names the whole home, or more,
// which would hand over every key.
func flagFor(path string, write bool) string {
	flag, granted := flagName(write), path
	for write && !exists(granted) {
		granted = filepath.Dir(granted)
	}
	home, _ := os.UserHomeDir()
	switch {
	case home == "" || !policy.Beneath(mounts.RealPath(home), mounts.RealPath(granted)):
		return flag + quote(granted)
	case granted == path:
		return "grant only the path in it that is needed, as in " + flag + quote(filepath.Join(path, "NAME"))
	}
	return "create it on the host, and then add " + flag + quote(path)
}

func flagName(write bool) string {
	if write {
		return "--write "
	}
	return "--read "
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil || path == "/"
}

func quote(path string) string {
	if strings.ContainsAny(path, " \t\n'\"\\$`*?[]{}()<>|&;#!") {
		return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	}
	return path
}

// Connect answers for a connection to a host. It looks no name up.
func (x *Explainer) Connect(host string, port int) Verdict {
	p := x.policy
	if p.Unconfined || p.Net.Open {
		return Verdict{Allowed: true, Rule: "the network is open"}
	}
	list := x.hosts()
	if isLoopback(host) {
		if slices.Contains(slices.Concat(p.Net.HostPorts, list.LoopbackPorts()), port) {
			return Verdict{Allowed: true, Rule: fmt.Sprintf("port %d of the host's loopback is granted", port)}
		}
		return Verdict{Rule: "the sandbox has its own loopback, and this port of the host's is not granted", Fix: "--host-port " + strconv.Itoa(port)}
	}
	decision := list.Check(host, port)
	if !decision.Allowed && decision.Fix != "" && p.Net.AskHosts {
		decision.Rule += ", so a person is asked"
	} else if !decision.Allowed && decision.Fix != "" && !p.Net.Proxied() {
		decision.Rule = "the sandbox has no network"
	} else if decision.Allowed {
		decision.Rule = "the allow-list has " + decision.Rule
	}
	return Verdict(decision)
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// Memory is the denial of a job that was killed for want of memory.
func Memory(l policy.Limits) backends.Denial {
	return limitMet("memory", cmp.Or(l.Memory, l.Total.Memory).String(), l.Memory != 0, "--memory")
}

// Pids is the denial of a job that was refused a process or a thread.
func Pids(l policy.Limits) backends.Denial {
	return limitMet("pids", fmt.Sprint(cmp.Or(l.Pids, l.Total.Pids), " processes and threads"), l.Pids != 0, "--pids")
}

// FileSize is the denial of a job that ended as one does that writes too large a file.
func FileSize(l policy.Limits) backends.Denial {
	return backends.Denial{Kind: "file_size", Rule: fmt.Sprintf("a file reached the limit of %s", l.FileSize), Fix: "raise file_size under [limits]", Confidence: Likely}
}

func limitMet(kind, amount string, perJob bool, flag string) backends.Denial {
	if !perJob {
		return backends.Denial{Kind: kind, Rule: "all jobs together reached the limit of " + amount, Fix: "raise total_" + kind + " under [limits]", Confidence: Confirmed}
	}
	return backends.Denial{Kind: kind, Rule: "the job reached its limit of " + amount, Fix: "raise " + flag, Confidence: Confirmed}
}
