package workspace

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
)

const npmContent = "_cacache/content-v2"

// addNpmCache shares npm's tarballs with a project that has a lock file. npm writes to its cache even offline, so the
// host's cannot be used as it is, and it is too large to mirror.
func (s *Setup) addNpmCache() {
	h := s.host()
	dir := cmp.Or(os.Getenv("npm_config_cache"), os.Getenv("NPM_CONFIG_CACHE"), filepath.Join(h.home, ".npm"))
	m := mirror{name: filepath.Join(".npm", npmContent), spelled: filepath.Join(dir, npmContent)}
	if m.source = s.share(m.spelled); m.source == "" {
		return
	}
	// npm renames each download out of its tmp directory, so that directory's time tells when the cache grew.
	m.Watch = []string{"../tmp"}
	lockfile := filepath.Join(s.Policy.Workspace, "package-lock.json")
	m.markers = []string{lockfile}
	m.only = func() []string { return lockedTarballs(lockfile) }
	s.home.mirrors = append(s.home.mirrors, m)
}

// lockedTarballs returns the names in npm's cache of the tarballs that a lock file lists.
func lockedTarballs(lockfile string) (names []string) {
	if info, err := os.Lstat(lockfile); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	for after := range strings.SplitSeq(readUpTo(lockfile, 32<<20), `"sha512-`) {
		encoded, _, _ := strings.Cut(after, `"`)
		if sum, err := base64.StdEncoding.DecodeString(encoded); err == nil && len(sum) == 64 {
			digits := hex.EncodeToString(sum)
			names = append(names, filepath.Join("sha512", digits[:2], digits[2:4], digits[4:]))
		}
	}
	return names
}
