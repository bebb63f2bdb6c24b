package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"bulkhead/backends"
	"bulkhead/internal/testenv"
	"bulkhead/policy"
	"bulkhead/test/harness"
)

// target is one way of running commands that the suite checks.
type target struct {
	name    string
	backend string   // what receipts must name; empty for any
	flags   []string // for `run` and `serve`
	// prepare, if set, checks prerequisites, starts what the target needs, and returns further flags.
	prepare func(t *testing.T, f *harness.Fixture) []string
	// needs are the features without which Bulkhead must refuse. "a|b" is met by either.
	needs []string
	// refuse are the features that a test filter withholds from Bulkhead, as harness.ExecWithout names them.
	refuse []string
	// mayMiss are the guarantees, limits aside, that the receipt need not have.
	mayMiss []policy.Guarantee
	// unconfined means that it isolates nothing, so it takes no grants.
	unconfined bool
	// remote means that commands work on a copy of the workspace, and can be granted nothing else of this host's.
	// Only TestGuarantees runs on such a target, and it leaves cleanup to the backend's own tests.
	remote bool
	// alone keeps the target to TestGuarantees, for one that is slow to open or has no shell.
	alone bool
}

var targets []target

// register adds a target. Call it as `var _ = register(target{...})`.
func register(more ...target) bool {
	targets = append(targets, more...)
	return true
}

// needMounts are the guarantees that the landlock backend may lose with neither namespaces nor a broker.
var needMounts = []policy.Guarantee{policy.FSMetadata, policy.ProtectedPaths, policy.Processes, policy.Cleanup}

func needsBwrap(t *testing.T, _ *harness.Fixture) []string {
	testenv.Program(t, "bwrap")
	return nil
}

var _ = register(
	target{name: "landlock", backend: "landlock", flags: []string{"--backend", "landlock"}, needs: []string{"landlock"}},
	target{name: "landlock-no-userns", backend: "landlock", needs: []string{"landlock"}, refuse: []string{"userns"}},
	target{name: "landlock-no-broker", backend: "landlock", needs: []string{"landlock"}, refuse: []string{"userns", "broker"}},
	target{name: "landlock-no-mount", backend: "landlock", needs: []string{"landlock"}, refuse: []string{"mount"}, alone: true},
	target{name: "landlock-no-proc", backend: "landlock", needs: []string{"landlock"}, refuse: []string{"proc"},
		mayMiss: []policy.Guarantee{policy.Processes, policy.Cleanup}},
	target{name: "bubblewrap", backend: "bubblewrap", flags: []string{"--backend", "bubblewrap"}, needs: []string{"userns"}, prepare: needsBwrap},
	target{name: "bubblewrap-no-landlock", backend: "bubblewrap", needs: []string{"userns"}, refuse: []string{"landlock"}, prepare: needsBwrap, alone: true},
	target{name: "default", needs: []string{"landlock|userns"}, alone: true},
	target{name: "neither", needs: []string{"landlock|userns"}, refuse: []string{"landlock", "userns"}, alone: true},
	target{name: "host", backend: "host", flags: []string{"--profile", "host"}, mayMiss: policy.Guarantees(), unconfined: true},
)

func listed(variable, item string) bool {
	return slices.Contains(strings.Split(os.Getenv(variable), ","), item)
}

func chosen(name string) bool {
	return os.Getenv("BULKHEAD_TEST_TARGETS") == "" || listed("BULKHEAD_TEST_TARGETS", name)
}

// lacks reports whether the machine or the test filter withholds a feature.
func (tg target) lacks(feature string) bool {
	return listed("BULKHEAD_TEST_LACKS", feature) || slices.Contains(tg.refuse, feature) || (feature == "userns" && slices.Contains(tg.refuse, "mount"))
}

func (tg target) possible() bool {
	return !slices.ContainsFunc(tg.needs, func(need string) bool {
		return !slices.ContainsFunc(strings.Split(need, "|"), func(feature string) bool { return !tg.lacks(feature) })
	})
}

// whole reports whether the sandbox protects paths and has a loopback of its own, by namespaces or by a broker.
func (tg target) whole() bool { return tg.namespaced() || (!tg.unconfined && !tg.lacks("broker")) }

// namespaced reports whether the sandbox has mounts.
func (tg target) namespaced() bool { return !tg.unconfined && !tg.lacks("userns") }

// closesAtLapse reports whether a lapsed protection ends the sandbox. gVisor cannot mount in a live one.
func (tg target) closesAtLapse() bool { return tg.name == "runsc" }

func (tg target) promises(g policy.Guarantee) bool {
	return !slices.Contains(tg.mayMiss, g) && (tg.whole() || !slices.Contains(needMounts, g))
}

