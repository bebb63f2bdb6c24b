package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"bulkhead/backends/launch"
	"bulkhead/internal/atomicfile"
	"bulkhead/internal/mounts"
	"bulkhead/internal/system"
	"bulkhead/policy"
)

// fitSystem makes the system's directories behave inside as they do for an ordinary user outside.
func (s *Setup) fitSystem() {
	if !slices.Contains(s.Policy.System, "/etc") {
		return
	}
	// Runtimes size their heaps and thread pools from their cgroup's limits. Which cgroup that is, is settled only as each
	// command starts.
	s.Policy.System = append(s.Policy.System, "/sys/fs/cgroup")
	if os.Geteuid() == 0 {
		memo := filepath.Join(s.dirs.Cache, "root-only")
		private := system.Private(memo)
		s.hidePrivate(private)
		s.recheck = func() func() bool { return system.Recheck(memo, private) }
		return
	}
	// In a user namespace root's files belong to nobody, and ssh refuses to include a file of nobody's.
	for path, text := range system.SSHIncludes(system.SSHConfig) {
		s.standIn(path, text)
	}
}

// Recheck checks, while a sandbox opens, what Resolve took from an earlier look at the machine. Call the function that it
// returns before any command runs. If that gives launch.ErrChanged, close the sandbox and start again from Resolve.
func (s Setup) Recheck() (wait func() error) {
	if s.recheck == nil {
		return func() error { return nil }
	}
	agrees := s.recheck()
	return func() error {
		if !agrees() {
			return fmt.Errorf("the files that only root may read: %w", launch.ErrChanged)
		}
		return nil
	}
}

// hidePrivate hides root's private files, other than those that the operator has asked for.
func (s *Setup) hidePrivate(private []string) {
	p := &s.Policy
	// A grant of all of / or /etc does not single anything out.
	asked := slices.DeleteFunc(realPaths(slices.Concat(p.Read, p.Write)), func(path string) bool { return filepath.Dir(path) == "/" })
	asked = append(asked, p.Workspace, mounts.RealPath(s.dirs.Cache))
	rules := mounts.Rules(*p)
	for _, path := range private {
		if slices.ContainsFunc(rules, func(rule mounts.Rule) bool { return rule.Hidden && rule.Covers(path) }) {
			continue
		}
		for _, part := range apartFrom(path, asked) {
			p.Hidden = append(p.Hidden, mounts.Quote(part))
			p.RootOnly = append(p.RootOnly, part)
		}
	}
}

// apartFrom returns the fewest paths that cover all of path but the trees that are kept.
func apartFrom(path string, kept []string) (parts []string) {
	if policy.BeneathAny(path, kept) {
		return nil
	}
	if !slices.ContainsFunc(kept, func(tree string) bool { return policy.Beneath(tree, path) }) {
		return []string{path}
	}
	entries, _ := os.ReadDir(path) // root can list it, or it would not have been found
	for _, entry := range entries {
		if entry.Type() != os.ModeSymlink { // hiding a link would hide what it leads to
			parts = append(parts, apartFrom(filepath.Join(path, entry.Name()), kept)...)
		}
	}
	return parts
}

// standIn shows commands a file of the user's own with this text, in place of the one at path.
func (s *Setup) standIn(path, text string) {
	if s.Policy.StandIns == nil {
		s.Policy.StandIns = map[string]string{}
	}
	s.Policy.StandIns[path] = s.supply(filepath.Base(path), text)
}

// supply returns where Prepare will put a file with this text. The name depends on the text, so no sandbox's file changes
// when another one opens.
func (s *Setup) supply(name, text string) string {
	sum := sha256.Sum256([]byte(text))
	path := filepath.Join(mounts.RealPath(s.dirs.Cache), "files", hex.EncodeToString(sum[:8])+"-"+name)
	if s.supplied == nil {
		s.supplied = map[string]string{}
	}
	s.supplied[path] = text
	return path
}

func (s Setup) writeSupplied() error {
	for path, text := range s.supplied {
		if found, err := os.ReadFile(path); err == nil && string(found) == text {
			continue
		}
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if err == nil {
			err = atomicfile.Write(path, []byte(text), 0o600)
		}
		if err != nil {
			return fmt.Errorf("%w; set XDG_CACHE_HOME to a place that you can write", err)
		}
	}
	return nil
}

// noteForeignWorkspace is for root, who can write another user's files outside the sandbox, and not inside.
func (s *Setup) noteForeignWorkspace() {
	if os.Geteuid() != 0 || s.Policy.Access != policy.ReadWrite {
		return
	}
	if owner, closed := closedToRoot(s.Policy.Workspace); closed {
		s.notice("the workspace belongs to user %d, and root has no privilege in the sandbox, so commands cannot write it; run Bulkhead as that user", owner)
	}
}
