// Package workspace fits a profile to this machine: it makes paths absolute, and adds the user's toolchains, git's
// directories and the private home. It runs no program, git least of all.
package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"bulkhead/backends"
	"bulkhead/internal/config"
	"bulkhead/internal/credentials"
	"bulkhead/internal/git"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// Setup is a policy fitted to this machine.
type Setup struct {
	Policy policy.Policy
	// Protection is what the judge must know of the workspace.
	Protection judge.Scope
	// GitConfigs are the system's and the user's, which hold in every repository. GitTemplates are the directories that a
	// new repository gets its hooks from.
	GitConfigs   []git.Config
	GitTemplates []string
	// PrivateDir is a directory that commands can write, for their copies of protected files. It is empty if they get none.
	PrivateDir string
	// Tracked are the protected directories that git tracks, which get such a copy in place of a read-only mount.
	Tracked []string
	Signing Signing
	// Notices tell of parts of the user's set-up that will not work in the sandbox.
	Notices []string

	git  gitSetup
	dirs config.Dirs
	home privateHome

	credentials credentials.Entries
	supplied    map[string]string // the files that Prepare writes, with their text
	recheck     func() (agrees func() bool)
	// openedOffline means that the policy is for a sandbox that got its mounts while it had no network.
	openedOffline bool
}

// Find returns the workspace's real path: the directory named, or else the current one unless that is too wide a grant.
func Find(named string, unconfined bool, dirs config.Dirs) (string, error) {
	const fix = "set the workspace to your project with --workspace DIR, or start Bulkhead in it"
	cwd, err := os.Getwd()
	if err != nil && !filepath.IsAbs(named) {
		return "", &backends.Refusal{Code: "no_workspace", Message: "the current directory is gone", Fix: fix}
	}
	path := dirs.Path(named, cwd)
	dir, err := filepath.EvalSymlinks(path)
	if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() {
		return "", &backends.Refusal{Code: "no_workspace", Message: fmt.Sprintf("the workspace %s is not a directory", path), Fix: fix}
	}
	if named == "" && !unconfined && policy.Beneath(mounts.RealPath(dirs.Home), dir) {
		return "", &backends.Refusal{Code: "no_workspace", Fix: fix,
			Message: fmt.Sprintf("no workspace is set, and the current directory %s would expose your whole home directory", dir)}
	}
	return dir, nil
}

// StartingDir returns the current directory if that is in the workspace, and otherwise "" for the workspace itself.
func StartingDir(workspace string) string {
	cwd, _ := os.Getwd()
	if cwd = mounts.RealPath(cwd); policy.Beneath(cwd, workspace) {
		return cwd
	}
	return ""
}

// Resolve fits p, whose Workspace comes from Find, to this machine. It writes nothing.
func Resolve(p policy.Policy, dirs config.Dirs) Setup { return resolve(p, dirs, false) }

func resolve(p policy.Policy, dirs config.Dirs, openedOffline bool) Setup {
	p = p.Clone()
	for _, paths := range [][]string{p.Read, p.Write} {
		for i, path := range paths {
			paths[i] = dirs.Path(path, p.Workspace)
		}
	}
	quoted := config.Dirs{Home: mounts.Quote(dirs.Home)}
	for _, patterns := range [][]string{p.ReadOnly, p.Hidden} {
		for i, pattern := range patterns {
			patterns[i] = quoted.Path(pattern, mounts.Quote(p.Workspace))
		}
	}
	for i, dir := range p.Rules.Dirs {
		p.Rules.Dirs[i] = dirs.Path(dir, p.Workspace)
	}
	s := Setup{Policy: p, dirs: dirs, openedOffline: openedOffline}
	if p.Unconfined {
		return s
	}
	if p.Image != "" { // the image is the system
		s.Policy.System = nil
	}
	s.fitSystem()
	s.noteForeignWorkspace()
	s.addGit()
	s.protectAgentHooks()
	s.addNetwork()
	if p.Toolchains {
		s.addToolchains()
		s.addGitSettings()
		s.keepWhatTheHomeHolds()
		s.hideLogins()
		s.noteWithheldHosts()
	}
	s.addSigning()
	// A hidden directory that is not granted gets no mount, so what is granted unasked beneath it must go instead.
	s.Policy.System = slices.DeleteFunc(s.Policy.System, func(path string) bool {
		return slices.ContainsFunc(p.Hidden, func(pattern string) bool { return mounts.Rule{Pattern: pattern}.Covers(path) }) && path != s.nodePreload()
	})
	s.lift(p.Write)
	s.protectOurselves()
	if p.Access == policy.ReadWrite && s.PrivateDir != "" {
		s.findTracked()
	}
	return s
}

// protectOurselves keeps what sets the ceiling, and what holds keys and records, from commands that are granted a tree
// around them.
func (s *Setup) protectOurselves() {
	p := &s.Policy
	writable := realPaths(p.Write)
	if p.Access != policy.ReadOnly {
		writable = append(writable, p.Workspace)
	}
	ours := append([]string{s.dirs.Config, s.dirs.Images()}, p.Sources...)
	if policy.IsImagePath(p.Image) {
		path, _ := filepath.Abs(p.Image) // with no current directory, the image cannot be read either
		ours = append(ours, path)
	}
	for _, path := range ours {
		if resolved := mounts.RealPath(path); policy.BeneathAny(path, writable) || policy.BeneathAny(resolved, writable) {
			p.ReadOnly = append(p.ReadOnly, mounts.Quote(resolved))
			p.Need(policy.ProtectedPaths)
		}
	}
	state := mounts.RealPath(s.dirs.State)
	p.Hidden = append(p.Hidden, mounts.Quote(state))
	if policy.BeneathAny(state, writable) {
		p.Need(policy.ProtectedPaths)
	}
}

// Prepare makes what the policy's paths name, before a sandbox is opened.
func (s Setup) Prepare() error {
	if s.Policy.Unconfined {
		return nil
	}
	// Only what exists can be protected.
	for _, dir := range []string{s.dirs.State, s.dirs.Config, s.dirs.Images()} {
		if dir != s.dirs.State && !slices.Contains(s.Policy.ReadOnly, mounts.Quote(mounts.RealPath(dir))) {
			continue
		}
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return fmt.Errorf("%w; set HOME or the XDG directories to a place that you can write", err)
		}
	}
	if err := s.writeSupplied(); err != nil {
		return err
	}
	if err := s.writeNodePreload(); err != nil {
		return err
	}
	if !s.Policy.Toolchains {
		return nil
	}
	if err := s.home.furnish(); err != nil {
		return fmt.Errorf("prepare the private home: %w; remove %s, or set XDG_CACHE_HOME to a place that you can write", err, s.home.dir)
	}
	return s.prepareGit()
}

// Key names a workspace in Bulkhead's directories.
func Key(workspace string) string {
	sum := sha256.Sum256([]byte(workspace))
	return hex.EncodeToString(sum[:8])
}

func realPaths(paths []string) (resolved []string) {
	for _, path := range paths {
		resolved = append(resolved, mounts.RealPath(path))
	}
	return resolved
}
