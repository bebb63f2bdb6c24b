//go:build dist

package main

import (
	"archive/zip"
	"bytes"
	"debug/elf"
	"debug/macho"
	"debug/pe"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/policy"
	"bulkhead/test/harness"
)

// do runs a program with the test's own environment, which has Go's.
func do(t *testing.T, dir string, words ...string) string {
	t.Helper()
	cmd := exec.Command(testenv.Program(t, words[0]), words[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", words, err, out)
	}
	return string(out)
}

// sandboxes checks that an installed binary does its main job, for an ordinary user and far from the checkout.
func sandboxes(t *testing.T, binary string) {
	t.Helper()
	f := harness.Unprivileged(t)
	r := f.Finish(f.Program(binary, "run", "--receipt", f.Root+"/receipt", "-c", "echo made > made; echo x > ../outside/escaped"))
	if f.Shell("echo x > ../outside/control"); r.Code != 1 || f.Read("made") != "made\n" || f.Exists("../outside/escaped") {
		t.Errorf("%+v", r)
	}
	enforced, _, _ := strings.Cut(f.Read(f.Root+"/receipt"), `"missing"`)
	harness.Contains(t, enforced, string(policy.FSWrite), string(policy.Syscalls))
}

// holdsAnAgent has the real Claude Code do some work under an installed binary, with a mock model and no network.
func holdsAnAgent(t *testing.T, binary string) {
	t.Helper()
	do(t, "..", "env", "BULKHEAD_BIN="+binary, "go", "test", "-count=1", "-tags=tools", "-run=^TestAWholeAgentRunsInside$", "./test/agents")
}

// buildRelease does what `make dist` does, but writes to out.
func buildRelease(t *testing.T, version, out string) {
	t.Helper()
	config := filepath.Join(t.TempDir(), "goreleaser.yaml")
	settings := do(t, "..", "cat", ".goreleaser.yaml") + "dist: " + out + "\n"
	if err := os.WriteFile(config, []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	testenv.Program(t, "goreleaser")
	do(t, "..", "env", "VERSION="+version, "scripts/dist", "--config", config)
}

func TestARelease(t *testing.T) {
	const version = "1.2.3-rc.1"
	scratch := harness.New(t).Root
	out, again := scratch+"/dist", scratch+"/again"
	buildRelease(t, "v"+version, out)
	if checked := do(t, out, "sha256sum", "-c", "SHA256SUMS"); strings.Count(checked, ": OK") != 9 {
		t.Error(checked)
	}
	name := func(arch string) string { return "bulkhead_" + version + "_linux_" + arch }
	native := filepath.Join(out, name(runtime.GOARCH))

	t.Run("archives", func(t *testing.T) {
		for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
			do(t, out, "tar", "xf", name(arch)+".tar.gz")
			binary, err := elf.Open(filepath.Join(out, name(arch), "bulkhead"))
			if err != nil {
				t.Fatal(err)
			}
			if binary.Machine != machine || binary.Section(".interp") != nil || binary.Section(".dynamic") != nil {
				t.Errorf("the binary for %s is for %v, or is not static", arch, binary.Machine)
			}
			binary.Close()
			harness.Contains(t, do(t, out, "dpkg-deb", "-f", name(arch)+".deb"), "Architecture: "+arch, "Version: 1.2.3~rc.1")
		}
		harness.Contains(t, do(t, native, "cat", "THIRD-PARTY-LICENSES"), "==== github.com/mark3labs/mcp-go", "==== xterm.js")
		sandboxes(t, native+"/bulkhead")
	})
	t.Run("macOS", func(t *testing.T) {
		for arch, cpu := range map[string]macho.Cpu{"amd64": macho.CpuAmd64, "arm64": macho.CpuArm64} {
			folder := "bulkhead_" + version + "_darwin_" + arch
			do(t, out, "tar", "xf", folder+".tar.gz")
			binary, err := macho.Open(filepath.Join(out, folder, "bulkhead"))
			if err != nil {
				t.Fatal(err)
			}
			if binary.Close(); binary.Cpu != cpu {
				t.Errorf("the binary for %s is for %v", arch, binary.Cpu)
			}
		}
	})
	t.Run("Windows", func(t *testing.T) {
		folder := "bulkhead_" + version + "_windows_amd64"
		packed, err := zip.OpenReader(filepath.Join(out, folder+".zip"))
		if err != nil {
			t.Fatal(err)
		}
		defer packed.Close()
		data, _ := fs.ReadFile(packed, folder+"/bulkhead.exe")
		if binary, err := pe.NewFile(bytes.NewReader(data)); err != nil || binary.Machine != pe.IMAGE_FILE_MACHINE_AMD64 {
			t.Errorf("there is no program for amd64: %v", err)
		}
		notices, _ := fs.ReadFile(packed, folder+"/THIRD-PARTY-LICENSES")
		harness.Contains(t, string(notices), "==== github.com/inconshreveable/mousetrap") // linked on Windows alone
	})
	t.Run("deb", func(t *testing.T) {
		root := scratch + "/deb"
		do(t, out, "mkdir", "-p", root+"/var/lib/dpkg")
		dpkg := []string{"dpkg", "--root", root, "--log", "/dev/null", "--force-not-root", "--force-bad-path"}
		do(t, out, append(dpkg, "--install", native+".deb")...)
		harness.Contains(t, do(t, root, root+"/usr/bin/bulkhead", "--version"), version)
		sandboxes(t, root+"/usr/bin/bulkhead")
		holdsAnAgent(t, root+"/usr/bin/bulkhead")
		page := do(t, root, "env", "MANWIDTH=200", "man", "--warnings", "-l", "usr/share/man/man1/bulkhead.1.gz")
		if harness.Contains(t, page, version, "bulkhead audit verify", "--token-file FILE", "EXIT STATUS"); strings.Contains(page, "warning:") {
			t.Error(page)
		}
		harness.Contains(t, do(t, root, "bash", "-c", `PATH=$PWD/usr/bin:$PATH; . usr/share/bash-completion/completions/bulkhead
			complete -p bulkhead; bulkhead __complete setup cl`), "__start_bulkhead", "claude-desktop")
		do(t, out, append(dpkg, "--purge", "bulkhead")...)
		if left := do(t, root, "find", ".", "-path", "./var", "-prune", "-o", "-type", "f", "-print"); left != "" {
			t.Errorf("removal left %s", left)
		}
	})
	t.Run("rpm", func(t *testing.T) {
		listed := do(t, out, "rpm", "--dbpath", scratch+"/rpmdb", "--query", "--info", "--list", "--package", native+".rpm")
		harness.Contains(t, listed, "1.2.3~rc.1", "/usr/bin/bulkhead", "/usr/share/zsh/site-functions/_bulkhead")
		do(t, out, "sh", "-ec", `mkdir ../rpm; rpm2archive - < "$0" | tar xz -C ../rpm`, native+".rpm")
		sandboxes(t, scratch+"/rpm/usr/bin/bulkhead")
	})
	t.Run("reproducible", func(t *testing.T) {
		buildRelease(t, version, again)
		sums := do(t, again, "cat", "SHA256SUMS")
		harness.Contains(t, do(t, out, "cat", "SHA256SUMS"), strings.Split(sums, "\n")...)
	})
}

func TestGoInstallFromAClone(t *testing.T) {
	scratch := harness.New(t).Root
	checkout := strings.TrimSpace(do(t, ".", "git", "rev-parse", "--show-toplevel"))
	do(t, scratch, "git", "clone", "--quiet", "--depth", "1", "file://"+checkout, "clone")
	do(t, scratch+"/clone", "env", "GOBIN="+scratch+"/bin", "go", "install", "./cmd/bulkhead")
	if err := os.RemoveAll(scratch + "/clone"); err != nil {
		t.Fatal(err)
	}
	sandboxes(t, scratch+"/bin/bulkhead")
	holdsAnAgent(t, scratch+"/bin/bulkhead")
}
