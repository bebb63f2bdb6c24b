package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"bulkhead/internal/audit"
	"bulkhead/test/harness"
)

func TestASecretInACommandReachesNoEvidence(t *testing.T) {
	f := fixture(t)
	f.Env = append(f.Env, "API_TOKEN=dummy-known")
	const command = `: mysql -pdummy-labelled dummy-known; PASS=$'dummy-printed'; echo "$PASS"; false`
	const stored = `: mysql -p[REDACTED] [REDACTED]; PASS=$'[REDACTED]'; echo "$PASS"; false`
	existing := f.Write(f.Outside+"/existing.json", "")
	f.Must(os.Chmod(existing, 0o644))
	for _, receipt := range []string{f.Path("new.json"), f.Outside + "/new.json", existing} {
		if r := f.Run("run", "--receipt", receipt, "--attest", "attestation.json", "-c", command); r.Stdout != "dummy-printed\n" {
			t.Fatalf("%+v", r)
		}
		lacks(t, f.Read(receipt), "dummy-")
		if info, err := os.Stat(receipt); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", receipt, info.Mode(), err)
		}
	}

	var envelope struct{ Payload string }
	f.Must(json.Unmarshal([]byte(f.Read("attestation.json")), &envelope))
	statement, err := base64.StdEncoding.DecodeString(envelope.Payload)
	f.Must(err)
	lacks(t, string(statement), "dummy-")
	harness.Contains(t, string(statement), fmt.Sprintf("%x", sha256.Sum256([]byte(stored))))
	harness.Contains(t, f.Succeed("verify", "attestation.json"), fmt.Sprintf("%q", stored))

	lacks(t, f.Succeed("audit", "export", "--format", "json"), "dummy-")
	alerts, _ := filepath.Glob(f.State() + "/alerts/*.json")
	if len(alerts) != 1 {
		t.Fatalf("alerts: %q", alerts)
	}
	lacks(t, f.Read(alerts[0]), "dummy-")
}

func TestThousandsOfSecretVariablesDoNotHangACall(t *testing.T) {
	f := fixture(t)
	var env []string
	for i := range 20_000 {
		env = append(env, fmt.Sprintf("V%d_TOKEN=aaaaaa", i))
	}
	reply := f.Serve().Call("exec", args{"command": `printf 'a%.0s' {1..50000}`, "env": env, "wait_ms": long})
	expect(t, reply, args{"exit_code": 0})
	exits := records(f, audit.KindExit)
	if len(exits) != 1 {
		t.Fatalf("%d exits were recorded", len(exits))
	}
	lacks(t, exits[0].Stdout, "aaaaaa")
}

func TestAServerBeginsANewLogWhenItsStateGoes(t *testing.T) {
	for name, lose := range map[string]func(string) error{
		"deleted": os.RemoveAll,
		"moved":   func(dir string) error { return os.Rename(dir, dir+".old") },
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture(t)
			c := f.Serve()
			expect(t, c.Exec("echo before"), args{"stdout": "before\n"})
			harness.Eventually(t, "the state is gone", func() bool { return lose(f.State()) == nil })
			expect(t, c.Exec("echo after"), args{"stdout": "after\n"})
			f.Succeed("audit", "verify")
			harness.Contains(t, f.Succeed("audit", "export", "--format", "json"), "deleted or moved", "echo after")
		})
	}
}