// rig is a fixture on which Bulkhead runs as a target.
type rig struct {
	*harness.Fixture
	target
	t *testing.T
	// wrapper, if set, is a command that Bulkhead is started through.
	wrapper []string
}

// eachTarget runs test on the chosen targets that suit it, as each user. The workspace holds ./probe.
func eachTarget(t *testing.T, suits func(target) bool, test func(t *testing.T, r *rig)) {
	t.Parallel()
	for _, tg := range targets {
		if !suits(tg) || !chosen(tg.name) {
			continue
		}
		t.Run(tg.name, func(t *testing.T) {
			t.Parallel()
			harness.EachUser(t, func(t *testing.T, f *harness.Fixture) { test(t, newRig(t, f, tg)) })
		})
	}
}

// Choices for eachTarget.
func anyTarget(target) bool         { return true }
func ordinary(tg target) bool       { return tg.possible() && !tg.remote && !tg.alone }
func sandboxes(tg target) bool      { return ordinary(tg) && !tg.unconfined }
func withNamespaces(tg target) bool { return ordinary(tg) && tg.namespaced() }
func wholeSandboxes(tg target) bool { return ordinary(tg) && tg.whole() }
func landlockAlone(tg target) bool  { return sandboxes(tg) && !tg.whole() }

func newRig(t *testing.T, f *harness.Fixture, tg target) *rig {
	if tg.prepare != nil && tg.possible() {
		tg.flags = slices.Concat(tg.flags, tg.prepare(t, f))
	}
	f.Must(os.Link(probeFile, f.Path("probe")))
	return &rig{Fixture: f, target: tg, t: t}
}

// command returns `bulkhead VERB`, with the target's flags ahead of args.
func (r *rig) command(verb string, args ...string) *exec.Cmd {
	argv := slices.Concat([]string{harness.Binary(r.t), verb}, r.flags, args)
	if len(r.refuse) > 0 {
		argv = append([]string{probeFile, "under", strings.Join(r.refuse, ",")}, argv...)
	}
	argv = slices.Concat(r.wrapper, argv)
	return r.Program(argv[0], argv[1:]...)
}

// run is `bulkhead run`. Each of adjust may change the command first.
func (r *rig) run(args []string, adjust ...func(*exec.Cmd)) (harness.Result, backends.Receipt) {
	r.t.Helper()
	path := r.Root + "/receipt.json"
	_ = os.Remove(path)
	cmd := r.command("run", append([]string{"--receipt", path}, args...)...)
	for _, change := range adjust {
		change(cmd)
	}
	result := r.Finish(cmd)
	var receipt backends.Receipt
	if err := json.Unmarshal([]byte(r.Read(path)), &receipt); err != nil {
		r.t.Fatalf("no receipt: %v; %+v", err, result)
	}
	return result, receipt
}

// sh runs shell text, after any flags.
func (r *rig) sh(text string, flags ...string) (harness.Result, backends.Receipt) {
	r.t.Helper()
	return r.run(slices.Concat(flags, []string{"-c", text}))
}

// must is sh for text of which every step must succeed. It returns stdout.
func (r *rig) must(text string, flags ...string) string {
	r.t.Helper()
	result, _ := r.sh("set -e; "+text, flags...)
	if result.Code != 0 {
		r.t.Fatalf("%s: %+v", text, result)
	}
	return result.Stdout
}

// serve starts `bulkhead serve`.
func (r *rig) serve(flags ...string) *harness.Client {
	r.t.Helper()
	c := r.Connect(r.command("serve", flags...), nil)
	c.Request("initialize", harness.Args{"protocolVersion": "2025-11-25", "capabilities": harness.Args{}, "clientInfo": harness.Args{"name": "test", "version": "1"}})
	c.Notify("notifications/initialized", harness.Args{})
	return c
}

// refused checks that Bulkhead refuses cleanly with these flags, and returns what it said.
func (r *rig) refused(flags ...string) string {
	r.t.Helper()
	result, receipt := r.run(slices.Concat(flags, []string{"--", "./probe", "write", "marker"}))
	refusal := receipt.Outcome.Refusal
	if result.Code != 125 || r.Exists("marker") || refusal == nil || refusal.Fix == "" || len(receipt.Enforced) > 0 {
		r.t.Fatalf("no clean refusal: %+v\n%+v", result, receipt)
	}
	if strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, refusal.Fix) {
		r.t.Errorf("the refusal is not one line with its fix: %s", result.Stderr)
	}
	return result.Stderr
}

// profile writes a profile that extends workspace, and returns the flags that name it.
func (r *rig) profile(format string, args ...any) []string {
	return []string{"--profile", r.Write(r.Root+"/profile.toml", "extends = \"workspace\"\n"+fmt.Sprintf(format, args...))}
}
