package sandbox

import (
	"os"
	"path/filepath"
	"slices"

	"bulkhead/policy"
)

// grantedDirs is what a sandbox's directories were when it opened. A mount or a Landlock rule holds on to the directory, not
// to its name, so after `rm -rf project && git clone` on the host a warm sandbox would go on using the old one.
type grantedDirs map[string]os.FileInfo

func noteGrants(p policy.Policy) grantedDirs {
	dirs := grantedDirs{}
	for _, path := range slices.Concat([]string{p.Workspace}, p.Write, p.Read) {
		// Each costs every command a look, which those at the top, such as /usr, are not worth.
		if info, err := os.Stat(path); err == nil && info.IsDir() && (filepath.Dir(path) != "/" || path == p.Workspace) {
			dirs[path] = info
		}
	}
	return dirs
}

// replaced returns a directory whose name now leads elsewhere, or nowhere.
func (dirs grantedDirs) replaced() string {
	for path, then := range dirs {
		if now, err := os.Stat(path); err != nil || !os.SameFile(now, then) {
			return path
		}
	}
	return ""
}
