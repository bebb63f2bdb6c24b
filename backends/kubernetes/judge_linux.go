package kubernetes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"bulkhead/backends"
	"bulkhead/backends/kubernetes/agent"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/seccomp"
	"bulkhead/policy"
)

// evidence is all that is known of a pod before any of the user's code runs.
type evidence struct {
	pod   pod
	hello agent.Hello
	facts agent.Facts
	init  wire.Evidence
}

// judge rests on what was read inside the pod. The cluster's record can only take a guarantee away.
func judge(p policy.Policy, e evidence) backends.Report {
	r := backends.Report{Enforced: map[policy.Guarantee]string{}, Missing: map[policy.Guarantee]backends.Gap{}, Env: e.facts.Env, Image: e.pod.digest()}
	decide := func(g policy.Guarantee, mechanism string, gaps ...backends.Gap) {
		if gap := cmp.Or(gaps...); gap.Reason != "" {
			r.Missing[g] = gap
		} else {
			r.Enforced[g] = mechanism
		}
	}
	const admission = "exempt the namespace from the admission webhook that changes pods"
	spec := e.pod.Spec
	mounts := cmp.Or(unless(e.init.MountFault == "", e.init.MountFault, admission), unless(!e.init.Capabilities, "commands have capabilities", admission))
	added := addedMount(e.pod)
	foreign := unless(added == "", "the cluster added a volume at "+plain(added), admission)
	first := unless(e.init.PID == 1 && !spec.HostPID, "the pod's containers or its node share a process namespace", admission)
	shared := unless(!spec.HostNetwork && !spec.HostIPC, "the pod shares its node's network or IPC", admission)

	decide(policy.FSRead, "a pod with its image and a copy of the granted paths", foreign)
	decide(policy.FSWrite, "a pod with a read-only root and a copy of the granted paths", mounts, foreign)
	decide(policy.FSMetadata, "a pod with a read-only root and a copy of the granted paths", mounts, foreign)
	decide(policy.ProtectedPaths, "hidden paths are not copied; read-only mounts over the rest that exist, and no change to either is applied", mounts)
	decide(policy.HostSockets, "a pod with no volume of its node's", foreign, shared)
	decide(policy.Processes, "the container's process namespace", first)
	decide(policy.Cleanup, "a container that ends with the server's connection", first)
	decide(policy.Environment, "listed variables, the image's, and standard descriptors only", first,
		unless(!addedVariables(e.pod), "the cluster added variables to the pod", admission))
	filtered := slices.Contains(e.init.Filters, seccomp.Allow) && slices.Contains(e.init.Filters, seccomp.Arguments)
	decide(policy.Syscalls, "seccomp allow-list, no_new_privs, no capabilities",
		unless(filtered && e.init.NoNewPrivs && !e.init.Capabilities, "the seccomp filters could not be applied", "use another --runtime"))
	mechanism, gap := judgeNetwork(p, e)
	decide(policy.Network, mechanism, gap)

	wanted, found := podLimits(p.Limits), e.facts.Limits
	limit := func(g policy.Guarantee, wanted, found float64, amount any, flag, fix string) {
		decide(g, fmt.Sprintf("the container's cgroup, %v for all jobs", amount), unless(wanted > 0, "no limit is set", "set one with "+flag),
			unless(found > 0 && found <= wanted, "the container's cgroup does not show the limit", fix))
	}
	limit(policy.Memory, float64(wanted.Memory), float64(found.Memory), found.Memory, "--memory", "use another --runtime")
	const rounding = 0.001 // the cluster counts in thousandths
	limit(policy.CPU, wanted.CPUs, found.CPUs-rounding, found.CPUs, "--cpus", "use another --runtime, or a kubelet with cpuCFSQuota")
	limit(policy.Pids, float64(wanted.Pids), float64(found.Pids), found.Pids, "the kubelet's podPidsLimit",
		"a pod cannot ask for one, so leave out --pids and set the kubelet's podPidsLimit")
	return r
}

// judgeNetwork never counts a NetworkPolicy, which a cluster may accept and ignore.
func judgeNetwork(p policy.Policy, e evidence) (mechanism string, gap backends.Gap) {
	switch {
	case p.Net.Open:
		return "", backends.Gap{Reason: `the policy says network = "open"`, Fix: "use --allow-host instead"}
	case e.facts.Offline && e.facts.Reached != "":
		return "seccomp refuses IP sockets, loopback too, since the pod reached " + e.facts.Reached, gap
	case e.facts.Offline:
		return "seccomp refuses IP sockets, loopback too", gap
	case len(e.hello.Probes) == 0 || e.facts.Reached != "":
		return "", backends.Gap{Reason: "nothing shows that the pod's network is closed, and seccomp could not close it", Fix: closeNetwork}
	}
	mechanism = fmt.Sprintf("the cluster's network policy: when the pod opened, it could not connect to %v", e.hello.Probes)
	if p.Net.Bridged() {
		mechanism += "; and the server's proxy for the hosts and ports listed"
	}
	return mechanism, gap
}

const closeNetwork = "deny the namespace's egress with a NetworkPolicy that the cluster honours, and list addresses that test it in BULKHEAD_KUBE_PROBE"

func unless(holds bool, reason, fix string) backends.Gap {
	if holds {
		return backends.Gap{}
	}
	return backends.Gap{Reason: reason, Fix: fix}
}

// addedMount finds a volume that admission gave the sandbox, such as a cloud's identity token.
func addedMount(p pod) string {
	for _, c := range p.Spec.Containers {
		for _, m := range c.VolumeMounts {
			if c.Name == sandboxName && !slices.Contains([]string{"files", "tmp", "shm"}, m.Name) {
				return m.MountPath
			}
		}
	}
	return ""
}

// addedVariables says whether admission gave the sandbox variables, which may hold secrets. The manifest has none, and
// those that locate the API server reach no command.
func addedVariables(p pod) bool {
	for _, c := range p.Spec.Containers {
		foreign := slices.ContainsFunc(c.Env, func(v struct{ Name string }) bool { return !strings.HasPrefix(v.Name, "KUBERNETES_") })
		if c.Name == sandboxName && (foreign || len(c.EnvFrom) > 0) {
			return true
		}
	}
	return false
}
