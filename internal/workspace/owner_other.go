//go:build !unix

package workspace

// No sandbox runs on these systems, so no repository is ever granted.

func privatelyOwned(string) bool { return false }

func inodeOf(string) (inode uint64, ok bool) { return 0, false }

func closedToRoot(string) (owner int, closed bool) { return 0, false }
