package workspace

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"bulkhead/internal/git"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/hookscripts"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// protectAgentHooks protects the scripts that an agent on the host would run as hooks, as protectGit does for git's.
func (s *Setup) protectAgentHooks() {
	workspace, home := s.Policy.Workspace, s.dirs.Home
	shell := hookscripts.Shell{Home: home, Project: workspace, Getenv: os.Getenv}
	for _, file := range []string{
		workspace + "/.claude/settings.json", workspace + "/.claude/settings.local.json", workspace + "/.codex/hooks.json",
		workspace + "/.gemini/settings.json", workspace + "/.cursor/hooks.json",
		cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), home+"/.claude") + "/settings.json",
		cmp.Or(os.Getenv("CODEX_HOME"), home+"/.codex") + "/hooks.json",
		cmp.Or(os.Getenv("GEMINI_CLI_HOME"), home) + "/.gemini/settings.json",
	} {
		for _, script := range shell.Scripts(readAgentSettings(file)) {
			if s.isProjectScript(script) && len(s.protect(script)) > 0 {
				s.Protection.Obeyed = append(s.Protection.Obeyed, slices.Compact([]string{script, mounts.RealPath(script)})...)
			}
		}
	}
}

// readAgentSettings returns nothing for a file that is absent or damaged, from which the agent runs nothing either.
func readAgentSettings(path string) (settings map[string]any) {
	text, _ := git.ReadFile(path) // it is bounded, and waits for no FIFO
	if !strings.Contains(text, `"command"`) {
		return nil
	}
	plain, _ := hujson.Standardize([]byte(strings.TrimPrefix(text, "\ufeff")))
	_ = json.Unmarshal(plain, &settings)
	return settings
}

// isProjectScript is false for what is protected already, and for what a package manager must be able to replace.
func (s *Setup) isProjectScript(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || judge.New(s.Protection).Tail(path) != "" {
		return false
	}
	name, _ := filepath.Rel(s.Policy.Workspace, path) // both are absolute
	return !policy.Beneath(path, s.Policy.Workspace) || (!strings.Contains(name, "node_modules/") && !strings.Contains(name, "venv/"))
}
