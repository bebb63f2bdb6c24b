package judge

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"bulkhead/internal/git"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

const redirects = "points git at another directory"

// concernsGit reports whether a relative path in lower case could be one of those that gitKind knows.
func concernsGit(path string) bool {
	parent := filepath.Base(filepath.Dir(path))
	return isGitName(filepath.Base(path)) || parent == "remotes" || parent == "branches" || strings.Contains("/"+path, "/hooks/")
}

func isGitName(name string) bool {
	switch name {
	case ".git", "config", "config.worktree", "commondir", "alternates", "git-rebase-todo", "strategy", "opts":
		return true
	}
	return false
}

// Arms reports whether a file of this name can complete the layout that makes a repository of its directory.
func Arms(name string) bool {
	switch strings.ToLower(name) {
	case "head", "objects", "refs", "commondir":
		return true
	}
	return false
}

// gitKind sorts the files of gitrepository-layout(5).
func (j *Judge) gitKind(path string, isLink bool) (Kind, string) {
	if strings.EqualFold(filepath.Base(path), ".git") {
		return GitFile, redirects
	}
	for _, dir := range j.gitDirsAround(filepath.Dir(path)) {
		inside := strings.ToLower(filepath.ToSlash(path[len(dir)+1:]))
		parent, name := filepath.Split(inside)
		switch {
		case strings.HasPrefix(inside, "hooks/") && (parent != "hooks/" || isLink || !strings.HasSuffix(name, ".sample")):
			return Hook, "a git hook"
		case isLink:
			return Unasked, "a link inside a git directory"
		case inside == "config" || inside == "config.worktree":
			return Config, "git settings that may run programs"
		case inside == "commondir":
			return CommonDir, redirects
		case inside == "objects/info/alternates":
			return Alternates, redirects
		case inside == "rebase-merge/git-rebase-todo":
			return RebasePlan, "a rebase plan, which can run programs"
		case inside == "rebase-merge/strategy" || inside == "sequencer/opts":
			return Strategy, "names a merge strategy, which is a program"
		case parent == "remotes/" || parent == "branches/":
			return Unasked, "an old form of remote, which can name a program"
		}
	}
	return Ordinary, ""
}

// gitDirsAround returns the git directories at or above dir, the nearest first.
func (j *Judge) gitDirsAround(dir string) []string {
	root := j.root(dir)
	found, known := j.gitDirs[dir]
	if known || !policy.Beneath(dir, root) {
		return found
	}
	if j.IsGitDir(dir) {
		found = append(found, dir)
	}
	if dir != root {
		found = append(found, j.gitDirsAround(filepath.Dir(dir))...)
	}
	if j.gitDirs == nil {
		j.gitDirs = map[string][]string{}
	}
	j.gitDirs[dir] = found
	return found
}

// IsGitDir reports whether git could take dir for its own. Bare repositories are known only by their contents.
func (j *Judge) IsGitDir(dir string) bool {
	if strings.EqualFold(filepath.Base(dir), ".git") || dir != j.Workspace && (dir == j.Repository.Common || dir == j.Repository.GitDir) {
		return true
	}
	return HasLayout(func(name string) bool {
		_, exists := j.Files.Mode(filepath.Join(dir, name))
		return exists
	})
}

// HasLayout reports whether a directory with the entries that has reports is a repository to git.
func HasLayout(has func(name string) bool) bool {
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

func (j *Judge) content(kind Kind, path, before, text string) Verdict {
	dir := filepath.Dir(path)
	harmless := false
	switch kind {
	case Config:
		return j.config(path, before, text)
	case RebasePlan:
		return rebasePlan(before, text)
	case Hook:
		harmless = lfsHook().MatchString(text)
	case GitFile:
		harmless = j.harmlessGitFile(dir, text)
	case CommonDir:
		harmless = text == "../..\n" && filepath.Base(filepath.Dir(dir)) == "worktrees" && j.IsGitDir(filepath.Dir(filepath.Dir(dir)))
	case Alternates:
		harmless = !slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool {
			return line != "" && !slices.Contains(strings.Split(before, "\n"), line) && !j.Watches(j.target(filepath.Dir(dir), line))
		})
	case Strategy:
		harmless = harmlessStrategy(filepath.Base(path), text)
	}
	if harmless {
		return Verdict{}
	}
	return Verdict{Action: Hold}
}

// lfsHook matches the hooks that Git LFS installs in every repository that it touches. Only the message differs between
// its versions.
var lfsHook = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\A#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ (echo|printf) >&2 ("(\\n|[\w .,'/()%-])*" ?)+; exit [02]; \}\n` +
		`git lfs (pre-push|post-checkout|post-commit|post-merge) "\$@"\n?\z`)
})

