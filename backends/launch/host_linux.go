package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"bulkhead/backends"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// Nobody is the user and group of an anonymous sandbox.
const Nobody = 65534

// NamespaceGap finds the setting behind a failure to get namespaces, and names the narrowest fix.
func NamespaceGap(reason string) backends.Gap {
	sysctl := func(name string) string {
		value, _ := os.ReadFile("/proc/sys/" + name)
		return strings.TrimSpace(string(value))
	}
	gap := backends.Gap{Reason: reason}
	switch {
	case sysctl("user/max_user_namespaces") == "0":
		gap.Fix = "run `sudo sysctl user.max_user_namespaces=15000`"
	case sysctl("kernel/unprivileged_userns_clone") == "0":
		gap.Fix = "run `sudo sysctl kernel.unprivileged_userns_clone=1`"
	case sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1":
		gap.Fix = "give the bulkhead binary an AppArmor profile that allows `userns` (docs/threat-model.md has it)"
	default:
		gap.Fix = "allow user namespaces: under AppArmor, with a `userns` rule for the bulkhead binary; " +
			"in Docker, with --security-opt seccomp=unconfined --security-opt systempaths=unconfined"
	}
	return gap
}

// FindProgram looks on PATH for a program that the server itself will run, so it passes over any that a sandbox or another
// user could have written. A name with a slash is checked in the same way.
func FindProgram(name string, p policy.Policy) (string, error) {
	writable := sandboxWrites(p)
	dirs := filepath.SplitList(os.Getenv("PATH"))
	if strings.Contains(name, "/") {
		dirs, name = []string{filepath.Dir(name)}, filepath.Base(name)
	}
	err := fmt.Errorf("%s is not installed", name)
	for _, dir := range dirs {
		path, missing := filepath.EvalSymlinks(filepath.Join(dir, name))
		if missing != nil || !filepath.IsAbs(dir) {
			continue
		}
		info, missing := os.Stat(path)
		if missing != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
			continue
		}
		owner := int(info.Sys().(*syscall.Stat_t).Uid)
		// In a user namespace root's files belong to nobody.
		if writable(path) || writable(dir) || info.Mode()&0o022 != 0 || (owner != 0 && owner != Nobody && owner != os.Geteuid()) {
			err = fmt.Errorf("%s could have been written by a sandbox or another user", path)
			continue
		}
		return path, nil
	}
	return "", err
}

// TrustedPath is PATH without the directories that a sandbox can write, for a program of the server's that runs others.
func TrustedPath(p policy.Policy) string {
	writable := sandboxWrites(p)
	return strings.Join(slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		return !filepath.IsAbs(dir) || writable(dir)
	}), ":")
}

// sandboxWrites returns a test of whether a sandbox can write a path, as it is spelt or where its links lead.
func sandboxWrites(p policy.Policy) func(path string) bool {
	trees := append([]string{p.Workspace}, p.Write...)
	for _, dir := range p.Write {
		trees = append(trees, mounts.RealPath(dir))
	}
	return func(path string) bool {
		return policy.BeneathAny(path, trees) || policy.BeneathAny(mounts.RealPath(path), trees)
	}
}
