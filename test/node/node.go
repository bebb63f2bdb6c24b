// Package node gives tests the npm packages that are pinned in its folders. It installs a set on first use, under .cache
// in the checkout.
package node

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
)

// Set names a folder here that holds a package.json and its lockfile.
type Set string

const (
	// Tools are the MCP SDK and conformance suite, Playwright, TypeScript and xterm.js.
	Tools Set = "tools"
	// Conformance is the release of the MCP conformance suite that also covers the stateless revision.
	Conformance Set = "conformance"
	// Peers are the other sandboxes and shell servers. They are large, and one needs a C++ compiler.
	Peers Set = "peers"
)

// The agents each have a set of their own, since they are large.
const (
	ClaudeCode Set = "claude-code"
	Codex      Set = "codex"
	Gemini     Set = "gemini"
	Opencode   Set = "opencode"
)

// Install returns the folder that holds the set's node_modules. Any number of processes may call it at once.
func (s Set) Install() (string, error) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("cannot find the checkout from the current directory: %w", err)
	}
	checkout := strings.TrimSpace(string(module))
	source, cache := filepath.Join(checkout, "test", "node", string(s)), filepath.Join(checkout, ".cache", "node")
	lock, err := os.ReadFile(filepath.Join(source, "package-lock.json"))
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, fmt.Sprintf("%s-%.6x", s, sha256.Sum256(lock)))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp(cache, "partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	if err := errors.Join(os.Chmod(scratch, 0o755), os.CopyFS(scratch, os.DirFS(source))); err != nil {
		return "", err
	}
	npm := exec.Command("npm", "ci", "--no-audit", "--no-fund", "--prefer-offline")
	npm.Dir = scratch
	if out, err := npm.CombinedOutput(); err != nil {
		return "", fmt.Errorf("npm ci for %s: %w\n%s", source, err, out)
	}
	// Only a whole installation gets the name. If another process was quicker, its copy is as good.
	if err := os.Rename(scratch, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
}

// Path returns a path under the set's node_modules, such as "@xterm/xterm/typings".
func (s Set) Path(t testing.TB, path string) string {
	t.Helper()
	testenv.Program(t, "npm")
	dir, err := s.Install()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, "node_modules", path)
}

// Bin returns the path of a program that one of the set's packages provides, such as "tsc".
func (s Set) Bin(t testing.TB, name string) string {
	t.Helper()
	return s.Path(t, filepath.Join(".bin", name))
}

// Script returns a command that runs a script which imports the set's packages, and any file in its own folder.
func (s Set) Script(t testing.TB, script string, args ...string) *exec.Cmd {
	t.Helper()
	// Node looks for a module's imports beside and above it, and nowhere else.
	dir := t.TempDir()
	if err := errors.Join(os.CopyFS(dir, os.DirFS(filepath.Dir(script))), os.Symlink(s.Path(t, ""), filepath.Join(dir, "node_modules"))); err != nil {
		t.Fatal(err)
	}
	return exec.CommandContext(t.Context(), testenv.Program(t, "node"), append([]string{filepath.Join(dir, filepath.Base(script))}, args...)...)
}

// Run runs a script as Script does, fails the test unless it exits with 0, and returns its stdout.
func (s Set) Run(t testing.TB, script string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := s.Script(t, script, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, out, &stderr)
	}
	return string(out)
}