// target returns where a path in one of git's files leads from dir, or "" if that depends on a link or on quoting.
func (j *Judge) target(dir, path string) string {
	if strings.TrimSuffix(path, "/") != filepath.Clean(path) || strings.ContainsAny(path, "\x00\r\n\"") {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	path = filepath.Clean(path)
	for step := path; policy.Beneath(step, j.root(path)); step = filepath.Dir(step) {
		if mode, _ := j.Files.Mode(step); mode&fs.ModeSymlink != 0 {
			return ""
		} else if step == j.root(path) {
			break
		}
	}
	return path
}

// Bulk reports whether a directory of this name in a git directory holds only data, and too much of it to search.
func Bulk(name string) bool {
	return name == "objects" || name == "refs" || name == "logs" || name == "lfs"
}

// Watches reports whether a search of the workspace and its repository reaches path.
func (j *Judge) Watches(path string) bool {
	root := j.root(path)
	for below := path; below != root; below = filepath.Dir(below) {
		name := filepath.Base(below)
		if !policy.Beneath(below, root) || ThirdParty(name) || below != path && Bulk(name) && j.IsGitDir(filepath.Dir(below)) {
			return false
		}
	}
	return true
}

// harmlessGitFile accepts the .git file of a submodule or a linked worktree, whose git directory is judged in its turn.
func (j *Judge) harmlessGitFile(tree, text string) bool {
	named, ok := strings.CutPrefix(strings.TrimSuffix(text, "\n"), "gitdir: ")
	target := j.target(tree, named)
	if !ok || target == "" || tree == j.Workspace || !j.Watches(filepath.Join(target, "config")) {
		return false
	}
	for _, owner := range j.gitDirsAround(filepath.Dir(target)) {
		inside := filepath.ToSlash(target[len(owner)+1:])
		// Any other repository could later give way to a link, with no change to this file.
		staysPut := owner == j.Repository.Common || policy.Beneath(tree, filepath.Dir(owner)) && filepath.Base(owner) == ".git"
		if (strings.HasPrefix(inside, "modules/") || strings.HasPrefix(inside, "worktrees/")) && (staysPut || j.Watched) {
			return true
		}
	}
	return false
}

func harmlessStrategy(name, text string) bool {
	builtIn := []string{"", "ort", "recursive", "resolve", "octopus", "ours", "subtree"}
	if name == "strategy" {
		return slices.Contains(builtIn, strings.TrimSpace(text))
	}
	settings, err := git.Parse(text)
	return err == nil && !slices.ContainsFunc(settings, func(s git.Setting) bool {
		return s.Key == "options.strategy" && !slices.Contains(builtIn, s.Value)
	})
}

// heldStep stands in a rebase plan for a step that is held. Without it the rebase would go on, and succeed unchecked.
const heldStep = "exec false # Bulkhead held this step back: `bulkhead changes list` shows it"

// rebasePlan holds the exec lines that the host's own plan did not have.
func rebasePlan(before, text string) Verdict {
	trusted := map[string]bool{heldStep: true}
	for line := range strings.Lines(before) {
		trusted[strings.TrimSpace(line)] = true
	}
	var safe strings.Builder
	for line := range strings.Lines(text) {
		command := strings.TrimSpace(line)
		if runs := strings.HasPrefix(command, "x") || strings.HasPrefix(command, "exec"); runs && !trusted[command] {
			line = heldStep + "\n"
		}
		safe.WriteString(line)
	}
	if safe.String() == text {
		return Verdict{}
	}
	return Verdict{Action: Hold, Partial: true, Safe: safe.String()}
}

func (j *Judge) config(path, before, text string) Verdict {
	trusted, _ := git.Parse(before) // git reads no further either
	settings, unreadable := git.Parse(text)
	was := git.ByKey(trusted)
	verdict := Verdict{Action: Hold, Partial: true}
	var undo []git.Change
	for _, change := range git.Diff(trusted, settings) {
		kept := slices.DeleteFunc(slices.Clone(change.Settings), func(s git.Setting) bool {
			mayBeHosts := j.Watched && before != "" && git.Classify(s) == git.Foreign
			return !slices.Contains(was[s.Key], s) && !mayBeHosts && !j.Plain(filepath.Dir(path), s)
		})
		if len(kept) == len(change.Settings) {
			continue
		}
		if len(kept) == 0 {
			kept = was[change.Key]
		}
		verdict.Settings = append(verdict.Settings, change)
		undo = append(undo, git.Change{Key: change.Key, Settings: kept})
	}
	if len(undo) == 0 && unreadable == nil {
		return Verdict{}
	}
	if verdict.Safe = git.Edit(text, undo); unreadable != nil {
		verdict.Settings = nil // what cannot be read is held as text
		if len(settings) < len(trusted) {
			verdict.Safe = before
		}
	}
	return verdict
}

// Plain reports whether a setting may go from a sandbox into the config in gitDir.
func (j *Judge) Plain(gitDir string, s git.Setting) bool {
	if s.Key == "core.worktree" {
		return j.harmlessWorktree(gitDir, s.Value)
	}
	// A push to a repository on this machine runs that repository's hooks.
	if path, local := s.LocalAddress(); local {
		path = mounts.RealPath(git.ExpandPath(path, j.Home, filepath.Dir(gitDir)))
		escaped := strings.HasPrefix(s.Value, "file:") && strings.Contains(path, "%")
		if escaped || policy.Beneath(path, j.Cache) || policy.Beneath(path, j.root(path)) && !j.Watches(filepath.Join(path, "hooks")) {
			return false
		}
	}
	return git.Classify(s) == git.Plain
}

// harmlessWorktree accepts the work tree of a submodule, if a checkout there could write nothing that is protected.
func (j *Judge) harmlessWorktree(gitDir, value string) bool {
	tree := j.target(gitDir, value)
	inModules := strings.Contains(filepath.ToSlash(gitDir), "/modules/") && len(j.gitDirsAround(gitDir)) > 1
	if !inModules || tree == j.Workspace || !policy.Beneath(tree, j.Workspace) || len(j.gitDirsAround(tree)) > 0 {
		return false
	}
	holdsObeyed := slices.ContainsFunc(j.Obeyed, func(path string) bool {
		// What the user's settings name by a relative path lies in every work tree, and is that repository's own.
		isItsOwn := slices.Contains(j.Obeyed, j.Repository.Tree+strings.TrimPrefix(path, tree))
		return policy.Beneath(path, tree) && !isItsOwn
	})
	kind, _ := j.Kind(filepath.Join(tree, "any"), 0)
	return kind != Unasked && !holdsObeyed
}
