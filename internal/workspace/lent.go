package workspace

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"bulkhead/internal/config"
	"bulkhead/policy"
)

// PrivateHome returns the directory on the host that commands get as their home, if the policy has Toolchains.
func PrivateHome(p policy.Policy, dirs config.Dirs) string {
	return Setup{Policy: p, dirs: dirs}.privateHomeDir()
}

// addLent mirrors the directories that the policy lends to the private home.
func (s *Setup) addLent() {
	h := s.host()
	for _, name := range slices.Sorted(maps.Keys(s.Policy.Lent)) {
		dir := s.Policy.Lent[name]
		if policy.BeneathAny(filepath.Join(h.home, name), h.stated) { // the operator's grant is mounted there
			continue
		}
		source := s.share(dir)
		if source == "" {
			continue
		}
		// Programs rewrite their indexes in place.
		m := mirror{cache: cache{Copy: []string{"*.json"}}, name: name, source: source, spelled: dir}
		s.home.mirrors = append(s.home.mirrors, m)
		for _, entry := range h.list(source) {
			if entry.Type() == fs.ModeSymlink { // as into a repository of dotfiles
				s.grant(m.linkFor(entry.Name(), entry))
			}
		}
	}
}
