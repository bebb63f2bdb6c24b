package testenv

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
)

const ownMounts = "BULKHEAD_TEST_OWN_MOUNTS"

// SmallDisk returns a directory on a filesystem of its own, of a size such as "4m", for a top-level test to fill.
//
// Mounting takes a namespace, so the test runs again in a process that has one. In the first process SmallDisk returns
// "" once that has passed, and the test must then return.
func SmallDisk(t *testing.T, size string) string {
	t.Helper()
	Slow(t)
	if os.Getenv(ownMounts) == t.Name() {
		dir := t.TempDir()
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size="+size); err != nil {
			Skip(t, "cannot mount a tmpfs: %v", err)
		}
		t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
		return dir
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$", "-test.timeout=5m")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), ownMounts+"="+t.Name()), os.Stderr, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	if err := cmd.Start(); err != nil {
		Skip(t, "no mount namespace: %v", err)
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("on a disk of %s: %v", size, err)
	}
	return ""
}

// FillDisk writes to a new file until its disk is full. Use it only on a SmallDisk.
func FillDisk(t testing.TB, path string) {
	t.Helper()
	const mostBlocks = 64 << 10
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	block := make([]byte, 4096)
	for range mostBlocks {
		if _, err := f.Write(block); err != nil {
			return
		}
	}
	t.Fatalf("%s is not on a small disk", path)
}
