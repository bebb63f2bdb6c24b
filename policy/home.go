package policy

import (
	"maps"
	"path/filepath"
	"slices"
)

// Home is the private home directory of a policy that has been fitted to a machine. The zero Home is none.
//
// Policy.Write and Policy.Env describe it as it is on the host, which is how a sandbox without mounts has it. A sandbox
// with mounts shows it at the path of the user's own home, with whatever is granted of that home mounted inside it.
// Its backend says so by reporting that commands need HOME to be At.
type Home struct {
	Dir string // on the host
	// At is where a sandbox with mounts shows Dir. It is empty if Dir stays where it is.
	At string
	// Sealed is a directory under At that is read-only. It is the one that holds the workspace, so that a write beside
	// the workspace fails, and does not land unseen in the private home.
	Sealed string
	// Shared are directories of the host that are readable at SharedPath. The private home has links to their entries
	// where the tools look for them, and new entries go beside those links.
	Shared []string
	// Settings name the files in Dir that are copies of the user's own, less their logins.
	Settings []string
	// Env replaces variables of Policy.Env in a sandbox that shows the home at At. An empty value removes one.
	Env map[string]string
}

// SharedPath returns where one of Home.Shared appears, relative to the private home.
func SharedPath(dir string) string { return filepath.Join(".bulkhead", "host", dir) }

func (h Home) clone() Home {
	h.Shared, h.Settings, h.Env = slices.Clone(h.Shared), slices.Clone(h.Settings), maps.Clone(h.Env)
	return h
}

// WithHomeMounted returns the policy with the variables of a sandbox that shows the private home at Home.At.
func (p Policy) WithHomeMounted() Policy {
	p = p.Clone()
	for name, value := range p.Home.Env {
		if value == "" {
			delete(p.Env, name)
		} else {
			p.Env[name] = value
		}
	}
	return p
}
