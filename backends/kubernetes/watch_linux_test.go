package kubernetes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	noNode  = `{"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}`
	running = `{"status": {"containerStatuses": [{"name": "sandbox", "state": {"running": {}}}]}}`
)

// lagging is a kubectl whose watches have missed a change: they show a pod with no node. A plain read shows current.
func lagging(t *testing.T, current string) *kubectl {
	t.Helper()
	dir := t.TempDir()
	// A read waits for the second watch, so that the first one has surely been heard.
	script := fmt.Sprintf(`cd "$1"
case "$*" in
*--watch*) echo '%s'; if [ -e first ]; then touch second; exec sleep 600; fi; touch first ;;
*"get pod "*) until [ -e second ]; do sleep 0.01; done; echo '%s' ;;
esac`, noNode, current)
	path := filepath.Join(dir, "kubectl")
	if err := os.WriteFile(path, []byte(script), 0o600); err != nil {
		t.Fatal(err)
	}
	return &kubectl{path: "/bin/sh", flags: []string{path, dir}, pod: "pod", env: []string{"PATH=" + os.Getenv("PATH")}}
}

func TestAPodIsReadAgainBeforeItIsGivenUpOn(t *testing.T) {
	const patience = 200 * time.Millisecond
	if _, err := lagging(t, running).await(t.Context(), sandboxName, patience); err != nil {
		t.Errorf("a pod that was scheduled while its watch was renewed: %v", err)
	}
	_, err := lagging(t, noNode).await(t.Context(), sandboxName, patience)
	if err == nil || !strings.Contains(err.Error(), "Unschedulable") {
		t.Errorf("a pod that still has no node: %v", err)
	}
}
