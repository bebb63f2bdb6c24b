package changes

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
)

// An original is the host's text of a file as the sandbox first saw it, which a three-way merge needs. It is kept under the
// name of its sum for as long as the baseline has that sum. Where one is missing, a merge marks every difference.

func (a *Area) originalPath(sum digest) string {
	return filepath.Join(a.path("originals"), hex.EncodeToString(sum[:]))
}

// keepOriginal returns the sum of data, and keeps it if a merge could use it. No copy is made of a secret, or of git's
// own files, whose config may hold a login.
func (a *Area) keepOriginal(p string, data []byte, secret func(rel string) bool) digest {
	sum := sha256.Sum256(data)
	if !(blob{data: data}).isText() || gitOwned(Change{Path: p}) != "" || secret(p) {
		return sum
	}
	// A failure, or a file left half written, shows as a missing original.
	if os.WriteFile(a.originalPath(sum), data, 0o600) != nil && os.Mkdir(a.path("originals"), 0o700) == nil {
		_ = os.WriteFile(a.originalPath(sum), data, 0o600)
	}
	return sum
}

// original returns the text that both sides of a change started from.
func (a *Area) original(n *node) (data []byte, known bool) {
	if n.Late || !n.Host.isFile() {
		return nil, false
	}
	data, err := os.ReadFile(a.originalPath(n.Sum))
	return data, err == nil && sha256.Sum256(data) == n.Sum
}

// pruneOriginals removes those that the baseline no longer names.
func (a *Area) pruneOriginals() {
	entries, _ := os.ReadDir(a.path("originals")) // there may be none
	if len(entries) == 0 {
		return
	}
	named := map[string]bool{}
	var collect func(n *node)
	collect = func(n *node) {
		named[hex.EncodeToString(n.Sum[:])] = true
		for _, k := range n.kids {
			collect(k)
		}
	}
	collect(a.base.root)
	for _, entry := range entries {
		if !named[entry.Name()] {
			_ = os.Remove(filepath.Join(a.path("originals"), entry.Name())) // the next tidying tries again
		}
	}
}
