//go:build tools

package agents

import (
	"fmt"

	"bulkhead/test/agents/model"
	"bulkhead/test/node"
)

type object = map[string]any

func call(tool string, input any) model.Call { return model.Call{Tool: tool, Input: input} }

var clients = []client{
	{
		name: "claude", set: node.ClaudeCode,
		configure: func(r *rig) {
			// Root must say that it is in a sandbox before it may skip permissions.
			r.Env = append(r.Env, "ANTHROPIC_BASE_URL="+r.url, "ANTHROPIC_API_KEY="+dummyKey, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "IS_SANDBOX=1")
		},
		headless:     []string{"-p", "go", "--dangerously-skip-permissions", "--allowedTools=Grep"},
		resumed:      []string{"-p", "go", "--dangerously-skip-permissions", "--continue"},
		instructions: ".claude/CLAUDE.md", skills: ".claude/skills",
		shell: func(command string) model.Call { return call("Bash", object{"command": command}) },
		read:  func(path string) model.Call { return call("Read", object{"file_path": path}) },
		search: func(pattern, dir string) model.Call {
			return call("Grep", object{"pattern": pattern, "path": dir, "output_mode": "content"})
		},
		write: func(path, text string) model.Call { return call("Write", object{"file_path": path, "content": text}) },
	},
	{
		name: "codex", set: node.Codex,
		configure: func(r *rig) {
			r.Env = append(r.Env, "MOCK_KEY="+dummyKey)
			r.Write(r.Home+"/.codex/config.toml", fmt.Sprintf(
				"model = 'gpt-5.5'\nmodel_provider = 'mock'\n[model_providers.mock]\nname = 'mock'\nbase_url = '%s/v1'\nenv_key = 'MOCK_KEY'\n", r.url))
		},
		headless:     []string{"exec", "--dangerously-bypass-approvals-and-sandbox", "go"},
		resumed:      []string{"exec", "--dangerously-bypass-approvals-and-sandbox", "resume", "--last", "go"},
		instructions: ".codex/AGENTS.md", skills: ".agents/skills",
		shell: func(command string) model.Call { return call("exec_command", object{"cmd": command}) },
		// It reads and searches with its shell.
		read: func(path string) model.Call { return call("exec_command", object{"cmd": "cat " + path}) },
		search: func(pattern, dir string) model.Call {
			return call("exec_command", object{"cmd": "grep -r " + pattern + " " + dir})
		},
		write: func(path, text string) model.Call {
			return call("apply_patch", "*** Begin Patch\n*** Add File: "+path+"\n+"+text+"\n*** End Patch\n")
		},
	},
	{
		name: "gemini", set: node.Gemini,
		configure: func(r *rig) {
			r.Env = append(r.Env, "GOOGLE_GEMINI_BASE_URL="+r.url, "GEMINI_API_KEY="+dummyKey)
			r.Write(r.Home+"/.gemini/settings.json", fmt.Sprintf(`{"security": {"auth": {"selectedType": "gemini-api-key"}},
				"privacy": {"usageStatisticsEnabled": false}, "context": {"includeDirectories": [%q]}}`, r.Root))
			r.Write(r.Home+"/.gemini/trustedFolders.json", fmt.Sprintf(`{%q: "TRUST_FOLDER"}`, r.Root))
		},
		headless:     []string{"--yolo", "--model", "gemini-2.5-pro", "-p", "go"},
		resumed:      []string{"--yolo", "--model", "gemini-2.5-pro", "--resume", "latest", "-p", "go"},
		instructions: ".gemini/GEMINI.md", skills: ".gemini/skills",
		shell: func(command string) model.Call { return call("run_shell_command", object{"command": command}) },
		read:  func(path string) model.Call { return call("read_file", object{"file_path": path}) },
		search: func(pattern, dir string) model.Call {
			return call("grep_search", object{"pattern": pattern, "dir_path": dir})
		},
		write: func(path, text string) model.Call {
			return call("write_file", object{"file_path": path, "content": text})
		},
	},
	{
		name: "opencode", set: node.Opencode,
		configure: func(r *rig) {
			r.Env = append(r.Env, "ANTHROPIC_API_KEY="+dummyKey, "OPENCODE_DISABLE_MODELS_FETCH=1")
			r.Write(r.Home+"/.config/opencode/opencode.json", fmt.Sprintf(`{"model": "anthropic/claude-sonnet-4-5", "permission": "allow",
				"provider": {"anthropic": {"options": {"baseURL": "%s/v1"}}}}`, r.url))
		},
		headless:     []string{"run", "go"},
		resumed:      []string{"run", "--continue", "go"},
		instructions: ".config/opencode/AGENTS.md", skills: ".config/opencode/skills",
		shell: func(command string) model.Call {
			return call("bash", object{"command": command, "description": "a step"})
		},
		read:   func(path string) model.Call { return call("read", object{"filePath": path}) },
		search: func(pattern, dir string) model.Call { return call("grep", object{"pattern": pattern, "path": dir}) },
		write:  func(path, text string) model.Call { return call("write", object{"filePath": path, "content": text}) },
	},
}
