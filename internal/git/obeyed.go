package git

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// HookNames are the hooks that git runs, from githooks(5).
func HookNames() []string {
	return strings.Fields(`applypatch-msg commit-msg fsmonitor-watchman p4-changelist p4-post-changelist p4-pre-submit
		p4-prepare-changelist post-applypatch post-checkout post-commit post-index-change post-merge post-receive
		post-rewrite post-update pre-applypatch pre-auto-gc pre-commit pre-merge-commit pre-push pre-rebase pre-receive
		prepare-commit-msg proc-receive push-to-checkout reference-transaction sendemail-validate update`)
}

// Configs reads the repository's own configs, with all that they include.
func (r Repository) Configs(home string) []Config {
	configs := ReadConfigs(r.ConfigPath(), home)
	if Last(configs[0].Settings, "extensions.worktreeconfig").True() {
		configs = append(configs, ReadConfigs(filepath.Join(r.GitDir, "config.worktree"), home)...)
	}
	return configs
}

// Obeyed lists the files and directories that git, when run in tree with these configs, takes settings or programs from
// without being asked for them by name. Some may not exist. An alias is asked for by name, so its programs are left out.
func Obeyed(configs []Config, tree, home string) (paths []string) {
	for _, config := range configs {
		paths = append(paths, config.Path)
		for _, setting := range config.Settings {
			if setting.NamesHooks() {
				paths = append(paths, hooksIn(ExpandPath(setting.Value, home, tree), tree)...)
			} else if !strings.HasPrefix(setting.Key, "alias.") {
				paths = append(paths, setting.Programs(tree, home)...)
			}
		}
	}
	return paths
}

func hooksIn(dir, tree string) (paths []string) {
	if dir == tree { // not all of a work tree is a hook
		for _, name := range HookNames() {
			paths = append(paths, filepath.Join(dir, name))
		}
		return paths
	}
	// Each of husky's hooks, which lie in .husky/_, runs the file of the same name one directory up.
	if above := filepath.Dir(dir); filepath.Base(dir) == "_" && above != tree {
		return slices.Concat(LinkedHooks(dir), LinkedHooks(above), []string{above})
	}
	return append(LinkedHooks(dir), dir)
}

// LinkedHooks returns the targets of the hooks in dir that are links.
func LinkedHooks(dir string) (targets []string) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil
	}
	entries, _ := os.ReadDir(dir) // git cannot run what is in a directory that cannot be read
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink == 0 {
			continue
		}
		if target, err := os.Readlink(filepath.Join(dir, entry.Name())); err == nil {
			targets = append(targets, resolve(target, dir))
		}
	}
	return targets
}

// Programs returns the paths of the programs and scripts that the setting's command names, when git runs it in tree.
// A program that is found through PATH is not among them.
func (s Setting) Programs(tree, home string) (paths []string) {
	words := s.CommandWords()
	for i, word := range words {
		for _, spelling := range []string{"$HOME/", "${HOME}/"} {
			if rest, ok := strings.CutPrefix(word, spelling); ok {
				word = "~/" + rest
			}
		}
		path := ExpandPath(word, home, tree)
		info, err := os.Stat(path)
		isScript := slices.Contains(strings.Fields(".sh .bash .zsh .py .pl .rb .js .mjs .cjs .awk .sed .jar"), filepath.Ext(word))
		isPath := strings.Contains(word, "/")
		var names bool
		if err == nil {
			names = info.Mode().IsRegular() && (isScript || isPath && (i <= 1 || info.Mode()&0o111 != 0))
		} else { // whoever makes the file decides what runs
			names = !strings.ContainsAny(word, " $%*") && (isScript || isPath && i <= 1)
		}
		if names {
			paths = append(paths, path)
		}
	}
	return paths
}
