package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// startServices runs the end of the node's init, from the start of containerd on. As with the real ctr, a call fails at
// once while there is no socket.
func startServices(t *testing.T, containerd string) (output string, err error) {
	t.Helper()
	dir := t.TempDir()
	for name, body := range map[string]string{
		"containerd": containerd,
		"ctr":        `[ -e socket ] || { touch tried; exit 1; }; echo "ctr $*"`,
		"kubelet":    "echo kubelet started; touch done",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+body), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	script := string(initScript)
	cmd := exec.Command("sh", "-ec", script[strings.Index(script, "\ncontainerd "):])
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestTheNodeWaitsForContainerd(t *testing.T) {
	out, err := startServices(t, `exec >/dev/null 2>&1
await() { for _ in $(seq 6000); do [ -e "$1" ] || [ ! -e ctr ] && return; sleep 0.01; done; }
await tried; touch socket; await done`)
	if err != nil || !strings.Contains(out, "images import") || !strings.HasSuffix(out, "kubelet started\n") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestTheNodeDoesNotWaitForAContainerdThatHasDied(t *testing.T) {
	out, err := startServices(t, "exit 1")
	if err == nil || !strings.Contains(out, "containerd ended") {
		t.Errorf("%v\n%s", err, out)
	}
}
