// Package held keeps what a sandbox wrote and the host would have obeyed, as pending changes that a person can read and
// land. Start at [Store].
package held

import (
	"path/filepath"

	"bulkhead/internal/workspace"
)

// Store is one workspace's held changes, in the state directory. Any number of processes may use it at once.
//
//	items/KEY.json    what is held for one path
//	items/KEY.data    its content
//	replaced/         the last contents that a later version, or a deletion, pushed out
//	vouched/KEY       the digest of a version that may be at the path, whoever seems to have put it there
type Store struct{ dir, workspace string }

// Open returns the workspace's store. Its directory is made on first use.
func Open(stateDir, workspaceDir string) Store {
	return Store{dir: workspace.GuardDir(stateDir, workspaceDir), workspace: workspaceDir}
}

// Dir is the store's directory, in which the guard keeps its own records too.
func (s Store) Dir() string { return s.dir }

// Relative spells a path as a person in the workspace would. A repository that lies outside starts with "..".
func (s Store) Relative(path string) string {
	relative, err := filepath.Rel(s.workspace, path)
	if err != nil {
		return path
	}
	return relative
}
