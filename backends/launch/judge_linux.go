package launch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"bulkhead/backends"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/inside"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/seccomp"
	"bulkhead/policy"
)

// Judge turns the init's evidence into guarantees. noNamespace says why the backend went without one, if it did.
func Judge(p policy.Policy, c wire.Config, e wire.Evidence, noNamespace backends.Gap) backends.Report {
	return judge(p, c, e, inside.Namespaces(), noNamespace)
}

func judge(p policy.Policy, c wire.Config, e wire.Evidence, host map[string]string, noNamespace backends.Gap) backends.Report {
	r := backends.Report{Enforced: map[policy.Guarantee]string{}, Missing: map[policy.Guarantee]backends.Gap{}, Stdin: c.Stdin}
	r.ProtectsByName = e.Brokered
	if !c.Mounted {
		r.Env = map[string]string{"TMPDIR": e.Temp}
	} else if p.Home.At != "" {
		r.Env = map[string]string{"HOME": p.Home.At}
	}
	// A guarantee holds by the mechanisms that are not empty, and has the gap if all are.
	decide := func(g policy.Guarantee, gap backends.Gap, mechanisms ...string) {
		if mechanisms = slices.DeleteFunc(mechanisms, func(m string) bool { return m == "" }); len(mechanisms) > 0 {
			r.Enforced[g] = strings.Join(mechanisms, " and ")
		} else {
			r.Missing[g] = gap
		}
	}
	own := func(name string) bool { return e.Namespaces[name] != "" && e.Namespaces[name] != host[name] }
	filtered := func(f seccomp.Filter) bool { return slices.Contains(e.Filters, f) }

	// With capabilities, a command could undo its mounts.
	mounted := c.Mounted && own("mnt") && e.MountFault == "" && !e.Capabilities
	pidNS := own("pid") && e.PID == 1
	landlock := when(e.Landlock > 0, fmt.Sprintf("Landlock ABI %d", e.Landlock))
	// The broker lets through whatever Landlock would refuse anyway, so it is worth nothing without that.
	brokered := e.Brokered && e.Landlock > 0 && !e.Capabilities
	broker := when(brokered, "seccomp broker")
	noMounts := noNamespace
	if e.MountFault != "" {
		noMounts = backends.Gap{Reason: e.MountFault, Fix: "try another --backend"}
	}
	noSeccomp := backends.Gap{Reason: "the seccomp filters could not be applied", Fix: "use a kernel with CONFIG_SECCOMP_FILTER, on amd64 or arm64"}

	// Without mounts Landlock stands alone, and needs seccomp where it is too old to see truncation.
	alone := when(!c.Mounted, landlock)
	decide(policy.FSRead, noMounts, when(mounted, "mount namespace"), alone, broker)
	decide(policy.FSWrite, noMounts, when(mounted, "read-only mounts"), when(mounted, landlock),
		when(e.Landlock >= inside.ABITruncate || filtered(seccomp.NoTruncate) || brokered, alone), broker)
	decide(policy.FSMetadata, cmp.Or(noMounts, backends.Gap{Reason: "root could change the mode of " + e.OwnedFiles, Fix: "run as an ordinary user"}),
		when(mounted && e.OwnedFiles == "", "read-only mounts"), broker)
	decide(policy.ProtectedPaths, noMounts,
		when(mounted, protection(p, "mounts over paths that exist, watched for replacement")),
		when(brokered, protection(p, "seccomp broker, for paths that exist")))

	noNetwork, loopback := noSeccomp, "network namespace with loopback only"
	if brokered {
		loopback = "seccomp broker with a private loopback only"
	}
	if c.OpenNet {
		noNetwork = backends.Gap{Reason: `the policy says network = "open"`, Fix: "use --allow-host instead"}
	}
	r.Loopback = own("net") || (brokered && !c.OpenNet)
	decide(policy.Network, noNetwork, when(r.Loopback, loopback),
		when(filtered(seccomp.Offline), "seccomp refuses IP sockets, loopback too"))

	abstract := own("net") || e.Landlock >= inside.ABIScopes
	switch {
	case brokered:
		decide(policy.HostSockets, noSeccomp, broker)
	case filtered(seccomp.NoUnix):
		decide(policy.HostSockets, noSeccomp, "seccomp refuses Unix sockets other than connected pairs")
	case e.Landlock >= inside.ABIUnixPaths:
		decide(policy.HostSockets, noSeccomp, landlock)
	default:
		decide(policy.HostSockets, cmp.Or(noMounts, noSeccomp), when(mounted && abstract, "namespaces; a socket inside a granted path can be reached"))
	}

	decide(policy.Processes, noNamespace, when(pidNS, "process namespace"), when(!pidNS && e.Landlock >= inside.ABIScopes, landlock), broker)
	decide(policy.Cleanup, noNamespace, when(pidNS, "process namespace that ends with the server"),
		when(brokered, "seccomp broker, at whose end the kernel kills every process group"))
	decide(policy.Syscalls, noSeccomp, when(filtered(seccomp.Allow) && filtered(seccomp.Arguments) && e.NoNewPrivs && !e.Capabilities,
		"seccomp allow-list, no_new_privs, no capabilities"))
	// Where the host's processes are in view, only Landlock or a user namespace keeps their environ files shut.
	decide(policy.Environment, noNamespace, when(pidNS || e.Landlock > 0, "listed variables and standard descriptors only"))
	return r.WithBridge(p.Net.Bridged())
}

func when(condition bool, mechanism string) string {
	if condition {
		return mechanism
	}
	return ""
}

func protection(p policy.Policy, mechanism string) string {
	mechanism += "; what else the host would obey is repaired before the reply"
	if slices.ContainsFunc(mounts.Rules(p), mounts.Rule.Deep) {
		return mechanism + "; a match of a ** pattern that is made after the sandbox opened is not covered"
	}
	return mechanism
}
