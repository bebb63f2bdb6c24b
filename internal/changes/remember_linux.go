package changes

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/mounts"
)

// Remember notes the protected patterns of a sandbox that writes here, so that whoever applies or shows its changes can
// respect them without knowing its profile. Call it under a Lease. The area's format version covers these files.
func (a *Area) Remember(readOnly, hidden []string) error {
	return errors.Join(a.remember("protected", slices.Concat(readOnly, hidden)), a.remember("hidden", hidden))
}

func (a *Area) remember(name string, patterns []string) error {
	known := a.recall(name)
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(known, patterns))))
	if len(all) == len(known) {
		return nil
	}
	data, _ := json.Marshal(all) // plain data
	return atomicfile.Write(a.path(name), data, 0o600)
}

func (a *Area) recall(name string) (patterns []string) {
	data, _ := os.ReadFile(a.path(name)) // absent until a sandbox has opened, and only ever replaced whole
	_ = json.Unmarshal(data, &patterns)
	return patterns
}

// Remembered returns all the patterns given to Remember since nothing was last pending.
func (a *Area) Remembered() []string { return a.recall("protected") }

// forgetIfEmpty drops the patterns along with the last of the changes that they came with. Nothing is mounted.
func (a *Area) forgetIfEmpty() error {
	return a.withBooks(context.Background(), a.patience, func() error {
		names, err := a.upper.names(".")
		for _, name := range []string{"protected", "hidden"} {
			if err == nil && len(names) == 0 {
				if err = os.Remove(a.path(name)); errors.Is(err, fs.ErrNotExist) {
					err = nil
				}
			}
		}
		return err
	})
}

// secret returns a test for the paths whose content on the host no sandbox may learn.
func (a *Area) secret() func(rel string) bool {
	patterns := a.recall("hidden")
	return func(rel string) bool {
		full := filepath.Join(a.workspace, rel)
		return slices.ContainsFunc(patterns, func(pattern string) bool { return mounts.Rule{Pattern: pattern}.Covers(full) })
	}
}
