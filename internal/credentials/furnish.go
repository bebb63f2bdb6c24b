package credentials

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// Furnish gives a policy with absolute paths what its commands need in order to use the credentials: the placeholders, a
// credential helper for git, and files under dir that make clients trust the proxy. Call remove when the sandbox has ended.
func (s *Store) Furnish(p *policy.Policy, roots Roots, dir string) (remove func(), err error) {
	removeAbandoned(dir)
	own := filepath.Join(dir, fmt.Sprint(os.Getpid(), "-", rand.Text()))
	remove = func() { _ = os.RemoveAll(own) } // if that fails, a later start removes it
	bundle, keystore := filepath.Join(own, "roots.pem"), filepath.Join(own, "roots.jks")
	roots = slices.Concat(Roots{s.authority.certificate.Raw}, roots)
	err = errors.Join(os.MkdirAll(own, 0o700), os.WriteFile(bundle, roots.bundle(), 0o600), os.WriteFile(keystore, roots.javaKeystore(), 0o600))
	if err != nil {
		remove()
		return nil, fmt.Errorf("%w; set XDG_CACHE_HOME to a place that you can write", err)
	}
	// All of dir is granted, since the policy's digest must not depend on a random name. It holds only certificates.
	p.System = append(p.System, dir)
	for _, name := range bundleVariables {
		p.Env[name] = bundle
	}
	p.Env["npm_config_cafile"] = bundle // it outranks a cafile in .npmrc, which would replace Node's authorities
	appendWord(p.Env, "JAVA_TOOL_OPTIONS", `-Djavax.net.ssl.trustStore="`+keystore+`"`)

	for _, l := range slices.Backward(s.logins) { // the first entry for a variable wins
		for _, name := range l.Variables {
			p.Env[name] = l.placeholder
		}
	}
	for _, l := range s.logins {
		l.tellGit(p.Env)
	}
	return remove, nil
}

// HideSources keeps the files that hold values from the commands of a policy with absolute paths.
func (entries Entries) HideSources(p *policy.Policy, path func(name string) string) {
	for _, e := range entries {
		if e.File == "" {
			continue
		}
		file := path(e.File)
		p.Hidden = append(p.Hidden, mounts.Quote(file))
		if isWritable(*p, file) { // only a mount can hide it there, and keep a link to another secret from taking its place
			p.Need(policy.ProtectedPaths)
		}
	}
}

// isWritable reports whether a path lies where a sandbox can write, as it is spelt or where its links lead.
func isWritable(p policy.Policy, path string) bool {
	trees := append([]string{p.Workspace}, p.Write...)
	for _, tree := range p.Write {
		trees = append(trees, mounts.RealPath(tree))
	}
	return policy.BeneathAny(filepath.Clean(path), trees) || policy.BeneathAny(mounts.RealPath(path), trees)
}

// tellGit has git answer the hosts' requests for a login with the placeholder.
func (l *login) tellGit(env map[string]string) {
	password, _ := syntax.Quote("password="+l.placeholder, syntax.LangPOSIX) // one with control characters fits no header either
	for _, host := range l.Hosts {
		for _, scheme := range []string{"https://", "http://"} {
			section := "credential." + scheme + host
			SetGitConfig(env, section+".username", cmp.Or(l.Username, defaultUsername))
			// The empty entry drops the user's own helpers, which could ask for a login or store the placeholder.
			SetGitConfig(env, section+".helper", "")
			SetGitConfig(env, section+".helper", `!f() { test "$1" != get || echo `+password+`; }; f`)
		}
	}
}

// SetGitConfig adds a setting to an environment as `git -c` does, so that it outranks every file.
func SetGitConfig(env map[string]string, key, value string) {
	appendWord(env, "GIT_CONFIG_PARAMETERS", "'"+strings.ReplaceAll(key+"="+value, "'", `'\''`)+"'")
}

func appendWord(env map[string]string, name, word string) {
	env[name] = strings.TrimSpace(env[name] + " " + word)
}

// removeAbandoned removes what killed processes left in dir. It goes by age too, since a process in another container may
// share the directory.
func removeAbandoned(dir string) {
	const abandonedAfter = 7 * 24 * time.Hour
	entries, _ := os.ReadDir(dir) // there may be none yet
	for _, entry := range entries {
		pid, _, _ := strings.Cut(entry.Name(), "-")
		_, gone := os.Stat(filepath.Join("/proc", pid))
		if info, err := entry.Info(); gone != nil && err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}
