package shell

import (
	"os"
	"path"
	"slices"
	"strings"

	"bulkhead/internal/platform"
	"bulkhead/policy"
)

// Environment holds the variables that a sandbox's commands start from. Its maps must not be changed.
type Environment struct {
	Pipes    map[string]string // for a command that no person watches
	Terminal map[string]string // for a command with a keyboard
}

// quiet keeps a command with no terminal from waiting on a person. Git's editor succeeds, which accepts a merge's own
// message and aborts a commit that has none.
func quiet() map[string]string {
	return map[string]string{
		"PAGER": "cat", "GIT_PAGER": "cat", "MANPAGER": "cat", "SYSTEMD_PAGER": "cat",
		"EDITOR": "false", "VISUAL": "false", "GIT_EDITOR": "true",
		"GIT_TERMINAL_PROMPT": "0", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never", "PIP_NO_INPUT": "1",
		"DEBIAN_FRONTEND": "noninteractive",
	}
}

// NewEnvironment layers, from the bottom: what is passed through, what the sandbox needs, and what the policy states.
func NewEnvironment(p policy.Policy, needed map[string]string) Environment {
	if p.Home.At != "" && needed["HOME"] == p.Home.At {
		p = p.WithHomeMounted()
	}
	passed := map[string]string{"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	if !p.Unconfined {
		passed["HOME"] = "/tmp"
	}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if p.Image != "" && (name == "PATH" || path.IsAbs(value)) { // the host's paths mean nothing in an image
			continue
		}
		// A pattern never lets Bulkhead's own token through.
		if slices.ContainsFunc(p.PassEnv, func(pattern string) bool {
			ok, _ := path.Match(pattern, name)
			return ok && (pattern == name || name != "BULKHEAD_TOKEN")
		}) {
			passed[platform.Variable(name)] = value
		}
	}
	if p.Anonymous { // its environment is exactly what the profile states
		return Environment{Pipes: layer(passed, needed, p.Env), Terminal: layer(passed, needed, p.Env)}
	}
	if !p.Unconfined && os.Geteuid() == 0 { // root's tar restores owners, and fails where root has no capabilities
		passed["TAR_OPTIONS"] = strings.TrimSpace(passed["TAR_OPTIONS"] + " --no-same-owner")
	}
	return Environment{Pipes: layer(passed, quiet(), needed, p.Env), Terminal: layer(passed, needed, p.Env)}
}

func layer(layers ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, l := range layers {
		for name, value := range l {
			merged[platform.Variable(name)] = value
		}
	}
	return merged
}

// Flatten returns variables as KEY=VALUE. It sorts them, so that equal environments compare equal.
func Flatten(env map[string]string) []string {
	list := make([]string, 0, len(env))
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}
