package kubernetes

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"bulkhead/backends/kubernetes/agent"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/seccomp"
	"bulkhead/policy"
)

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

func TestEvidenceDecides(t *testing.T) {
	probes := []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:80")}
	p := policy.Policy{Limits: policy.Limits{Resources: policy.Resources{Memory: 1 << 30, CPUs: 1.5, Pids: 64}}}
	for name, c := range map[string]struct {
		change  func(e *evidence)
		missing string
	}{
		"all is well":         {func(*evidence) {}, ""},
		"no filter, no probe": {func(e *evidence) { e.facts.Offline = false }, "network"},
		"silent probes":       {func(e *evidence) { e.facts.Offline, e.hello.Probes = false, probes }, ""},
		"a probe answered":    {func(e *evidence) { e.facts.Offline, e.hello.Probes, e.facts.Reached = false, probes, "192.0.2.1:80" }, "network"},
		"no cgroup":           {func(e *evidence) { e.facts.Limits = policy.Resources{} }, "memory, cpu, pids"},
		"a looser cgroup":     {func(e *evidence) { e.facts.Limits.Memory++ }, "memory"},
		"not process 1":       {func(e *evidence) { e.init.PID = 7 }, "processes, environment, cleanup"},
		"a writable root":     {func(e *evidence) { e.init.MountFault = "/ is not read-only" }, "fs_write, fs_metadata, protected_paths"},
		"no seccomp":          {func(e *evidence) { e.init.Filters = nil }, "syscalls"},
		"an injected variable": {func(e *evidence) {
			e.pod = decode[pod](t, `{"spec": {"containers": [{"name": "sandbox", "env": [{"name": "API_KEY"}]}]}}`)
		}, "environment"},
		"an injected token": {func(e *evidence) {
			e.pod = decode[pod](t, `{"spec": {"containers": [{"name": "sandbox", "volumeMounts": [{"name": "token", "mountPath": "/run/token"}]}]}}`)
		}, "fs_write, fs_metadata, fs_read, host_sockets"},
	} {
		e := evidence{facts: agent.Facts{Offline: true, Limits: p.Limits.Resources},
			init: wire.Evidence{PID: 1, NoNewPrivs: true, Filters: []seccomp.Filter{seccomp.Allow, seccomp.Arguments}}}
		c.change(&e)
		if got := policy.Join(judge(p, e).Lacks(policy.Guarantees())); got != c.missing {
			t.Errorf("%s: missing %q, want %q", name, got, c.missing)
		}
	}
}

func TestDoomed(t *testing.T) {
	for status, want := range map[string]string{
		`{"containerStatuses": [{"name": "sandbox", "state": {"waiting": {"reason": "PodInitializing"}}}]}`:          "",
		`{"initContainerStatuses": [{"name": "loader", "state": {"terminated": {"reason": "Completed"}}}]}`:          "",
		`{"phase": "Failed", "reason": "Evicted", "message": "low on\n\u001bdisk."}`:                                 "Evicted: low on disk",
		`{"containerStatuses": [{"name": "sandbox", "state": {"terminated": {"reason": "Error", "message": "x"}}}]}`: "its sandbox container ended with status 0 (Error)",
	} {
		if got := decode[pod](t, `{"status": `+status+`}`).doomed(); got != want {
			t.Errorf("%s: %q, want %q", status, got, want)
		}
	}
}

func TestOnlyTheLatestFailureIsStuck(t *testing.T) {
	failed := event{Type: "Warning", Reason: "FailedMount", Message: "why"}
	harmless, progress := event{Type: "Warning", Reason: "DNSConfigForming"}, event{Type: "Normal", Reason: "Pulling"}
	for want, events := range map[string][]event{"FailedMount: why": {progress, failed, harmless}, "": {failed, progress, harmless}} {
		if got := stuck(events); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSettings(t *testing.T) {
	read := func(name, value string) (settings, error) {
		return readSettings(func(asked string) string { return map[string]string{name: value}[asked] })
	}
	if s, err := read("BULKHEAD_KUBE_PROBE", " 192.0.2.1:80, [2001:db8::1]:443\r\n"); err != nil || len(s.probes) != 2 {
		t.Errorf("%+v, %v", s, err)
	}
	if s, err := read("", ""); err != nil || len(s.probes) > 0 {
		t.Errorf("nothing is to be probed unasked: %+v, %v", s, err)
	}
	for _, bad := range []string{"PROBE=name:80", "PROBE=127.0.0.1:80", "PROBE=192.0.2.1", "PROBE=192.0.2.1:0", "WAIT=5", "WAIT=-1m"} {
		name, value, _ := strings.Cut("BULKHEAD_KUBE_"+bad, "=")
		if _, err := read(name, value); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func TestFitGrantsNoMore(t *testing.T) {
	stated := policy.Policy{Access: policy.ReadWrite, Toolchains: true, System: []string{"/usr"}, PassEnv: []string{"PATH", "LANG"}}
	p, err := fit(stated)
	if err != nil || len(p.Exceeds(stated)) > 0 || p.Access != policy.Review || len(p.System) > 0 || !slices.Equal(p.PassEnv, []string{"LANG"}) {
		t.Errorf("%+v, %v", p, err)
	}
}
